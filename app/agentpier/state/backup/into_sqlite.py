"""Writes into an SQLite store, which a server may be using."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from operator import sub
from pathlib import Path

from msgspec import json

from agentpier.state.archive import Batch
from agentpier.state.backup.contents import RunAtRest, StoredValue
from agentpier.state.local.archive import store_batch
from agentpier.state.local.database import Connection, Database, insert, scalar
from agentpier.state.local.detached import store_changes
from agentpier.state.local.durable import LocalRecords
from agentpier.state.local.limits import ADD_SPEND
from agentpier.state.local.migrations import SUMS
from agentpier.state.local.origins import NOTE_SEEN, Row
from agentpier.state.local.space import ADD_USAGE
from agentpier.state.local.values import CLAIM, ENTRY_OVERHEAD
from agentpier.state.records import Record
from agentpier.state.usage import DAY, DIMENSIONS, OTHER

_SPEND_CELL = "WHERE (account, period) = (?, ?)"
_USAGE_CELL = "WHERE (dimension, day, key, name) = (?, ?, ?, ?)"
_EXCESS = f"""SELECT dimension, day, key, name, runs, usd, min(usd, (
        SELECT sum(usd) FROM usage WHERE (dimension, day, key) = (?1, ?2, other.key)
    ) - (SELECT amount / 1e9 FROM spend
        WHERE (account, period) = ('usd:' || key, date(?2 * {DAY}, 'unixepoch')))) AS excess
    FROM usage AS other WHERE (dimension, day, name) = (?1, ?2, '{OTHER}') AND excess > 1e-7"""
_DROP = "DELETE FROM detached WHERE id = ? AND holder IS NULL AND fence < ?"


@asynccontextmanager
async def opened(path: Path) -> AsyncIterator["SqliteTarget"]:
    async with aclosing(Database(path, patience=60)) as database:
        # Each checkpoint waits for the disk, so there are few.
        await database.read(lambda db: scalar(db, "PRAGMA wal_autocheckpoint = 1024"))
        yield SqliteTarget(database)


class SqliteTarget:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.records = LocalRecords(database)

    async def origins(self) -> list[str]:
        return [await self.database.read(lambda db: scalar(db, "SELECT id FROM file"))]

    async def add_seen(self, rows: list[Row]) -> None:
        await self.database.write(lambda db: insert(db, NOTE_SEEN, rows))

    async def add_spend(self, origin: str | None, rows: list[Row]) -> None:
        noted = f"SELECT amount FROM carried_spend {_SPEND_CELL} AND origin = ?"
        sql, rest = (noted, [origin]) if origin else (f"SELECT amount FROM spend {_SPEND_CELL}", [])

        def job(db: Connection) -> None:
            gains = [(row, row[2] - (scalar(db, sql, *row[:2], *rest) or 0)) for row in rows]
            gains = [(row, more) for row, more in gains if more > 0]
            insert(db, ADD_SPEND, [(*row[:2], more) for row, more in gains])
            notes = [(*row[:2], origin, row[2]) for row, _ in gains if origin]
            insert(db, "REPLACE INTO carried_spend VALUES {rows}", notes)

        await self.database.write(job)

    async def add_usage(self, origin: str | None, rows: list[Row]) -> None:
        def job(db: Connection) -> None:
            gains = [(row, more) for row in rows if (more := _gain(db, origin, row))]
            insert(db, ADD_USAGE.format("VALUES {rows}"), [(*r[:4], *more) for r, more in gains])
            notes = [(*row[:4], origin, *row[4:]) for row, _ in gains if origin]
            insert(db, "REPLACE INTO carried_usage VALUES {rows}", notes)

        await self.database.write(job)

    async def name_costs(self, day: int) -> None:
        def job(db: Connection) -> None:
            for dimension in DIMENSIONS:
                for *cell, runs, cost, excess in db.execute(_EXCESS, (dimension, day)).fetchall():
                    if runs == 0 and cost - excess < 1e-7:
                        db.execute(f"DELETE FROM usage {_USAGE_CELL}", cell)
                    else:
                        db.execute(f"UPDATE usage SET usd = usd - ? {_USAGE_CELL}", (excess, *cell))

        await self.database.write(job)

    async def heads(self, ids: list[str]) -> dict[str, bytes]:
        sql = "SELECT id, CAST(head AS BLOB) FROM runs WHERE id IN (SELECT value FROM json_each(?))"
        return await self.database.read(
            lambda db: dict(db.execute(sql, [json.encode(ids).decode()]))
        )

    async def add_runs(self, runs: list[Record]) -> None:
        await self.database.write(lambda db: store_batch(db, Batch(runs, {}, 0)))

    async def add_values(self, values: list[StoredValue]) -> int:
        rows = [
            (*each[:4], len(each.value) + ENTRY_OVERHEAD, each.value, time.time())
            for each in values
        ]
        return await self.database.write(lambda db: db.executemany(CLAIM, rows).rowcount)

    async def detached_ids(self) -> list[str]:
        sql = "SELECT id FROM detached"
        return await self.database.read(lambda db: [id for (id,) in db.execute(sql)])

    async def put_detached(self, run: RunAtRest) -> bool:
        tenure = run.tenure

        def job(db: Connection) -> bool:
            db.execute(_DROP, (tenure.run_id, tenure.fence))
            sql = "INSERT OR IGNORE INTO detached (id, key, fence, is_cancelled) VALUES (?,?,?,?)"
            row = (tenure.run_id, tenure.key, tenure.fence, tenure.is_cancelled)
            if not db.execute(sql, row).rowcount:
                return False
            store_changes(db, [run.change])
            db.executemany(
                "UPDATE approvals SET decision = ?2 WHERE id = ?1", run.decisions.items()
            )
            return True

        return await self.database.write(job)

    async def drop_detached(self, id: str) -> None:
        await self.database.write(lambda db: db.execute(_DROP, (id, math.inf)).rowcount)


def _gain(db: Connection, origin: str | None, row: Row) -> list[float] | None:
    """What the row has gained since its note, or with no origin over the store's own cell."""
    cell, sums, columns = row[:4], row[4:], ", ".join(SUMS)
    if origin:
        sql = f"SELECT {columns} FROM carried_usage {_USAGE_CELL} AND origin = ?"
        earlier = db.execute(sql, (*cell, origin)).fetchone()
    elif scalar(db, f"SELECT runs FROM usage {_USAGE_CELL}", *cell[:3], OTHER):
        return None  # The name may have given way, and be counted there.
    else:
        earlier = db.execute(f"SELECT {columns} FROM usage {_USAGE_CELL}", cell).fetchone()
    if earlier is None:
        return list(sums)
    return list(map(sub, sums, earlier)) if _weight(sums) > _weight(earlier) else None


def _weight(sums: Row) -> float:
    """It grows with time. A part is negative where a run that came from elsewhere has moved on."""
    return float(abs(sums[0]) + abs(sum(sums[2:5])))
