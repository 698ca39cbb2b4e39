"""Reads the answer of an upstream that speaks Anthropic Messages, streamed or whole."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json, Native, ToolCall
from agentpier.core.parts import BlockEnd, OpaquePart, Part, ReasoningDelta, TextDelta, Usage
from agentpier.formats.anthropic.names import ERROR_TYPES, FINISH_REASONS, FORMAT
from agentpier.formats.codec import (
    arguments_of,
    encode,
    present,
    read_upstream,
    set_fields,
    unreadable,
)
from agentpier.formats.decoder import CallNumbering, Decoder, ended_early
from agentpier.formats.failures import upstream_error

T = TypeVar("T")

_STATUSES = {kind: status for status, kind in ERROR_TYPES.items()}
# The gateway writes these itself. A message's other fields go on to a Messages client.
_OUR_FIELDS = dict.fromkeys(("id", "type", "role", "model", "content", "usage"))
_TEXT_FIELDS = frozenset({"type", "text"})


class _Event(Struct):
    type: str = ""
    index: int = 0
    delta: Json = {}
    content_block: Json | None = None
    message: Json | None = None
    usage: Json | None = None
    error: Any = None
    context_management: Any = None
    input_transformations: Any = None


class _Message(Struct):
    content: list[Json] | None = None
    usage: Json | None = None
    error: Any = None


class _Content(Struct):
    """A block, or a delta of one."""

    type: str
    text: str = ""
    thinking: str = ""
    partial_json: str = ""
    id: str | None = None
    name: str = ""
    citations: list[Json] | None = None


class _CacheWrites(Struct):
    ephemeral_1h_input_tokens: int = 0


class _OutputDetails(Struct):
    thinking_tokens: int = 0


class _ServerToolUse(Struct):
    web_search_requests: int = 0


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_creation: _CacheWrites | None = None
    output_tokens_details: _OutputDetails | None = None
    server_tool_use: _ServerToolUse | None = None


_EVENT = msgspec.json.Decoder(_Event)
_OBJECT = msgspec.json.Decoder(Json)
_COUNTS = frozenset(_Usage.__struct_fields__) - {"server_tool_use"}


class _Block(Struct):
    """A block that has started and not stopped."""

    fields: Json
    has_text: bool = False
    fragments: list[str] = []


class AnthropicDecoder(Decoder, Struct):
    done: bool = False
    _calls: CallNumbering = msgspec.field(default_factory=CallNumbering)
    _open: dict[int, _Block] = {}
    _usage: Json = {}
    _ending: Json = {}
    """The message's fields. Those that are null at the end are left out."""
    _searches: int = 0

    def frame(self, data: bytes, parts: list[Part]) -> None:
        event = read_upstream(data, _EVENT)
        match event.type:
            case "content_block_delta":
                if (block := self._open.get(event.index)) is None:
                    raise unreadable("A delta arrived for a block that is not open")
                if type(text := event.delta.get("text")) is str and text:
                    block.has_text = True
                    parts.append(TextDelta(text))
                else:
                    self._extend(event.index, block, event.delta, parts)
            case "content_block_start":
                self._start(event.index, event.content_block or {}, parts)
            case "content_block_stop":
                self._stop(event.index, parts)
            case "message_start":
                self._read_message(event.message or {}, parts)
            case "message_delta":
                self._ending |= event.delta | present(
                    context_management=event.context_management,
                    input_transformations=event.input_transformations,
                )
                self._count(event.usage, parts)
            case "message_stop":
                self.done = True
            case _ if event.error:
                raise _failure(event.error)

    def whole(self, body: bytes, parts: list[Part]) -> None:
        self._read_message(read_upstream(body, _OBJECT), parts)

    def close(self, parts: list[Part]) -> None:
        reason = self._ending.get("stop_reason")
        if not isinstance(reason, str):
            raise ended_early()
        if reason == "schema_enforcement_failed":
            raise UpstreamError(
                "The model's output did not match the schema. Try again, or simplify the schema.",
                code=reason,
            )
        for index in list(self._open):
            self._stop(index, parts)
        ending = Native(FORMAT, set_fields(self._ending))
        parts += self._calls.finish(FINISH_REASONS.get(reason, "stop"), ending)

    def _read_message(self, fields: Json, parts: list[Part]) -> None:
        message = _read(fields, _Message)
        if message.error:
            raise _failure(message.error)
        self._ending = fields | _OUR_FIELDS
        self._count(message.usage, parts)
        for index, block in enumerate(message.content or ()):
            self._start(index, block, parts)
            self._stop(index, parts)

    def _start(self, index: int, fields: Json, parts: list[Part]) -> None:
        if fields.get("type") not in ("text", "thinking", "tool_use"):
            self._open[index] = _Block(fields)
            return
        content = _read(fields, _Content)
        self._open[index] = _Block(fields, has_text=bool(content.text))
        if content.text:
            parts.append(TextDelta(content.text))
        elif content.thinking:
            parts.append(ReasoningDelta(content.thinking))
        elif content.type == "tool_use":
            if not content.name:
                raise unreadable("A tool call has no name")
            # A direct call is the default. Keeping that would have every such turn stored.
            default = ("caller",) if fields.get("caller") == {"type": "direct"} else ()
            native = _rest(fields, "id", "name", "input", *default)
            parts.append(self._calls.start(index, content.id, content.name, native))

    def _extend(self, index: int, block: _Block, fields: Json, parts: list[Part]) -> None:
        """Read a delta that brings no text."""
        if (delta := _read(fields, _Content)).thinking:
            parts.append(ReasoningDelta(delta.thinking))
        elif delta.partial_json:
            block.fragments.append(delta.partial_json)
            if block.fields.get("type") == "tool_use":
                parts.append(self._calls.extend(index, delta.partial_json))
        elif delta.type == "citations_delta" and block.fields.get("type") == "text":
            block.fields["citations"] = block.fields.get("citations") or []
            block.fields["citations"].append(fields.get("citation"))
        elif delta.type not in ("text_delta", "thinking_delta", "input_json_delta"):
            # Signatures and compactions arrive whole, under the block's own field names.
            block.fields |= {name: value for name, value in fields.items() if name != "type"}

    def _stop(self, index: int, parts: list[Part]) -> None:
        if (block := self._open.pop(index, None)) is None:
            return
        fields = block.fields
        match fields.get("type"):
            case "text":
                if block.has_text:
                    native = None if _TEXT_FIELDS.issuperset(fields) else _rest(fields, "text")
                    parts.append(BlockEnd("text", native))
            case "thinking":
                # Compatible servers sign nothing, yet may want their thinking back.
                parts.append(BlockEnd("reasoning", _rest({"signature": ""} | fields, "thinking")))
            case "redacted_thinking":
                parts.append(BlockEnd("reasoning", Native(FORMAT, fields)))
            case "tool_use":
                if fields.get("input") and not block.fragments:
                    parts.append(self._calls.extend(index, encode(fields["input"]).decode()))
            case str():
                if block.fragments:
                    arguments = arguments_of(ToolCall("", "", "".join(block.fragments)))
                    fields["input"] = read_upstream(encode(arguments), _OBJECT)
                parts.append(OpaquePart(Native(FORMAT, fields)))
                # The count comes only at the end, which a client need not wait for.
                if (
                    fields["type"] == "web_search_tool_result"
                    and type(fields.get("content")) is list
                ):
                    self._searches += 1
                    self._count(self._usage, parts)
            case _:
                raise unreadable("A block has no type")

    def _count(self, fields: Json | None, parts: list[Part]) -> None:
        if not fields:
            return
        # A later report may leave out counts that have not changed.
        self._usage |= set_fields(fields)
        usage = _read(self._usage, _Usage)
        read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        writes, details = usage.cache_creation, usage.output_tokens_details
        rest = None if _COUNTS.issuperset(self._usage) else set_fields(self._usage, _COUNTS)
        used = usage.server_tool_use
        parts.append(
            Usage(
                input_tokens=usage.input_tokens + read + written,
                output_tokens=usage.output_tokens,
                cached_tokens=read,
                cache_write_tokens=written,
                cache_write_1h_tokens=writes.ephemeral_1h_input_tokens if writes else 0,
                reasoning_tokens=details.thinking_tokens if details else 0,
                native=Native(FORMAT, rest) if rest else None,
                searches=(used and used.web_search_requests) or self._searches,
            )
        )


def _read(fields: Json, shape: type[T]) -> T:
    try:
        return msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:
        raise unreadable(str(error)) from error


def _rest(fields: Json, *known: str) -> Native | None:
    rest = set_fields(fields, ("type", *known))
    return Native(FORMAT, rest) if rest else None


def _failure(error: Any) -> UpstreamError:
    kind = error.get("type") if isinstance(error, dict) else None
    return upstream_error(_STATUSES.get(str(kind)), error)
