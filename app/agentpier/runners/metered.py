"""The wrapper that reserves for one attempt at a model call, times it and charges for it."""

import asyncio
import time
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.context import Count, RunContext
from agentpier.core.countdowns import Countdowns
from agentpier.core.errors import AgentpierError, RunAborted, TurnTimeout
from agentpier.core.events import LlmEnd, LlmStart
from agentpier.core.messages import Message
from agentpier.core.models import Model, ModelCall, estimate_prompt, estimate_tokens
from agentpier.core.parts import Finish, Usage
from agentpier.core.request import EmbeddingRequest, Request, SingleRequest
from agentpier.core.run import Span, milliseconds
from agentpier.core.tasks import TaskRequest
from agentpier.formats.decoder import ended_early
from agentpier.formats.tools.hosted import unreported_searches
from agentpier.providers.balanced import Balanced
from agentpier.providers.task_costs import charge
from agentpier.runners.answer_writer import AnswerWriter


class Metered(Struct):
    """The run, its events and its key are all charged the same figures, from here."""

    _model: Model
    _context: RunContext
    _writer: AnswerWriter

    async def call(self, request: Request | SingleRequest, span: Span) -> Message:
        model, context, writer = self._model, self._context, self._writer
        run, settle = context.run, None
        if context.meter is not None:
            request = replace(request, params=dict(request.params))  # It may lower a limit.
            settle = await context.meter.reserve(model.info, request, self._count_of(request))

        run.provider, run.model = model.provider, model.info.name
        run.emit(LlmStart(run.provider, run.model), span)
        writer.begin(span)
        end, started, was_refused = LlmEnd(run.provider, run.model), time.perf_counter(), False
        try:
            with _TimeLimit(context.countdowns, context.limits.turn_timeout, run.model):
                if isinstance(request, Request):
                    await model.complete(ModelCall(request, run.dropped), writer.write)
                else:
                    await self._call_once(request)
            for choice in writer.collect().choices.values():
                if not choice.finish:
                    raise ended_early()
        except AgentpierError as error:
            end.error, end.status, end.message = error.code, error.status, error.message
            was_refused = not isinstance(error, TurnTimeout)
            if error.paid_tokens:
                writer.collect().usage = Usage(error.paid_tokens)
            raise
        except BaseException:
            end.error = RunAborted.code
            raise
        finally:
            end.duration_ms = milliseconds(time.perf_counter() - started)
            turn = writer.collect()
            message, usage = turn.first.message(model.provider), turn.usage
            if end.message and message.content:
                run.broken_turns += (message,)
            if end.error is None and turn.first.finish:
                run.finish_reason = end.finish_reason = turn.first.finish.reason
                end.has_tool_calls = bool(turn.first.calls)
            # A call that was cut short, or reports nothing, still costs something.
            if type(request) is TaskRequest and (writer.has_spoken or not was_refused):
                usage, is_estimate = charge(model.info, request.extent, usage)
                run.partial |= is_estimate or bool(end.error)
            elif (end.error or not usage) and (message.content or _pieces(turn) or not was_refused):
                usage, run.partial = _estimate(request, turn), True
                usage.searches = usage.searches or self._searches(request, message)
            if usage is not None:
                self._charge(usage, end)
            run.emit(end, span)
            if settle is not None:
                await settle(usage, end.cost_usd)
        return message

    def _count_of(self, request: Request | SingleRequest) -> Count | None:
        if isinstance(request, Request) and isinstance(self._model, Balanced):
            return partial(Balanced.of(self._model.model).count_tokens, request)
        return None

    async def _call_once(self, request: SingleRequest) -> None:
        assert isinstance(self._model, Balanced)
        if isinstance(request, TaskRequest):
            await self._model.do_task(request, self._writer.write)
            return
        assert isinstance(request, EmbeddingRequest)
        result = self._writer.embeddings = await self._model.embed(request)
        usage = [] if result.input_tokens is None else [Usage(result.input_tokens)]
        await self._writer.write([Finish("stop"), *usage])

    def _searches(self, request: Request | SingleRequest, answer: Message) -> int:
        if not isinstance(request, Request):
            return 0
        return unreported_searches(request, answer, self._model.info, self._context.run.dropped)

    def _charge(self, usage: Usage, end: LlmEnd) -> None:
        end.input_tokens, end.output_tokens = usage.input_tokens, usage.output_tokens
        end.cached_tokens = usage.cached_tokens or None
        end.cache_write_tokens = usage.cache_write_tokens or None
        end.reasoning_tokens = usage.reasoning_tokens or None
        end.units = usage.units
        end.cost_usd = self._model.info.cost(usage) if usage.cost_usd is None else usage.cost_usd
        self._context.run.charge(usage, end.cost_usd)
        if usage.cost_usd is None and self._model.info.facts.get("is_price_estimated"):
            self._context.run.partial = True


class _TimeLimit(Struct, eq=False):
    """Does for a model call what `asyncio.timeout` would, at a fraction of its cost."""

    _countdowns: Countdowns
    _seconds: float
    _model: str
    _task: Any = None

    def __enter__(self) -> None:
        self._task = asyncio.current_task(self._countdowns.loop)
        self._countdowns.start(self._seconds, self._expire)

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> None:
        if self._countdowns.cancel(self._seconds, self._expire):
            return
        if self._task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise TurnTimeout(
                f"`{self._model}` did not finish within {self._seconds:g} s. "
                "Raise the profile's `turn_timeout`, or ask for less."
            ) from TimeoutError()

    def _expire(self) -> None:
        self._task.cancel()


def _pieces(turn: Answer) -> int:
    return sum(choice.count_pieces() for choice in turn.choices.values())


def _estimate(request: Request | SingleRequest, turn: Answer) -> Usage:
    """A provider writes all `n` choices at once, whichever of them it has sent so far."""
    usage = turn.usage or Usage(estimate_prompt(request))
    messages = [choice.message() for choice in turn.choices.values()]
    longest = max(estimate_tokens([message]) if message.content else 0 for message in messages)
    choices = request.params.get("n") or 1
    # No piece of a stream is less than a token, however short its text.
    written = max(usage.output_tokens, longest * choices, _pieces(turn))
    return replace(usage, output_tokens=written, cost_usd=None)
