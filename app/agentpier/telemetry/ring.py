"""The latest events, in order and within a bound."""

from bisect import bisect
from collections import deque
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct, json

from agentpier.core.chunk_series import ChunkSeries
from agentpier.core.events import Event, EventsDropped, tag_of
from agentpier.formats.codec import encode_line
from agentpier.state.interface import Frame

RING_BYTES = 4 * 1024 * 1024
_SLACK_BYTES = 128 * 1024
"""Room is made for this much at a time, which is far cheaper than for each event."""
_EVICTIONS_REMEMBERED = 4096
_start = attrgetter("start")


class _Head(Struct, gc=False):
    type: str
    run_id: str | None = None
    trace_id: str | None = None


_heads_of = json.Decoder(_Head).decode_lines


class Packed(Struct):
    """Events as lines of JSON. Most are never read, and one block is the cheapest to keep."""

    lines: bytes
    owners: list[str | None]

    def frames(self) -> list[Frame]:
        rows = zip(_heads_of(self.lines), self.owners, self.lines.splitlines(), strict=True)
        return [Frame(h.type, h.run_id, h.trace_id, owner, line) for h, owner, line in rows]


Content = list[Frame] | Packed | ChunkSeries


def frame_of(event: Event, owner: str | None) -> Frame:
    try:
        data = encode_line(event)
    except UnicodeError:  # Text from a program's own model can hold half a character.
        return frame_of(EventsDropped(1, time=event.time), None)
    return Frame(tag_of(type(event)), event.run_id, event.trace_id, owner, data)


class _Page(Struct):
    start: int
    """How many events came before it."""
    ids: Sequence[int]
    size: int
    content: Content


class Ring:
    """A reader's place is the number of events that come before it, evicted ones included."""

    def __init__(self) -> None:
        self.total = self.evicted = 0
        self._pages: list[_Page] = []
        self._size = 0
        self._evictions = deque([(0, 0)], maxlen=_EVICTIONS_REMEMBERED)
        """For each, the last id that went, and how many events had gone by then."""

    def add(self, ids: Sequence[int], size: int, content: Content) -> None:
        self._pages.append(_Page(self.total, ids, size, content))
        self.total += len(ids)
        self._size += size
        if self._size > RING_BYTES + _SLACK_BYTES:
            self._evict()

    def place_after(self, id: int) -> int:
        """Where the events with higher ids begin, or the oldest place that is left."""
        index = bisect(self._pages, id, key=lambda page: page.ids[-1])
        if index == len(self._pages):
            return self.total
        return self._pages[index].start + bisect(self._pages[index].ids, id)

    def lost_after(self, id: int) -> int:
        """A shared store's ids have gaps, so there this may be up to one eviction too many."""
        seen = max((evicted for last, evicted in self._evictions if last <= id), default=0)
        return max(min(self._evictions[-1][0] - id, self.evicted - seen), 0)

    def read(self, place: int, most: int) -> list[tuple[int, Frame]]:
        """Ids and frames from a place that is left. The first reader unpacks them for all."""
        entries: list[tuple[int, Frame]] = []
        first = max(bisect(self._pages, place, key=_start) - 1, 0)
        for page in self._pages[first : first + most]:
            if isinstance(page.content, Packed):
                page.content = page.content.frames()
            elif isinstance(series := page.content, ChunkSeries):
                page.content = [frame_of(chunk, series.owner) for chunk in series.events()]
            assert isinstance(page.content, list)
            skipped = max(place - page.start, 0)
            entries += zip(page.ids[skipped:], page.content[skipped:], strict=True)
            if len(entries) >= most:
                break
        return entries

    def _evict(self) -> None:
        count = 0
        while self._size > RING_BYTES and count < len(self._pages) - 1:
            self._size -= self._pages[count].size
            count += 1
        if count:
            self.evicted = self._pages[count].start
            self._evictions.append((self._pages[count - 1].ids[-1], self.evicted))
            del self._pages[:count]
