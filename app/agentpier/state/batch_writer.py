"""Writes behind: requests leave their changes in memory, and one task stores them in batches."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from agentpier.core.errors import StateUnavailable

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5


class BatchWriter:
    """Calls `write` soon after a nudge, again while it fails, and at least every `idle` seconds.

    Only the writer's own task writes, so a cancelled request never leaves a batch half done.
    """

    def __init__(
        self, name: str, write: Callable[[], Awaitable[None]], delay: float, idle: float = 60
    ) -> None:
        self.problem: str | None = None
        """Why the last write failed."""
        self._name = name
        self._write = write
        self._delay = delay
        self._idle = idle
        self._loop = asyncio.get_running_loop()
        self._due = asyncio.Event()
        self._timer = self._loop.call_later(idle, self._due.set)
        self._is_nudged = False
        self._is_closed = False
        self._waiters: list[asyncio.Future[None]] = []
        self._task = asyncio.create_task(self._run())

    def nudge(self) -> None:
        if not self._is_nudged and not self._is_closed:
            self._is_nudged = True
            self._schedule(RETRY_SECONDS if self.problem else self._delay)

    def hurry(self) -> None:
        self._due.set()

    async def flush(self) -> None:
        """Wait for a write that starts after this call. If it fails, `problem` says so."""
        if not self._is_closed:
            self._waiters.append(waiter := self._loop.create_future())
            self._due.set()
            await waiter

    async def commit(self) -> None:
        """Flush, and raise if that fails."""
        await self.flush()
        if self.problem:
            raise StateUnavailable(self.problem, retry_after=1)

    async def aclose(self) -> None:
        self._is_closed = True
        self._due.set()
        await self._task
        self._timer.cancel()

    def _schedule(self, seconds: float) -> None:
        self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._due.set)

    async def _run(self) -> None:
        is_last = False
        while not is_last:
            await self._due.wait()
            self._due.clear()
            self._schedule(self._idle)
            self._is_nudged, is_last = False, self._is_closed
            waiters, self._waiters = self._waiters, []
            await self._attempt()
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    async def _attempt(self) -> None:
        try:
            await self._write()
        except Exception as error:
            if self.problem is None or self._is_closed:
                is_bug = not isinstance(error, StateUnavailable)
                log.warning("%s cannot be saved. %s", self._name, error, exc_info=is_bug)
            self.problem = str(error) or type(error).__name__
            self.nudge()
        else:
            if self.problem is not None:
                log.info("%s can be saved again.", self._name)
            self.problem = None
