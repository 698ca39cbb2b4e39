"""Timers for what nearly always ends in time, such as a model call."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from weakref import WeakValueDictionary

Callback = Callable[[], object]

_LONGEST_SLEEP = 1.0
"""The loop's timer is what keeps these alive, so unused ones are gone after this many seconds."""


class Countdowns:
    """Timers of one length. They end in the order of their starts, so they share one of the loop's.

    Setting and cancelling two of the loop's own takes a twentieth of a small request's CPU.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self._loop = loop
        self._seconds = seconds
        self._ends: dict[Callback, float] = {}
        self._is_sleeping = False

    def start(self, callback: Callback) -> None:
        """Call it when the time is up, in no task's context. Cancel it before any other start."""
        self._ends[callback] = self._loop.time() + self._seconds
        if not self._is_sleeping:
            self._sleep(self._seconds)

    def cancel(self, callback: Callback) -> None:
        self._ends.pop(callback, None)

    def _sleep(self, seconds: float) -> None:
        self._is_sleeping = True
        self._loop.call_later(min(seconds, _LONGEST_SLEEP), self._wake, context=Context())

    def _wake(self) -> None:
        self._is_sleeping, now, due = False, self._loop.time(), []
        for callback, end in self._ends.items():
            if end > now:
                self._sleep(end - now)
                break
            due.append(callback)
        for callback in due:
            if self._ends.pop(callback, None) is not None:
                callback()


_in_use: WeakValueDictionary[tuple[int, float], Countdowns] = WeakValueDictionary()


def countdowns(loop: asyncio.AbstractEventLoop, seconds: float) -> Countdowns:
    try:
        return _in_use[id(loop), seconds]
    except KeyError:
        return _in_use.setdefault((id(loop), seconds), Countdowns(loop, seconds))
