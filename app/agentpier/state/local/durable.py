"""Durable records as rows, beside a short log of their changes."""

import time
from collections.abc import Sequence

from msgspec import json

from agentpier.state.durable import LOGGED_CHANGES
from agentpier.state.interface import RecordChange, StoredRecord
from agentpier.state.local.database import Connection, Database, scalar

_LIVE = "FROM records WHERE collection = ? AND coalesce(expires > ?, true)"
_LOG = """SELECT json_group_array(json_array(id, stamp, name)) FROM record_changes
    WHERE collection = ?1 AND id >= coalesce(
        (SELECT max(id) FROM record_changes WHERE collection = ?1 AND stamp = ?2), 0)"""
_TRIM = f"""DELETE FROM record_changes WHERE collection = ?1 AND id <= (
    SELECT id FROM record_changes WHERE collection = ?1
    ORDER BY id DESC LIMIT 1 OFFSET {LOGGED_CHANGES})"""


class LocalRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, collection: str, name: str) -> bytes | None:
        return await self._database.read(lambda db: _value(db, collection, name))

    async def page(self, collection: str, after: str, limit: int) -> list[StoredRecord]:
        sql = f"SELECT name, value, expires {_LIVE} AND name > ? ORDER BY name LIMIT ?"
        terms = (collection, time.time(), after, limit)
        rows = await self._database.read(lambda db: db.execute(sql, terms).fetchall())
        return [StoredRecord(*row) for row in rows]

    async def collections(self) -> list[str]:
        sql = "SELECT DISTINCT collection FROM records"
        return await self._database.read(lambda db: [name for (name,) in db.execute(sql)])

    async def write(self, changes: Sequence[RecordChange], stamp: str) -> bool:
        def synced(db: Connection) -> bool:
            # Other writes leave the log to the system's cache, which a power cut would lose.
            db.execute("PRAGMA synchronous = FULL")
            try:
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    return _apply(db, changes, stamp)
            finally:
                db.execute("PRAGMA synchronous = NORMAL")

        return await self._database.read(synced)

    async def log(self, collection: str, until: str) -> list[tuple[str, str]]:
        found = await self._database.read(lambda db: scalar(db, _LOG, collection, until))
        return [(stamp, name) for _, stamp, name in sorted(json.decode(found), reverse=True)]


def _value(db: Connection, collection: str, name: str) -> bytes | None:
    sql = f"SELECT value {_LIVE} AND name = ?"
    value: bytes | None = scalar(db, sql, collection, time.time(), name)
    return value


def _apply(db: Connection, changes: Sequence[RecordChange], stamp: str) -> bool:
    if any(_value(db, change.collection, change.name) != change.expected for change in changes):
        return False
    db.execute("DELETE FROM records WHERE expires <= ?", (time.time(),))
    for change in changes:
        place = (change.collection, change.name)
        if change.value is None:
            db.execute("DELETE FROM records WHERE (collection, name) = (?, ?)", place)
        else:
            row = (*place, change.value, change.expires_at)
            db.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", row)
        db.execute("INSERT INTO record_changes VALUES (NULL, ?, ?, ?)", (*place, stamp))
    for collection in {change.collection for change in changes}:
        db.execute(_TRIM, (collection,))
    return True
