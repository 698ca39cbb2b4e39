"""Spreads out the runs that are on their last try, so that few are failed beside the guilty one."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager

_CALM_SECONDS = 2.0
"""A process that dies again within this long does so without these runs, which keep their try."""
_HEAD_START_SECONDS = 1.0
_LONGEST_TURN_SECONDS = 60.0


class LastTries:
    """One goes first, and each that does no harm lets two more go, so a crowd is soon through."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(1)

    @asynccontextmanager
    async def turn(self, *, has_tool: bool) -> AsyncIterator[Callable[[], None]]:
        """Gives what to call once the run has got further. Tools are the likelier cause."""
        await asyncio.sleep(_CALM_SECONDS + (0 if has_tool else _HEAD_START_SECONDS))
        await self._places.acquire()
        with ExitStack() as place:
            for _ in range(2):
                place.callback(self._places.release)
            timer = asyncio.get_running_loop().call_later(_LONGEST_TURN_SECONDS, place.close)
            place.callback(timer.cancel)
            yield place.close
