"""Keeps the records that each call reads, until any replica changes them."""

from collections.abc import Collection

from agentpier.state.interface import Records

_MOST_KEPT = 2048


class RecentRecords:
    """It serves one collection. An absence is never kept, so a new record shows at once."""

    def __init__(self, records: Records, collection: str) -> None:
        self._records = records
        self._collection = collection
        self._kept: dict[str, bytes] = {}
        self._changes = 0
        self._is_watching = False

    async def get(self, name: str) -> bytes | None:
        if value := self._kept.get(name):
            return value
        if not self._is_watching:
            self._is_watching = True
            await self._records.watch(self._collection, self.drop)
        changes = self._changes
        value = await self._records.get(self._collection, name)
        if value and changes == self._changes:
            if len(self._kept) >= _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[name] = value
        return value

    async def drop(self, names: Collection[str] | None) -> None:
        self._changes += 1
        for name in [*self._kept] if names is None else names:
            self._kept.pop(name, None)
