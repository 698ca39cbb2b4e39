"""Writes a run's answer for a Messages client."""

from contextlib import suppress

import msgspec

from agentpier.core.answer import Answer
from agentpier.core.errors import AgentpierError, ContextOverflow
from agentpier.core.messages import Block, Json, Reasoning, Refusal, Text, ToolCall, fields_of
from agentpier.core.parts import (
    BlockEnd,
    CallDelta,
    CallStart,
    Finish,
    OpaquePart,
    Part,
    ReasoningDelta,
    RefusalDelta,
    Status,
    TextDelta,
    Usage,
)
from agentpier.core.run import Run
from agentpier.formats.anthropic.names import ERROR_TYPES, FINISH_REASONS, FORMAT
from agentpier.formats.codec import arguments_of, encode, encode_line
from agentpier.formats.framing import sse

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_IN_DELTA = ("stop_reason", "stop_sequence", "stop_details", "container")
_EMPTY: dict[str, Json] = {
    "text": {"type": "text", "text": ""},
    "thinking": {"type": "thinking", "thinking": "", "signature": ""},
}
_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":%b}\n\n'
)
_PROSE_DELTAS = {
    "text": _DELTA.replace(b"%b", b'{"type":"text_delta","text":%b}'),
    "thinking": _DELTA.replace(b"%b", b'{"type":"thinking_delta","thinking":%b}'),
}


def envelope(error: AgentpierError) -> Json:
    kind = ERROR_TYPES.get(error.status) or ERROR_TYPES[500 if error.status >= 500 else 400]
    message = _too_long(error) if isinstance(error, ContextOverflow) else error.message
    return {"type": "error", "error": {"type": kind, "message": message, "code": error.code}}


def _too_long(error: ContextOverflow) -> str:
    """Claude Code compacts on these words, and by the counts if there are any."""
    if error.tokens and error.limit:
        return f"prompt is too long: {error.tokens} tokens > {error.limit} maximum"
    return f"prompt is too long: {error.message}"


class MessagesEncoder:
    def __init__(self) -> None:
        self._blocks: _BlockStream | None = None
        self._finish: Finish | None = None
        self._usage = Usage()

    def whole(self, run: Run, answer: Answer) -> bytes:
        content = [entry for block in answer.first.message().content if (entry := _block(block))]
        message = _message(run, content, answer.usage or Usage())
        return encode_line(message | _ending(answer.first.finish))

    def frames(self, run: Run, parts: list[Part]) -> bytes:
        if self._blocks is None:
            # The counts are known only at the end, where clients read them again.
            self._blocks = _BlockStream(_event("message_start", message=_message(run, [], Usage())))
        for part in parts:
            if type(part) is Usage:
                self._usage = part
            elif type(part) is Finish:
                self._finish = self._finish or part
                self._blocks.finish()
            elif type(part) is not Status and not part.choice:
                self._blocks.add(part)
        return self._blocks.take()

    def end(self, run: Run) -> bytes:
        ending = _ending(self._finish)
        delta = {name: ending.pop(name) for name in _IN_DELTA if name in ending}
        last = sse(
            ending | {"type": "message_delta", "delta": delta, "usage": _usage(self._usage)},
            "message_delta",
        )
        return last + _event("message_stop")

    def error(self, run: Run, error: AgentpierError) -> bytes:
        return sse(envelope(error), "error")


class _BlockStream:
    """One block is open at a time, though other providers interleave the pieces of calls.

    Whatever arrives while a call's arguments are unfinished waits, and goes out whole at the end.
    """

    def __init__(self, opening: bytes) -> None:
        self._frames = [opening]
        self._index = -1
        self._open: str | int | None = None
        """`text`, `thinking`, or the number of a call."""
        self._arguments: list[str] = []
        self._streamed_calls: set[int] = set()
        self._waiting: Answer | None = None

    def take(self) -> bytes:
        frames, self._frames = self._frames, []
        return b"".join(frames)

    def add(self, part: Part) -> None:
        if type(part) is CallDelta and part.index in self._streamed_calls:
            # Only whitespace can follow arguments that were complete.
            if part.index == self._open:
                self._arguments.append(part.arguments)
                self._delta({"type": "input_json_delta", "partial_json": part.arguments})
        elif self._waiting or (type(self._open) is int and not _is_json(self._arguments)):
            self._waiting = self._waiting or Answer()
            self._waiting.add([part])
        elif type(part) is TextDelta or type(part) is RefusalDelta:
            self._write("text", part.text)
        elif type(part) is ReasoningDelta:
            self._write("thinking", part.text)
        elif type(part) is BlockEnd:
            self._end("text" if part.kind == "text" else "thinking", fields_of(part.native, FORMAT))
        elif type(part) is CallStart:
            self._start(part.index, _block(ToolCall(part.id, part.name, "", native=part.native)))
            self._streamed_calls.add(part.index)
            self._arguments = []
        elif type(part) is OpaquePart:
            self._whole(fields_of(part.native, FORMAT))

    def finish(self) -> None:
        self._stop()
        waiting, self._waiting = self._waiting, None
        for block in waiting.first.message().content if waiting else ():
            if type(block) is ToolCall:
                self._start("call", _block(block) | {"input": {}})
                self._delta({"type": "input_json_delta", "partial_json": block.arguments})
            elif isinstance(block, (Text, Refusal, Reasoning)):
                kind = "thinking" if type(block) is Reasoning else "text"
                self._write(kind, block.text)
                self._end(kind, fields_of(block.native, FORMAT))
            else:
                self._whole(_block(block))
        self._stop()

    def _write(self, kind: str, text: str) -> None:
        if text:
            if self._open != kind:
                self._start(kind, _EMPTY[kind])
            self._frames.append(_PROSE_DELTAS[kind] % (self._index, encode_line(text)))

    def _end(self, kind: str, fields: Json) -> None:
        if "type" in fields:
            self._whole(fields)
        elif signature := fields.get("signature"):
            if self._open != kind:
                self._start(kind, _EMPTY[kind])
            self._delta({"type": "signature_delta", "signature": signature})
        if self._open == kind:
            for citation in fields.get("citations", ()):
                self._delta({"type": "citations_delta", "citation": citation})
        self._stop()

    def _whole(self, block: Json) -> None:
        if "input" in block:
            self._start("whole", block | {"input": {}})
            arguments = encode(block["input"]).decode()
            self._delta({"type": "input_json_delta", "partial_json": arguments})
        elif block:
            self._start("whole", block)
        self._stop()

    def _start(self, kind: str | int, block: Json) -> None:
        self._stop()
        self._index += 1
        self._open = kind
        self._frames.append(_event("content_block_start", index=self._index, content_block=block))

    def _delta(self, delta: Json) -> None:
        self._frames.append(_DELTA % (self._index, encode_line(delta)))

    def _stop(self) -> None:
        if self._open is not None:
            self._open = None
            self._frames.append(_event("content_block_stop", index=self._index))


def _event(kind: str, **fields: object) -> bytes:
    return sse({"type": kind, **fields}, kind)


def _is_json(pieces: list[str]) -> bool:
    with suppress(msgspec.DecodeError, RecursionError):
        msgspec.json.decode("".join(pieces), type=msgspec.Raw)
        return True
    return False


def _block(block: Block) -> Json:
    """Empty for a block that says nothing to a Messages client."""
    fields = fields_of(block.native, FORMAT)
    if "type" in fields:
        return fields
    if type(block) is ToolCall:
        input = arguments_of(block)
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": input, **fields}
    if isinstance(block, (Text, Refusal)) and block.text:
        return {"type": "text", "text": block.text, **fields}
    if type(block) is Reasoning and (block.text or fields.get("signature")):
        return {"type": "thinking", "thinking": block.text, "signature": "", **fields}
    return {}


def _message(run: Run, content: list[Json], usage: Usage) -> Json:
    return {
        "id": f"msg_{run.id.removeprefix('run_')}",
        "type": "message",
        "role": "assistant",
        "model": run.model or run.request.model,
        "content": content,
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _usage(usage),
    }


def _ending(finish: Finish | None) -> Json:
    """Anthropic's own, finer reason stands unless the run ended differently from its last call."""
    finish = finish or Finish("stop")
    ending = {"stop_sequence": None} | fields_of(finish.native, FORMAT)
    own = ending.get("stop_reason")
    if own in (None, "tool_use") or FINISH_REASONS.get(str(own), "stop") != finish.reason:
        ending["stop_reason"] = _STOP_REASONS[finish.reason]
    return ending


def _usage(usage: Usage) -> Json:
    written, for_an_hour = usage.cache_write_tokens, usage.cache_write_1h_tokens
    counts = fields_of(usage.native, FORMAT) | {
        "input_tokens": max(usage.input_tokens - usage.cached_tokens - written, 0),
        "output_tokens": usage.output_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": written,
    }
    if written:
        counts["cache_creation"] = {
            "ephemeral_5m_input_tokens": written - for_an_hour,
            "ephemeral_1h_input_tokens": for_an_hour,
        }
    if usage.reasoning_tokens:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    return counts
