"""Values that expire: in memory at once, and in the file a moment later."""

import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from agentpier.core.errors import StateUnavailable
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.local.database import Connection, Database, insert, scalar

MAX_PENDING_BYTES = 64 << 20
_ENTRY_OVERHEAD = 300
_BATCH_ENTRIES = 4096
_WRITE_DELAY = 0.2
_STATEMENT_BYTES = 256 << 10
"""SQLite copies all the values of a statement before it stores the first."""

Entry = tuple[str, float, bool, bytes]
"""A key, its expiry, whether it was secured, and its value. To delete is to expire."""


class LocalValues:
    """While the file cannot be written, the latest values stay in memory, up to a bound."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending: OrderedDict[str, Entry] = OrderedDict()
        self._pending_bytes = 0
        self._changing: set[str] = set()
        self.writer = BatchWriter("Stored turns", self._write, _WRITE_DELAY)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        now = time.time()
        held = {key: self._pending[key] for key in keys if key in self._pending}
        found = {key: value for key, expires, _, value in held.values() if expires > now}
        if missing := [key for key in keys if key not in held]:
            sql = "SELECT value FROM entries WHERE key = ? AND expires > ?"
            with suppress(StateUnavailable):
                found |= await self._database.read(
                    lambda db: {key: scalar(db, sql, key, now) for key in missing}
                )
        return [found.get(key) for key in keys]

    async def put(self, key: str, value: bytes, ttl: float, owner: str = "") -> None:
        self._keep((key, time.time() + ttl, False, value))
        if self._pending_bytes > MAX_PENDING_BYTES / 8 and not self.writer.problem:
            await self.writer.flush()

    async def put_durably(self, key: str, value: bytes, ttl: float, owner: str = "") -> None:
        self._keep((key, time.time() + ttl, True, value))
        if not self.writer.problem:
            await self.writer.flush()

    async def claim(self, key: str, value: bytes, ttl: float, owner: str = "") -> bool:
        return await self._swap((key, time.time() + ttl, True, value), if_present=False)

    async def delete(self, key: str) -> bool:
        return await self._swap((key, 0, False, b""), if_present=True)

    async def _swap(self, entry: Entry, if_present: bool) -> bool:
        key = entry[0]
        if key in self._changing:
            return False
        self._changing.add(key)
        try:
            if (await self.get([key]) != [None]) != if_present:
                return False
            self._keep(entry)
        finally:
            self._changing.remove(key)
        if not self.writer.problem:
            await self.writer.flush()
        return True

    def _keep(self, entry: Entry) -> None:
        if entry[0] in self._pending:
            self._forget(entry[0])
        self._pending[entry[0]] = entry
        self._pending_bytes += len(entry[3]) + _ENTRY_OVERHEAD
        while self.writer.problem and self._pending_bytes > MAX_PENDING_BYTES:
            self._forget(next(iter(self._pending)))
        self.writer.nudge()

    def _forget(self, key: str) -> None:
        self._pending_bytes -= len(self._pending.pop(key)[3]) + _ENTRY_OVERHEAD

    async def _write(self) -> None:
        for _ in range(len(self._pending) // _BATCH_ENTRIES + 1):
            await self._store(list(islice(self._pending.values(), _BATCH_ENTRIES)))

    async def _store(self, batch: list[Entry]) -> None:
        def job(db: Connection) -> int:
            for rows in _statements(batch):
                insert(db, "REPLACE INTO entries VALUES {rows}", rows)
            expired = "SELECT rowid FROM entries WHERE expires <= ? LIMIT ?"
            sql = f"DELETE FROM entries WHERE rowid IN ({expired})"
            return db.execute(sql, (time.time(), _BATCH_ENTRIES)).rowcount

        if await self._database.write(job) == _BATCH_ENTRIES:
            self.writer.nudge()
        for entry in batch:
            if self._pending.get(entry[0]) is entry:
                self._forget(entry[0])


def _statements(batch: list[Entry]) -> Iterator[list[Entry]]:
    start = size = 0
    for index, entry in enumerate(batch):
        if (size := size + len(entry[3])) > _STATEMENT_BYTES:
            yield batch[start:index]
            start, size = index, len(entry[3])
    yield batch[start:]
