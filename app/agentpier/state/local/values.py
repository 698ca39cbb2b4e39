"""Values that expire: in memory at once, and in the file a moment later."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from agentpier.core.batches import by_size
from agentpier.core.errors import StateUnavailable
from agentpier.state import shares
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.local.database import Connection, Database, insert, scalar
from agentpier.state.local.space import LocalSpace

MAX_PENDING_BYTES = 64 << 20
ENTRY_OVERHEAD = 300
_WRITE_DELAY = 0.2
_STATEMENT_BYTES = 256 << 10
"""SQLite copies all the values of a statement before it stores the first."""

_READ = "SELECT value FROM entries WHERE key = ? AND expires > ?"
CLAIM = """REPLACE INTO entries SELECT ?1, ?2, ?3, ?4, ?5, ?6
    WHERE NOT EXISTS (SELECT 1 FROM entries WHERE key = ?1 AND expires > ?7)"""


class _Entry(NamedTuple):
    key: str
    expires: float
    owner: str
    kind: shares.Kind
    size: int
    value: bytes


class LocalValues:
    """While the file cannot be written, the latest values stay in memory, up to a bound."""

    def __init__(self, database: Database, space: LocalSpace) -> None:
        self._database = database
        self._space = space
        self._pending: dict[str, _Entry] = {}
        self._pending_bytes = 0
        self._changing: set[str] = set()
        self.writer = BatchWriter("Stored turns", self._write, _WRITE_DELAY)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        now = time.time()
        held = {key: self._pending[key] for key in keys if key in self._pending}
        found = {key: entry.value for key, entry in held.items() if entry.expires > now}
        if missing := [key for key in keys if key not in held]:
            with suppress(StateUnavailable):
                found |= await self._database.read(
                    lambda db: {key: scalar(db, _READ, key, now) for key in missing}
                )
        return [found.get(key) for key in keys]

    async def put(self, key: str, value: bytes, ttl: float, owner: str) -> None:
        self._keep(self._entry(key, value, ttl, owner, is_durable=False))
        if self._pending_bytes > MAX_PENDING_BYTES / 8:
            await self._flush()

    async def put_durably(self, key: str, value: bytes, ttl: float, owner: str) -> None:
        self._keep(self._entry(key, value, ttl, owner, is_durable=True))
        await self._flush()

    async def claim(self, key: str, value: bytes, ttl: float, owner: str) -> bool:
        entry = self._entry(key, value, ttl, owner, is_durable=True)
        if key not in self._pending and key not in self._changing and not self.writer.problem:
            with suppress(StateUnavailable):  # The file decides, in one trip to its thread.
                row = (*entry, time.time())
                if not await self._database.read(lambda db: db.execute(CLAIM, row).rowcount):
                    return False
                with suppress(StateUnavailable):
                    await self._space.grew(entry.size)
                return True
        return await self._swap(entry, if_present=False)

    async def delete(self, key: str) -> bool:
        return await self._swap(_Entry(key, 0, "", "value", ENTRY_OVERHEAD, b""), if_present=True)

    def _entry(self, key: str, value: bytes, ttl: float, owner: str, is_durable: bool) -> _Entry:
        shares.check_fits(value, self._space.max_bytes // 2)
        kind = shares.kind_of(key, value, is_durable)
        return _Entry(key, time.time() + ttl, owner, kind, len(value) + ENTRY_OVERHEAD, value)

    async def _swap(self, entry: _Entry, if_present: bool) -> bool:
        if entry.key in self._changing:
            return False
        self._changing.add(entry.key)
        try:
            if (await self.get([entry.key]) != [None]) != if_present:
                return False
            self._keep(entry)
        finally:
            self._changing.remove(entry.key)
        await self._flush()
        return True

    async def _flush(self) -> None:
        if not self.writer.problem:
            await self.writer.flush()

    def _keep(self, entry: _Entry) -> None:
        if entry.key in self._pending:
            self._forget(entry.key)
        self._pending[entry.key] = entry
        self._pending_bytes += entry.size
        while self.writer.problem and self._pending_bytes > MAX_PENDING_BYTES:
            queue = {key: ((e.owner, e.kind), e.size) for key, e in self._pending.items()}
            for key in shares.surplus(queue):
                self._forget(key)
        self.writer.nudge()

    def _forget(self, key: str) -> None:
        self._pending_bytes -= self._pending.pop(key).size

    async def _write(self) -> None:
        for batch in _parts(list(self._pending.values()), self._space.write_bytes):
            await self._database.read(partial(_store, batch))
            for entry in batch:
                if self._pending.get(entry.key) is entry:
                    self._forget(entry.key)
            await self._space.grew(sum(entry.size for entry in batch))


def _store(batch: list[_Entry], db: Connection) -> None:
    """Values do not depend on each other, so each statement is its own transaction."""
    for rows in _parts([entry for entry in batch if entry.expires], _STATEMENT_BYTES):
        insert(db, "REPLACE INTO entries VALUES {rows}", rows)
    deleted = [(entry.key,) for entry in batch if not entry.expires]
    insert(db, "DELETE FROM entries WHERE key IN (VALUES {rows})", deleted)


def _parts(entries: list[_Entry], max_bytes: int) -> Iterator[list[_Entry]]:
    return by_size(entries, [entry.size for entry in entries], max_bytes)
