"""The wrapper that carries a model call through retries and fallbacks."""

import asyncio
import random

from msgspec.structs import replace

from agentpier.core.context import RunContext
from agentpier.core.errors import AgentpierError, TurnTimeout, UpstreamAccountError, UpstreamError
from agentpier.core.events import LlmRetry
from agentpier.core.messages import Message
from agentpier.core.request import Request, SingleRequest
from agentpier.core.run import Span
from agentpier.providers.answer_room import AnswerRoom, LimitRefusal
from agentpier.providers.balanced import Balanced
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.metered import Metered

FIRST_DELAY = 0.25
LONGEST_WAIT = 5.0
"""A longer `Retry-After` goes to a fallback or to the client, rather than being slept on."""
_NO_RETRY = {"x-should-retry": "false"}


class Failover:
    """Tries another endpoint or deployment, then again, then a fallback, where the run stays."""

    __slots__ = ("_context", "_writer")

    def __init__(self, context: RunContext, writer: AnswerWriter) -> None:
        self._context = context
        self._writer = writer

    async def call(self, request: Request | SingleRequest, span: Span) -> Message:
        context, run = self._context, self._context.run
        model, retries = None, 0
        failed: tuple[int, ...] = ()
        while True:
            if model is None:
                model = planned = context.models[run.fallbacks_used]
                fallback = max(run.fallbacks_used + 1, len(run.deployments))
                has_fallback = fallback < len(context.models)
                is_deployment = run.fallbacks_used < len(run.deployments)
                # Options are spelled for the profile's own providers.
                is_own = is_deployment or model.provider == context.models[0].provider
                sent, room = request if is_own else replace(request, options={}), None
                if isinstance(model, Balanced):
                    if model.room and isinstance(sent, Request):
                        sent = model.room.fit(sent, run.dropped)
                    has_other = has_fallback or (is_deployment and self._spares(failed))
                    model = Balanced(model.model, context.limits.turn_timeout, not has_other)
            try:
                message = await Metered(model, context, self._writer).call(sent, span.child())
            except (UpstreamError, TurnTimeout) as error:
                if self._writer.has_spoken or not _may_be_cured(error):
                    raise
                delay = _delay(error, retries)
                if isinstance(error, LimitRefusal):
                    room = room or AnswerRoom()
                    sent, delay = room.lower(sent, error, run.dropped), 0
                elif isinstance(model, Balanced) and model.has_spare:
                    delay = 0
                elif is_deployment and (spares := self._spares(failed)):
                    failed += (run.fallbacks_used,)
                    run.fallbacks_used, model, delay = spares[0], None, 0
                elif retries < model.retries and delay is not None:
                    retries, failed = retries + 1, ()
                elif has_fallback:
                    run.fallbacks_used, model, retries, delay = fallback, None, 0, 0
                else:
                    # With retries left, the wait was only too long for us: the client may try.
                    error.headers |= _NO_RETRY if retries >= model.retries else {}
                    raise
                to = context.models[run.fallbacks_used]
                run.emit(LlmRetry(to.provider, to.info.name, error.code, round(delay * 1e3)), span)
            else:
                # Only now is it sure that the refusals meant what they seemed to.
                if room and isinstance(planned, Balanced):
                    planned.room = room
                return message
            await asyncio.sleep(delay)

    def _spares(self, failed: tuple[int, ...]) -> list[int]:
        """The places of the other deployments that are ready, and have not failed this round."""
        run = self._context.run
        return [
            place
            for place, model in enumerate(self._context.models[: len(run.deployments)])
            if place not in (*failed, run.fallbacks_used)
            and isinstance(model, Balanced)
            and model.model.host.balancer.has_spare(model.info.name, ())
        ]


def _may_be_cured(error: UpstreamError | TurnTimeout) -> bool:
    return isinstance(error, TurnTimeout | UpstreamAccountError | LimitRefusal) or error.retryable


def _delay(error: AgentpierError, retries: int) -> float | None:
    """How long to wait before the same endpoint is tried again, or None not to."""
    is_lasting = isinstance(error, TurnTimeout | UpstreamAccountError)
    if is_lasting or (error.retry_after or 0) > LONGEST_WAIT:
        return None
    backoff = min(FIRST_DELAY * 2.0**retries, LONGEST_WAIT) * random.uniform(0.5, 1)
    return error.retry_after + backoff / 4 if error.retry_after else backoff
