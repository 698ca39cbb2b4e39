"""The cap on Claude Code processes. One serves the whole gateway, across rebuilds."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agentpier.config.settings import Settings
from agentpier.core.errors import Unavailable


class Slots:
    """First come, first served. Unlike a semaphore's, the limit may change while in use."""

    def __init__(self) -> None:
        self._limit = 0
        self._line: deque[asyncio.Event] = deque()
        """Those who hold a slot, then those who wait."""

    def __len__(self) -> int:
        return len(self._line)

    @asynccontextmanager
    async def take(self, settings: Settings, timeout: float) -> AsyncIterator[None]:
        self._limit = settings.claude_max_children
        if len(self._line) >= self._limit + settings.claude_max_queue:
            raise self._busy("the queue is full")
        self._line.append(turn := asyncio.Event())
        try:
            self._admit()
            try:
                async with asyncio.timeout(timeout):
                    await turn.wait()
            except TimeoutError:
                raise self._busy(f"none came free in {timeout:g} s") from None
            yield
        finally:
            self._line.remove(turn)
            self._admit()

    def _admit(self) -> None:
        for _, turn in zip(range(self._limit), self._line, strict=False):
            turn.set()

    def _busy(self, why: str) -> Unavailable:
        return Unavailable(
            f"All {self._limit} Claude Code processes are busy, and {why}. Try again shortly, or "
            "raise AP_CLAUDE_MAX_CHILDREN or AP_CLAUDE_MAX_QUEUE.",
            code="server_overloaded",
            retry_after=1,
        )
