"""Lets the work that trickles into a busy event loop begin together."""

import asyncio
from collections.abc import Callable

_TURNS = 8
"""About how many turns of the loop a cohort takes to pass through its steps."""
_LONGEST_WAIT = 0.005


class Cohorts:
    """Runs that begin together keep in step (`Run.next_step`), and each step then costs less.

    Nothing waits for company: the loop never sleeps while something is held here.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._held: list[Callable[[], object]] = []
        self._turns_left = 0
        self._held_until = 0.0

    def begin(self, work: Callable[[], object]) -> None:
        """Call it now, or with the next cohort if one has just begun."""
        if self._turns_left:
            self._held.append(work)
        else:
            self._turns_left = 1
            self._loop.call_soon(self._count_turn)
            work()

    def _count_turn(self) -> None:
        self._turns_left -= 1
        if self._turns_left and self._loop.time() < self._held_until:
            self._loop.call_soon(self._count_turn)
            return
        cohort, self._held, self._turns_left = self._held, [], 0
        if cohort:
            self._turns_left, self._held_until = _TURNS, self._loop.time() + _LONGEST_WAIT
            self._loop.call_soon(self._count_turn)
            for work in cohort:
                work()
