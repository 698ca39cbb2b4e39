"""Chunk events that differ only in their time and their text."""

import time
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.events import EVENT_BYTES, Chunk

_MOST_BYTES = 32 * 1024


class ChunkSeries(Struct, eq=False, gc=False):
    """Those that follow `first`. Most are never read, so they become events only for a reader."""

    first: Chunk
    owner: str | None
    size: int = 0
    """About how many bytes their events come to."""
    times: list[float] = []
    deltas: list[str] = []
    limit: int = _MOST_BYTES
    """The event bus closes the series by setting this to zero."""

    def add(self, delta: str) -> bool:
        """Returns False if the series is closed or full. The chunk must then be published."""
        if (size := self.size + EVENT_BYTES + len(delta)) > self.limit:
            return False
        self.size = size
        self.times.append(time.time())
        self.deltas.append(delta)
        return True

    def events(self) -> Iterator[Chunk]:
        for moment, delta in zip(self.times, self.deltas, strict=True):
            yield replace(self.first, time=moment, delta=delta)
