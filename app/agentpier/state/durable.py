"""Records that are kept until they are deleted, and the notices of their changes.

Each store logs a collection's latest changes under random stamps. A watcher reads that log when
another replica tells it to, and once a second besides. So it also learns of what was changed while
it was cut off, by a process that died before it could tell, or by a restore.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from agentpier.core.errors import StateUnavailable
from agentpier.core.messages import Json
from agentpier.state.interface import RecordChange, RecordWatcher, StoredRecord
from agentpier.state.peers import Peers

log = logging.getLogger(__name__)

LOGGED_CHANGES = 256
POLL_SECONDS = 1.0
_AWAY_SECONDS = 0.05


class RecordTable(Protocol):
    async def get(self, collection: str, name: str) -> bytes | None: ...

    async def page(self, collection: str, after: str, limit: int) -> list[StoredRecord]: ...

    async def collections(self) -> list[str]: ...

    async def write(self, changes: Sequence[RecordChange], stamp: str) -> bool: ...

    async def log(self, collection: str, until: str) -> list[tuple[str, str]]:
        """Stamps and names, from the latest change back to the first that has the stamp `until`."""


@dataclass
class _Watch:
    watcher: RecordWatcher
    stamp: str | None = None
    """The stamp of the last change that the watcher was told of."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class WatchedRecords:
    def __init__(self, table: RecordTable, peers: Peers) -> None:
        self._table = table
        self._peers = peers
        self._watches: dict[str, _Watch] = {}
        self._polling: asyncio.Task[None] | None = None
        peers.answerers["records"] = self._on_notice

    async def get(self, collection: str, name: str) -> bytes | None:
        return await self._table.get(collection, name)

    async def page(self, collection: str, after: str = "", limit: int = 500) -> list[StoredRecord]:
        return await self._table.page(collection, after, limit)

    async def all(self, collection: str) -> list[StoredRecord]:
        found: list[StoredRecord] = []
        while page := await self.page(collection, found[-1].name if found else ""):
            found += page
        return found

    async def collections(self) -> list[str]:
        return sorted(await self._table.collections())

    async def put(
        self,
        collection: str,
        name: str,
        value: bytes,
        *,
        expected: bytes | None,
        ttl: float | None = None,
    ) -> bool:
        expires_at = None if ttl is None else time.time() + ttl
        return await self.write([RecordChange(collection, name, expected, value, expires_at)])

    async def delete(self, collection: str, name: str) -> bool:
        while (value := await self.get(collection, name)) is not None:
            if await self.write([RecordChange(collection, name, value, None)]):
                return True
        return False

    async def write(self, changes: Sequence[RecordChange]) -> bool:
        if not all(change.name for change in changes):
            raise ValueError("A record needs a name.")
        if not await self._table.write(changes, secrets.token_hex(8)):
            return False
        notice = {"collections": list({change.collection for change in changes})}
        await self._on_notice(notice)
        with suppress(StateUnavailable):  # It is stored, and the others will find it in the log.
            await self._peers.ask("records", notice)
        return True

    async def watch(self, collection: str, watcher: RecordWatcher) -> None:
        self._watches[collection] = _Watch(watcher)
        self._polling = self._polling or asyncio.create_task(self._poll())
        await self._catch_up(collection)

    async def aclose(self) -> None:
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])

    async def _poll(self) -> None:
        """While the store is away it looks more often, to catch up as soon as that is back."""
        while True:
            try:
                self._peers.check()
            except StateUnavailable:
                await asyncio.sleep(_AWAY_SECONDS)
            else:
                await asyncio.sleep(POLL_SECONDS)
            for collection in list(self._watches):
                await self._catch_up(collection)

    async def _on_notice(self, notice: Json) -> None:
        for collection in self._watches.keys() & notice["collections"]:
            await self._catch_up(collection)

    async def _catch_up(self, collection: str) -> None:
        watch = self._watches[collection]
        async with watch.lock:
            try:
                changes = await self._table.log(collection, watch.stamp or "")
                latest = changes[0][0] if changes else ""
                if latest != watch.stamp:
                    is_whole = changes and changes[-1][0] == watch.stamp
                    await watch.watcher({name for _, name in changes[:-1]} if is_whole else None)
                    watch.stamp = latest
            except StateUnavailable:
                pass  # The stamp has not moved, so the next poll tries again.
            except Exception:
                log.exception("A change to the stored `%s` could not be applied.", collection)
