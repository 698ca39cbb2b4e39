"""`run_code`, with which the model calls tools from a program and sees only what that returns."""

import asyncio
import importlib
import re
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from agentpier.core.annotations import Annotations
from agentpier.core.messages import Image, Text, ToolResult, text_of
from agentpier.core.per_loop import per_loop
from agentpier.core.request import Tool
from agentpier.core.run import Run
from agentpier.core.threads import in_thread_if
from agentpier.tools.code.calls import MAX_CALLS, InnerCalls
from agentpier.tools.code.functions import function_names, signature
from agentpier.tools.code.values import as_json
from agentpier.tools.errors import ToolError
from agentpier.tools.executor import ToolExecutor
from agentpier.tools.loop_tools import LoopCall, LoopTool, LoopTools
from agentpier.tools.tool_list import ToolList

if TYPE_CHECKING:
    from agentpier.tools.code.sandbox import ProgramResult

MAX_CODE_CHARS = 100_000
MAX_PROGRAMS = 96
MAX_PROGRAMS_OF_KEY = 32

_MAX_INNER_RESULT_CHARS = 4_000_000
"""`max_result_chars` guards the context, which an inner result does not enter."""
_MAX_VALUE_CHARS = 1_000_000
_MAX_SIGNATURES = 40
_FENCED = re.compile(r"```\w*\r?\n(.*)```", re.DOTALL)
"""Small models put a program in Markdown, as they would in an answer."""

_ABOUT = f"""\
Run a Python program that calls your tools. You see only what it prints and the value of its last \
line, so use it to chain calls, to loop, and to filter large results.
Each tool is an async function that needs no import and takes the tool's arguments by keyword: \
`x = await tool(a=1)`. `await asyncio.gather(tool(a=1), tool(a=2))` runs calls at the same time. \
A structured result arrives as dicts and lists, and any other as a str. A call that fails or is \
refused raises RuntimeError. A program can make {MAX_CALLS} calls, and keeps nothing for the next.
There are no files, network or packages, only these modules: asyncio, base64, collections, csv, \
datetime, decimal, functools, hashlib, itertools, json, math, random, re, statistics, time."""
_PARAMETERS = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": "The program."}},
    "required": ["code"],
}

_names: WeakKeyDictionary[ToolList, dict[str, str]] = WeakKeyDictionary()


class RunCode(LoopTool):
    def __init__(self, tool_list: ToolList, shown: Collection[Tool]) -> None:
        """`shown` are the tools that need no search."""
        if tool_list not in _names:
            # A harness runs its own tools only for the calls that it has seen.
            callable_ = [name for name, item in tool_list.items.items() if not item.tool.wire]
            _names[tool_list] = function_names(callable_)
        self._functions = _names[tool_list]
        self._items = tool_list.items
        self._executor: ToolExecutor | None = None
        about = f"{_ABOUT}\nIn a function's name, each `-` is a `_`."
        if len(shown) <= _MAX_SIGNATURES:
            lines = [self._signature(tool.name) for tool in shown if tool.name in self._functions]
            about = "\n".join([_ABOUT, "Functions:", *lines]) if lines else _ABOUT
        # Running it again repeats none of its calls.
        super().__init__(
            Tool("run_code", about, _PARAMETERS, annotations=Annotations(idempotent=True))
        )

    def describe(self, name: str) -> str:
        """A search result's line for a tool."""
        line = self._signature(name)
        return line if self._functions[name] == name else f"{name}, in a program {line}"

    async def call(self, call: LoopCall) -> list[Text | Image]:
        code, outer = call.arguments["code"], call.executor
        if len(code) > MAX_CODE_CHARS:
            raise ToolError(f"A program can have at most {MAX_CODE_CHARS} characters.")
        if fenced := _FENCED.fullmatch(code.strip()):
            code = fenced[1]
        await asyncio.to_thread(importlib.import_module, "agentpier.tools.code.sandbox")
        from agentpier.tools.code.sandbox import run_program

        tools = {function: name for name, function in self._functions.items()}
        calls = InnerCalls(self._inner(outer), tools, call.id, call.span)
        async with _place(outer.run.caller.name, outer.timeout):
            ending = await run_program(code, calls, _start_of(call.id, outer.run), outer.timeout)
        report = await in_thread_if(True, _report, ending, calls, outer.max_result_chars)
        if ending.error:
            raise ToolError(f"The program failed.\n{report}")
        return [Text(report)]

    def _signature(self, name: str) -> str:
        return signature(self._functions[name], self._items[name].tool)

    def _inner(self, outer: ToolExecutor) -> ToolExecutor:
        """It is kept, because its share of the key's memory must last as long as the run."""
        self._executor = self._executor or replace(
            outer,
            context=replace(outer.context, is_for_program=True),
            max_result_chars=max(outer.max_result_chars, _MAX_INNER_RESULT_CHARS),
            loop_tools=LoopTools(),
            shelf=None,
        )
        return self._executor


@asynccontextmanager
async def _place(key: str, seconds: float) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(seconds):
                for name, size in (
                    ((key, "programs"), MAX_PROGRAMS_OF_KEY),
                    ("programs", MAX_PROGRAMS),
                ):
                    await stack.enter_async_context(
                        per_loop(name, partial(asyncio.Semaphore, size))
                    )
        except TimeoutError:
            raise ToolError("Too many programs are running. Call the tools directly.") from None
        yield


def _start_of(call_id: str, run: Run) -> datetime:
    """The time is kept like the result of a call, so a program that is run again sees the same."""
    now = ToolResult(f"{call_id}.clock", [Text(datetime.now(UTC).isoformat())])
    return datetime.fromisoformat(text_of(run.results.setdefault(now.call_id, now).content))


def _report(ending: "ProgramResult", calls: InnerCalls, limit: int) -> str:
    """The executor cuts the end off a long result, so what was printed then comes last."""
    lines = list(calls.notes)
    if ending.unawaited:
        lines.append(f"[{ending.unawaited} tool calls lack `await`, and were not run.]")
    if ending.error:
        lines.append(ending.error)
        if "coroutine" in ending.error:
            lines.append("[Put `await` before each tool call.]")
        if calls.made:
            lines.append(f"[It had made {calls.made} tool calls, which are not undone.]")
    elif ending.value is not None:
        lines.append(_text_of_value(ending.value, max(limit, _MAX_VALUE_CHARS)))
    printed = ending.printed.removesuffix("\n")
    if lines and len(printed) + sum(map(len, lines)) > limit:
        lines += ["[It also printed:]", printed] if printed else []
    elif printed:
        lines.insert(0, printed)
    return "\n".join(lines) or "[It printed and returned nothing.]"


def _text_of_value(value: object, limit: int) -> str:
    problem = f"Its value has over {limit} characters. Return less."
    try:
        if (text := as_json(value, limit)) is not None:
            return value if isinstance(value, str) else text
    except TypeError as error:
        problem = str(error)
    return f"[The program ran to its end. {problem}]"
