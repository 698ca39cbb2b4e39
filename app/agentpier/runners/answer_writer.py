"""Shows a run's many turns to the client as one ordinary answer."""

from collections.abc import Awaitable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.call_ids import ContinuationId
from agentpier.core.chunk_series import ChunkSeries
from agentpier.core.context import RunContext
from agentpier.core.events import Chunk, MessageChunk, ReasoningChunk, ThinkingStart
from agentpier.core.messages import Message, Native, Reasoning, Text, ToolCall, fields_of
from agentpier.core.parts import (
    WRITTEN,
    BlockEnd,
    CallDelta,
    CallStart,
    Embeddings,
    Finish,
    Part,
    ReasoningDelta,
    TextDelta,
    Usage,
)
from agentpier.core.request import Request
from agentpier.core.run import Span

Prose = TypeVar("Prose", bound=TextDelta | ReasoningDelta)

_CHUNKS: dict[type, type[Chunk]] = {
    TextDelta: MessageChunk,
    ReasoningDelta: ReasoningChunk,
}
_COLLECTED_AT_ONCE = 128
"""A stream's chunks come with pauses between them, so collecting each by itself costs far more."""


class AnswerWriter:
    """Each model call writes here, between `begin` and `collect`."""

    embeddings: Embeddings
    """The result of an embeddings call, which no stream can carry."""

    def __init__(self, context: RunContext, request: Request) -> None:
        self.has_spoken = False
        """The client has seen part of this turn, so the turn can no longer be tried again."""
        self._turn: Answer | None = None
        self._uncollected: list[Part] = []
        self._has_answered = self._has_usage = False
        self._context = context
        self._run = context.run
        self._write = context.write
        # With server tools, only a turn's end tells whose its calls are, and whether its text
        # is the JSON that was asked for.
        self._holds_calls = context.executor is not None
        self._holds_text = self._holds_calls and request.response_format is not None
        self._kept_format = request.keeps_format
        self._shown: list[Part] = []
        """What no stream has taken."""
        self._held: list[Part] = []
        self._kinds_sent: set[type] = set()
        self._handed_back: dict[str, str] = {}
        self._opening: Part | None = None
        self._ending: Native | None = None
        if self._run.transcript:
            self._catch_up()

    @property
    def usage(self) -> Usage | None:
        """What the provider has reported for the latest call."""
        return self._turn.usage if self._turn else None

    def open_with(self, part: Part) -> None:
        """Show `part` first, once there is an answer to show."""
        self._opening = part

    def add_to_end(self, format: str, **fields: object) -> None:
        """Give clients of this format further fields with the answer's end."""
        self._ending = Native(format, fields_of(self._ending, format) | fields)

    def begin(self, span: Span) -> None:
        """Start a model call."""
        self._turn, self._span, self.has_spoken = Answer(), span, False
        self._series: dict[type, ChunkSeries | None] = {}
        """For each kind of prose that the turn has had, where its further chunks may go."""
        self._held.clear()

    def collect(self) -> Answer:
        """All that the latest model call has written so far."""
        assert self._turn
        if parts := self._uncollected:
            self._uncollected = []
            self._turn.add(parts)
        return self._turn

    def write(self, parts: list[Part]) -> Awaitable[None]:
        self._uncollected += parts
        if len(self._uncollected) > _COLLECTED_AT_ONCE:
            self.collect()
        if shown := self._to_show(self._hold_text(parts) if self._holds_text else parts):
            self.has_spoken = True
        elif self._has_answered or all(type(part) is Usage for part in parts):
            return WRITTEN
        if not self._has_answered:  # Even an empty first write tells a stream to begin.
            self._has_answered = self._run.was_served = True
            self._run.first_token_seconds = self._run.elapsed
            if self._opening:
                shown.insert(0, self._opening)
        if self._write is not None:
            return self._write(shown)
        self._shown += shown
        return WRITTEN

    def write_between_turns(self, parts: list[Part]) -> Awaitable[None]:
        """These set the turns apart, so the next one's text needs no blank line before it."""
        self._kinds_sent.clear()
        if self._write is not None:
            return self._write(parts)
        self._shown += parts
        return WRITTEN

    async def finish(self, calls: Sequence[ToolCall]) -> Answer:
        """End the answer with the latest turn, handing `calls` back to the client.

        Returns the whole answer, or only its last turn where a stream has had the parts.
        """
        run, context, turn = self._run, self._context, self._turn or Answer()
        parts = self._to_show(self._held) if self._held else []
        if self._holds_calls:
            parts += self._release(calls)
        if context.remember and (self._handed_back or self._holds_calls):
            await context.remember(self._handed_back)
        end = turn.first.finish or Finish(run.finish_reason or "stop")
        if end.reason == "tool_calls" and not calls:
            end = replace(end, reason="stop")
        if ours := self._ending:
            fields = fields_of(end.native, ours.format) | ours.fields
            end = replace(end, native=Native(ours.format, fields))
        turn.first.finish, run.finish_reason = end, end.reason
        turn.usage = run.usage if self._has_usage else None  # A client gets no estimate as a fact.
        if self._write is None and not (self._handed_back or self._opening):
            has_more = self._holds_calls and (len(run.transcript) > 1 or run.transcript[0].calls)
            if not has_more:
                return turn  # The one turn is the answer as it stands.
        parts += [choice.finish for choice in turn.choices.values() if choice.finish]
        parts += [turn.usage] if turn.usage else []
        if self._write is None:
            return Answer(self._shown + parts)
        await self._write(parts)
        return turn

    def _catch_up(self) -> None:
        """A detached run goes on after turns that another writer has shown."""
        run = self._run
        self._has_answered, self._has_usage = True, run.usage is not None
        if not self._context.toolset_of:
            said = {type(block) for turn in run.transcript for block in turn.content}
            if Text in said and not self._holds_text:
                self._kinds_sent.add(TextDelta)
            if Reasoning in said:
                self._kinds_sent.add(ReasoningDelta)

    def _hold_text(self, parts: list[Part]) -> list[Part]:
        """Returns the other parts."""
        others: list[Part] = []
        for part in parts:
            is_text = type(part) is TextDelta or (type(part) is BlockEnd and part.kind == "text")
            (self._held if is_text else others).append(part)
        return others

    def _to_show(self, parts: list[Part]) -> list[Part]:
        """What the client gets of these now. Text and reasoning also go out as events."""
        shown: list[Part] = []
        for part in parts:
            if type(part) is TextDelta or type(part) is ReasoningDelta:
                if part.text and not part.choice:
                    series = self._series.get(type(part))
                    if series is None or not series.add(part.text):
                        part = self._emit(part)
                shown.append(part)
            elif type(part) is Usage:
                self._has_usage = True
            elif type(part) is CallStart or type(part) is CallDelta:
                turn = self.collect()  # Arguments without a call then fail the write itself.
                if not self._holds_calls:
                    shown.append(self._with_own_id(part, turn) if type(part) is CallStart else part)
            elif type(part) is not Finish:
                shown.append(part)
        return shown

    def _emit(self, part: Prose) -> Prose:
        """A blank line sets a turn's first part apart from what earlier turns have said."""
        kind = type(part)
        if kind not in self._series:
            if kind is ReasoningDelta:
                self._run.emit(ThinkingStart(), self._span)
            if kind in self._kinds_sent:
                part = replace(part, text=f"\n\n{part.text}")
            self._kinds_sent.add(kind)
        self._series[kind] = self._run.emit(_CHUNKS[kind](part.text), self._span)
        return part

    def _with_own_id(self, call: CallStart, turn: Answer) -> CallStart:
        """A call keeps the upstream's id unless its turn holds something that we must keep."""
        if call.choice:
            return call
        if not (
            self._handed_back or (call.index == 0 and self._would_be_lost(turn.first.message()))
        ):
            return call
        return replace(call, id=self._hand_back(call.id, holds_server_calls=False), native=None)

    def _release(self, calls: Sequence[ToolCall]) -> list[Part]:
        transcript = self._run.transcript
        ran_tools = len(transcript) > 1
        is_kept = ran_tools or (bool(calls) and self._would_be_lost(transcript[0]))
        parts: list[Part] = []
        for index, call in enumerate(calls):
            id = self._hand_back(call.id, holds_server_calls=ran_tools) if is_kept else call.id
            native = None if is_kept else call.native
            start = CallStart(index, id, call.name, 0, native, call.namespace, call.is_text)
            parts += [start, CallDelta(index, call.arguments)]
        return parts

    def _hand_back(self, upstream_id: str, *, holds_server_calls: bool) -> str:
        continuation = ContinuationId(self._run.id.removeprefix("run_"), holds_server_calls)
        id = continuation.call_id(len(self._handed_back))
        self._handed_back[id] = upstream_id
        return id

    def _would_be_lost(self, turn: Message) -> bool:
        """Whether a stock client, sending this turn back, would leave out what the model needs."""
        return any(
            block.native.format != self._kept_format if block.native else type(block) is Reasoning
            for block in turn.content
        )
