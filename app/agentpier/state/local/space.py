"""Keeps the file and its log within `history.max_size_mb`, and rids it of what is too old."""

import math
import time
from pathlib import Path

from msgspec import json

from agentpier.state import records, shares, usage
from agentpier.state.local.database import Connection, Database, checkpoint, scalar
from agentpier.state.local.migrations import SUMS

RUN_OVERHEAD = 250
"""What a run takes beside its content. The schema's triggers use the same figure."""
ADD_USAGE = "INSERT INTO usage {} ON CONFLICT DO UPDATE SET " + ", ".join(
    f"{column} = {column} + excluded.{column}" for column in SUMS
)

_MAX_LOG_BYTES = 32 << 20
_LOG_INDEX_BYTES = 1 << 15
"""The `-shm` file."""
_SCHEMA_BYTES = 1 << 19
"""About what the empty tables and indexes take, which is half of the smallest store."""
_ROWS = 1000
_NEVER = (-math.inf, 0.0, 0)
_SWEEP_SECONDS = 1.0
_BATCH_OVERHEAD = 1 << 18
"""About what a batch of runs adds to the log in the pages of indexes and sums."""

_SIZES = """SELECT page_size, page_count * page_size, freelist_count * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_HELD = f"""SELECT json_group_array(json_array(json_array(owner, kind), bytes)) FROM (
    SELECT * FROM shares UNION ALL
    SELECT key, iif(outcome = '{records.REFUSED}', 'refusal', 'run') AS kind, sum(bytes)
    FROM facets GROUP BY key, kind)"""
_EXPIRED = f"""DELETE FROM entries WHERE rowid IN (
    SELECT entries.rowid FROM shares CROSS JOIN entries USING (owner, kind)
    WHERE expires <= ? LIMIT {_ROWS})"""
_AGED = f"""DELETE FROM runs WHERE rowid IN (
    SELECT rowid FROM runs WHERE position < ? ORDER BY position LIMIT {_ROWS})"""


def _first(columns: str, rows: str) -> str:
    """The first of `rows` whose sizes make up `:bytes`."""
    return f"""SELECT {columns} FROM (
        SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
        FROM ({rows} LIMIT {_ROWS})) WHERE before < :bytes"""


_OLDEST_RUNS = _first(
    "id",
    f"""SELECT rowid AS id, length(head) + length(detail) + {RUN_OVERHEAD} AS size FROM runs
    WHERE rowid IN (SELECT rowid FROM runs INDEXED BY runs_by_facet WHERE facet IN (
        SELECT id FROM facets
        WHERE key = :owner AND (outcome = '{records.REFUSED}') = (:kind = 'refusal'))
        ORDER BY position LIMIT {_ROWS}) ORDER BY position""",
)
_OLDEST_ENTRIES = _first(
    "id",
    "SELECT rowid AS id, size FROM entries WHERE (owner, kind) = (:owner, :kind) ORDER BY expires",
)
_NAMES = f"""SELECT *, 2 * length(CAST(name AS BLOB)) + 100 AS size FROM usage
    WHERE key = :owner AND name NOT IN ('', '{usage.OTHER}') ORDER BY dimension DESC, day, name"""
_EVICTIONS: dict[shares.Kind, list[str]] = {
    "run": [f"DELETE FROM runs WHERE rowid IN ({_OLDEST_RUNS})"],
    "refusal": [f"DELETE FROM runs WHERE rowid IN ({_OLDEST_RUNS})"],
    "names": [
        ADD_USAGE.format(
            f"""SELECT dimension, day, key, '{usage.OTHER}', {",".join(f"sum({s})" for s in SUMS)}
            FROM ({_first("*", _NAMES)}) WHERE true GROUP BY dimension, day"""
        ),
        f"""DELETE FROM usage WHERE (dimension, day, key, name) IN (
            {_first("dimension, day, key, name", _NAMES)})""",
    ],
}
_EVICT_ENTRIES = [f"DELETE FROM entries WHERE rowid IN ({_OLDEST_ENTRIES})"]


class LocalSpace:
    """Of `max_bytes`, the log gets a part, and as much again is kept free for the next writes."""

    def __init__(self, database: Database) -> None:
        self.max_bytes = 0
        self._database = database
        self._tuned: tuple[Connection, int] | None = None
        self._growth = 0
        self._pruned = _NEVER
        """When pruning last left nothing to do, and for which `before` and `max_bytes`."""
        self._swept_at = 0.0
        self._swept_day: int | None = None

    @property
    def write_bytes(self) -> int:
        """About how much may be written between two looks at the size."""
        return self._log_bytes // 4

    @property
    def _log_bytes(self) -> int:
        return min(max(self.max_bytes - _SCHEMA_BYTES, 0) // 8, _MAX_LOG_BYTES)

    def expect(self, size: int) -> None:
        """Note a batch of runs that is about to be written. `prune` comes after each."""
        self._growth += size + _BATCH_OVERHEAD

    async def grew(self, size: int) -> None:
        self._growth += size
        if self._growth > self.write_bytes:
            self._growth = 0
            while await self._database.read(self._shrink):
                pass

    async def prune(self, before: float, first_day: int) -> bool:
        """A short stretch of work. Says whether more is due."""

        def job(db: Connection) -> bool:
            return self._sweep(db, before, first_day) | self._shrink(db)

        now, (then, old_before, old_max) = time.monotonic(), self._pruned
        is_recent = max(now - then, before - old_before) < _SWEEP_SECONDS
        if is_recent and self.max_bytes == old_max and self._growth <= self.write_bytes:
            return False
        self._growth, self._pruned, pruned = 0, _NEVER, (now, before, self.max_bytes)
        if not (is_more := await self._database.read(job)):
            self._pruned = pruned
        return is_more

    def _sweep(self, db: Connection, before: float, first_day: int) -> bool:
        if first_day != self._swept_day:
            db.execute("DELETE FROM usage WHERE day < ?", (first_day,))
            db.execute("DELETE FROM carried_usage WHERE day < ?", (first_day,))
            db.execute("DELETE FROM facets WHERE bytes = 0")
            self._swept_day = first_day
        is_more = db.execute(_AGED, (records.position(before),)).rowcount == _ROWS
        if time.monotonic() - self._swept_at > _SWEEP_SECONDS:
            if db.execute(_EXPIRED, (time.time(),)).rowcount == _ROWS:
                return True
            self._swept_at = time.monotonic()
        return is_more

    def _shrink(self, db: Connection) -> bool:
        page, size, free = db.execute(_SIZES).fetchone()
        log_pages = max(self._log_bytes // 2 // page, 1)
        if self._tuned != (db, log_pages):
            db.execute(f"PRAGMA wal_autocheckpoint = {log_pages}")
            db.execute(f"PRAGMA journal_size_limit = {self._log_bytes}")
            self._tuned = (db, log_pages)
        limit = self.max_bytes - 2 * self._log_bytes
        is_more = size - free > limit and _evict(db, 1 - 0.99 * limit / (size - free))
        # Free pages are used again, so the file needs cutting only after a large write.
        if not is_more and free and size > self.max_bytes - self._log_bytes - _LOG_INDEX_BYTES:
            db.executescript(f"PRAGMA incremental_vacuum({log_pages}); PRAGMA wal_checkpoint")
            is_more = scalar(db, "PRAGMA page_count") * page < size
        if Path(f"{self._database.path}-wal").stat().st_size > self._log_bytes:
            checkpoint(db, "TRUNCATE")
        return is_more


def _evict(db: Connection, fraction: float) -> bool:
    """Start on dropping this fraction of what the keys hold. Says whether anything went."""
    before = db.total_changes
    with db:
        db.execute("BEGIN IMMEDIATE")
        if db.execute(_EXPIRED, (time.time(),)).rowcount:
            return True
        held = dict(json.decode(scalar(db, _HELD), type=list[tuple[shares.Share, int]]))
        cuts = shares.cuts(held, int(sum(held.values()) * fraction) + 1)
        for (owner, kind), size in cuts.items():
            for sql in _EVICTIONS.get(kind, _EVICT_ENTRIES):
                db.execute(sql, {"owner": owner, "kind": kind, "bytes": size})
        db.execute("DELETE FROM facets WHERE bytes = 0")
    return db.total_changes > before
