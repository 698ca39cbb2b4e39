"""What a run gives its caller: a result, or a stream of events that ends in one."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Generic, Self, cast

from typing_extensions import TypeVar

from agentpier.core.errors import InvalidOutput
from agentpier.core.events import Event
from agentpier.core.messages import ToolCall

T_co = TypeVar("T_co", covariant=True, default=str)

Listener = Callable[[Event], object]


@dataclass(frozen=True)
class RunResult(Generic[T_co]):
    text: str
    turns: int
    finish_reason: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    tool_calls: list[ToolCall]
    """Calls of the tools that were only defined in `tools=`, for the caller to answer."""
    run_id: str
    model: str | None
    _output: object = field(default=None, repr=False)

    @property
    def output(self) -> T_co:
        """The object that `output=` asked for, or else the text."""
        if self._output is None and self.tool_calls:
            raise InvalidOutput("There is no output yet: answer `tool_calls` first.", self.text)
        return cast(T_co, self._output)


Start = Callable[[Listener], Coroutine[Any, Any, RunResult[T_co]]]


class RunStream(Generic[T_co]):
    """Yields a run's events, then raises if it failed. Closing it early aborts the run."""

    def __init__(self, start: Start[T_co]) -> None:
        # The generator does not refer to this object, so dropping this closes it at once.
        self._results: list[RunResult[T_co]] = []
        self._events = _events(start, self._results)

    @property
    def result(self) -> RunResult[T_co]:
        if not self._results:
            raise RuntimeError("The stream has a result only after its last event.")
        return self._results[0]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await anext(self._events)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._events.aclose()


async def _events(start: Start[Any], results: list[RunResult[Any]]) -> AsyncGenerator[Event, None]:
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    task = asyncio.create_task(start(queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (event := await queue.get()) is not None:
            yield event
        results.append(task.result())
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
