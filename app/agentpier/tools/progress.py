"""Turns a running tool's reports of its progress into events."""

import asyncio
import time
from collections.abc import Callable

from agentpier.core.events import Event, ToolProgress
from agentpier.core.text import whole_characters

_FREE_REPORTS = 100
"""Each report goes to every subscriber, so those past this many are thinned to one a second."""
_MAX_MESSAGE_CHARS = 1000


class Progress:
    """Carries one call's reports, from any thread, to the event loop."""

    def __init__(self, names: tuple[str, str, str], emit: Callable[[Event], object]) -> None:
        """`names` are the call's id and the tool's two names, as its events have them."""
        self._names = names
        self._emit = emit
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Event] = []
        self._count = 0
        self._last = 0.0
        self._is_open = True

    def report(self, message: str | None, done: float | None, total: float | None) -> None:
        self._count += 1
        now = time.monotonic()
        if self._is_open and (self._count <= _FREE_REPORTS or now - self._last >= 1):
            self._last = now
            text = None if message is None else whole_characters(str(message)[:_MAX_MESSAGE_CHARS])
            self._waiting.append(ToolProgress(*self._names, done, total, text))
            self._loop.call_soon_threadsafe(self._flush)

    def close(self) -> None:
        self._flush()
        self._is_open = False

    def _flush(self) -> None:
        while self._is_open and self._waiting:
            self._emit(self._waiting.pop(0))
