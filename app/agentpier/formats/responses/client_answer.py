"""Writes a run's answer for a Responses client."""

from collections.abc import Mapping

from msgspec import Raw

from agentpier.core.answer import Answer
from agentpier.core.errors import AgentpierError, ContextOverflow
from agentpier.core.messages import Json, Native, fields_of
from agentpier.core.parts import Finish, OpaquePart, Part, TextDelta, Usage
from agentpier.core.run import Run
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.chat.client_answer import envelope
from agentpier.formats.codec import encode_line
from agentpier.formats.responses import FORMAT, compaction
from agentpier.formats.responses.built_ins import BuiltIn
from agentpier.formats.responses.events import StreamedOutput
from agentpier.formats.responses.output import OutputItems, item_id, response_id

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# A failed response has one of a fixed list of codes; the `error` event before it has ours.
_FAILURE_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}
_ACTED_ON = (ContextOverflow.code, "insufficient_quota")
"""OpenAI sends these beyond that list. Codex compacts on one, and stops retrying on the other."""


class ResponsesEncoder:
    def __init__(self, settings: bytes, built_ins: Mapping[str, BuiltIn]) -> None:
        """`settings` is the JSON object of the request's settings, which each response repeats."""
        self.broken: tuple[str, bytes] | None = None
        """The id and the response of a stream that failed, or whose client left."""
        self.settings = settings
        self.built_ins = built_ins
        self._response = self._ending = b""
        self._status = "in_progress"
        self._stream: StreamedOutput | None = None
        self._finish: Finish | None = None
        self._usage: Usage | None = None

    @property
    def is_long(self) -> bool:
        """Whether the ending, which repeats all that was streamed, is work for a thread."""
        return self._stream is not None and self._stream.characters > LARGE_BYTES

    def whole(self, run: Run, answer: Answer) -> bytes:
        self._finish, self._usage = answer.first.finish, answer.usage
        output = OutputItems(run, self.built_ins)
        output.add_choice(answer.first)
        self._conclude(run, output)
        return self._response

    def finished(self, run: Run) -> bytes:
        """The response of a run that has ended, as `whole` gave it or as `end` will."""
        if not self._response:
            stream = self._stream or self._open(run)
            stream.release()
            self._conclude(run, stream)
        return self._response

    def frames(self, run: Run, parts: list[Part]) -> bytes:
        stream = self._stream or self._open(run)
        for part in parts:
            if type(part) is Usage:
                self._usage = part
            elif type(part) is Finish:
                self._finish = part
            else:
                stream.take(part)
        return stream.drain()

    def end(self, run: Run) -> bytes:
        """The last frames. They are written once, so a caller can have that done in advance."""
        if not self._ending:
            stream = self._stream or self._open(run)
            response = Raw(self.finished(run))
            stream.emit(f"response.{self._status}", {"response": response})
            self._ending = stream.drain()
        return self._ending

    def error(self, run: Run, error: AgentpierError) -> bytes:
        stream = self._stream or self._open(run)
        # The spec puts these fields at the top, but the official SDKs raise only on `error`.
        fields = {"code": error.code, "message": error.message, "param": error.param}
        stream.emit("error", fields | envelope(error))
        code = _FAILURE_CODES.get(error.status, "server_error")
        cause = {"code": error.code if error.code in _ACTED_ON else code, "message": error.message}
        failed = self._snapshot(run, "failed", stream.so_far(), error=cause)
        self.broken = response_id(run), failed
        stream.emit("response.failed", {"response": Raw(failed)})
        return stream.drain()

    def _open(self, run: Run) -> StreamedOutput:
        self._stream = stream = StreamedOutput(run, self.built_ins)
        opening = {"response": Raw(self._snapshot(run, "in_progress", []))}
        stream.emit("response.created", opening)
        stream.emit("response.in_progress", opening)
        return stream

    def _conclude(self, run: Run, output: OutputItems) -> None:
        cause = _INCOMPLETE.get(self._finish.reason) if self._finish else None
        status = self._status = "incomplete" if cause else "completed"
        output.close(status)
        usage = self._usage or Usage()
        ending = fields_of(self._finish.native if self._finish else None, FORMAT) | {
            "usage": _usage(usage),
            "service_tier": usage.service_tier or "default",
        }
        if cause:
            ending["incomplete_details"] = {"reason": cause}
        else:
            ending["completed_at"] = int(run.started + (run.duration_seconds or run.elapsed))
        self._response = self._snapshot(run, status, output.items, **ending)

    def _snapshot(self, run: Run, status: str, items: list[Json], **ending: object) -> bytes:
        own = {
            "id": response_id(run),
            "object": "response",
            "created_at": int(run.started),
            "status": status,
            "model": run.model or run.request.model,
            "output": items,
            "error": None,
            "incomplete_details": None,
            "completed_at": None,
            "usage": _usage(run.usage or Usage()),
            "service_tier": "auto",
            **ending,
        }
        return b",".join([memoryview(encode_line(own))[:-1], self.settings[1:]])


class CompactionEncoder(ResponsesEncoder):
    """The answer is a summary, which the client gets as one `compaction` item."""

    def __init__(self, settings: bytes, built_ins: Mapping[str, BuiltIn]) -> None:
        super().__init__(settings, built_ins)
        self._pieces: list[str] = []

    def whole(self, run: Run, answer: Answer) -> bytes:
        self._pieces, self._usage = [answer.first.message().text], answer.usage
        self._conclude(run, OutputItems(run, {}))
        return self._response

    def frames(self, run: Run, parts: list[Part]) -> bytes:
        self._pieces += [part.text for part in parts if type(part) is TextDelta]
        return super().frames(run, [part for part in parts if type(part) is Usage])

    def _conclude(self, run: Run, output: OutputItems) -> None:
        item = compaction.item_of("".join(self._pieces), item_id(run, "cmp", 0))
        output.add(OpaquePart(Native(FORMAT, item)))
        super()._conclude(run, output)


def _usage(usage: Usage) -> Json:
    cache = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": cache,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }
