"""Turns a run's output log into what one viewer is sent. Every viewer gets the same."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from agentpier.core.answer import Answer
from agentpier.core.errors import AgentpierError, Unavailable
from agentpier.core.parts import Part
from agentpier.core.request import Caller, Request
from agentpier.core.run import Run
from agentpier.formats.dialect import Encoder
from agentpier.formats.responses.detached_answer import DetachedEncoder, encoder_for
from agentpier.runs.detached.output import LogEntry, Opening


class Replay(ABC):
    encoder: Encoder

    def __init__(self, run_id: str, opening: Opening) -> None:
        run = self.run = Run(
            Request(messages=[], model=opening.model), Caller(opening.key), _ignore
        )
        """As much of the run as an encoder and a response's headers need."""
        run.id, run.started, run.is_detached = run_id, opening.started, True
        self.answer = Answer()
        """For a viewer that is not a stream, in a dialect that needs it."""

    def frames(self, entries: Sequence[LogEntry], *, is_live: bool = False) -> bytes:
        """All but the stream's ending. `is_live` says that a crash would end this viewer too."""
        run, frames = self.run, []
        for entry in entries:
            if source := entry.source:
                run.source, run.provider, run.model = source.runner, source.provider, source.model
                run.dropped, run.headers = source.dropped, run.headers | source.headers
                run.iterations = int(source.provider is not None)
            frames.append(self._take(entry))
            if ending := entry.ending:
                run.outcome, run.duration_seconds = ending.outcome, ending.seconds
                run.usage, run.tool_has_started = ending.usage, ending.tool_has_started
                run.error = ending.error.error() if ending.error else None
        return b"".join(frames)

    @abstractmethod
    def _take(self, entry: LogEntry) -> bytes: ...


class ResponseReplay(Replay):
    """The Responses dialect can take back what a lost model call had said."""

    encoder: DetachedEncoder

    def __init__(self, run_id: str, opening: Opening, starting_after: float = math.inf) -> None:
        """By default no event is made, and only the response is."""
        super().__init__(run_id, opening)
        assert opening.response
        self.encoder = encoder_for(opening.response, starting_after)

    def response(self) -> bytes:
        """As it stands."""
        return self.encoder.whole(self.run, self.answer)

    def _take(self, entry: LogEntry) -> bytes:
        encoder, run, frames = self.encoder, self.run, b""
        if run.error:
            return b""
        if entry.coded or (entry.opening and encoder.is_background):
            try:
                frames = encoder.frames(run, entry.parts)
            except AgentpierError as error:  # The answer is longer than a stream may be.
                run.outcome, run.error = "error", error
        return frames + encoder.mark(is_lost=entry.mark == "lost") if entry.mark else frames


class PartsReplay(Replay):
    """No other dialect can, so a viewer gets a turn as it is written only beside its process."""

    def __init__(self, run_id: str, opening: Opening, encoder: Encoder, *, is_stream: bool) -> None:
        super().__init__(run_id, opening)
        self.encoder = encoder
        self._is_stream = is_stream
        self._unsure: list[Part] = []
        self._has_shown_unsure = False

    def frames(self, entries: Sequence[LogEntry], *, is_live: bool = False) -> bytes:
        frames = super().frames(entries)
        if is_live and self._is_stream and self._unsure:
            self._has_shown_unsure = True
            frames += self._show()
        return frames

    def _take(self, entry: LogEntry) -> bytes:
        self._unsure += entry.parts
        if entry.mark == "kept":
            self._has_shown_unsure = False
            return self._show()
        if entry.mark == "lost":
            if self._has_shown_unsure:
                raise Unavailable(
                    "The model's call was cut off, and is being made again. Send this request "
                    "again, with the same `Idempotency-Key`, to get the whole answer.",
                    code="answer_restarted",
                )
            self._unsure = []
        return b""

    def _show(self) -> bytes:
        parts, self._unsure = self._unsure, []
        if self._is_stream and parts:
            return self.encoder.frames(self.run, parts)
        self.answer.add(parts)
        return b""


def _ignore(*_: object) -> None:
    pass
