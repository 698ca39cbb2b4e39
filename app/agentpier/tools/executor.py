"""The one way in which a server tool runs: intent, gates, execution, result."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from agentpier.core.errors import AgentpierError, InvalidRequest, SignInRequired, Suspended
from agentpier.core.events import (
    ToolEnd,
    ToolIntent,
    ToolRejected,
    ToolStart,
)
from agentpier.core.messages import Image, Json, Message, Text, ToolCall, ToolResult, text_of
from agentpier.core.models import estimate_tokens
from agentpier.core.per_loop import per_loop
from agentpier.core.request import Request, Tool
from agentpier.core.run import Run, Span, milliseconds
from agentpier.core.text import whole_characters
from agentpier.formats.codec import read_object
from agentpier.tools.approver import Approver
from agentpier.tools.asker import Asker
from agentpier.tools.checks import SMALL_CHARS
from agentpier.tools.deny import DenyGate
from agentpier.tools.gates import Gate, GatedCall
from agentpier.tools.loop_tools import LoopCall, LoopTool, LoopTools
from agentpier.tools.mcp.oauth.waiting import wait_or_fail
from agentpier.tools.memory_share import USED_UP, MemoryShare
from agentpier.tools.progress import Progress
from agentpier.tools.result_shelf import ResultShelf
from agentpier.tools.review import Review
from agentpier.tools.tool_list import ServerTool, ToolList
from agentpier.tools.toolset import ToolContext, ToolError

MAX_CALLS = 1024
"""Of one turn."""

_FEW_CALLS = 8
_MAX_CALLS_AT_ONCE = 2048
"""Of one key, in turns that have more than a few."""
UNKNOWN_OUTCOME = (
    "The outcome of this call is unknown: the server stopped after the tool had started. It may "
    "or may not have taken effect, and it was not run again. Check before you repeat it."
)

_Outcome = tuple[list[Text | Image], bool]
"""What a tool gave, and whether that is an error."""


@dataclass
class ToolExecutor:
    run: Run
    tool_list: ToolList
    context: ToolContext
    safety: DenyGate
    gates: Sequence[Gate]
    """Those that follow the safety gate."""
    timeout: float
    max_result_chars: int
    before_start: Callable[[], Awaitable[None]]
    """Awaited before any tool starts. If it raises, the run fails."""
    loop_tools: LoopTools = field(default_factory=LoopTools)
    shelf: ResultShelf | None = None
    approver: Approver | None = None

    def __post_init__(self) -> None:
        self._memory = MemoryShare(self.run)

    @property
    def tools(self) -> Sequence[Tool]:
        return [*self.tool_list.tools, *(item.tool for item in self.loop_tools.items.values())]

    def offer(self, request: Request) -> Sequence[Tool]:
        return self.loop_tools.offer(self.tool_list.tools, request)

    async def execute(self, calls: Sequence[ToolCall], span: Span) -> list[ToolResult]:
        """Calls that have a result in the run are not run again. See `Suspended`."""
        results = self.run.results
        pending = [call for call in calls[:MAX_CALLS] if call.id not in results]
        if len(pending) == 1:
            await self._answer(pending[0], span)
        else:
            await self._answer_all(pending, span)
        if any(call.id not in results for call in pending):
            raise Suspended
        too_many = f"A turn can have at most {MAX_CALLS} calls."
        return [results[c.id] if c.id in results else _not_run(c, too_many) for c in calls]

    async def _answer(self, call: ToolCall, span: Span) -> None:
        with suppress(Suspended):  # The turn's other calls go on to their end first.
            self.run.results[call.id] = await self._execute(call, span.child())
            if self.run.journal:
                self.run.pending.pop(call.id, None)
                await self.run.journal.save()

    async def _answer_all(self, calls: Sequence[ToolCall], span: Span) -> None:
        places = per_loop((self._key, "calls"), partial(asyncio.Semaphore, _MAX_CALLS_AT_ONCE))
        tasks: list[asyncio.Task[None]] = []
        try:
            async with asyncio.TaskGroup() as group:
                for call in calls:
                    if is_one_of_many := len(tasks) >= _FEW_CALLS:
                        await asyncio.sleep(0)  # Other keys get their turns in between.
                        await places.acquire()
                    tasks.append(group.create_task(self._answer(call, span)))
                    if is_one_of_many:
                        tasks[-1].add_done_callback(lambda _: places.release())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    @property
    def _key(self) -> str:
        return self.context.caller.name

    async def _execute(self, asked: ToolCall, span: Span) -> ToolResult:
        emit = partial(self.run.emit, span=span)
        item = self.tool_list.items.get(asked.name) or self.loop_tools.items.get(asked.name)
        names = (asked.id, asked.name, item.name if item else None)

        def reject(by: str, reason: str) -> ToolResult:
            emit(ToolRejected(*names, by, reason))
            return _not_run(asked, reason)

        earlier = self.run.pending.get(asked.id)
        if earlier and earlier.has_started and not (item and item.tool.annotations.is_repeatable):
            emit(ToolEnd(*names, error=UNKNOWN_OUTCOME))
            return ToolResult(asked.id, [Text(UNKNOWN_OUTCOME)], is_error=True)
        if not self._memory.take_for_call(asked.arguments):
            emit(ToolIntent(*names, asked.arguments[:1000]))
            return reject("schema", USED_UP)
        is_small = len(asked.arguments) <= SMALL_CHARS
        arguments = _parse(asked.arguments)
        if earlier is None:
            emit(ToolIntent(*names, asked.arguments if arguments is None else arguments))
        if item is None:
            return reject("schema", f"There is no tool named `{asked.name}`.")
        if arguments is None:
            return reject("schema", "Its arguments are not a valid JSON object.")
        if problem := await item.checker.problem(arguments, self._key, is_small=is_small):
            return reject("schema", f"Its arguments are invalid: {problem}")
        call = GatedCall(
            asked.id, asked.name, item.name, arguments, self.context, emit,
            item.tool.parameters, item.tool.annotations,
        )  # fmt: skip
        if isinstance(item, LoopTool):
            own = LoopCall(asked.id, arguments, span, self)
            return await self._perform(call, partial(_call_own, item, own))
        review = Review(call, item, is_small, self.run.pending if self.run.journal else None)
        if refusal := await review.pass_gates(self.safety, self.gates):
            return reject(*refusal)
        review.note(has_started=True)
        try:
            await self.before_start()
            result = await self._perform(review.call, partial(self._call, item, review.call))
        except Suspended:
            review.note(has_started=False)
            raise
        if review.is_edited:
            # Otherwise the model would report having done what it asked for.
            note = f"[A reviewer changed the arguments to {review.call.arguments}.]"
            result.content.append(Text(note))
        return result

    async def _perform(
        self, call: GatedCall, work: Callable[[], Awaitable[_Outcome]]
    ) -> ToolResult:
        names = (call.id, call.name, call.tool)
        call.emit(ToolStart(*names, call.arguments))
        end, started = ToolEnd(*names, error="The run was aborted."), time.perf_counter()
        try:
            content, is_error = await work()
            limit = self.max_result_chars
            whole, content = content, _cut(content, limit)
            kept_as = await self.shelf.keep_if_cut(whole, content, limit) if self.shelf else None
            if not self._memory.take(sum(map(_size, content))):
                content, is_error = [Text(f"The tool ran, but its result is lost. {USED_UP}")], True
            result = ToolResult(call.id, [*content], is_error, kept_as)
            text = text_of(result.content)
            end.result, end.error = (None, text) if is_error else (text, None)
            end.result_tokens = estimate_tokens([Message("tool", [result])])
            return result
        except Suspended:
            end.error = "The call waits for a person, and is then made again."
            raise
        finally:
            end.duration_ms = milliseconds(time.perf_counter() - started)
            call.emit(end)

    async def _call(self, item: ServerTool, call: GatedCall) -> _Outcome:
        progress = Progress((call.id, call.name, call.tool), call.emit)
        is_denied = self.safety.path_test(item) if item.locate else None
        timeout = asyncio.timeout(self.timeout)
        ask = Asker(self.approver, call, timeout).ask if self.approver else None
        context = replace(self.context, on_progress=progress.report, is_denied=is_denied, ask=ask)
        try:
            async with timeout:
                return await item.toolset.call(item.tool.name, call.arguments, context), False
        except Suspended:
            raise
        except SignInRequired as error:
            await wait_or_fail(error, self.approver, call.emit, (call.id, call.name, call.tool))
        except (ToolError, AgentpierError) as error:
            problem = str(error)
        except (Exception, SystemExit) as error:
            late = f"The tool timed out after {self.timeout:g} s."
            problem = late if timeout.expired() else f"{type(error).__name__}: {error}"
        finally:
            progress.close()
        return [Text(f"Error: {problem}")], True


async def _call_own(item: LoopTool, call: LoopCall) -> _Outcome:
    try:
        return await item.call(call), False
    except ToolError as error:
        return [Text(f"Error: {error}")], True


def _not_run(call: ToolCall, reason: str) -> ToolResult:
    return ToolResult(call.id, [Text(f"The call was not run. {reason}")], is_error=True)


def _size(block: Text | Image) -> int:
    return sys.getsizeof(block.text if isinstance(block, Text) else block.url)


def _parse(arguments: str) -> Json | None:
    try:
        return read_object(arguments.encode() or b"{}")
    except InvalidRequest:
        return None


def _cut(content: list[Text | Image], limit: int) -> list[Text | Image]:
    kept: list[Text | Image] = []
    size = 0
    for block in content:
        if not isinstance(block, Text):
            kept.append(block)
            continue
        if size < limit:
            kept.append(Text(whole_characters(block.text[: limit - size])))
        size += len(block.text)
    if size > limit:
        kept.append(
            Text(f"[The result was cut: these are the first {limit} of {size} characters.]")
        )
    return kept
