"""Writes a detached run's answer for a Responses client, the same way each time it is replayed."""

from collections.abc import Mapping

from msgspec import Raw, Struct, json

from agentpier.core.answer import Answer
from agentpier.core.errors import AgentpierError, RunAborted
from agentpier.core.messages import Json, fields_of
from agentpier.core.parts import OpaquePart, Part, Status
from agentpier.core.run import Run
from agentpier.formats.responses import FORMAT
from agentpier.formats.responses.built_ins import BY_TOOL, BuiltIn
from agentpier.formats.responses.client_answer import CompactionEncoder, ResponsesEncoder
from agentpier.formats.responses.events import StreamedOutput
from agentpier.formats.responses.output import response_id


class ResponseSettings(Struct, omit_defaults=True):
    """All that an encoder knows of its request."""

    echo: Raw
    built_ins: list[str]
    is_background: bool
    is_stored: bool
    is_summary: bool = False
    """The request ended with a `compaction_trigger`."""


class _RewindingOutput(StreamedOutput):
    """What a lost call had said is emptied, and keeps its place, so that no index ever changes."""

    def __init__(self, run: Run, built_ins: Mapping[str, BuiltIn], starting_after: float) -> None:
        super().__init__(run, built_ins)
        self._starting_after = starting_after
        self._kept = 0

    def emit(self, type: str, fields: Json) -> None:
        if self._sequence > self._starting_after:
            super().emit(type, fields)
        else:
            self._sequence += 1

    def add(self, part: Part) -> None:
        if self._running and type(part) is not Status:
            item = fields_of(part.native, FORMAT) if type(part) is OpaquePart else {}
            if item.get("id") != self._running["id"]:
                self._end_without_result()
        super().add(part)

    def release(self) -> None:
        self._end_without_result()
        super().release()

    def _end_without_result(self) -> None:
        """A call whose profile lost `show_tools` during its wait still has to keep its place."""
        if item := self._running:
            self._running = None
            self.items.append(item | {"status": "incomplete"})
            done = {"output_index": len(self.items) - 1, "item": self.items[-1]}
            self.emit("response.output_item.done", done)

    def keep(self) -> None:
        self.close()
        self._kept = len(self.items)

    def rewind(self, *, is_json: bool) -> None:
        if item := self._open:
            self._open = None
            self.items.append(emptied := _emptied(item.json("incomplete")))
            if is_json and item.kind == "text":
                # OpenAI's Python SDK parses a text that is said to be done, and raises at half.
                self.emit(
                    "response.output_item.done", {"output_index": item.index, "item": emptied}
                )
            else:
                self.on_close(item, emptied)
        self.items[self._kept :] = map(_emptied, self.items[self._kept :])
        self._kept = len(self.items)


def _emptied(item: Json) -> Json:
    if item["type"] == "message":
        return item | {"content": [], "status": "incomplete"}
    if item["type"] == "reasoning":
        return {"id": item["id"], "type": "reasoning", "summary": []}
    return item


class DetachedEncoder(ResponsesEncoder):
    _stream: _RewindingOutput | None

    def __init__(self, settings: ResponseSettings, starting_after: float) -> None:
        super().__init__(bytes(settings.echo), {name: BY_TOOL[name] for name in settings.built_ins})
        self.is_background = settings.is_background
        self._starting_after = starting_after

    def mark(self, *, is_lost: bool) -> bytes:
        """The parts since the last mark are here to stay, or are taken back."""
        if (stream := self._stream) is None:
            return b""
        stream.rewind(is_json=self._is_json()) if is_lost else stream.keep()
        return stream.drain()

    def whole(self, run: Run, answer: Answer) -> bytes:
        if run.error and not self.broken:
            self.error(run, run.error)
        if self.broken:
            return self.broken[1]
        if run.outcome != "running":
            return self.finished(run)
        status = "in_progress" if run.provider else "queued"
        return self._snapshot(
            run, status, self._stream.so_far("in_progress") if self._stream else []
        )

    def error(self, run: Run, error: AgentpierError) -> bytes:
        if run.outcome == "running" and self.is_background:
            return b""  # Only this viewer has failed, and it can come back for the next event.
        if not (isinstance(error, RunAborted) and error.status == RunAborted.status):
            return super().error(run, error)
        stream = self._stream or self._open(run)
        cancelled = self._snapshot(run, "cancelled", stream.so_far())
        self.broken = response_id(run), cancelled
        # There is no event for this, and a stream without a last one looks cut off.
        stream.emit("response.incomplete", {"response": Raw(cancelled)})
        return stream.drain()

    def _is_json(self) -> bool:
        text = json.decode(self.settings).get("text") or {}
        return (text.get("format") or {}).get("type") in ("json_schema", "json_object")

    def _open(self, run: Run) -> StreamedOutput:
        self._stream = stream = _RewindingOutput(run, self.built_ins, self._starting_after)
        steps = [("created", "in_progress"), ("in_progress", "in_progress")]
        if self.is_background:
            steps[:1] = ("created", "queued"), ("queued", "queued")
        for event, status in steps:
            stream.emit(f"response.{event}", {"response": Raw(self._snapshot(run, status, []))})
        return stream


class _DetachedSummaryEncoder(DetachedEncoder, CompactionEncoder):
    _kept_pieces = 0

    def mark(self, *, is_lost: bool) -> bytes:
        if is_lost:
            del self._pieces[self._kept_pieces :]
        self._kept_pieces = len(self._pieces)
        return super().mark(is_lost=is_lost)


def encoder_for(settings: ResponseSettings, starting_after: float) -> DetachedEncoder:
    kind = _DetachedSummaryEncoder if settings.is_summary else DetachedEncoder
    return kind(settings, starting_after)
