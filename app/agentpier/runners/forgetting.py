"""The wrapper that takes remembered tool turns out again, when they make a prompt too long."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from agentpier.core.errors import ContextOverflow, UpstreamError
from agentpier.core.messages import Message
from agentpier.core.request import Request
from agentpier.core.run import Span
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.failover import Failover

_OF_SIZE = re.compile(r"too (long|large|big|many)|context|HTTP 400\.$", re.IGNORECASE)


class Forgetting:
    """`forget` gives a history with fewer of those turns, or None when none is left."""

    def __init__(
        self,
        model: Failover,
        writer: AnswerWriter,
        forget: Callable[[list[Message]], list[Message] | None],
    ) -> None:
        self._model = model
        self._writer = writer
        self._forget = forget
        self._kept: list[Message] = []
        self._replaced = 0
        """How many of the first messages `_kept` stands for, on this turn and all later ones."""

    async def call(self, request: Request, span: Span) -> Message:
        whole = request.messages
        while True:
            if self._replaced:
                request = replace(request, messages=self._kept + whole[self._replaced :])
            try:
                return await self._model.call(request, span)
            except UpstreamError as error:
                is_refused = _may_be_overflow(error) and not self._writer.has_spoken
                if not (is_refused and (fewer := self._forget(request.messages))):
                    raise
                self._kept, self._replaced = fewer, len(whole)


def _may_be_overflow(error: UpstreamError) -> bool:
    """Words that we do not know may mean one too. Any other 400 must not cost a memory."""
    if isinstance(error, ContextOverflow) or error.status == 413:
        return True
    return error.status == 400 and _OF_SIZE.search(error.message) is not None
