"""The wrapper that takes an overflow which nothing has cured to a fallback with a larger window."""

from typing import Protocol

from agentpier.core.context import RunContext
from agentpier.core.errors import ContextOverflow
from agentpier.core.events import LlmRetry
from agentpier.core.messages import Message
from agentpier.core.models import estimate_prompt
from agentpier.core.request import Request
from agentpier.core.run import Span
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.compaction.window import window_of


class TurnTaker(Protocol):
    """A model inside its wrappers."""

    async def call(self, request: Request, span: Span) -> Message: ...


class Widening:
    def __init__(self, model: TurnTaker, context: RunContext, writer: AnswerWriter) -> None:
        self._model = model
        self._context = context
        self._writer = writer

    async def call(self, request: Request, span: Span) -> Message:
        run = self._context.run
        while True:
            try:
                return await self._model.call(request, span)
            except ContextOverflow as error:
                if self._writer.has_spoken or not (larger := self._larger(request, error)):
                    raise
                run.fallbacks_used, to = larger, self._context.models[larger]
                run.emit(LlmRetry(to.provider, to.info.name, error.code, 0), span)

    def _larger(self, request: Request, error: ContextOverflow) -> int | None:
        """The next fallback that is known to have more room."""
        models, used = self._context.models, self._context.run.fallbacks_used
        windows = [window_of(model, self._context, request) or 0 for model in models]
        too_small = error.limit or windows[used] or estimate_prompt(request)
        needed = max(too_small + 1, error.tokens or 0)
        return next((n for n in range(used + 1, len(models)) if windows[n] >= needed), None)
