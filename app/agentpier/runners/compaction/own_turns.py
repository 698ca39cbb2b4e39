"""The wrapper that compacts the gateway's own tool turns. The client's messages stay as they are.

Each compaction frees most of the room at once. Until the next, a prompt only grows at its end,
so the provider's prefix cache keeps hitting.
"""

import math

from msgspec.structs import replace

from agentpier.core.compaction import NOWHERE, UNCOMPACTED, Compaction
from agentpier.core.context import RunContext
from agentpier.core.errors import ContextOverflow, TurnTimeout, UpstreamError
from agentpier.core.events import ContextCompacted
from agentpier.core.messages import Message, Text
from agentpier.core.models import estimate_prompt, estimate_tokens
from agentpier.core.request import Request, Tool
from agentpier.core.run import Span
from agentpier.formats.signatures import binds_reasoning
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.compaction.report import report, set_header
from agentpier.runners.compaction.summaries import Summariser, as_text
from agentpier.runners.compaction.view import (
    NOTE_TOKENS,
    Editor,
    RunMessages,
    fair_share,
    refers_to_shelf,
    tokens_of,
)
from agentpier.runners.compaction.window import Gauge, may_be_overflow
from agentpier.runners.failover import Failover

# Shares of the room that the client's messages and the tools leave.
_LATEST_TURNS = 1 / 3
_OLD_TURNS = 1 / 6
"""What older turns may take once notes stand for their results. Beyond it they are summarised."""
_SUMMARY = 1 / 16
_AFTER_A_CUT = 2 / 3

_LEAST_SUMMARISED = 400
_SUMMARY_TOKENS = range(80, 2000)


class Compacting:
    """`threshold` is a prompt's size in tokens, at which the client wants compaction to begin."""

    def __init__(
        self, context: RunContext, writer: AnswerWriter, gauge: Gauge, threshold: float = math.inf
    ) -> None:
        self._context = context
        self._run = context.run
        self._writer = writer
        self._gauge = gauge
        self._threshold = threshold
        self._model = Failover(context, writer)
        self._editor = Editor(context.shelf)
        self._history: list[Message] | None = None
        """What came before the transcript, less the remembered turns that have been left out."""
        self._record = RunMessages([])
        self._head: list[Message] = []
        self._replaced = 0
        """How many of a request's first messages `_head` stands for."""
        self._seen = 0
        self._can_read = False
        self._tools: list[Tool] | None = None
        set_header(self._run)

    async def call(self, request: Request, span: Span) -> Message:
        if self._history is None:
            self._begin(request)
        view = self._view(request)
        if self._context.shelf:
            limit = min(self._gauge.usable(view), self._gauge.size(self._threshold))
            if estimate_prompt(view) > limit and await self._compact(request, span):
                view = self._view(request)
        while True:
            view = self._with_valid_reasoning(view, request)
            size = estimate_prompt(view)
            try:
                answer = await self._model.call(view, span)
            except UpstreamError as error:
                if self._writer.has_spoken or not may_be_overflow(error):
                    raise
                self._gauge.refused(size, error)
                if not (await self._compact(request, span, error) or self._forget(request)):
                    raise
                view = self._view(request)
            else:
                # A provider's own searches are in its count, but will not be in the next prompt.
                if (usage := self._writer.usage) and not usage.searches:
                    self._gauge.accepted(size, usage.input_tokens)
                return answer

    def _begin(self, request: Request) -> None:
        """A run that was resumed gets back the view that it had."""
        run = self._run
        self._history = request.messages[: len(request.messages) - len(run.transcript)]
        for _ in range(run.compaction.forgotten if run.forget else 0):
            self._history = (run.forget and run.forget(self._history)) or self._history
        self._record = RunMessages(self._history)
        if not run.transcript:  # Remembered turns may be from before there was anything to read.
            self._tools = request.tools
        if run.compaction != UNCOMPACTED:
            self._adopt(run.compaction, request)

    def _adopt(self, state: Compaction, request: Request) -> None:
        self._run.compaction = state
        self._record.catch_up(self._run.transcript).drop_summarised(state)
        self._head = self._editor.view(self._record, state)
        self._replaced, self._seen = len(request.messages), 0

    def _view(self, request: Request) -> Request:
        if self._replaced:
            request = replace(request, messages=self._head + request.messages[self._replaced :])
        if (shelf := self._context.shelf) is None:
            return request
        # Once offered, the tool stays: each change to the tools costs the whole prefix cache.
        self._can_read = self._can_read or any(map(refers_to_shelf, request.messages[self._seen :]))
        self._seen = len(request.messages)
        return replace(request, tools=[*request.tools, shelf.tool]) if self._can_read else request

    def _with_valid_reasoning(self, view: Request, request: Request) -> Request:
        """Some signatures also cover the tools, which can change from turn to turn."""
        has_changed, self._tools = self._tools not in (None, view.tools), view.tools
        if has_changed and binds_reasoning(self._gauge.model.info.name):
            self._adopt(self._unsigned(self._run.compaction), request)
            return self._view(request)
        return view

    def _unsigned(self, state: Compaction) -> Compaction:
        is_spoilt = binds_reasoning(self._gauge.model.info.name)
        return replace(state, unsigned=len(self._run.transcript)) if is_spoilt else state

    def _forget(self, request: Request) -> bool:
        run = self._run
        if not (run.forget and (fewer := run.forget(self._history or []))):
            return False
        self._history, self._record, state = fewer, RunMessages(fewer), run.compaction
        self._adopt(self._unsigned(replace(state, forgotten=state.forgotten + 1)), request)
        return True

    async def _compact(
        self, request: Request, span: Span, refusal: UpstreamError | None = None
    ) -> bool:
        """Notes, then a summary, then cuts, as far as each is needed. False if none would help."""
        if (shelf := self._context.shelf) is None:
            return False
        gauge, before = self._gauge, self._run.compaction
        record = self._record.catch_up(self._run.transcript)
        size = estimate_prompt(self._view(request))
        fixed = size - self._own_size(record, before)
        if (most := self._room(request, fixed, size, refusal)) is None:
            return False
        wanted = gauge.size(self._threshold)
        room = min(most, max(wanted - fixed, wanted / 2, _LEAST_SUMMARISED))
        if size - fixed <= room:
            return False

        event = ContextCompacted("overflow" if refusal else "window", gauge.tokens(size))
        state = replace(before, noted=max(before.noted, _start_of_latest(record, room)))
        state = await self._summarised(record, state, state.noted, room, request, event, span)
        if self._own_size(record, state) > most:
            state = self._with_cuts(record, state, most)
        if refusal and self._own_size(record, state) > most:  # The latest turn itself is too long.
            state = await self._summarised(record, state, record.end, room, request, event, span)
        if (
            self._own_size(record, state) > size - fixed - NOTE_TOKENS
            and not event.turns_summarised
        ):
            return False

        self._adopt(self._unsigned(state), request)
        shelf.page_chars = int(min(shelf.page_chars, max(most, 500) * 4 * _LATEST_TURNS))
        await shelf.save()
        event.tokens_after = gauge.tokens(estimate_prompt(self._view(request)))
        noted = record.results(before.noted, state.noted)
        event.results_set_aside = sum(tokens_of(r) > 2 * NOTE_TOKENS for r in noted)
        cut = record.results(state.noted, state.cut)
        event.results_cut = sum(tokens_of(r) > state.cut_tokens + NOTE_TOKENS for r in cut)
        await report(self._run, event, span)
        return True

    def _room(
        self, request: Request, fixed: int, size: int, refusal: UpstreamError | None
    ) -> float | None:
        """What our own turns may take beside `fixed`, or None if that alone is too much."""
        gauge = self._gauge
        room = max(gauge.usable(request) - fixed, (gauge.capacity(request) - fixed) / 2)
        if room > 0 or refusal is None:
            return room if room > 0 else None
        limit = refusal.limit if isinstance(refusal, ContextOverflow) else None
        return None if limit and fixed >= limit else (size - fixed) / 2

    def _own_size(self, record: RunMessages, state: Compaction) -> int:
        theirs = [message for position, message in record if not record.is_ours(position)]
        return estimate_tokens(self._editor.view(record, state)) - estimate_tokens(theirs)

    def _with_cuts(self, record: RunMessages, state: Compaction, room: float) -> Compaction:
        sizes = [tokens_of(result) for result in record.results(state.noted, record.end)]
        rest = self._own_size(record, replace(state, cut=NOWHERE)) - sum(sizes)
        most = fair_share(sizes, room * _AFTER_A_CUT - rest - NOTE_TOKENS * len(sizes))
        return replace(state, cut=record.end, cut_tokens=most)

    async def _summarised(
        self,
        record: RunMessages,
        state: Compaction,
        end: int,
        room: float,
        request: Request,
        event: ContextCompacted,
        span: Span,
    ) -> Compaction:
        """`state` with a summary for the tool turns before `end`, if that is worth a call."""
        turns = record.tool_turns(end)
        done = record.tool_turns(state.summarised)
        news = [message for position, message in turns.items() if position not in done]
        noted = [self._editor.with_notes(message) for message in news]
        is_last_resort = end == record.end > 0
        least = 2 * NOTE_TOKENS if is_last_resort else max(room * _OLD_TURNS, _LEAST_SUMMARISED)
        if estimate_tokens(noted) < least:
            return state
        asked = [m for p, m in record if m.role == "user" and not record.is_ours(p)][-1:]
        tokens = int(min(max(room * _SUMMARY, _SUMMARY_TOKENS.start), _SUMMARY_TOKENS.stop))
        summary = state.summary
        try:
            summary = event.summary = await Summariser(self._context, self._gauge).write(
                asked + news, request, span, tokens=tokens, earlier=summary
            )
        except (UpstreamError, TurnTimeout) as error:
            event.error = error.code  # The turns go all the same, and the model can read them.
        event.turns_summarised += sum(message.role == "assistant" for message in news)
        shelf = self._editor.shelf
        link = f'[{shelf.tool.name}(id="{state.summary_id}") lists the turns before these.]'
        lines = [link] if state.summary_id else []
        summary_id = shelf.add([Text("\n".join([*lines, *as_text(noted)]))])
        return replace(state, summarised=end, summary=summary, summary_id=summary_id)


def _start_of_latest(record: RunMessages, room: float) -> int:
    """Where the turns begin that stay whole. Results that the model has yet to see always do."""
    start, size = record.end, 0
    is_unseen = next(reversed(record.messages.values())).role == "tool"
    for position, message in reversed(record.messages.items()):
        if record.is_ours(position):
            size += estimate_tokens([message])
        if size > room * _LATEST_TURNS and not is_unseen:
            break
        if message.role != "tool":
            start, is_unseen = position, False
    return start
