"""Reads the answer of an upstream that speaks Responses, streamed or whole."""

import re
from collections.abc import Container, Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json, Native
from agentpier.core.parts import (
    BlockEnd,
    FinishReason,
    OpaquePart,
    Part,
    ReasoningDelta,
    RefusalDelta,
    TextDelta,
    Usage,
)
from agentpier.formats.codec import present, read_upstream, set_fields
from agentpier.formats.decoder import CallNumbering, Decoder, ended_early
from agentpier.formats.failures import upstream_error
from agentpier.formats.responses import FORMAT, built_ins
from agentpier.formats.responses.stops import Stops
from agentpier.formats.tools.hosted import is_paid_search

# A failure inside a 200 has no status, and only its code tells whether a retry could help.
_STATUSES = {
    429: re.compile(r"rate_limit_exceeded|insufficient_quota|too_many_requests"),
    400: re.compile(r"invalid_|image|context_length|_policy|data_residency"),
}


class _Content(Struct, omit_defaults=True):
    type: str = ""
    text: str | None = None
    refusal: str | None = None
    annotations: list[Json] | None = None
    logprobs: list[Json] | None = None


class _Typed(Struct):
    type: str


class _Item(_Typed):
    id: str | None = None
    phase: str | None = None
    content: list[_Content] | None = None
    summary: list[_Content] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    status: Any = None


class _InputDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _OutputDetails(Struct):
    reasoning_tokens: int | None = None


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: _InputDetails | None = None
    output_tokens_details: _OutputDetails | None = None


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Struct):
    status: str | None = None
    output: list[msgspec.Raw] | None = None
    usage: _Usage | None = None
    service_tier: str | None = None
    error: Any = None
    incomplete_details: _Incomplete | None = None
    access_programs: Any = None
    image: Any = None
    input_transformations: Any = None
    moderation: Any = None
    prompt_cache_diagnostics: Any = None
    prompt_cache_options: Any = None
    prompt_cache_retention: Any = None
    tool_usage: Any = None


class _Event(Struct):
    type: str = ""
    output_index: int = 0
    summary_index: int = 0
    delta: Any = None
    logprobs: list[Json] | None = None
    item: msgspec.Raw = field(default_factory=msgspec.Raw)
    response: _Response | None = None
    error: Any = None


_FOR_THE_CLIENT = _Response.__struct_fields__[
    _Response.__struct_fields__.index("access_programs") :
]
_CALLS = ("function_call", "custom_tool_call")
_EVENT = msgspec.json.Decoder(_Event)
_RESPONSE = msgspec.json.Decoder(_Response)
_TYPED = msgspec.json.Decoder(_Typed)
_ITEM = msgspec.json.Decoder(_Item)
_OBJECT = msgspec.json.Decoder(Json)


class ResponsesDecoder(Decoder):
    def __init__(
        self, stop: Sequence[str] = (), *, wants_json: bool = False, built_ins: Container[str] = ()
    ) -> None:
        """The calls of `built_ins`, which the client runs, are read as those of functions."""
        self._built_ins = built_ins
        self._searches = 0
        self._remarks: Json = {}
        sequences = [sequence for sequence in stop if sequence]
        self._stops = Stops(sequences) if sequences else None
        self._wants_json = wants_json
        self._calls = CallNumbering()
        # Some servers send an item's content only at its end, so we note which have had deltas.
        # Calls are noted apart: Ollama gives one the index of the message before it.
        self._streamed: set[int] = set()
        self._open_calls: dict[int, bool] = {}
        self._asides: set[int] = set()
        self._has_items = False
        self._has_reasoning = False
        self._reason: FinishReason | None = None

    @property
    def _is_stopped(self) -> bool:
        """What follows a stop sequence is still read, for the usage at its end."""
        return self._stops is not None and self._stops.reached

    def frame(self, data: bytes, parts: list[Part]) -> None:
        if not data or data == b"[DONE]":
            return
        event = read_upstream(data, _EVENT)
        if event.type == "error" or event.error:
            raise _failure(event.error or read_upstream(data, _OBJECT))
        if event.type in ("response.completed", "response.incomplete", "response.failed"):
            response = event.response or _Response()
            response.status = response.status or event.type.removeprefix("response.")
            self._read_end(response, parts)
        elif self._is_stopped:
            return
        elif event.delta and isinstance(event.delta, str):
            self._read_delta(event, parts)
        elif event.type == "response.output_item.added":
            self._begin(event.output_index, bytes(event.item), parts)
        elif event.type == "response.output_item.done":
            self._complete(event.output_index, bytes(event.item), parts)
        elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
            parts.append(ReasoningDelta("\n\n"))

    def whole(self, body: bytes, parts: list[Part]) -> None:
        self._read_end(read_upstream(body, _RESPONSE), parts)

    def close(self, parts: list[Part]) -> None:
        if self._reason is None:
            raise ended_early()
        self._flush_text(parts)
        native = Native(FORMAT, self._remarks) if self._remarks else None
        parts += self._calls.finish("stop" if self._is_stopped else self._reason, native)

    def _read_delta(self, event: _Event, parts: list[Part]) -> None:
        match event.type:
            case "response.output_text.delta":
                self._add_text(event.output_index, event.delta, event.logprobs, parts)
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                parts.append(self._calls.extend(event.output_index, event.delta))
                self._open_calls[event.output_index] = True
                return
            case (
                "response.reasoning_summary_text.delta"
                | "response.reasoning_text.delta"
                | "response.reasoning.delta"
            ):
                parts.append(ReasoningDelta(event.delta))
            case "response.refusal.delta":
                parts.append(RefusalDelta(event.delta))
            case _:
                return
        self._streamed.add(event.output_index)
        self._has_items = True

    def _begin(self, index: int, data: bytes, parts: list[Part]) -> None:
        item = _read_item(data)
        if item.type in _CALLS:
            if not item.name:
                raise UpstreamError("A tool call has no name.", code="upstream_bad_response")
            self._open_calls[index], self._has_items = False, True
            rest = set_fields(read_upstream(data, _OBJECT), (*item.__struct_fields__, "created_by"))
            start = self._calls.start(index, item.call_id, item.name, self._native(item, **rest))
            start.namespace, start.is_text = item.namespace, item.type == "custom_tool_call"
            parts.append(start)
        elif item.phase == "commentary" and self._wants_json:
            # Remarks ahead of the final answer would make its JSON unreadable.
            self._asides.add(index)

    def _complete(self, index: int, data: bytes, parts: list[Part]) -> None:
        item = _read_item(data)
        if index not in self._open_calls:
            self._begin(index, data, parts)
        if item.type in _CALLS:
            given = item.arguments if item.type == "function_call" else item.input
            if not self._open_calls.pop(index, True) and isinstance(given, str):
                parts.append(self._calls.extend(index, given))
            return
        is_news = index not in self._streamed
        if item.type == "message":
            self._complete_message(index, item, is_news, parts)
        elif item.type == "reasoning":
            self._complete_reasoning(item, is_news, parts)
        else:
            self._complete_other(index, read_upstream(data, _OBJECT), parts)
        self._streamed.discard(index)
        self._has_items = True

    def _complete_other(self, index: int, raw: Json, parts: list[Part]) -> None:
        built_in, call_id = built_ins.BY_CALL.get(raw["type"]), raw.get("call_id")
        is_a_function = built_in and built_in.name in self._built_ins and isinstance(call_id, str)
        if built_in and is_a_function and built_ins.is_run_by_client(raw):
            left_out = ("call_id", "status") if self._has_reasoning else ("call_id", "status", "id")
            native = Native(FORMAT, {name: raw[name] for name in raw if name not in left_out})
            parts.append(self._calls.start(index, call_id, built_in.name, native))
            parts.append(self._calls.extend(index, built_ins.arguments_in(raw)))
        else:
            self._searches += is_paid_search(raw)
            parts.append(OpaquePart(Native(FORMAT, raw)))

    def _complete_message(self, index: int, item: _Item, is_news: bool, parts: list[Part]) -> None:
        contents = item.content or []
        for content in contents if is_news else ():
            if content.refusal:
                parts.append(RefusalDelta(content.refusal))
            elif content.text:
                self._add_text(index, content.text, content.logprobs, parts)
        self._flush_text(parts)
        if index not in self._asides and any(content.text for content in contents):
            notes = [note for content in contents for note in content.annotations or ()]
            if native := self._native(item, phase=item.phase, annotations=notes or None):
                parts.append(BlockEnd("text", native))

    def _complete_reasoning(self, item: _Item, is_news: bool, parts: list[Part]) -> None:
        pieces = item.summary or item.content or ()
        if is_news and (text := "\n\n".join(piece.text or "" for piece in pieces)):
            parts.append(ReasoningDelta(text))
        # An item with nothing but an id cannot be replayed, since the upstream stores nothing.
        if item.encrypted_content or item.content:
            self._has_reasoning = True
            fields = present(
                type="reasoning",
                id=item.id,
                summary=msgspec.to_builtins(item.summary or []),
                content=msgspec.to_builtins(item.content or None),
                encrypted_content=item.encrypted_content,
            )
            parts.append(BlockEnd("reasoning", Native(FORMAT, fields)))

    def _native(self, item: _Item, **fields: object) -> Native | None:
        """An item's id matters only as the link to the reasoning before it."""
        kept = present(id=item.id if self._has_reasoning else None, **fields)
        return Native(FORMAT, kept) if kept else None

    def _add_text(
        self, index: int, text: str, logprobs: list[Json] | None, parts: list[Part]
    ) -> None:
        if index in self._asides:
            parts.append(ReasoningDelta(text))
            return
        if self._stops:
            text = self._stops.feed(text)
        if text or logprobs:
            parts.append(TextDelta(text, 0, [with_bytes(s) for s in logprobs or ()] or None))

    def _flush_text(self, parts: list[Part]) -> None:
        if self._stops and (text := self._stops.flush()):
            parts.append(TextDelta(text))

    def _read_end(self, response: _Response, parts: list[Part]) -> None:
        usage = _usage(response.usage, response.service_tier) if response.usage else None
        if usage:
            usage.searches = self._searches
            parts.append(usage)
        if response.error or response.status in ("failed", "cancelled"):
            raise _failure(response.error or f"The response has the status `{response.status}`.")
        if response.status not in ("completed", "incomplete"):
            raise ended_early()
        for index, item in enumerate(() if self._has_items else response.output or ()):
            if not self._is_stopped:
                self._complete(index, bytes(item), parts)
        if usage:
            usage.searches = self._searches  # A whole answer's items have only now been read.
        self._remarks = set_fields({name: getattr(response, name) for name in _FOR_THE_CLIENT})
        if response.status == "completed":
            self._reason = "stop"
        else:
            cause = response.incomplete_details and response.incomplete_details.reason
            self._reason = "content_filter" if cause == "content_filter" else "length"
        self.done = True


def _read_item(data: bytes) -> _Item:
    """An item of a type that we do not know may have anything in its fields."""
    kind = read_upstream(data, _TYPED).type
    return read_upstream(data, _ITEM) if kind in (*_CALLS, "message", "reasoning") else _Item(kind)


def with_bytes(score: Json) -> Json:
    """A token's log probability in full. Streamed ones lack the `bytes` that others must have."""

    def filled(entry: Json) -> Json:
        return entry | {"bytes": entry.get("bytes") or list(str(entry.get("token", "")).encode())}

    return filled(score) | {"top_logprobs": [filled(s) for s in score.get("top_logprobs") or ()]}


def _failure(error: Any) -> UpstreamError:
    label = f"{error.get('code')} {error.get('type')}" if isinstance(error, dict) else ""
    return upstream_error(next((s for s, p in _STATUSES.items() if p.search(label)), None), error)


def _usage(usage: _Usage, tier: str | None) -> Usage:
    inputs = usage.input_tokens_details or _InputDetails()
    outputs = usage.output_tokens_details or _OutputDetails()
    return Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=inputs.cached_tokens or 0,
        cache_write_tokens=inputs.cache_write_tokens or 0,
        reasoning_tokens=outputs.reasoning_tokens or 0,
        service_tier=tier,
    )
