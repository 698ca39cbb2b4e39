"""What the transports share: their interface, and the limits on what a server may send."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
TOO_LARGE = f"it sent a message of over {MAX_MESSAGE_BYTES >> 20} MB"

_BYTES_PER_SECOND = 32e6
_LINES_PER_SECOND = 200_000
_MESSAGES_PER_SECOND = 2500
_BURST_SECONDS = 0.5

OnLost = Callable[[str], None]


class NotRun(Exception):
    """The connection was gone before the server accepted the call, so it is safe to send again."""


class NeedsHandshake(Exception):
    """A tool stopped at a question, which it can ask only on the protocol of 2025."""


class McpTransport(Protocol):
    """One child process, or one HTTP session."""

    @property
    def broken(self) -> bool:
        """Nothing sent now can arrive. The transport is about to report why."""

    @property
    def may_be_other_kind(self) -> bool:
        """The server answered as one would that speaks only the other transport over HTTP."""

    @property
    def output(self) -> str:
        """The end of what the server wrote outside the protocol. It may hold secrets."""

    def open(self) -> AbstractAsyncContextManager[Any]:
        """A transport for the SDK's client. Leaving it releases everything."""

    def never_arrived(self, error: Exception) -> bool:
        """Whether this failure proves that the server did not act on the request."""


class Pace:
    """Slows the reader of a flood, so that the server waits and the event loop does not."""

    def __init__(self) -> None:
        self._paid_until = 0.0

    async def spend(self, seconds: float) -> None:
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now - _BURST_SECONDS) + seconds
        if self._paid_until > now:
            await asyncio.sleep(self._paid_until - now)

    async def pay_for(self, chunk: bytes, marker: bytes | None = None) -> None:
        """Each `marker` in the chunk counts as a message, which costs far more than its bytes."""
        lines = chunk.count(b"\n") if marker else 0  # Without one, it is not read by the line.
        # A message ends a line; a marker without one is only quoted in some result.
        messages = min(lines, chunk.count(marker)) if marker and lines else 0
        await self.spend(
            len(chunk) / _BYTES_PER_SECOND
            + lines / _LINES_PER_SECOND
            + messages / _MESSAGES_PER_SECOND
        )
