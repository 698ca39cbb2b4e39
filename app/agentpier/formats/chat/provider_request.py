"""Writes the request for an upstream that speaks chat completions."""

import hashlib
import re
from base64 import b32encode
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.errors import Unsupported
from agentpier.core.memo import remembered, translated
from agentpier.core.messages import (
    Block,
    File,
    Image,
    Json,
    Message,
    Native,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    fields_of,
    text_of,
)
from agentpier.core.models import ModelInfo
from agentpier.core.request import ForcedTool, JsonFormat, Request, Tool
from agentpier.formats.chat.quirks import (
    BREAKPOINT,
    FORMAT,
    OPENAI_FIELDS,
    SIGNED_REASONING,
    Quirks,
)
from agentpier.formats.codec import present, set_fields
from agentpier.formats.history import attachments_of, safe_id
from agentpier.formats.openai_rules import refused_params
from agentpier.formats.options import forwarded, with_defaults
from agentpier.formats.responses import FORMAT as RESPONSES

_NINE_CHARACTERS = re.compile(r"[A-Za-z0-9]{9}")


def encode_request(request: Request, model: ModelInfo, quirks: Quirks, dropped: set[str]) -> Json:
    facts = model.facts
    if facts.get("supports_cache_control") or "refused_fields" in facts:
        quirks = _corrected(quirks, model)
    body = (
        _client_fields(request, model, quirks, dropped)
        if request.native or request.verbatim
        else {}
    )
    if request.params:
        body |= _params(request, model, quirks, dropped)
    body["model"] = model.name
    history = translated(request.memo, request.messages, _Messages, quirks, bool(request.tools))
    entries = body["messages"] = history.entries
    if history.dropped:
        dropped |= history.dropped
    if quirks.marks_prefix and entries[-1]["role"] == "assistant":
        body["messages"] = [*entries[:-1], entries[-1] | {"prefix": True}]
    if request.tools:
        _offer_tools(body, request, model, quirks, dropped)
    if request.response_format:
        body["response_format"] = _response_format(request.response_format, quirks)
    if request.stream:
        body["stream"] = True
        if quirks.supports_stream_options:
            body["stream_options"] = {"include_usage": True}
    return with_defaults(body, request.options) if request.options else body


def _corrected(quirks: Quirks, model: ModelInfo) -> Quirks:
    refuses = quirks.refuses.union(model.facts.get("refused_fields", ()))
    return replace(
        quirks,
        refuses=refuses,
        supports_cache_control=quirks.supports_cache_control
        or bool(model.supports("cache_control")),
        supports_stream_options=quirks.supports_stream_options and "stream_options" not in refuses,
    )


def _client_fields(request: Request, model: ModelInfo, quirks: Quirks, dropped: set[str]) -> Json:
    native, fields = request.native, {}
    if model.facts.get("litellm_provider") == "openai":
        asked = fields_of(request.verbatim, RESPONSES) | fields_of(native, RESPONSES)
        fields = {name: value for name, value in asked.items() if name in OPENAI_FIELDS}
        fields.pop("metadata", None)  # It belongs to the response that we store.
        if fields.get("store"):
            del fields["store"]
        if native and fields:
            native = Native(native.format, set_fields(native.fields, fields))
    return _accepted(fields | forwarded(native, FORMAT, dropped), quirks, dropped)


def _accepted(fields: Json, quirks: Quirks, dropped: set[str]) -> Json:
    kept = {name: value for name, value in fields.items() if _takes(quirks, name, value)}
    dropped |= fields.keys() - kept.keys()
    return kept


def _takes(quirks: Quirks, name: str, value: object) -> bool:
    if name == "cache_control":
        return quirks.supports_cache_control
    if name == "service_tier" and quirks.service_tiers is not None:
        return value in quirks.service_tiers
    return name not in quirks.refuses and (quirks.own_fields is None or name in quirks.own_fields)


def _params(request: Request, model: ModelInfo, quirks: Quirks, dropped: set[str]) -> Json:
    params = request.params
    refused = refused_params(params, model) | quirks.refuses.intersection(params)
    dropped |= refused
    if "n" in params:
        if params["n"] == 1:
            refused.add("n")  # It is the default, and newer models refuse it spelled out.
        elif not quirks.supports_n:
            raise Unsupported("This provider gives one choice at a time: leave out `n`.", param="n")
    if "parallel_tool_calls" in params and not request.tools:
        refused.add("parallel_tool_calls")
    kept = {}
    for name, value in params.items():
        if name not in refused:
            kept[quirks.renames.get(name, name)] = value
    if "max_tokens" in kept and model.is_openai_reasoner:
        kept["max_completion_tokens"] = kept.pop("max_tokens")
    if quirks.reasoning_off and kept.get("reasoning_effort") == "none":
        del kept["reasoning_effort"]
        kept |= quirks.reasoning_off
    return kept


def _offer_tools(
    body: Json, request: Request, model: ModelInfo, quirks: Quirks, dropped: set[str]
) -> None:
    for tool in request.tools:
        if tool.wire:
            body |= _accepted(fields_of(tool.native, FORMAT), quirks, dropped)
    if not (offered := remembered(request.memo, _tools, request.tools, quirks)):
        body.pop("parallel_tool_calls", None)
        return
    body["tools"], choice = offered, request.tool_choice
    if isinstance(choice, ForcedTool):
        body["tool_choice"] = {"type": "function", "function": {"name": choice.name}}
    elif choice:
        body["tool_choice"] = choice
    is_forced = choice not in (None, "auto", "none")
    if (
        is_forced
        and not quirks.thinks_with_forced_tool
        and model.supports("reasoning") is not False
    ):
        _stop_thinking(body, quirks.reasoning_off or {}, dropped)


def _stop_thinking(body: Json, off: Json, dropped: set[str]) -> None:
    if body.pop("reasoning_effort", None):
        dropped.add("reasoning_effort")
    dropped.update(name for name in off if body.get(name) != off[name])
    body |= off


def _tools(tools: list[Tool], quirks: Quirks) -> list[Json]:
    return [_tool(tool, quirks) for tool in tools if not tool.wire]


def _tool(tool: Tool, quirks: Quirks) -> Json:
    function: Json = {"name": tool.name}
    if tool.description is not None:
        function["description"] = tool.description
    if tool.parameters is not None:
        function["parameters"] = tool.parameters
    if tool.strict is not None:
        function["strict"] = tool.strict
    if tool.native:
        function |= fields_of(tool.native, FORMAT)
    entry = {"type": "function", "function": function}
    return _marked(entry, tool.cache, quirks) if tool.cache else entry


def _response_format(format: JsonFormat, quirks: Quirks) -> Json:
    if format.schema is None:
        return {"type": "json_object"}
    if not quirks.supports_json_schema:
        raise Unsupported(
            "This provider cannot follow a JSON schema. Use `json_object`, or a tool.",
            param="response_format",
        )
    schema = present(
        name=format.name, description=format.description, schema=format.schema, strict=format.strict
    )
    return {"type": "json_schema", "json_schema": schema}


class _Messages(Struct):
    quirks: Quirks
    has_tools: bool
    entries: list[Json] = []
    dropped: set[str] = set()

    def extend(self, messages: list[Message]) -> None:
        quirks, entries = self.quirks, self.entries
        required = quirks.requires_reasoning_with_tools and quirks.reasoning_replay
        for message in messages:
            role, blocks = message.role, message.content
            if role == "tool":
                for block in blocks:
                    if type(block) is ToolResult:
                        entries.append(_result(block, quirks))
                if attachments := attachments_of(message):
                    entries.append({"role": "user", "content": _content(attachments, quirks)})
                continue
            # An answer that is a single text has nothing of an assistant's own to add.
            if role == "assistant" and (len(blocks) != 1 or type(blocks[0]) is not Text):
                entry = _assistant(message, quirks)
            elif role == "developer" and not quirks.supports_developer_role:
                entry = {"role": "system", "content": _content(blocks, quirks)}
            else:
                entry = {"role": role, "content": _content(blocks, quirks)}
            if required and role == "assistant" and (self.has_tools or "tool_calls" in entry):
                entry.setdefault(required, "")
            if message.name or message.native:
                entry = self._labelled(entry, message)
            entries.append(entry)

    def _labelled(self, entry: Json, message: Message) -> Json:
        """`entry` with the message's name and the client's other fields, if they are taken."""
        if message.name and self.quirks.supports_message_names:
            entry["name"] = message.name
        elif message.name:
            self.dropped.add("messages.name")
        fields = fields_of(message.native, FORMAT)
        if self.quirks.own_fields is None:
            return fields | entry
        # A prefix is marked by us, where it is the last message.
        self.dropped.update(["messages.other"] if fields.keys() - {"prefix"} else [])
        return entry


def _assistant(message: Message, quirks: Quirks) -> Json:
    texts, calls, refusal, has_reasoning = [], [], "", False
    for block in message.content:
        if type(block) is Text:
            texts.append(block)
        elif type(block) is ToolCall:
            calls.append(_call(block, quirks))
        elif type(block) is Refusal:
            refusal += block.text
        elif type(block) is Reasoning:
            has_reasoning = True
    content: str | list[Json]
    if refusal:
        content = f"{message.text}\n\n{refusal}" if message.text else refusal
    elif len(texts) > 1 and not any(
        (text.cache and quirks.supports_cache_control) or _breakpoint(text) for text in texts
    ):
        content = message.text
    else:
        content = _content(texts, quirks)
    entry: Json = {"role": "assistant", "content": content}
    if calls:
        entry["content"], entry["tool_calls"] = content or None, calls
    return entry | _reasoning(message, quirks) if has_reasoning else entry


def _reasoning(message: Message, quirks: Quirks) -> Json:
    blocks = [block for block in message.content if type(block) is Reasoning]
    text = "".join(block.text for block in blocks)
    signed = {
        name: pieces
        for name in SIGNED_REASONING
        if (pieces := [p for b in blocks for p in fields_of(b.native, FORMAT).get(name, ())])
    }
    if signed:
        return signed
    if text and quirks.reasoning_replay == "thinking_chunk":
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": text}]}
        answer = [{"type": "text", "text": message.text}] if message.text else []
        return {"content": [thinking, *answer]}
    names = (quirks.reasoning_replay, "reasoning" if quirks.repeats_reasoning else None)
    return {name: text for name in names if text and name and name not in quirks.refuses}


def _call(call: ToolCall, quirks: Quirks) -> Json:
    function = {"name": call.name, "arguments": call.arguments or "{}"}
    entry = {"id": _call_id(call.id, quirks), "type": "function", "function": function}
    return fields_of(call.native, FORMAT) | entry if call.native else entry


def _result(result: ToolResult, quirks: Quirks) -> Json:
    text = Text(text_of(result.content), cache=result.cache)
    for block in result.content:
        text.native = block.native or text.native
    call_id = _call_id(result.call_id, quirks)
    return {"role": "tool", "tool_call_id": call_id, "content": _content([text], quirks)}


def _call_id(id: str, quirks: Quirks) -> str:
    if quirks.call_ids == "nine_characters" and not _NINE_CHARACTERS.fullmatch(id):
        return b32encode(hashlib.sha256(id.encode()).digest())[:9].decode()
    return safe_id(id) if quirks.call_ids == "short" or len(id) > 40 else id


def _content(blocks: Sequence[Block], quirks: Quirks) -> str | list[Json]:
    only = blocks[0] if len(blocks) == 1 else None
    if type(only) is Text and not (
        (only.cache and quirks.supports_cache_control) or (only.native and _breakpoint(only))
    ):
        return only.text
    return [_marked(_part(b, quirks) | _breakpoint(b), b.cache, quirks) for b in blocks] or ""


def _breakpoint(block: Block) -> Json:
    fields = fields_of(block.native, FORMAT)
    return {BREAKPOINT: fields[BREAKPOINT]} if BREAKPOINT in fields else {}


def _part(block: Block, quirks: Quirks) -> Json:
    if type(block) is Text or type(block) is Refusal:
        return {"type": "text", "text": block.text}
    if type(block) is Image:
        return {"type": "image_url", "image_url": present(url=block.url, detail=block.detail)}
    if type(block) is File and block.url and quirks.documents == "document_url":
        return present(type="document_url", document_url=block.url, document_name=block.filename)
    if type(block) is File:
        name = block.filename or (None if block.file_id else "document.pdf")
        file = present(file_data=block.url, file_id=block.file_id, filename=name)
        return {"type": "file", "file": file}
    return fields_of(block.native, FORMAT)


def _marked(entry: Json, cache: Json | None, quirks: Quirks) -> Json:
    return entry | {"cache_control": cache} if cache and quirks.supports_cache_control else entry
