"""The wrapper that carries a model call through retries and fallbacks."""

import asyncio
import random

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.context import RunContext
from agentpier.core.errors import AgentpierError, TurnTimeout, UpstreamAccountError, UpstreamError
from agentpier.core.events import LlmRetry
from agentpier.core.messages import Message
from agentpier.core.models import Model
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


class _Attempt(Struct):
    """What is sent next, and what has been tried on the way there."""

    model: Model
    request: Request | SingleRequest
    retries: int
    failed: tuple[int, ...]
    """The places of the deployments that have failed since the last retry."""
    room: AnswerRoom | None = None
    """What this model's refusals have said about the longest answer that it allows."""


class Failover(Struct):
    """Tries another endpoint or deployment, then again, then a fallback, where the run stays."""

    _context: RunContext
    _writer: AnswerWriter

    async def call(self, request: Request | SingleRequest, span: Span) -> Message:
        context, run = self._context, self._context.run
        attempt = self._attempt(request, 0, ())
        while True:
            try:
                metered = Metered(attempt.model, context, self._writer)
                message = await metered.call(attempt.request, span.child())
                break
            except (UpstreamError, TurnTimeout) as error:
                if self._writer.has_spoken or not _may_be_cured(error):
                    raise
                if (following := self._after(attempt, error, request)) is None:
                    # With retries left, the wait was only too long for us: the client may try.
                    error.headers |= _NO_RETRY if attempt.retries >= attempt.model.retries else {}
                    raise
                attempt, delay = following
                to = context.models[run.fallbacks_used]
                run.emit(LlmRetry(to.provider, to.info.name, error.code, round(delay * 1e3)), span)
            await asyncio.sleep(delay)
        # Only now is it sure that the refusals meant what they seemed to.
        if attempt.room and isinstance(planned := context.models[run.fallbacks_used], Balanced):
            planned.room = attempt.room
        return message

    def _attempt(
        self, request: Request | SingleRequest, retries: int, failed: tuple[int, ...]
    ) -> _Attempt:
        """The first attempt on the model that the run has come to."""
        context, run = self._context, self._context.run
        place, deployments = run.fallbacks_used, len(run.deployments)
        model, is_deployment = context.models[place], place < deployments
        # Options are spelled for the profile's own providers.
        if not is_deployment and model.provider != context.models[0].provider:
            request = replace(request, options={})
        if isinstance(model, Balanced):
            if model.room and isinstance(request, Request):
                request = model.room.fit(request, run.dropped)
            has_fallback = (deployments if is_deployment else place + 1) < len(context.models)
            has_other = has_fallback or (is_deployment and self._spares(failed))
            model = replace(model, timeout=context.limits.turn_timeout, has_other=bool(has_other))
        return _Attempt(model, request, retries, failed)

    def _after(
        self, last: _Attempt, error: AgentpierError, request: Request | SingleRequest
    ) -> tuple[_Attempt, float] | None:
        """The next attempt and the wait before it, or None when nothing is left to try."""
        run, place = self._context.run, self._context.run.fallbacks_used
        if isinstance(error, LimitRefusal):
            room = last.room or AnswerRoom()
            return replace(last, request=room.lower(last.request, error, run.dropped), room=room), 0
        if isinstance(last.model, Balanced) and last.model.has_spare:
            return last, 0
        if place < len(run.deployments) and (spares := self._spares(last.failed)):
            run.fallbacks_used = spares[0]
            return self._attempt(request, last.retries, (*last.failed, place)), 0
        if last.retries < last.model.retries and (delay := _delay(error, last.retries)) is not None:
            return replace(last, retries=last.retries + 1, failed=()), delay
        if (fallback := max(place + 1, len(run.deployments))) < len(self._context.models):
            run.fallbacks_used = fallback
            return self._attempt(request, 0, last.failed), 0
        return None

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
