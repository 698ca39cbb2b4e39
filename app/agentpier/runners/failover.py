"""The wrapper that carries a model call through retries and fallbacks."""

import asyncio
import random

from msgspec.structs import replace

from agentpier.core.context import RunContext
from agentpier.core.errors import AgentpierError, TurnTimeout, UpstreamAuthError, UpstreamError
from agentpier.core.events import LlmRetry
from agentpier.core.messages import Message
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.run import Span
from agentpier.providers.balanced import Balanced
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.metered import Metered

FIRST_DELAY = 0.25
LONGEST_WAIT = 5.0
"""A longer `Retry-After` goes to a fallback or to the client, rather than being slept on."""


class Failover:
    """Tries another endpoint, the same one again, then the next model, where the run stays."""

    __slots__ = ("_context", "_writer")

    def __init__(self, context: RunContext, writer: AnswerWriter) -> None:
        self._context = context
        self._writer = writer

    async def call(self, request: Request | EmbeddingRequest, span: Span) -> Message:
        context, run = self._context, self._context.run
        model = None
        while True:
            if model is None:
                model, retries = context.models[run.fallbacks_used], 0
                has_fallback = run.fallbacks_used + 1 < len(context.models)
                if isinstance(model, Balanced):
                    model = Balanced(model.model, context.limits.turn_timeout, not has_fallback)
                if model.provider != context.models[0].provider:
                    request = replace(request, options={})  # They are spelled for one provider.
            try:
                return await Metered(model, context, self._writer).call(request, span.child())
            except (UpstreamError, TurnTimeout) as error:
                has_spare = isinstance(model, Balanced) and model.has_spare
                is_transient = isinstance(error, TurnTimeout) or error.retryable
                is_keys_fault = has_spare and isinstance(error, UpstreamAuthError)
                if self._writer.has_spoken or not (is_transient or is_keys_fault):
                    raise
                delay = _delay(error, retries)
                if has_spare:
                    delay = 0
                elif retries < model.retries and delay is not None:
                    retries += 1
                elif has_fallback:
                    run.fallbacks_used += 1
                    model, delay = None, 0
                else:
                    # With retries left, the wait was only too long for us: the client may try.
                    if retries >= model.retries:
                        error.headers["x-should-retry"] = "false"
                    raise
                to = context.models[run.fallbacks_used]
                run.emit(LlmRetry(to.provider, to.info.name, error.code, round(delay * 1e3)), span)
            await asyncio.sleep(delay)


def _delay(error: AgentpierError, retries: int) -> float | None:
    """How long to wait before the same endpoint is tried again, or None not to."""
    if isinstance(error, TurnTimeout) or (error.retry_after or 0) > LONGEST_WAIT:
        return None
    backoff = min(FIRST_DELAY * 2.0**retries, LONGEST_WAIT) * random.uniform(0.5, 1)
    return error.retry_after + backoff / 4 if error.retry_after else backoff
