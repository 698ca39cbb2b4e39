"""What a run has read of its conversation's past, which it carries so that none of it can expire.

Each stint puts the model's history together anew: continuations, remembered turns and summaries.
With the same answers from the store, it comes to the same history.
"""

from collections.abc import Sequence
from functools import partial

from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.runs.detached.checkpoints import recalled_entry
from agentpier.runs.detached.holding import Holding, patiently
from agentpier.state.interface import Values


class RecalledValues:
    """Gives each value as the run first found it, or failed to. Writes go to the store."""

    def __init__(
        self, values: Values, holding: Holding, recalled: dict[str, bytes | None], room: int
    ) -> None:
        """No run is ever evicted, so what exceeds `room` bytes is read again each time."""
        self._values = values
        self._holding = holding
        self._recalled = recalled
        self._room = room - sum(len(value or b"") for value in recalled.values())

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        fresh: dict[str, bytes | None] = {}
        if new := [key for key in keys if key not in self._recalled]:
            fresh = dict(zip(new, await patiently(partial(self._values.get, new)), strict=True))
            await self._carry(fresh)
        return [fresh[key] if key in fresh else self._recalled[key] for key in keys]

    async def put(self, key: str, value: bytes, ttl: float, owner: str) -> None:
        await self._values.put(key, value, ttl, owner)

    async def put_durably(self, key: str, value: bytes, ttl: float, owner: str) -> None:
        await self._values.put_durably(key, value, ttl, owner)

    async def claim(self, key: str, value: bytes, ttl: float, owner: str) -> bool:
        return await self._values.claim(key, value, ttl, owner)

    async def delete(self, key: str) -> bool:
        return await self._values.delete(key)

    async def _carry(self, fresh: dict[str, bytes | None]) -> None:
        fitting, size = {}, 0
        for key, value in fresh.items():
            if size + len(value or b"") <= self._room:
                fitting[key] = value
                size += len(value or b"")
        if fitting:
            self._room -= size
            self._recalled |= fitting
            entry = await in_thread_if(size > LARGE_BYTES, recalled_entry, fitting)
            self._holding.append("checkpoints", entry)
            self._holding.write_soon()
