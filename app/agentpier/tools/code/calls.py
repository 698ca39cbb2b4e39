"""The tool calls of one program. Each goes through the executor, as the model's own calls do."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from agentpier.core.messages import Image, Json, Text, ToolCall, ToolResult, text_of
from agentpier.core.run import Span
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.tools.code.functions import bind
from agentpier.tools.code.values import as_json, value_of
from agentpier.tools.errors import ToolError
from agentpier.tools.executor import UNKNOWN_OUTCOME, ToolExecutor

MAX_CALLS = 500
MAX_ARGUMENT_CHARS = 1_000_000

_MAX_ALL_ARGUMENT_CHARS = 16_000_000
_MAX_NOTES = 10


class InnerCalls:
    """A call's id is the same whenever the program is run again, and the run keeps results by id.

    So after a crash or an approval the program starts from the top, and no tool runs twice.
    """

    def __init__(
        self, executor: ToolExecutor, names: Mapping[str, str], parent_id: str, span: Span
    ) -> None:
        """`names` gives the tool for each function."""
        self.made = 0
        self.notes: dict[str, None] = {}
        """What the model must hear of, whatever the program does with the results."""
        self._executor = executor
        self._names = names
        self._parent_id = parent_id
        self._span = span
        self._count = self._chars = 0
        run = executor.run
        self._earlier = {id.rpartition("-")[0]: id for id in (*run.results, *run.pending)}

    def __contains__(self, function: str) -> bool:
        return function in self._names

    async def prepare(self, function: str, args: Sequence[Any], kwargs: Json) -> ToolCall:
        """A `ToolError` ends the program. It may catch a `NameError` or a `TypeError`."""
        self._count += 1
        if self._count > MAX_CALLS:
            raise ToolError(f"A program can make at most {MAX_CALLS} tool calls.")
        if function not in self._names:
            raise NameError(f"name {function!r} is not defined, and no tool has that name")
        name = self._names[function]
        arguments = bind(function, self._executor.tool_list.items[name].tool, args, kwargs)
        is_large = not all(isinstance(value, str | float | bool) for value in arguments.values())
        text = await in_thread_if(is_large, as_json, arguments, MAX_ARGUMENT_CHARS)
        self._chars += len(text or "")
        if text is None or self._chars > _MAX_ALL_ARGUMENT_CHARS:
            raise ToolError(f"The arguments for `{function}` are too large.")
        # With the digest, no stored result or approval can pass for that of another call.
        place = f"{self._parent_id}.{self._count}"
        id = f"{place}-{hashlib.sha256(f'{name}{text}'.encode()).hexdigest()[:16]}"
        if self._earlier.get(place, id) != id:
            raise ToolError("The program was interrupted, and cannot go on where it was.")
        return ToolCall(id, name, text)

    async def make(self, calls: Sequence[ToolCall]) -> list[Any]:
        """Run them at the same time. Each gives its value, or an exception to raise."""
        results = await self._executor.execute(calls, self._span)
        self.made += len(calls)
        return [await self._value(*pair) for pair in zip(calls, results, strict=True)]

    async def _value(self, call: ToolCall, result: ToolResult) -> Any:
        if result.is_error:
            problem = text_of(result.content).removeprefix("Error: ")
            if problem == UNKNOWN_OUTCOME:  # A program that could catch this might try again.
                raise ToolError(f"It stopped at {call.name}({call.arguments[:500]}). {problem}")
            return RuntimeError(f"{call.name}: {problem}")
        first, *notes = [block.text for block in result.content if type(block) is Text] or ["null"]
        if any(type(block) is Image for block in result.content):
            notes.append("[It gave an image, which only a direct call can show.]")
        for note in notes[: _MAX_NOTES - len(self.notes)]:
            self.notes[f"{call.name}: {note[:1000]}"] = None
        return await in_thread_if(len(first) > LARGE_BYTES, value_of, first)
