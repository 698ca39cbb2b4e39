"""Reads a client's input items as messages. One that we do not know is kept whole."""

from collections.abc import Sequence
from typing import Any

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import (
    INSTRUCTION_ROLES,
    Block,
    File,
    Image,
    Json,
    Message,
    Native,
    Opaque,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    fields_of,
)
from agentpier.core.request import Tool
from agentpier.formats.codec import encode, present, required, validate
from agentpier.formats.media import file_url, image_url
from agentpier.formats.responses import FORMAT, built_ins, compaction, server_calls
from agentpier.formats.responses.client_schema import InputItem, InputPart
from agentpier.formats.responses.client_tools import read_tools
from agentpier.formats.responses.output import response_id_of, unlabel

_CALL_TYPES = ("function_call", "custom_tool_call")
_RESULT_TYPES = ("function_call_output", "custom_tool_call_output")

# Clients send back what an answer had for their own use, and what their SDK has added to it.
_IDLE = {"type", "id", "status", "created_by", "parsed", "parsed_arguments", "provider_data"}
_OF_MESSAGE = frozenset({*_IDLE, "role", "content"})
_OF_CALL = frozenset({*_IDLE, "call_id", "name", "namespace", "arguments", "input"})
_OF_RESULT = frozenset({*_IDLE, "call_id", "output"})
_OF_SERVER_CALL = frozenset({*_IDLE, "server_label", "name", "arguments", "output", "error"})
_OF_TEXT = frozenset({*_IDLE, "text", "refusal", "logprobs", "cache_control"})
_OF_IMAGE = frozenset({*_OF_TEXT, "image_url", "detail"})
_OF_FILE = frozenset({*_OF_TEXT, "file_data", "file_url", "file_id", "filename"})
_PART_TYPES = ("input_text", "output_text", "text", "refusal", "input_image", "input_file")


class InputReader:
    """A model's reasoning, text and calls are separate items, which together are one turn."""

    def __init__(self, messages: list[Message], own: set[str]) -> None:
        """`own` gains the names of the items and fields that only this format has."""
        self.messages = messages
        self.tools: list[Tool] = []
        """Those that its items declare."""
        self.tool_items: list[tuple[int, Json]] = []
        """Each `additional_tools` item, which is no part of a turn, and its place among all."""
        self.has_server_calls = False
        self._own = own
        self._count = len(messages)
        self._kept = 0
        self._calls: set[str] = set()
        self._is_between_results = False
        """Only items that we do not know have come since a result, so more results may follow."""

    def read(self, items: Sequence[Json], at: str) -> None:
        messages = self.messages
        for index, raw in enumerate(items):
            kind = raw.get("type")
            if kind == compaction.TRIGGER:
                if at != "input" or index + 1 < len(items):
                    self._forget()
                continue
            message = self._message(raw, f"{at}[{index}]")
            self._count += 1
            if not message.content:
                continue
            if message.role == "assistant":
                self._add_to_turn(message, None if kind in _CALL_TYPES else raw.get("id"))
            elif message.role == "tool" and self._is_between_results:
                messages.insert(-1, message)
            else:
                self._is_between_results = False
                messages.append(message)

    def _add_to_turn(self, piece: Message, id: object) -> None:
        turn = self.messages[-1] if self.messages else None
        if turn and turn.role == "assistant":
            turn.content += piece.content
            turn.origin = piece.origin or turn.origin
        else:
            self._is_between_results = turn is not None and turn.role == "tool"
            self.messages.append(turn := piece)
        self._is_between_results &= type(piece.content[0]) is Opaque
        if type(id) is str:
            turn.response_id = response_id_of(id) or turn.response_id

    def _forget(self) -> None:
        """The summary that follows a past trigger replaces all but the instructions."""
        news = self.messages[self._kept :]
        self.messages[self._kept :] = [m for m in news if m.role in INSTRUCTION_ROLES]
        self._kept, self._is_between_results = len(self.messages), False

    def _message(self, raw: Json, at: str) -> Message:
        kind = raw.get("type") or "message"
        if kind == "message" or not isinstance(kind, str):
            return self._words(raw, at)
        if kind in _CALL_TYPES:
            return Message("assistant", [self._call(raw, at)])
        if kind in _RESULT_TYPES:
            return self._result(raw, at)
        if kind == server_calls.TYPE:
            self.has_server_calls = True
            self._rest(raw, _OF_SERVER_CALL)
            return Message("assistant", [server_calls.read(raw, at)])
        if kind == "reasoning":
            item = validate(raw, InputItem, at)
            if item.encrypted_content:
                self._own.add("input.encrypted_content")
            elif not response_id_of(item.id or ""):  # Of our own, the gateway keeps what is needed.
                self._own.add("input.reasoning")
            return _reasoning(item, at)
        if summary := compaction.summary_in(raw, at):
            if raw["encrypted_content"].startswith(compaction.WHOLE_LABEL):
                self._kept = 0
                self._forget()
            return Message("user", [Text(summary)])
        if kind in ("additional_tools", "tool_search_output"):
            entries = validate(raw.get("tools"), list[Json], f"{at}.tools")
            self.tools += read_tools(entries, f"{at}.tools", self._own)
        if kind == "additional_tools":
            self.tool_items.append((self._count, raw))
            return Message("developer", [])
        if message := self._built_in(raw):
            return message
        self._own.add(f"input.{kind[:64]}")
        return Message("assistant", [Opaque(native=Native(FORMAT, raw))])

    def _words(self, raw: Json, at: str) -> Message:
        item = validate(raw, InputItem, at)
        role = required(item.role, f"{at}.role")
        content = self._content(item.content, f"{at}.content")
        native = self._rest(raw, _OF_MESSAGE)
        if role != "assistant":
            return Message(role, content, native=native)
        # In a model's turn, a block that we do not know would be taken for a whole item.
        content = [block for block in content if type(block) is not Opaque]
        if native:
            # Each block goes upstream as an item, so only the phase, which is short, is repeated.
            repeated = present(phase=item.phase)
            for index, block in enumerate(content):
                if fields := repeated if index else native.fields:
                    block.native = Native(FORMAT, fields | fields_of(block.native, FORMAT))
        return Message(role, content)

    def _call(self, raw: Json, at: str) -> ToolCall:
        item = validate(raw, InputItem, at)
        id, name = required(item.call_id, f"{at}.call_id"), required(item.name, f"{at}.name")
        is_text = item.type == "custom_tool_call"
        arguments = (item.input or "") if is_text else (item.arguments or "{}")
        native = self._rest(raw, _OF_CALL)
        return ToolCall(id, name, arguments, item.namespace, is_text, native=native)

    def _result(self, raw: Json, at: str) -> Message:
        item = validate(raw, InputItem, at)
        blocks = self._content(item.output, f"{at}.output")
        output = [block for block in blocks if isinstance(block, (Text, Image, File, Opaque))]
        native = self._rest(raw, _OF_RESULT)
        if item.call_id is None:  # It is a notice from a tool, which other formats take as text.
            return Message("user", [*output], native=Native(FORMAT, raw))
        return Message("tool", [ToolResult(item.call_id, output, native=native)])

    def _built_in(self, raw: Json) -> Message | None:
        """The call or the output of a built-in tool that the client runs, as a function's."""
        kind, id = raw["type"], raw.get("call_id") or raw.get("id")
        if not isinstance(id, str):
            return None
        if kind in built_ins.BY_CALL and built_ins.is_run_by_client(raw):
            self._calls.add(id)
            name, arguments = built_ins.BY_CALL[kind].name, built_ins.arguments_in(raw)
            native = Native(FORMAT, {key: raw[key] for key in raw.keys() - _IDLE} | {"type": kind})
            self._rest(raw, {*_OF_CALL, "action", "operation", "execution", "environment"})
            return Message("assistant", [ToolCall(id, name, arguments, native=native)])
        if kind in built_ins.RESULT_TYPES and id in self._calls:
            self._rest(raw, {*_OF_RESULT, "tools", "execution"})
            text, has_failed = Text(_outcome(raw)), raw.get("status") == "failed"
            return Message("tool", [ToolResult(id, [text], has_failed, native=Native(FORMAT, raw))])
        return None

    def _content(self, content: str | list[Json] | None, at: str) -> list[Block]:
        if isinstance(content, str):
            return [Text(content)]
        return [self._block(raw, f"{at}[{n}]") for n, raw in enumerate(required(content, at))]

    def _block(self, raw: Json, at: str) -> Block:
        if not isinstance(kind := raw.get("type"), str):
            kind = validate(kind, str, f"{at}.type")
        if kind not in _PART_TYPES or (kind == "input_image" and raw.get("file_id")):
            self._own.add(f"input.{kind[:64]}")
            return Opaque(native=Native(FORMAT, raw))
        part = validate(raw, InputPart, at)
        block: Block
        if kind == "input_image":
            url = required(part.image_url or None, f"{at}.image_url")
            block = Image(image_url(url), part.detail, native=self._rest(raw, _OF_IMAGE))
        elif kind == "input_file":
            block = _file(part, at)
            block.native = self._rest(raw, _OF_FILE)
        elif kind == "refusal":
            block = Refusal(required(part.refusal, f"{at}.refusal"))
        else:
            block = Text(required(part.text, f"{at}.text"), native=self._rest(raw, _OF_TEXT))
        block.cache = part.cache_control
        return block

    def _rest(self, raw: Json, known: frozenset[str] | set[str]) -> Native | None:
        if raw.keys() <= known:
            return None
        rest = {name: raw[name] for name in raw.keys() - known if raw[name] not in (None, [])}
        self._own.update(f"input.{name[:64]}" for name in rest)
        return Native(FORMAT, rest) if rest else None


def require_calls(earlier: Sequence[Json], items: Sequence[Json]) -> None:
    """Refuse an output that answers no call. Both lists have been read without an error."""
    calls = {
        str(i.get("call_id")) for i in (*earlier, *items) if str(i.get("type")).endswith("_call")
    }
    for index, item in enumerate(items):
        is_result = item.get("type") in _RESULT_TYPES and item.get("call_id")
        if is_result and item["call_id"] not in calls:
            message = f"No tool call was found for the output `{item['call_id'][:100]}`."
            raise InvalidRequest(message, param=f"input[{index}].call_id")


def _outcome(result: Json) -> str:
    if result["type"] == "tool_search_output":
        found: Any = [tool.get("name") or tool.get("type") for tool in result["tools"]]
        return f"These tools can now be called: {encode(found).decode()}"
    output = result.get("output") or result.get("status") or ""
    return output if isinstance(output, str) else encode(output).decode()


def _reasoning(item: InputItem, at: str) -> Message:
    given = item.content if isinstance(item.content, list) else []
    thoughts = "\n\n".join(p.text or "" for p in validate(given, list[InputPart], f"{at}.content"))
    summary = [part.text for part in item.summary or () if part.text]
    text = "\n\n".join(summary) or thoughts
    if not item.encrypted_content:
        return Message("assistant", [Reasoning(text)] if text else [])
    origin, encrypted = unlabel(item.encrypted_content)
    parts = [{"type": "summary_text", "text": part} for part in summary]
    fields: Json = {"type": "reasoning", "summary": parts}
    if encrypted:
        fields["encrypted_content"] = encrypted
    else:
        fields["content"] = [{"type": "reasoning_text", "text": thoughts or text}]
    return Message("assistant", [Reasoning(text, native=Native(FORMAT, fields))], origin=origin)


def _file(part: InputPart, at: str) -> File:
    data = part.file_data and file_url(part.file_data, part.filename)
    required(data or part.file_url or part.file_id or None, f"{at}.file_data")
    return File(data or part.file_url or None, part.filename, part.file_id)
