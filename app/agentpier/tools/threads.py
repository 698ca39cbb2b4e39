"""Runs tools' blocking work so that no key can take the threads, or the time, of another.

Each job has a daemon thread of its own, so a hung one holds no pool's slot and cannot delay exit.
Jobs are counted in lanes, and a lane holds one kind of work for one key.
"""

import asyncio
import contextvars
import sys
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from agentpier.core.per_loop import per_loop
from agentpier.tools.errors import ToolError

T = TypeVar("T")

MAX_THREADS = 256
"""How many threads one lane may have, unless it names a lower number."""
MAX_ABANDONED = 64
"""Jobs of one lane that may still be running after their callers gave up."""

_FREE_THREADS = 2
_BUSY_SECONDS = 0.002
_LOOK_AGAIN_SECONDS = 0.05


async def in_thread(lane_name: Hashable, work: Callable[[], T], limit: int = MAX_THREADS) -> T:
    lane = per_loop(lane_name, _Lane)
    job = _Job(lane, work)
    async with lane.door:
        await lane.wait_for_room(limit)
        job.start()
    return await job.result


class _Lane:
    def __init__(self) -> None:
        self.door = asyncio.Lock()
        self.jobs: set[_Job[Any]] = set()
        self.job_ended = asyncio.Event()

    async def wait_for_room(self, limit: int) -> None:
        """Threads that wait are cheap. Each one that computes delays every turn of the loop."""
        while len(jobs := self.jobs.copy()) >= min(limit, _FREE_THREADS):
            if sum(job.result.cancelled() for job in jobs) >= MAX_ABANDONED:
                raise ToolError(
                    f"{MAX_ABANDONED} earlier calls of this function were given up on and are "
                    "still running. It cannot be called until one of them ends."
                )
            if len(jobs) < limit and sum(job.new_cpu_seconds() for job in jobs) < _BUSY_SECONDS:
                return
            self.job_ended.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_AGAIN_SECONDS):
                    await self.job_ended.wait()


class _Job(Generic[T]):
    def __init__(self, lane: _Lane, work: Callable[[], T]) -> None:
        self.result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._lane = lane
        self._work = work
        self._clock: int | None = None
        self._seen_seconds = 0.0

    def start(self) -> None:
        run = contextvars.copy_context().run
        self._lane.jobs.add(self)
        try:
            threading.Thread(
                target=run, args=[self._run], name="agentpier-user", daemon=True
            ).start()
        except RuntimeError:  # The system has no thread left.
            self._lane.jobs.remove(self)
            raise

    def new_cpu_seconds(self) -> float:
        """What the thread has used since this was last asked."""
        before = self._seen_seconds
        if self._clock is not None:
            with suppress(OSError):  # It has just ended.
                self._seen_seconds = time.clock_gettime(self._clock)
        return self._seen_seconds - before

    def _run(self) -> None:
        if sys.platform == "linux":
            self._clock = time.pthread_getcpuclockid(threading.get_ident())
        try:
            self._end(self.result.set_result, self._work())
        except StopIteration:  # A future refuses to carry it, and would never finish.
            self._end(self.result.set_exception, RuntimeError("the function raised StopIteration"))
        except BaseException as error:
            self._end(self.result.set_exception, error)

    def _end(self, settle: Callable[[Any], None], outcome: object) -> None:
        def on_loop() -> None:
            self._lane.job_ended.set()
            if not self.result.done():
                settle(outcome)
            del self.result  # A failure's traceback leads here, and a cycle would keep it alive.

        self._lane.jobs.remove(self)
        with suppress(RuntimeError):  # The loop has closed.
            self.result.get_loop().call_soon_threadsafe(on_loop)
