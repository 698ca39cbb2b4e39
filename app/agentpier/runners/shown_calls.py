"""The wrapper that puts the server's tool calls in the answer, for a profile with `show_tools`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from agentpier.core.context import Executor
from agentpier.core.messages import Json, Native, ToolCall, ToolResult
from agentpier.core.parts import OpaquePart, Part
from agentpier.core.request import Request, Tool
from agentpier.core.run import Run, Span
from agentpier.formats.responses import FORMAT, server_calls
from agentpier.formats.responses.output import server_call_id


@dataclass(frozen=True)
class ShownCalls:
    inner: Executor
    run: Run
    toolset_of: Callable[[str], str]
    show: Callable[[list[Part]], Awaitable[None]]

    @property
    def tools(self) -> Sequence[Tool]:
        return self.inner.tools

    def offer(self, request: Request) -> Sequence[Tool]:
        return self.inner.offer(request)

    async def execute(self, calls: Sequence[ToolCall], span: Span) -> list[ToolResult]:
        """Clients expect one item to end before the next begins, so only the first shows early.

        A run that is resumed shows it again under the same id, which the encoder knows to skip.
        """
        await self._show(self._item(0, calls[0]))
        results = await self.inner.execute(calls, span)
        for index, (call, result) in enumerate(zip(calls, results, strict=True)):
            await self._show(server_calls.finished(self._item(index, call), result))
        return results

    def _item(self, index: int, call: ToolCall) -> Json:
        id = server_call_id(self.run, index)
        return server_calls.started(id, self.toolset_of(call.name), call)

    def _show(self, item: Json) -> Awaitable[None]:
        return self.show([OpaquePart(Native(FORMAT, item))])
