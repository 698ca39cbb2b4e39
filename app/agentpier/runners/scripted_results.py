"""Answers the mock's calls of tools that do not exist, with the results that its script gives."""

from collections.abc import Sequence
from functools import partial

from pydantic_core import to_json

from agentpier.core.context import RunContext
from agentpier.core.events import ToolEnd, ToolIntent, ToolRejected, ToolStart
from agentpier.core.messages import Text, ToolCall, ToolResult
from agentpier.core.request import Request, Tool
from agentpier.core.run import Span
from agentpier.formats.codec import arguments_of


class ScriptedResults:
    """Stands before the run's executor, which still gets every call of a tool that is real."""

    def __init__(self, context: RunContext, results: Sequence[tuple[str, str, object]]) -> None:
        """Each of `results` is a call's name, its arguments as JSON, and what it gives."""
        self._run = context.run
        self._real = context.executor
        self.tools = self._real.tools if self._real else ()
        real = {tool.name for tool in self.tools}
        self._results: dict[tuple[str, str], list[object]] = {}
        for name, arguments, result in results:
            if name not in real:
                self._results.setdefault((name, arguments), []).append(result)

    def offer(self, request: Request) -> Sequence[Tool]:
        return self._real.offer(request) if self._real else ()

    async def execute(self, calls: Sequence[ToolCall], span: Span) -> list[ToolResult]:
        results: dict[str, ToolResult] = {}
        for call in calls:
            if not self._real or self._results.get((call.name, call.arguments)):
                results[call.id] = self._play(call, span)
        if self._real and (others := [call for call in calls if call.id not in results]):
            results |= {result.call_id: result for result in await self._real.execute(others, span)}
        return [results[call.id] for call in calls]

    def _play(self, call: ToolCall, span: Span) -> ToolResult:
        emit, arguments = partial(self._run.emit, span=span), arguments_of(call)
        if not (waiting := self._results.get((call.name, call.arguments))):
            reason = f"There is no tool named `{call.name}`."
            emit(ToolIntent(call.id, call.name, None, arguments))
            emit(ToolRejected(call.id, call.name, None, "schema", reason))
            return ToolResult(call.id, [Text(f"The call was not run. {reason}")], is_error=True)
        names, result = (call.id, call.name, f"mock.{call.name}"), waiting.pop(0)
        emit(ToolIntent(*names, arguments))
        emit(ToolStart(*names, arguments))
        if isinstance(result, Exception):
            emit(ToolEnd(*names, error=f"Error: {result}", duration_ms=0))
            return ToolResult(call.id, [Text(f"Error: {result}")], is_error=True)
        text = result if isinstance(result, str) else to_json(result).decode()
        emit(ToolEnd(*names, result=text, duration_ms=0))
        return ToolResult(call.id, [Text(text)])
