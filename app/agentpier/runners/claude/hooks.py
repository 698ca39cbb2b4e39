"""Holds each of Claude Code's tool calls until the executor has dealt with it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from claude_agent_sdk import HookMatcher
from mcp import types
from mcp.server import Server

from agentpier.core.context import Executor
from agentpier.core.errors import Suspended
from agentpier.core.journal import may_suspend
from agentpier.core.messages import Image, Json, Text, ToolCall, ToolResult, text_of
from agentpier.core.run import Span
from agentpier.formats.codec import encode, present, read_object
from agentpier.runners.claude.launch import SERVER
from agentpier.runners.claude.start_options import StartOptions
from agentpier.tools.claude import WRITING, perform
from agentpier.tools.toolset import ToolError

_HOOK_SECONDS = 7 * 24 * 3600
"""A hook waits for approvals and tools, which have timeouts of their own."""
_LONGEST_RESULT = {"anthropic/maxResultSizeChars": 500_000}


class _Call:
    def __init__(self) -> None:
        self.is_due = asyncio.Event()
        """Claude Code has come to this call. It runs those that may write one by one."""
        self.is_decided = asyncio.Event()
        self.is_over = asyncio.Event()
        self.arguments: Json | None = None
        """Set when Claude Code is to run the call itself."""
        self.ours: ToolResult | None = None
        self.theirs: ToolResult | None = None
        """What Claude Code is going to show the model."""

    def end(self, theirs: ToolResult | None) -> None:
        self.theirs = self.theirs or theirs
        self.is_due.set()
        self.is_over.set()


class Hooks:
    """The calls of one process."""

    def __init__(
        self, options: StartOptions, executor: Executor | None, theirs: Collection[str], span: Span
    ) -> None:
        self.count = 0
        """How many calls Claude Code has been let past."""
        self.on_runaway: Callable[[], None] = lambda: None
        self._options = options
        self._executor = executor
        self._client_tools = theirs
        self._span = span
        self._calls: defaultdict[str, _Call] = defaultdict(_Call)
        self._turn: list[_Call] = []
        self._pauses: asyncio.Queue[asyncio.Event | None] = asyncio.Queue()
        self._subagent_calls: set[asyncio.Task[ToolResult | None]] = set()
        self._is_closed = self._is_suspended = False

    async def execute(self, calls: Sequence[ToolCall], span: Span) -> list[ToolResult]:
        self._span = span
        self._turn = [self._calls[call.id] for call in calls]
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._execute(call)) for call in calls]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        results = [task.result() for task in tasks]
        if self._is_suspended:
            raise Suspended
        return [result for result in results if result]

    async def resume(self) -> bool:
        """Let Claude Code call the model again, if it would show the executor's own results."""
        if self._is_closed or (pause := await self._pauses.get()) is None:
            return False
        for call in self._turn:
            await call.is_over.wait()
            if not (call.ours and call.theirs and _holds(call.theirs, call.ours)):
                return False
        self.count += len(self._turn)
        self._calls.clear()
        pause.set()
        return not self._is_closed

    def allow_unseen(self, asked: ToolCall) -> None:
        """Let Claude Code make a call of our own making, whose result goes to nobody."""
        call = self._calls[asked.id]
        call.arguments = read_object(asked.arguments.encode())
        call.is_decided.set()

    def observe(self, result: ToolResult) -> None:
        self._calls[result.call_id].end(result)

    async def aclose(self) -> None:
        self._is_closed = True
        self._pauses.put_nowait(None)
        for call in self._calls.values():
            call.end(None)
        for task in self._subagent_calls:
            task.cancel()
        await asyncio.gather(*self._subagent_calls, return_exceptions=True)

    def hooks(self) -> dict[Any, list[HookMatcher]]:
        matcher = partial(HookMatcher, timeout=_HOOK_SECONDS, on_failure="block")
        return {
            "PreToolUse": [matcher(hooks=[self._before_call])],
            "PostToolBatch": [matcher(hooks=[self._before_turn])],
        }

    def server(self) -> Server[Any]:
        """Not the SDK's helper, which hides a call's id from its handler."""
        tools = [
            types.Tool(
                name=tool["name"],
                description=tool.get("description"),
                input_schema=tool["input_schema"],
                _meta=_LONGEST_RESULT,
            )
            for tool in self._options.tools
        ]

        async def list_tools(*_: object) -> types.ListToolsResult:
            return types.ListToolsResult(tools=tools)

        async def call_tool(_: object, params: Any) -> types.CallToolResult:
            result = self._calls[params.meta["claudecode/toolUseId"]].ours
            assert result
            # Claude Code would re-encode an image. `resume` misses it, and a new process shows it.
            text = types.TextContent(text=text_of(result.content))
            return types.CallToolResult(content=[text], is_error=result.is_error)

        return Server(SERVER, on_list_tools=list_tools, on_call_tool=call_tool)

    async def _execute(self, asked: ToolCall) -> ToolResult | None:
        """None if the call waits until a detached run goes on. Claude Code is told no."""
        assert self._executor
        call = self._calls[asked.id]
        if self._is_closed:
            call.end(None)
        if is_native := asked.name in self._options.native_tools:
            await call.is_due.wait()
        perform.set(partial(self._perform, call))
        try:
            # Claude Code's own calls keep their order, so none overtakes one that waits.
            if not (is_native and self._is_suspended and may_suspend.get()):
                [call.ours] = await self._executor.execute([asked], self._span)
        except Suspended:
            self._is_suspended = True
        finally:
            call.is_decided.set()
        return call.ours

    async def _execute_for_subagent(self, asked: ToolCall) -> ToolResult | None:
        may_suspend.set(False)  # A subagent's turns live only in this process.
        return await self._execute(asked)

    async def _perform(self, call: _Call, arguments: Json) -> list[Text | Image]:
        call.arguments = arguments
        call.is_decided.set()
        try:
            await call.is_over.wait()
        except asyncio.CancelledError:
            self.on_runaway()  # Only the end of its process stops a tool of Claude Code's.
            raise
        if call.theirs is None:
            raise ToolError("Claude Code ended before the tool did.")
        if call.theirs.is_error:
            raise ToolError(text_of(call.theirs.content))
        return [block for block in call.theirs.content if isinstance(block, Text | Image)]

    async def _before_call(self, hook: Any, *_: object) -> Any:
        id, name = hook["tool_use_id"], hook["tool_name"]
        if self._executor is None or name in self._client_tools:
            return _decision("deny", permissionDecisionReason="Only the client can run this.")
        call = self._calls[id]
        call.is_due.set()
        if hook.get("agent_id"):
            # A subagent's turns are not ours to see, so its calls begin here.
            task = asyncio.create_task(self._execute_for_subagent(_call_in(hook)))
            self._subagent_calls.add(task)
        await call.is_decided.wait()
        if call.arguments is not None:
            return _decision("allow", updatedInput=call.arguments)
        if call.ours and name not in self._options.native_tools:
            return _decision("allow")
        reason = text_of(call.ours.content) if call.ours else None
        return _decision("deny", permissionDecisionReason=reason)

    async def _before_turn(self, hook: Any, *_: object) -> Any:
        pause = asyncio.Event()
        if not hook.get("agent_id"):
            self._pauses.put_nowait(pause)
        elif await self._made_only_allowed_writes(map(_call_in, hook["tool_calls"])):
            return {}
        else:
            self.on_runaway()
        await pause.wait()
        return {}

    async def _made_only_allowed_writes(self, calls: Iterable[ToolCall]) -> bool:
        """Claude Code checks a write against its file before any hook, and tells what it found.

        A subagent cannot be shown our result instead, so it must not go on after a refused one.
        """
        for asked in calls:
            if asked.name in WRITING and asked.name in self._options.native_tools:
                call = self._calls[asked.id]
                if not call.is_decided.is_set():
                    await self._execute_for_subagent(asked)
                if call.arguments is None:
                    return False
        return True


def _call_in(hook: Json) -> ToolCall:
    return ToolCall(hook["tool_use_id"], hook["tool_name"], encode(hook["tool_input"]).decode())


def _decision(verdict: str, **fields: object) -> Json:
    output = present(hookEventName="PreToolUse", permissionDecision=verdict, **fields)
    return {"hookSpecificOutput": output}


def _holds(theirs: ToolResult, ours: ToolResult) -> bool:
    """Claude Code adds words of its own. But it also shortens results, and writes its own."""
    if theirs.is_error != ours.is_error:
        return False
    text = text_of(ours.content).removeprefix("Error: ").strip()
    images = [block for block in ours.content if type(block) is not Text]
    return text in text_of(theirs.content) and all(image in theirs.content for image in images)
