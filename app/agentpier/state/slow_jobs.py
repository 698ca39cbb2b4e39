"""Long computations, done on the event loop a moment at a time."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Iterator

log = logging.getLogger(__name__)

_STRETCH_SECONDS = 0.001


class SlowJobs:
    """Jobs take turns step by step, so a short one never waits for a long one to end.

    A thread would be worse: the loop would wait 5 ms for the GIL after each of its system calls.
    """

    def __init__(self) -> None:
        self.bytes = 0
        """What the unfinished jobs hold."""
        self._jobs: OrderedDict[str, tuple[Iterator[None], int]] = OrderedDict()
        self.names = self._jobs.keys()
        self._task: asyncio.Task[None] | None = None

    def add(self, name: str, steps: Iterator[None], size: int) -> None:
        self._jobs[name] = (steps, size)
        self.bytes += size
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())

    def discard(self, name: str) -> None:
        if job := self._jobs.pop(name, None):
            self.bytes -= job[1]

    async def wait_for(self, name: str) -> None:
        while name in self._jobs:  # noqa: ASYNC110 - few jobs are ever waited for
            await asyncio.sleep(_STRETCH_SECONDS)

    async def aclose(self) -> None:
        if self._task:
            await self._task

    async def _work(self) -> None:
        while self._jobs:
            end = time.perf_counter() + _STRETCH_SECONDS
            while self._jobs and time.perf_counter() < end:
                self._step()
            await asyncio.sleep(0)

    def _step(self) -> None:
        name, (steps, _) = next(iter(self._jobs.items()))
        try:
            next(steps)
        except Exception as error:
            if not isinstance(error, StopIteration):
                log.exception("The work on %s failed.", name)
            self.discard(name)
        else:
            self._jobs.move_to_end(name)
