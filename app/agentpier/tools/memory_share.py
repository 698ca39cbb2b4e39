"""Bounds the memory that tool calls take. A run keeps its arguments and results until it ends."""

from weakref import WeakSet

from agentpier.core.per_loop import per_loop
from agentpier.core.run import Run

MAX_BYTES = 64_000_000
"""What all the runs of one key that are under way may hold together."""
USED_UP = "The runs of this key already hold too much from their tools. Ask for less at a time."

_BYTES_PER_CALL = 2000
_BYTES_PER_VALUE = 80
_MAX_VALUES = 500_000


class _KeyMemory:
    def __init__(self) -> None:
        self.shares: WeakSet[MemoryShare] = WeakSet()
        self.size = 0
        """This includes runs that have ended, until it reaches the limit and is counted anew."""


class MemoryShare:
    """One run's share of what its key may hold."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._size = 0
        self._of_key = per_loop((run.caller.name, "memory"), _KeyMemory)
        self._of_key.shares.add(self)

    def take_for_call(self, arguments: str) -> bool:
        values = min(sum(map(arguments.count, ",[{")), _MAX_VALUES)
        return self.take(_BYTES_PER_CALL + len(arguments) + values * _BYTES_PER_VALUE)

    def take(self, size: int) -> bool:
        of_key = self._of_key
        if of_key.size + size > MAX_BYTES:
            of_key.size = sum(s._size for s in of_key.shares if s._run.outcome == "running")
            if of_key.size + size > MAX_BYTES:
                return False
        of_key.size += size
        self._size += size
        return True
