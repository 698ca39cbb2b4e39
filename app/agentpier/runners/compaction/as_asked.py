"""The wrapper that shortens a client's own messages, as the client has asked.

A provider that does this itself is left to it, unless it answers with an overflow all the same.
"""

import math

from msgspec.structs import replace

from agentpier.core.context import RunContext
from agentpier.core.errors import ContextOverflow, TurnTimeout, UpstreamError
from agentpier.core.events import ContextCompacted
from agentpier.core.messages import INSTRUCTION_ROLES, Json, Message, Native
from agentpier.core.models import estimate_prompt, estimate_tokens
from agentpier.core.parts import Finish, OpaquePart, Usage
from agentpier.core.request import Request
from agentpier.core.run import Span
from agentpier.formats.anthropic.names import FORMAT as ANTHROPIC
from agentpier.formats.context import asking, edits, summary_items
from agentpier.formats.responses import FORMAT as RESPONSES
from agentpier.formats.responses.choosing import is_openais
from agentpier.formats.signatures import binds_reasoning
from agentpier.providers.balanced import Balanced
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.compaction.own_turns import Compacting
from agentpier.runners.compaction.report import report
from agentpier.runners.compaction.summaries import Summariser
from agentpier.runners.compaction.view import unsigned
from agentpier.runners.compaction.window import Gauge

_MOST_CALLS = 16
"""How many model calls may make one summary of a history that is larger than the window."""
_SUMMARY_TOKENS = range(100, 3000)


class Shortening:
    def __init__(
        self, context: RunContext, writer: AnswerWriter, gauge: Gauge, request: Request
    ) -> None:
        assert request.native
        self._context = context
        self._run = context.run
        self._writer = writer
        self._gauge = gauge
        self._format = request.native.format
        self._asked = asking.read(request.native.fields)
        self._model = Compacting(context, writer, gauge, self._asked.threshold)
        self._history: list[Message] | None = None
        """What stands for the client's messages, once the work has fallen to us."""
        self._has_failed_to_summarise = False

    async def call(self, request: Request, span: Span) -> Message:
        transcript = self._run.transcript
        given = request.messages[: len(request.messages) - len(transcript)]
        is_refused = False
        while True:
            if is_refused or (self._history is None and not self._is_left_to_provider(request)):
                await self._shorten(replace(request, messages=given, memo=None), span, is_refused)
                if self._is_paused:
                    return await self._pause(span)
            sent = request
            if self._history is not None:
                native = asking.without_fields(request.native)
                sent = replace(request, messages=self._history + transcript, native=native)
            try:
                return await self._model.call(sent, span)
            except ContextOverflow:
                if self._writer.has_spoken or not self._can_shorten(given, request):
                    raise
                is_refused = True

    def _is_left_to_provider(self, request: Request) -> bool:
        """Servers that only copy one of these APIs ignore the fields, or refuse them."""
        model, asked = self._gauge.model, self._asked
        if not isinstance(model, Balanced) or asked.format != self._format:
            return False
        info, wire = model.info, model.model.wire
        if self._format == RESPONSES:
            has_responses = wire == "openai" and model.model.host.spec.vendor.has_responses
            return (wire == "openai-responses" or has_responses) and is_openais(info)
        is_too_old = asked.summary and not info.supports("adaptive_thinking")
        return wire == "anthropic" and "claude" in info.name and not is_too_old

    def _can_shorten(self, given: list[Message], request: Request) -> bool:
        """Whether anything is left to try after an overflow. Each try leaves less."""
        history, asked = self._history, self._asked
        if history is None:
            return (
                self._may_summarise(given)
                or self._edited(given, math.inf)[0] != given
                or (asked.truncates and edits.truncated(given, 0) != given)
            )
        return self._may_summarise(history) or (
            asked.truncates and len(edits.truncated(history, 0)) < len(history)
        )

    def _may_summarise(self, history: list[Message]) -> bool:
        is_done = self._run.compaction.history_summary or self._has_failed_to_summarise
        if self._asked.summary is None or is_done:
            return False
        return len(edits.truncated(history, 0)) < len(history)

    def _edited(self, history: list[Message], tokens: float) -> tuple[list[Message], list[Json]]:
        return edits.cleared(summary_items.since_last(history), self._asked, tokens)

    async def _shorten(self, request: Request, span: Span, is_refused: bool) -> None:
        asked, gauge, run = self._asked, self._gauge, self._run
        size = estimate_prompt(request)
        beside = size - estimate_tokens(request.messages)
        event = ContextCompacted("requested", gauge.tokens(size))
        history = before = self._history
        if history is None or before is None:
            run.dropped.update(asked.unknown)
            is_full = is_refused or size > gauge.capacity(request)
            before = request.messages
            history, applied = self._edited(before, math.inf if is_full else event.tokens_before)
            event.results_set_aside = sum(edit.get("cleared_tool_uses", 0) for edit in applied)
            if self._format == ANTHROPIC == asked.format:
                self._writer.add_to_end(ANTHROPIC, context_management={"applied_edits": applied})
            is_refused = is_refused and not event.results_set_aside

        size = beside + estimate_tokens(history)
        if asked.summary and self._may_summarise(history):
            limit = min(gauge.size(asked.summary.threshold), gauge.usable(request))
            if is_refused or size > limit:
                await self._summarise(history, request, event, span)
        if (summary := run.compaction.history_summary) and (event.summary or not self._history):
            room = min(gauge.usable(request) - beside, 2 * estimate_tokens(history))
            history, is_refused = edits.after_summary(history, summary, room), False
            item = summary_items.item_of(summary, self._format, run.id)
            if item and not run.transcript:  # Later, it would stand for part of the answer too.
                self._writer.open_with(OpaquePart(Native(self._format, item)))
        if asked.truncates:
            has_tools = self._context.executor is not None
            limit = (
                gauge.usable(request)
                if has_tools
                else gauge.capacity(request, edits.BEFORE_TRUNCATION)
            )
            room = min(limit - beside, estimate_tokens(history) - 1 if is_refused else math.inf)
            count, history = len(history), edits.truncated(history, room)
            event.messages_dropped = count - len(history)

        if history != before:
            if binds_reasoning(gauge.model.info.name):
                history = [unsigned(message) for message in history]
            event.tokens_after = gauge.tokens(beside + estimate_tokens(history))
            if event.results_set_aside or event.summary or event.messages_dropped:
                await report(run, event, span)
        self._history = history
        self._model = Compacting(self._context, self._writer, gauge, asked.threshold)

    async def _summarise(
        self, history: list[Message], request: Request, event: ContextCompacted, span: Span
    ) -> None:
        """It covers even the latest messages, since the client may go on with nothing else."""
        assert self._asked.summary
        turns = [message for message in history if message.role not in INSTRUCTION_ROLES]
        room = min(self._gauge.capacity(request), self._asked.summary.threshold) / 10
        try:
            event.summary = await Summariser(self._context, self._gauge).write(
                turns,
                request,
                span,
                tokens=int(min(max(room, _SUMMARY_TOKENS.start), _SUMMARY_TOKENS.stop)),
                calls=_MOST_CALLS,
                instructions=self._asked.summary.instructions,
            )
        except (UpstreamError, TurnTimeout) as error:
            # The history may fit as it is, and the client's next request tries again.
            self._has_failed_to_summarise, event.error = True, error.code
        else:
            event.turns_summarised = sum(message.role == "assistant" for message in turns)
            self._run.compaction = replace(self._run.compaction, history_summary=event.summary)

    @property
    def _is_paused(self) -> bool:
        run, asked = self._run, self._asked.summary
        is_wanted = asked and asked.pauses and self._format == ANTHROPIC
        return bool(is_wanted and run.compaction.history_summary and not run.transcript)

    async def _pause(self, span: Span) -> Message:
        """The summary is the whole answer."""
        self._writer.add_to_end(ANTHROPIC, stop_reason="compaction")
        self._writer.begin(span)
        await self._writer.write([Finish("stop"), self._run.usage or Usage()])
        self._writer.collect()
        return Message("assistant", [])
