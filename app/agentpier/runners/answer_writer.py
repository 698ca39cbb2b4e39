"""Shows a run's many turns to the client as one ordinary answer."""

from collections.abc import Sequence

from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.call_ids import ContinuationId
from agentpier.core.context import RunContext
from agentpier.core.events import MessageChunk, ReasoningChunk, ThinkingStart
from agentpier.core.messages import Message, Reasoning, ToolCall
from agentpier.core.parts import (
    BlockEnd,
    CallDelta,
    CallStart,
    Finish,
    Part,
    ReasoningDelta,
    TextDelta,
    Usage,
)
from agentpier.core.request import Request
from agentpier.core.run import Span


class AnswerWriter:
    """Each model call writes here, between `begin` and the next `begin` or `finish`."""

    def __init__(self, request: Request, context: RunContext) -> None:
        self._context = context
        self._run = context.run
        # With server tools, only a turn's end tells whose its calls are, and whether its text
        # is the JSON that was asked for.
        self._holds_calls = context.executor is not None
        self._holds_text = self._holds_calls and request.response_format is not None
        self._kept_format = request.keeps_format
        self._kinds_sent: set[type] = set()
        self._handed_back: dict[str, str] = {}
        self._has_answered = False

    def begin(self, span: Span) -> None:
        self.turn = Answer()
        self.has_spoken = False
        """The client has seen part of this turn, so the turn can no longer be tried again."""
        self._span = span
        self._kinds_in_turn: set[type] = set()
        self._held: list[Part] = []

    async def write(self, parts: list[Part]) -> None:
        self.turn.add(parts)
        shown: list[Part] = []
        for part in parts:
            if type(part) is TextDelta or (type(part) is BlockEnd and part.kind == "text"):
                if self._holds_text:
                    self._held.append(part)
                else:
                    self._show_prose(part, shown)
            elif type(part) is ReasoningDelta:
                self._show_prose(part, shown)
            elif type(part) is CallStart or type(part) is CallDelta:
                if not self._holds_calls:
                    shown.append(self._with_own_id(part) if type(part) is CallStart else part)
            elif type(part) is not Usage and type(part) is not Finish:
                shown.append(part)
        if not self._has_answered and (shown or any(type(p) is not Usage for p in parts)):
            self._has_answered = self._run.was_served = True
            self._run.first_token_seconds = self._run.elapsed
            if not shown:
                await self._context.write([])
        if shown:
            self.has_spoken = True
            await self._context.write(shown)

    async def finish(self, calls: Sequence[ToolCall]) -> None:
        """End the answer with the current turn, handing `calls` back to the client."""
        run = self._run
        parts: list[Part] = []
        for part in self._held:
            self._show_prose(part, parts)
        if self._holds_calls:
            parts += self._release(calls)
        if self._handed_back or len(run.transcript) > 1:
            await self._context.hand_back(self._handed_back)
        ends = [choice.finish or Finish("stop", n) for n, choice in self.turn.choices.items()]
        if ends[0].reason == "tool_calls" and not calls:
            ends[0] = replace(ends[0], reason="stop")
        run.finish_reason = ends[0].reason
        await self._context.write([*parts, *ends, *filter(None, [run.usage])])

    def _show_prose(self, part: Part, shown: list[Part]) -> None:
        if isinstance(part, (TextDelta, ReasoningDelta)) and part.text and not part.choice:
            if (kind := type(part)) not in self._kinds_in_turn:
                if kind is ReasoningDelta:
                    self._run.emit(ThinkingStart(), self._span)
                if kind in self._kinds_sent:
                    part = replace(part, text=f"\n\n{part.text}")
                self._kinds_in_turn.add(kind)
                self._kinds_sent.add(kind)
            event = MessageChunk(part.text) if kind is TextDelta else ReasoningChunk(part.text)
            self._run.emit(event, self._span)
        shown.append(part)

    def _with_own_id(self, call: CallStart) -> CallStart:
        """A call keeps the upstream's id unless its turn holds something that we must keep."""
        if call.choice:
            return call
        if not (
            self._handed_back
            or (call.index == 0 and self._would_be_lost(self.turn.first.message()))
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
            start = CallStart(index, id, call.name, native=None if is_kept else call.native)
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
