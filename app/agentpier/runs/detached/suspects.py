"""Finds the run that crashes its process, by trying the suspects in ever smaller groups.

A death counts against every run that was within a step, since nothing tells which of them caused
it, if any did. So a run is given up only after its process has also died with no other suspect at
work, and after having lasted for a while without this one.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import NamedTuple

_PLACES = 120


class _Try(NamedTuple):
    calm_seconds: float
    """A process that dies again within this long does so without the run, which keeps its try."""
    places: int


_TRIES = {2: _Try(2, 1), 3: _Try(2, _PLACES // 10), 4: _Try(5, _PLACES), 5: _Try(20, _PLACES)}
"""By the deaths so far. With fewer, a run goes on at once."""
MAX_TRIES = max(_TRIES) + 1
"""A run is failed when this many processes in a row have died without it getting any further."""


class Suspects:
    def __init__(self) -> None:
        self._free = _PLACES
        self._front = asyncio.Lock()
        """Whoever has it is next, so that one who needs every place is not passed for ever."""
        self._has_changed = asyncio.Event()
        self._is_closed = asyncio.Event()

    def close(self) -> None:
        """Ends every wait, for a process that is stopping and will only hand its runs back."""
        self._is_closed.set()
        self._has_changed.set()

    @asynccontextmanager
    async def turn(self, crashes: int) -> AsyncIterator[Callable[[], None]]:
        """Waits until a run may be tried, and gives what to call once it has got further."""
        with ExitStack() as places:
            if terms := _TRIES.get(crashes):
                with suppress(TimeoutError):
                    async with asyncio.timeout(terms.calm_seconds):
                        await self._is_closed.wait()
                await self._take(terms.places)
                places.callback(self._give_back, terms.places)
            yield places.close

    async def _take(self, places: int) -> None:
        async with self._front:
            while self._free < places and not self._is_closed.is_set():
                self._has_changed.clear()
                await self._has_changed.wait()
            self._free -= places

    def _give_back(self, places: int) -> None:
        self._free += places
        self._has_changed.set()
