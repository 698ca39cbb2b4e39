"""This process's hold on one run: what it writes, in order, for as long as its tenure lasts."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import TypeVar

from agentpier.core.errors import StateUnavailable
from agentpier.core.journal import Spend
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.detached import Change, DetachedRuns, Log, Tenure

T = TypeVar("T")
Afterwards = Callable[[], Awaitable[None]]

_OUTPUT_DELAY = 0.02
"""Output waits this long for more, so that a fast model does not cost a write for each token."""
_RETRY_SECONDS = 0.25
_TRUSTED_SHARE = 0.75
"""Of a tenure. The rest is the margin between the last look at the clock and a tool's start."""


@lru_cache(maxsize=16)
def _warn(problem: str, minute: int) -> None:
    """Once a minute, however many runs have this problem."""
    logging.getLogger(__name__).warning("Detached runs wait for the store. %s", problem)


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """A detached run has nobody to report an outage to, so it waits for the store."""
    while True:
        try:
            return await attempt()
        except StateUnavailable as error:
            _warn(error.message, int(time.monotonic() // 60))
            await asyncio.sleep(_RETRY_SECONDS)


class Holding:
    task: asyncio.Task[None]
    """The one that advances the run. It is cancelled if the run passes to another process."""

    def __init__(self, store: DetachedRuns, tenure: Tenure, confirmed_at: float) -> None:
        self.tenure = tenure
        self.confirmed_at = confirmed_at
        """When the latest question was sent to which the store said that the tenure holds."""
        self.change = Change(tenure, tenure.crashes)
        """What the next write stores."""
        self.lengths: dict[Log, int] = {"checkpoints": 0, "output": 0}
        self.before_write: Callable[[], None] = lambda: None
        self.charges: list[tuple[Spend, Afterwards]] = []
        """They go with the next checkpoint."""
        self._is_over = self._is_lost = False
        self._afterwards: list[Afterwards] = []
        self._store = store
        self._writer: BatchWriter | None = None

    @property
    def is_held(self) -> bool:
        silence = time.monotonic() - self.confirmed_at
        return not self._is_over and silence < self._store.tenure_seconds * _TRUSTED_SHARE

    def append(self, log: Log, entry: bytes) -> None:
        self.change.entries.append((log, self.lengths[log], entry))
        self.lengths[log] += 1
        if log == "checkpoints":
            self.change.spent += [spend for spend, _ in self.charges]
            self._afterwards += [then for _, then in self.charges]
            self.charges = []

    def write_soon(self, *, is_urgent: bool = False) -> None:
        writer = self._started_writer()
        writer.hurry() if is_urgent else writer.nudge()

    async def write(self) -> None:
        """Returns only if the change was stored, and by the run's holder."""
        await self._started_writer().flush()
        if self._is_lost:  # A tool may have swallowed the cancellation.
            raise asyncio.CancelledError

    async def confirm(self) -> None:
        """After a pause or an outage, find out whether the run is still this process's."""
        while not self.is_held:
            await self.write()

    def lose(self) -> None:
        if not self._is_over:
            self._is_over = self._is_lost = True
            self.task.cancel()

    async def aclose(self) -> None:
        self._is_over = True
        if self._writer:
            await self._writer.aclose()
            self._writer = None
        for then in self._afterwards + [then for _, then in self.charges]:
            await then()

    def _started_writer(self) -> BatchWriter:
        """A run that only waits in line needs none."""
        if self._writer is None:
            self._writer = BatchWriter("A detached run", self._write, _OUTPUT_DELAY, idle=3600)
        return self._writer

    async def _write(self) -> None:
        self.before_write()
        change, self.change = self.change, Change(self.tenure, self.change.crashes)
        afterwards, self._afterwards = self._afterwards, []
        try:
            await patiently(lambda: self._attempt(change))
        except Exception:
            self.lose()  # Whatever follows would be stored without what has just failed.
            raise
        finally:
            for then in afterwards:
                await then()

    async def _attempt(self, change: Change) -> None:
        if self._is_over:
            return
        sent_at = time.monotonic()
        is_stored = await self._store.write(change)
        if change.is_last or change.wake_at is not None:
            self._is_over = True
        elif is_stored:
            self.confirmed_at = sent_at
        else:
            self.lose()
