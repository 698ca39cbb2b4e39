"""Takes a server's question to the person behind the call that it belongs to."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from mcp import types
from pydantic import ValidationError
from pydantic_core import to_json

from agentpier.tools.questions import Reaction, ToolQuestion
from agentpier.tools.toolset import ToolContext

_MAX_QUESTION_BYTES = 64_000
_MAX_OPEN_QUESTIONS = 8
"""How many questions one call may have waiting at a time."""


@dataclass(eq=False)
class OpenCall:
    context: ToolContext
    finished: asyncio.Future[None] = field(default_factory=asyncio.Future)
    questions: int = 0


_current: ContextVar[OpenCall | None] = ContextVar("mcp_call", default=None)


class OpenCalls:
    """The calls that one connection has under way."""

    def __init__(self) -> None:
        self._calls: dict[OpenCall, None] = {}

    @contextmanager
    def add(self, context: ToolContext) -> Iterator[None]:
        call = OpenCall(context)
        self._calls[call] = None
        token = _current.set(call)
        try:
            yield
        finally:
            _current.reset(token)
            del self._calls[call]
            call.finished.set_result(None)

    async def wait(self, timeout: float | None = None) -> None:
        if self._calls:
            await asyncio.wait([call.finished for call in self._calls], timeout=timeout)

    async def elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        if isinstance(params, types.ElicitRequestFormParams):
            question = ToolQuestion(params.message, params.requested_schema)
        elif params.url.lower().startswith(("https://", "http://")):
            question = ToolQuestion(params.message, url=params.url)
        else:
            return _invalid("The URL must start with https:// or http://.")
        if len(to_json([question.message, question.schema, question.url])) > _MAX_QUESTION_BYTES:
            return _invalid(f"A question may have {_MAX_QUESTION_BYTES} bytes.")
        reaction = await self._ask(question)
        has_values = reaction.action == "accept" and question.schema is not None
        try:
            return types.ElicitResult(
                action=reaction.action, content=reaction.values if has_values else None
            )
        except ValidationError:
            return _invalid("The answer has nested values, which the protocol cannot carry.")

    async def _ask(self, question: ToolQuestion) -> Reaction:
        # Over stdio and SSE the older protocol does not say which call a question is about.
        suspects = [known] if (known := _current.get()) else [*self._calls]
        if len({(call.context.caller.name, call.context.user) for call in suspects}) > 1:
            return Reaction("cancel")  # It might be shown to, and answered by, the wrong person.
        while suspects := [call for call in suspects if not call.finished.done()]:
            call = min(suspects, key=lambda each: each.questions)
            if reaction := await _ask_during(call, question):
                return reaction
        return Reaction("cancel")


async def _ask_during(call: OpenCall, question: ToolQuestion) -> Reaction | None:
    """None if the call ended first, so that the question was another's."""
    if call.context.ask is None or call.questions >= _MAX_OPEN_QUESTIONS:
        return Reaction("cancel")
    asking = asyncio.ensure_future(call.context.ask(question))
    call.questions += 1
    try:
        either: list[asyncio.Future[Any]] = [asking, call.finished]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return asking.result() if asking.done() else None
    finally:
        call.questions -= 1
        asking.cancel()


def _invalid(message: str) -> types.ErrorData:
    return types.ErrorData(code=types.INVALID_PARAMS, message=message)
