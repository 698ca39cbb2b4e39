"""Carries events to subscribers through one bounded ring.

A subscriber is only a position in the ring, so a slow one costs no memory and slows no run:
it falls off the end, and is told how many events it missed.
"""

import asyncio
import logging
import time
from bisect import bisect
from collections import deque
from collections.abc import AsyncIterator, Callable
from itertools import count
from operator import itemgetter

from agentpier.core import events
from agentpier.core.events import CHUNKS, Event, EventsDropped, tag_of
from agentpier.formats.codec import encode_line
from agentpier.state.interface import EventRelay, Frame

log = logging.getLogger(__name__)

RING_BYTES = 4 * 1024 * 1024
_PAGE_BYTES = 128 * 1024
"""The ring makes room a page at a time, which is far cheaper than a frame at a time."""
_PAGES_REMEMBERED = 4096
_BATCH_FRAMES = 2000
_BATCH_SECONDS = 0.02
"""A busy subscriber is woken this often, not once for each event."""
_EVENT_BYTES = 320
"""About what the ids and the time of any event come to."""
_SMALL = frozenset({
    events.ConversationStart, events.ConversationEnd, events.MessageStart, events.MessageComplete,
    events.IterationStart, events.IterationEnd, events.LlmStart, events.LlmEnd,
})  # fmt: skip

Entry = tuple[int | None, Frame]
"""A frame with its id for `Last-Event-ID`. A notice to one subscriber has none."""
_id = itemgetter(0)


class EventBus:
    def __init__(self) -> None:
        self._listeners: list[Callable[[Event], None]] = []
        self._relay: EventRelay | None = None
        # Counting from the clock keeps ids growing across a restart.
        self._positions = count(time.time_ns() // 1000)
        self._ring: list[tuple[int, Frame, None] | tuple[int, Event, str | None]] = []
        """Positions, each with a frame, or with an event and its owner."""
        self._pages: deque[tuple[int, int]] = deque()
        """For each full page, the total of frames at its end, and its size."""
        self._page_bytes = 0
        self._evicted = 0
        self._gone = deque([(0, 0)], maxlen=_PAGES_REMEMBERED)
        """For each evicted page, its last id and the total of frames at its end."""
        self._arrival: asyncio.Event | None = None

    def subscribe(self, listener: Callable[[Event], None]) -> Callable[[], None]:
        """Call `listener` with each of this process's events, until the result is called."""
        self._listeners = [*self._listeners, listener]

        def unsubscribe() -> None:
            self._listeners = [other for other in self._listeners if other is not listener]

        return unsubscribe

    def connect(self, relay: EventRelay | None) -> None:
        """Take the ring's order, and the other replicas' events, from a shared store."""
        self._relay = relay
        if self._arrival is not None:  # It may belong to an earlier event loop.
            self._arrival.set()
            self._arrival = None
        if relay is not None:
            relay.listen(self._append)

    def publish(self, event: Event, owner: str | None = None) -> None:
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:
                log.exception("An event listener failed.")
        if self._relay is not None:
            self._relay.send(_frame(event, owner))
            return
        # Most events are never read, so those whose size is known are encoded only on demand.
        if (kind := type(event)) in _SMALL:
            self._page_bytes += _EVENT_BYTES
        elif kind in CHUNKS:
            self._page_bytes += _EVENT_BYTES + len(event.delta)  # type: ignore[attr-defined]
        else:
            self._append(next(self._positions), _frame(event, owner))
            return
        self._ring.append((next(self._positions), event, owner))
        if self._page_bytes > _PAGE_BYTES or self._arrival is not None:
            self._after_append()

    def follow(self, after: int | None = None) -> AsyncIterator[list[Entry]]:
        """Batches of what is published from now on, or of all that came after an id."""
        if after is None:
            return self._follow(self._total, 0)
        older = bisect(self._ring, after, key=_id)
        # A shared store's ids have gaps, so there this may be up to a page too many.
        seen = max((total for id, total in self._gone if id <= after), default=0)
        missed = min(self._gone[-1][0] - after, self._evicted - seen)
        # Another replica may have given out ids that have yet to arrive here.
        return self._follow(self._evicted + older - max(missed, 0), after if self._relay else 0)

    @property
    def _total(self) -> int:
        return self._evicted + len(self._ring)

    async def _follow(self, seen: int, after: int) -> AsyncIterator[list[Entry]]:
        while True:
            if seen == self._total:
                self._arrival = self._arrival or asyncio.Event()
                await self._arrival.wait()
            start = max(seen - self._evicted, bisect(self._ring, after, key=_id))
            batch: list[Entry] = self._encoded(start, start + _BATCH_FRAMES)
            missed, seen = self._evicted - seen, self._evicted + start + len(batch)
            if missed > 0:
                batch.insert(0, (None, _frame(EventsDropped(missed, time=time.time()), None)))
            yield batch
            await asyncio.sleep(_BATCH_SECONDS if len(batch) < _BATCH_FRAMES else 0)

    def _encoded(self, start: int, end: int) -> list[Entry]:
        """Part of the ring as frames. The first subscriber to get here encodes them for all."""
        entries: list[Entry] = []
        for index, (position, item, owner) in enumerate(self._ring[start:end], start):
            if not isinstance(item, Frame):
                item = _frame(item, owner)
                self._ring[index] = (position, item, None)
            entries.append((position, item))
        return entries

    def _append(self, position: int, frame: Frame) -> None:
        self._ring.append((position, frame, None))
        self._page_bytes += len(frame.data)
        self._after_append()

    def _after_append(self) -> None:
        if self._page_bytes > _PAGE_BYTES:
            self._turn_page()
        if self._arrival is not None:
            self._arrival.set()
            self._arrival = None

    def _turn_page(self) -> None:
        pages = self._pages
        pages.append((self._total, self._page_bytes))
        self._page_bytes = 0
        while len(pages) > 1 and sum(size for _, size in pages) > RING_BYTES:
            frames = pages.popleft()[0] - self._evicted
            self._evicted += frames
            self._gone.append((self._ring[frames - 1][0], self._evicted))
            del self._ring[:frames]


def _frame(event: Event, owner: str | None) -> Frame:
    try:
        data = encode_line(event)
    except UnicodeError:  # Text from a program's own model can hold half a character.
        return _frame(EventsDropped(1, time=event.time), None)
    return Frame(tag_of(type(event)), event.run_id, event.trace_id, owner, data)
