"""One model call, carried through retries and fallbacks, timed and paid for."""

import asyncio
import random
import time

from msgspec.structs import replace

from agentpier.core.context import RunContext
from agentpier.core.errors import AgentpierError, TurnTimeout, UpstreamAuthError, UpstreamError
from agentpier.core.events import LlmEnd, LlmRetry, LlmStart
from agentpier.core.messages import Message
from agentpier.core.models import Model, ModelCall, estimate_prompt, estimate_tokens
from agentpier.core.parts import Usage
from agentpier.core.request import Request
from agentpier.core.run import Span, milliseconds
from agentpier.formats.decoder import ended_early
from agentpier.runners.answer_writer import AnswerWriter

FIRST_DELAY = 0.25
LONGEST_WAIT = 5.0
"""A longer `Retry-After` goes to a fallback or to the client, rather than being slept on."""


class Failover:
    """Once a run has moved to a fallback, it stays there."""

    def __init__(self, context: RunContext, writer: AnswerWriter) -> None:
        self._context = context
        self._writer = writer
        self._position = 0

    async def call(self, request: Request, span: Span) -> Message:
        run, models = self._context.run, self._context.models
        avoid: set[str] = set()
        retries = 0
        while True:
            model = models[self._position]
            has_fallback = self._position + 1 < len(models)
            call = ModelCall(request, run.dropped, avoid, is_last_resort=not has_fallback)
            try:
                return await self._attempt(model, call, span.child())
            except (UpstreamError, TurnTimeout) as error:
                is_transient = isinstance(error, TurnTimeout) or error.retryable
                is_keys_fault = call.has_spare and isinstance(error, UpstreamAuthError)
                if self._writer.has_spoken or not (is_transient or is_keys_fault):
                    raise
                delay = _delay(error, retries)
                if call.has_spare:
                    delay = 0
                elif retries < model.retries and delay is not None:
                    retries += 1
                elif has_fallback:
                    self._position += 1
                    delay = retries = 0
                    avoid.clear()
                else:
                    # With retries left, the wait was only too long for us: the client may try.
                    if retries >= model.retries:
                        error.headers["x-should-retry"] = "false"
                    raise
                model = models[self._position]
                retry = LlmRetry(model.provider, model.info.name, error.code, round(delay * 1e3))
                run.emit(retry, span)
                await asyncio.sleep(delay)

    async def _attempt(self, model: Model, call: ModelCall, span: Span) -> Message:
        context, writer = self._context, self._writer
        run = context.run
        # Options are spelled for one provider; a meter may lower this call's `max_tokens`.
        options = call.request.options if model.provider == context.models[0].provider else {}
        request = replace(call.request, options=options, params=dict(call.request.params))
        call.request = request
        settle = await context.meter.reserve(model.info, request) if context.meter else None

        run.provider, run.model = model.provider, model.info.name
        run.emit(LlmStart(run.provider, run.model), span)
        writer.begin(span)
        end = LlmEnd(run.provider, run.model)
        started = time.perf_counter()
        was_refused = False
        try:
            await self._complete(model, call)
        except BaseException as error:
            end.error = error.code if isinstance(error, AgentpierError) else "run_aborted"
            if isinstance(error, AgentpierError):
                end.status, end.message = error.status, error.message
            is_ours = isinstance(error, TurnTimeout) or not isinstance(error, AgentpierError)
            was_refused = not is_ours
            raise
        finally:
            end.duration_ms = milliseconds(time.perf_counter() - started)
            message = writer.turn.first.message(origin=model.provider)
            usage = self._account(model, request, message, end, was_refused)
            run.emit(end, span)
            if settle is not None:
                await asyncio.shield(settle(usage, _cost(model, usage) if usage else None))
        return message

    async def _complete(self, model: Model, call: ModelCall) -> None:
        seconds = self._context.limits.turn_timeout
        call.deadline = asyncio.get_running_loop().time() + seconds
        try:
            async with asyncio.timeout_at(call.deadline):
                await model.complete(call, self._writer.write)
        except TimeoutError as error:
            raise TurnTimeout(
                f"`{model.info.name}` did not finish within {seconds:g} s. "
                "Raise the profile's `turn_timeout`, or ask for less."
            ) from error
        for choice in self._writer.turn.choices.values():
            if not choice.finish:
                raise ended_early()

    def _account(
        self, model: Model, request: Request, message: Message, end: LlmEnd, was_refused: bool
    ) -> Usage | None:
        """Record the call on the run and its event, and return what the key should pay for."""
        run, turn = self._context.run, self._writer.turn
        usage = turn.usage
        if end.error is None:
            assert turn.first.finish
            end.finish_reason, end.has_tool_calls = turn.first.finish.reason, bool(message.calls)
            if usage is None:
                return _estimate(request, message, None)
        elif was_refused and not message.content:
            if usage is None:
                return None
        else:
            usage, run.partial = _estimate(request, message, usage), True
        end.input_tokens, end.output_tokens = usage.input_tokens, usage.output_tokens
        end.cached_tokens = usage.cached_tokens or None
        end.cache_write_tokens = usage.cache_write_tokens or None
        end.reasoning_tokens = usage.reasoning_tokens or None
        end.cost_usd = _cost(model, usage)
        run.charge(usage, end.cost_usd)
        return usage


def _delay(error: AgentpierError, retries: int) -> float | None:
    """How long to wait before the same endpoint is tried again, or None not to."""
    if isinstance(error, TurnTimeout) or (error.retry_after or 0) > LONGEST_WAIT:
        return None
    backoff = min(FIRST_DELAY * 2.0**retries, LONGEST_WAIT) * random.uniform(0.5, 1)
    return error.retry_after + backoff / 4 if error.retry_after else backoff


def _cost(model: Model, usage: Usage) -> float | None:
    return model.info.cost(usage) if usage.cost_usd is None else usage.cost_usd


def _estimate(request: Request, message: Message, known: Usage | None) -> Usage:
    """A call that was cut short still costs something."""
    usage = known or Usage(estimate_prompt(request))
    written = estimate_tokens([message]) if message.content else 0
    return replace(usage, output_tokens=max(usage.output_tokens, written), cost_usd=None)
