"""Carries events to subscribers through one bounded ring.

A subscriber is only a position in the ring, so a slow one costs no memory and slows no run:
it falls off the end, and is told how many events it missed.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable

from agentpier.core import events
from agentpier.core.chunk_series import ChunkSeries
from agentpier.core.events import EVENT_BYTES, Chunk, Event, EventsDropped
from agentpier.formats.codec import encode_lines
from agentpier.state.interface import EventRelay, Frame
from agentpier.telemetry.ring import Packed, Ring, frame_of

log = logging.getLogger(__name__)

_BATCH_FRAMES = 2000
_BATCH_SECONDS = 0.02
"""A busy subscriber is woken this often, not once for each event."""
_PACKED_BYTES = 32 * 1024
"""Events are encoded together, and while the processor's caches still hold them."""
_SMALL = frozenset({
    events.ConversationStart, events.ConversationEnd, events.MessageStart, events.MessageComplete,
    events.IterationStart, events.IterationEnd, events.LlmStart, events.LlmEnd,
})  # fmt: skip

Entry = tuple[int | None, Frame]
"""A frame with its id for `Last-Event-ID`. A notice to one subscriber has none."""


class EventBus:
    def __init__(self) -> None:
        self._listeners: list[Callable[[Event], None]] = []
        self._relay: EventRelay | None = None
        self._ring = Ring()
        # Counting from the clock keeps ids growing across a restart.
        self._next_id = time.time_ns() // 1000
        self._news: list[Event] = []
        """These have yet to be packed into the ring, and each has its owner in `_owners`."""
        self._owners: list[str | None] = []
        self._news_bytes = 0
        self._series: dict[str | None, ChunkSeries] = {}
        """By run id, those that are open. Each enters the ring before its run's next event."""
        self._arrival: asyncio.Event | None = None

    def subscribe(self, listener: Callable[[Event], None]) -> Callable[[], None]:
        """Call `listener` with each of this process's events, until the result is called."""
        self._catch_up()
        self._listeners = [*self._listeners, listener]

        def unsubscribe() -> None:
            self._listeners = [other for other in self._listeners if other is not listener]

        return unsubscribe

    def connect(self, relay: EventRelay | None) -> None:
        """Take the ring's order, and the other replicas' events, from a shared store."""
        self._catch_up()
        self._relay = relay
        self._wake()  # The subscribers may belong to an earlier event loop.
        if relay is not None:
            relay.listen(self._receive)

    def publish(self, event: Event, owner: str | None = None) -> ChunkSeries | None:
        """After a chunk, those that follow may go in the result, unless someone needs each now."""
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:
                log.exception("An event listener failed.")
        if self._relay is not None:
            self._relay.send(frame_of(event, owner))
            return None
        series = None
        if event.run_id in self._series:
            self._close(self._series.pop(event.run_id))
        # Only an event whose size is known can wait to be encoded.
        if type(event) in _SMALL:
            self._news_bytes += EVENT_BYTES
        elif isinstance(event, Chunk):
            self._news_bytes += EVENT_BYTES + len(event.delta)
            if not self._listeners:
                series = self._series[event.run_id] = ChunkSeries(event, owner)
        else:
            self._pack()
            self._add_own(event, owner)
            return None
        self._news.append(event)
        self._owners.append(owner)
        if self._news_bytes > _PACKED_BYTES:
            self._pack()
        if self._arrival is not None:
            self._wake()
        return series

    def follow(self, after: int | None = None) -> AsyncIterator[list[Entry]]:
        """Batches of what is published from now on, or of all that came after an id."""
        self._catch_up()
        if after is None:
            return self._follow(self._ring.total, 0)
        place = self._ring.place_after(after) - self._ring.lost_after(after)
        # Another replica may have given out ids that have yet to arrive here.
        return self._follow(place, after if self._relay else 0)

    async def _follow(self, place: int, after: int) -> AsyncIterator[list[Entry]]:
        ring = self._ring
        while True:
            if place == ring.total and not self._news:
                self._arrival = self._arrival or asyncio.Event()
                await self._arrival.wait()
            self._catch_up()
            missed, start = ring.evicted - place, max(place, ring.place_after(after))
            batch: list[Entry] = [*ring.read(start, _BATCH_FRAMES)]
            place = start + len(batch)
            if missed > 0:
                batch.insert(0, (None, frame_of(EventsDropped(missed, time=time.time()), None)))
            yield batch
            await asyncio.sleep(_BATCH_SECONDS if len(batch) < _BATCH_FRAMES else 0)

    def _catch_up(self) -> None:
        """Put all that has happened in the ring. Each run's next chunk is then published."""
        self._pack()
        for series in self._series.values():
            self._close(series)
        self._series.clear()

    def _close(self, series: ChunkSeries) -> None:
        series.limit = 0
        if series.deltas:
            self._pack()
            self._ring.add(self._take_ids(len(series.deltas)), series.size, series)

    def _pack(self) -> None:
        if not (news := self._news):
            return
        owners, self._news, self._owners, self._news_bytes = self._owners, [], [], 0
        try:
            lines = encode_lines(news)
        except UnicodeError:  # It must not cost the others their place.
            for event, owner in zip(news, owners, strict=True):
                self._add_own(event, owner)
            return
        self._ring.add(self._take_ids(len(news)), len(lines), Packed(lines, owners))

    def _add_own(self, event: Event, owner: str | None) -> None:
        self._receive(self._take_ids(1).start, frame_of(event, owner))

    def _take_ids(self, count: int) -> range:
        self._next_id += count
        return range(self._next_id - count, self._next_id)

    def _receive(self, id: int, frame: Frame) -> None:
        self._ring.add((id,), len(frame.data), [frame])
        self._wake()

    def _wake(self) -> None:
        if self._arrival is not None:
            self._arrival.set()
            self._arrival = None
