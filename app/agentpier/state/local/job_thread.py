"""Does jobs in order on one thread, without an executor's second future and its locks."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Jobs = SimpleQueue[tuple[asyncio.Future[Any], Callable[[], Any]] | None]

_HANDOVER_INTERVAL = 0.002
_HANDOVER_SECONDS = 0.00005


class JobThread:
    def __init__(self, name: str) -> None:
        self._jobs: _Jobs = SimpleQueue()
        self._thread = threading.Thread(target=_serve, args=[self._jobs], name=name, daemon=True)
        self.close = weakref.finalize(self, self._jobs.put, None)
        """Ends the thread after the jobs that it has."""

    async def do(self, work: Callable[[], T]) -> T:
        if not self.close.alive:
            raise RuntimeError(f"The thread {self._thread.name} has ended.")
        if self._thread.ident is None:
            self._thread.start()
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = loop.create_future()
        pauses = _LoopPauses(loop)
        self._jobs.put((outcome, work))
        try:
            return await outcome
        finally:
            pauses.timer.cancel()
            del outcome  # A failure's traceback leads here, and a cycle would keep it alive.


class _LoopPauses:
    """Lets the thread take the GIL while a job waits.

    A saturated loop drops the GIL too briefly for a waiting thread to take it, yet often enough
    that Python never forces a switch. A write could then wait for seconds.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.timer = loop.call_later(_HANDOVER_INTERVAL, self._pause)

    def _pause(self) -> None:
        time.sleep(_HANDOVER_SECONDS)
        self.timer = self._loop.call_later(_HANDOVER_INTERVAL, self._pause)


def _serve(jobs: _Jobs) -> None:
    while job := jobs.get():
        if not job[0].cancelled():
            _do(*job)
        del job  # Or what it holds would stay until the next.


def _do(outcome: asyncio.Future[T], work: Callable[[], T]) -> None:
    try:
        _report(outcome, outcome.set_result, work())
    except BaseException as error:
        _report(outcome, outcome.set_exception, error)
        del outcome


def _report(outcome: asyncio.Future[Any], settle: Callable[[Any], None], value: object) -> None:
    def on_loop() -> None:
        if not outcome.done():
            settle(value)

    with suppress(RuntimeError):  # The loop has closed.
        outcome.get_loop().call_soon_threadsafe(on_loop)
