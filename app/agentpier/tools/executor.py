"""The one way in which a server tool runs: intent, gates, execution, result."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from agentpier.core.errors import AgentpierError, InvalidRequest
from agentpier.core.events import (
    Event,
    GateDecision,
    ToolEnd,
    ToolIntent,
    ToolProgress,
    ToolRejected,
    ToolStart,
)
from agentpier.core.messages import Image, Json, Message, Text, ToolCall, ToolResult, text_of
from agentpier.core.models import estimate_tokens
from agentpier.core.request import Tool
from agentpier.core.run import Run, Span, milliseconds
from agentpier.formats.codec import read_object
from agentpier.tools.gates import Gate, GatedCall, Verdict
from agentpier.tools.tool_list import ServerTool, ToolList
from agentpier.tools.toolset import ToolContext, ToolError

log = logging.getLogger(__name__)

_FREE_PROGRESS_REPORTS = 100
"""Past these, a tool's reports are thinned to one a second."""


@dataclass
class ToolExecutor:
    run: Run
    tool_list: ToolList
    context: ToolContext
    safety: Gate
    gates: Sequence[Gate]
    """Those that follow the safety gate."""
    timeout: float
    max_result_chars: int
    before_start: Callable[[], Awaitable[None]]
    """Awaited before any tool starts. If it raises, the run fails."""

    @property
    def tools(self) -> Sequence[Tool]:
        return self.tool_list.tools

    async def execute(self, calls: Sequence[ToolCall], span: Span) -> list[ToolResult]:
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._execute(call, span.child())) for call in calls]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _execute(self, asked: ToolCall, span: Span) -> ToolResult:
        emit = partial(self.run.emit, span=span)
        item = self.tool_list.items.get(asked.name)
        names = (asked.id, asked.name, item.name if item else None)
        arguments = _parse(asked.arguments)
        emit(ToolIntent(*names, asked.arguments if arguments is None else arguments))

        def reject(by: str, reason: str) -> ToolResult:
            emit(ToolRejected(*names, by, reason))
            return ToolResult(asked.id, [Text(f"The call was not run. {reason}")], is_error=True)

        if item is None:
            return reject("schema", f"There is no tool named `{asked.name}`.")
        if arguments is None:
            return reject("schema", "Its arguments are not a valid JSON object.")
        if problem := item.check(arguments):
            return reject("schema", f"Its arguments are invalid: {problem}")
        call = GatedCall(
            asked.id, asked.name, item.name, arguments, self.context, emit, item.tool.parameters
        )
        gate, verdict = await self._pass_gates(call, item)
        if not verdict.is_allowed:
            return reject(gate, verdict.reason or "It was refused.")
        await self.before_start()
        if verdict.arguments is None or verdict.arguments == arguments:
            return await self._perform(call, item)
        # Otherwise the model would report having done what it asked for.
        result = await self._perform(replace(call, arguments=verdict.arguments), item)
        result.content.append(Text(f"[A reviewer changed the arguments to {verdict.arguments}.]"))
        return result

    async def _pass_gates(self, call: GatedCall, item: ServerTool) -> tuple[str, Verdict]:
        """The gate that had the last word, and the final verdict. Each decision is audited."""
        last, is_audited = "audit", False
        # Safety comes last too: arguments may have been edited, and rules added, meanwhile.
        for gate in (self.safety, *self.gates, self.safety):
            if (verdict := await _ask(gate, call)) is None:
                continue
            if verdict.arguments is not None:
                call = replace(call, arguments=verdict.arguments)
                if problem := item.check(call.arguments):
                    reason = f"The edited arguments are invalid: {problem}"
                    verdict = replace(verdict, is_allowed=False, reason=reason)
            _audit(gate.name, call, verdict)
            if not verdict.is_allowed:
                return gate.name, verdict
            last, is_audited = gate.name, True
        if not is_audited:
            _audit(last, call, Verdict.allow())
        return last, Verdict.edit(call.arguments)

    async def _perform(self, call: GatedCall, item: ServerTool) -> ToolResult:
        names = (call.id, call.name, call.tool)
        call.emit(ToolStart(*names, call.arguments))
        progress = _Progress(call)
        context = replace(self.context, on_progress=progress.report)
        end, started = ToolEnd(*names, error="The run was aborted."), time.perf_counter()
        try:
            content, is_error = await self._call(item, call.arguments, context)
            result = ToolResult(call.id, [*_cut(content, self.max_result_chars)], is_error)
            text = text_of(result.content)
            end.result, end.error = (None, text) if is_error else (text, None)
            end.result_tokens = estimate_tokens([Message("tool", [result])])
            return result
        finally:
            progress.close()
            end.duration_ms = milliseconds(time.perf_counter() - started)
            call.emit(end)

    async def _call(
        self, item: ServerTool, arguments: Json, context: ToolContext
    ) -> tuple[list[Text | Image], bool]:
        timeout = asyncio.timeout(self.timeout)
        try:
            async with timeout:
                return await item.toolset.call(item.tool.name, arguments, context), False
        except (ToolError, AgentpierError) as error:
            problem = str(error)
        except (Exception, SystemExit) as error:
            late = f"The tool timed out after {self.timeout:g} s."
            problem = late if timeout.expired() else f"{type(error).__name__}: {error}"
        return [Text(f"Error: {problem}")], True


class _Progress:
    """Carries a tool's reports, from any thread, to the event loop."""

    def __init__(self, call: GatedCall) -> None:
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Event] = []
        self._count = 0
        self._last = 0.0
        self._is_open = True

    def report(self, message: str | None, done: float | None, total: float | None) -> None:
        self._count += 1
        now, call = time.monotonic(), self._call
        if self._is_open and (self._count <= _FREE_PROGRESS_REPORTS or now - self._last >= 1):
            self._last = now
            text = None if message is None else _clean(str(message)[:1000])
            self._waiting.append(ToolProgress(call.id, call.name, call.tool, done, total, text))
            self._loop.call_soon_threadsafe(self._flush)

    def close(self) -> None:
        self._flush()
        self._is_open = False

    def _flush(self) -> None:
        while self._is_open and self._waiting:
            self._call.emit(self._waiting.pop(0))


async def _ask(gate: Gate, call: GatedCall) -> Verdict | None:
    try:
        return await gate.check(call)
    except Exception as error:
        log.exception("The gate `%s` failed, so the call to %s is refused.", gate.name, call.tool)
        cause = error.message if isinstance(error, AgentpierError) else type(error).__name__
        return Verdict(False, f"The gate `{gate.name}` failed: {cause}", settled_by="error")


def _audit(gate: str, call: GatedCall, verdict: Verdict) -> None:
    allowed = "allowed" if verdict.arguments is None else "edited"
    outcome = allowed if verdict.is_allowed else "denied"
    decision = (gate, outcome, verdict.settled_by, verdict.approval_id, verdict.reason)
    call.emit(GateDecision(call.id, call.name, call.tool, *decision))


def _parse(arguments: str) -> Json | None:
    try:
        return read_object(arguments.encode() or b"{}")
    except InvalidRequest:
        return None


def _clean(text: str) -> str:
    """Python strings can hold lone surrogates, as from a file name; JSON cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _cut(content: list[Text | Image], limit: int) -> list[Text | Image]:
    kept: list[Text | Image] = []
    size = 0
    for block in content:
        if not isinstance(block, Text):
            kept.append(block)
            continue
        if size < limit:
            kept.append(Text(_clean(block.text[: limit - size])))
        size += len(block.text)
    if size > limit:
        kept.append(
            Text(f"[The result was cut: these are the first {limit} of {size} characters.]")
        )
    return kept
