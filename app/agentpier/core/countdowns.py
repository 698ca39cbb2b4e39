"""Timers for what nearly always ends in time, such as a model call."""

import asyncio
from collections.abc import Callable
from contextvars import Context

Callback = Callable[[], object]

_LONGEST_SLEEP = 1.0
"""A length that nobody uses any more is forgotten after this many seconds."""


class Countdowns:
    """Timers of one length end in the order of their starts, so they share one of the loop's.

    Setting and cancelling two of the loop's own takes a twentieth of a small request's CPU.
    """

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._ends: dict[float, dict[Callback, float]] = {}
        """For each length, when each of its timers ends."""

    def start(self, seconds: float, callback: Callback) -> None:
        """Call it when the time is up, in no task's context. Cancel it before any other start."""
        if seconds not in self._ends:
            self._ends[seconds] = {}
            self._sleep(seconds, seconds)
        self._ends[seconds][callback] = self.loop.time() + seconds

    def cancel(self, seconds: float, callback: Callback) -> bool:
        """Returns whether it was still running."""
        return seconds in self._ends and self._ends[seconds].pop(callback, None) is not None

    def _sleep(self, seconds: float, left: float) -> None:
        self.loop.call_later(min(left, _LONGEST_SLEEP), self._wake, seconds, context=Context())

    def _wake(self, seconds: float) -> None:
        ends, now, due = self._ends[seconds], self.loop.time(), []
        for callback, end in ends.items():
            if end > now:
                self._sleep(seconds, end - now)
                break
            due.append(callback)
        else:
            del self._ends[seconds]
        for callback in due:
            del ends[callback]
        for callback in due:
            callback()
