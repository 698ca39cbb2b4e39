"""Carries events to subscribers through one bounded ring.

A subscriber is only a position in the ring, so a slow one costs no memory and slows no run:
it falls off the end, and is told how many events it missed.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from itertools import count, islice, takewhile

from agentpier.core.events import Event, EventsDropped
from agentpier.formats.codec import encode_line
from agentpier.state.interface import Frame, Relay

log = logging.getLogger(__name__)

RING_FRAMES = 20_000
RING_BYTES = 8 * 1024 * 1024
_BATCH_FRAMES = 2000
_BATCH_SECONDS = 0.02
"""A busy subscriber is woken this often, not once for each event."""

Entry = tuple[int | None, Frame]
"""A frame with its id for `Last-Event-ID`. A notice to one subscriber has none."""


class EventBus:
    def __init__(self) -> None:
        self._listeners: list[Callable[[Event], None]] = []
        self._relay: Relay | None = None
        # Counting from the clock keeps ids growing across a restart.
        self._positions = count(time.time_ns() // 1000)
        self._ring: deque[tuple[int, Frame]] = deque()
        self._bytes = 0
        self._total = 0
        self._last_evicted = 0
        self._arrival: asyncio.Event | None = None

    def subscribe(self, listener: Callable[[Event], None]) -> Callable[[], None]:
        """Call `listener` with each of this process's events, until the result is called."""
        self._listeners = [*self._listeners, listener]

        def unsubscribe() -> None:
            self._listeners = [other for other in self._listeners if other is not listener]

        return unsubscribe

    def connect(self, relay: Relay | None) -> None:
        """Take the ring's order, and the other replicas' events, from a shared store."""
        self._relay, self._arrival = relay, None
        if relay is not None:
            relay.listen(self._append)

    def publish(self, event: Event, owner: str | None = None) -> None:
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:
                log.exception("An event listener failed.")
        frame = frame_of(event, owner)
        if self._relay is None:
            self._append(next(self._positions), frame)
        else:
            self._relay.send(frame)

    def follow(self, after: int | None = None) -> AsyncIterator[list[Entry]]:
        """Batches of what is published from now on, or of all that came after an id."""
        if after is None:
            return self._follow(self._total)
        newer = sum(1 for _ in takewhile(lambda entry: entry[0] > after, reversed(self._ring)))
        # Ids need not be consecutive, so for older gaps only this much is sure.
        missed = min(self._last_evicted - after, self._total - len(self._ring))
        return self._follow(self._total - newer - max(missed, 0))

    async def _follow(self, seen: int) -> AsyncIterator[list[Entry]]:
        while True:
            if seen == self._total:
                self._arrival = self._arrival or asyncio.Event()
                await self._arrival.wait()
            seen, batch = self._read(seen)
            yield batch
            await asyncio.sleep(_BATCH_SECONDS if len(batch) < _BATCH_FRAMES else 0)

    def _read(self, seen: int) -> tuple[int, list[Entry]]:
        unread = self._total - seen
        if (missed := unread - len(self._ring)) > 0:
            seen, entries = self._read(seen + missed)
            return seen, [(None, frame_of(EventsDropped(missed, time=time.time()))), *entries]
        newest_first = islice(reversed(self._ring), max(unread - _BATCH_FRAMES, 0), unread)
        entries = [*newest_first]
        entries.reverse()
        return seen + len(entries), entries

    def _append(self, position: int, frame: Frame) -> None:
        ring = self._ring
        ring.append((position, frame))
        self._total += 1
        self._bytes += len(frame.data)
        while len(ring) > RING_FRAMES or (self._bytes > RING_BYTES and len(ring) > 1):
            self._last_evicted, evicted = ring.popleft()
            self._bytes -= len(evicted.data)
        if self._arrival is not None:
            self._arrival.set()
            self._arrival = None


def frame_of(event: Event, owner: str | None = None) -> Frame:
    return Frame(event.type, event.run_id, event.trace_id, owner, encode_line(event))
