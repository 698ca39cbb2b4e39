"""Writes a conversation as Anthropic's `system` and `messages`."""

from base64 import b64decode
from collections.abc import Iterable

from msgspec import Struct

from agentpier.core.errors import InvalidRequest, Unsupported
from agentpier.core.messages import (
    INSTRUCTION_ROLES,
    Block,
    File,
    Image,
    Json,
    Message,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    fields_of,
)
from agentpier.core.models import ModelInfo
from agentpier.formats.anthropic.names import FORMAT, THINKING_BLOCKS
from agentpier.formats.codec import arguments_of
from agentpier.formats.history import safe_id
from agentpier.formats.media import split_data_url

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "tool": "user",
    "assistant": "assistant",
}


class Turns(Struct):
    """A run's next turn builds on these, so a pass that changes a turn or a block copies it."""

    model: ModelInfo
    system: list[Json] = []
    marked: list[Json] = []
    """The blocks that were given a cache marker, in order."""
    has_thinking: bool = False
    _turns: list[Json] = []
    _last_role: str | None = None

    def extend(self, messages: list[Message]) -> None:
        """Only leading system messages are hoisted: moving a later one would spoil the cache."""
        start, turns = 0, self._turns
        while start < len(messages) - 1 and messages[start].role in INSTRUCTION_ROLES:
            start += 1
        if start:
            leading = [block for message in messages[:start] for block in message.content]
            self.system = self._blocks(leading)
        previous = turns[-1]["role"] if turns else None
        for message in messages[start:]:
            role = self._last_role = _ROLES[message.role]
            turn: Json = {"role": role, "content": self._blocks(message.content)}
            if message.native:
                turn = fields_of(message.native, FORMAT) | turn
            if turn["content"] or (role == "system" and len(turn) > 2):
                if previous == "system" and role != "system":
                    self._place_system_turn(turns, next_role=role)
                    previous = turns[-1]["role"] if turns else None
                turns.append(turn)
                if role == previous:
                    _merge_last(turns)
                previous = role

    def messages(self) -> list[Json]:
        """The turns so far, ending in a way that is valid."""
        turns = self._turns.copy()
        if turns and turns[-1]["role"] == "system":
            turns[-2:] = [turn | {"content": turn["content"].copy()} for turn in turns[-2:]]
            self._place_system_turn(turns, next_role="assistant")
        if turns and turns[-1]["role"] != "assistant":
            return turns
        if not turns or self._last_role != "assistant":
            # Dropping a blank last message must not turn the answer before it into a prefill.
            turns.append({"role": "user", "content": [{"type": "text", "text": "(empty message)"}]})
        elif (last := turns[-1]["content"][-1])["type"] == "text":
            turns[-1] = with_last_block(turns[-1], text=last["text"].rstrip())
        return turns

    def _place_system_turn(self, turns: list[Json], next_role: str) -> None:
        """New models take the role just before an assistant's turn. Elsewhere it is user text."""
        fits = len(turns) > 1 and (turns[-2]["role"], next_role) == ("user", "assistant")
        if fits and self.model.supports("mid_conversation_system"):
            return
        if blocks := turns.pop()["content"]:
            turns.append({"role": "user", "content": blocks})
            if len(turns) > 1 and turns[-2]["role"] == "user":
                _merge_last(turns)

    def _blocks(self, content: Iterable[Block], holder: Json | None = None) -> list[Json]:
        """The marker of a block that is left out moves to the next one, or else to the last.

        `holder` is the tool result that they stand in, if any.
        """
        blocks = []
        marker = None
        for block in content:
            marker = block.cache or marker
            fields = fields_of(block.native, FORMAT) if block.native else {}
            entry: Json | None
            if (type(block) is Text or type(block) is Refusal) and "type" not in fields:
                if not block.text or block.text.isspace():
                    continue
                entry = {"type": "text", "text": block.text, **fields}
            elif type(block) is ToolResult:
                entry = self._result(block)
                entry |= fields
            elif (entry := _block(block, fields)) is None:
                continue
            elif entry["type"] in THINKING_BLOCKS:
                self.has_thinking = True
                blocks.append(entry)
                continue
            if marker:
                self._mark(entry, marker)
                marker = None
            blocks.append(entry)
        if marker:
            earlier = self._turns[-1]["content"] if self._turns else self.system
            nearest = blocks or ([holder] if holder else earlier)
            if nearest and nearest[-1]["type"] not in THINKING_BLOCKS:
                self._mark(nearest[-1], nearest[-1].get("cache_control", marker))
        return blocks

    def _result(self, result: ToolResult) -> Json:
        entry: Json = {"type": "tool_result", "tool_use_id": safe_id(result.call_id)}
        if content := self._blocks(result.content, entry):
            entry["content"] = content
        if result.is_error:
            entry["is_error"] = True
            entry.setdefault("content", [{"type": "text", "text": "The tool failed."}])
        return entry

    def _mark(self, entry: Json, marker: Json) -> None:
        if "cache_control" not in entry:
            self.marked.append(entry)
        entry["cache_control"] = marker


def with_last_block(turn: Json, **fields: object) -> Json:
    """A copy of `turn` whose last block has these fields."""
    *rest, last = turn["content"]
    return turn | {"content": [*rest, last | fields]}


def _merge_last(turns: list[Json]) -> None:
    """Neighbours of one role become one turn."""
    last = turns.pop()
    turns[-1]["content"] += last.pop("content")
    turns[-1] |= last


def _block(block: Block, fields: Json) -> Json | None:
    """A fresh object, or None for a block that would be refused. `fields` are Anthropic's own."""
    if "type" in fields:
        return dict(fields)
    if type(block) is ToolCall:
        id, input = safe_id(block.id), arguments_of(block)
        return {"type": "tool_use", "id": id, "name": block.name, "input": input, **fields}
    if type(block) is Reasoning:
        return {"type": "thinking", "thinking": block.text, **fields} if fields else None
    if type(block) is Image:
        return {"type": "image", "source": _source(block.url)}
    if type(block) is File:
        title = {"title": block.filename} if block.filename else {}
        return {"type": "document", "source": _document_source(block), **title}
    return None


def _source(url: str) -> Json:
    if (inline := split_data_url(url)) is None:
        return {"type": "url", "url": url}
    media_type = "image/jpeg" if inline[0] == "image/jpg" else inline[0]
    return {"type": "base64", "media_type": media_type, "data": inline[1]}


def _document_source(file: File) -> Json:
    if file.url is None:
        return {"type": "file", "file_id": file.file_id}
    source = _source(file.url)
    media_type = source.get("media_type", "application/pdf")
    if media_type == "application/pdf":
        return source
    if not media_type.startswith("text/"):
        raise Unsupported(
            f"This provider reads PDFs and text files, not `{media_type}`.", param="messages"
        )
    try:
        return {
            "type": "text",
            "media_type": "text/plain",
            "data": b64decode(source["data"]).decode(),
        }
    except ValueError as error:
        raise InvalidRequest("A text file must be UTF-8 in base64.", param="messages") from error
