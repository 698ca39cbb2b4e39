"""Finished runs and their daily sums, in SQLite.

Each query returns its rows as one JSON value: every row fetched by itself would wait for the GIL.
"""

from msgspec import json

from agentpier.core.run import RunSummary
from agentpier.state import records, usage
from agentpier.state.interface import RunQuery, UsageQuery
from agentpier.state.local.database import Connection, Database, insert, scalar
from agentpier.state.records import Record

_PRUNE_ROWS = 1000
_SUMS = ("runs", "errors", "input", "output", "usd", "priced", "unpriced")
_ADD_USAGE = "INSERT INTO usage VALUES {rows} ON CONFLICT DO UPDATE SET " + ", ".join(
    f"{column} = {column} + excluded.{column}" for column in _SUMS
)
_OLDEST_RUNS = "SELECT rowid FROM runs WHERE position < ? ORDER BY position LIMIT ?"
_OLDEST_ENTRIES = [
    f"SELECT rowid FROM entries WHERE {which} ORDER BY rowid LIMIT ?"
    for which in ("key GLOB 'response:*'", "NOT claimed")
]
"""Stored responses go first: SDKs store every one unasked, and few are read again."""


class LocalArchive:
    def __init__(self, writer: Database, reader: Database) -> None:
        self._writer = writer
        self._reader = reader
        self._swept_day: int | None = None

    async def store(self, batch: list[Record], cells: dict[usage.Cell, usage.Sums]) -> None:
        def job(db: Connection) -> None:
            ids = _facet_ids(db, list({record.facet for record in batch}))
            rows = [
                (r.summary.id, r.position, ids[r.facet], r.summary.model, r.head, r.detail)
                for r in batch
            ]
            insert(db, "INSERT INTO runs VALUES {rows}", rows)
            insert(db, _ADD_USAGE, [(*cell, *sums) for cell, sums in cells.items()])

        await self._writer.write(job)

    async def prune(self, before: float, max_bytes: int) -> bool:
        day = int(before // usage.DAY)

        def job(db: Connection) -> bool:
            if day != self._swept_day:
                _sweep(db, day)
            aged = _delete(db, "runs", _OLDEST_RUNS, records.position(before), _PRUNE_ROWS)
            return _shrink(db, max_bytes) or aged == _PRUNE_ROWS

        more = await self._writer.write(job)
        self._swept_day = day
        return more or await self._writer.read(lambda db: _give_back(db, max_bytes))

    async def page(self, query: RunQuery, count: int) -> list[RunSummary]:
        low, high = records.bounds(query)
        given = {"key": query.key, "source": query.source, "outcome": query.outcome}
        tests = [f"{name} = :{name}" for name, value in given.items() if value is not None]
        runs, where = "runs", "position >= :low AND position < :high"
        if query.model is not None:
            given |= {"model": query.model, "unserved": records.unserved(query.model)}
            tests.append("model IN (:model, :unserved)")
            where += " AND model = :model"
        if tests:
            runs += " INDEXED BY runs_by_facet"
            where += f" AND facet IN (SELECT id FROM facets WHERE {' AND '.join(tests)})"
        sql = f"""SELECT group_concat(head) FROM runs WHERE rowid IN (
            SELECT rowid FROM {runs} WHERE {where} ORDER BY position DESC LIMIT :count)"""
        values = {**given, "low": low, "high": high, "count": count}
        (heads,) = await self._reader.read(lambda db: db.execute(sql, values).fetchone())
        return json.decode(f"[{heads or ''}]", type=list[RunSummary])

    async def get(self, run_id: str) -> tuple[str, str] | None:
        sql = "SELECT head, detail FROM runs WHERE id = ?"
        row = await self._reader.read(lambda db: db.execute(sql, (run_id,)).fetchone())
        return (row[0], row[1]) if row else None

    async def usage(self, query: UsageQuery) -> list[tuple[str | int, usage.Sums]]:
        group = query.group_by if query.group_by in ("key", "day") else "name"
        sums = ", ".join(f"sum({column})" for column in _SUMS)
        sql = f"""SELECT group_concat(row) FROM (
            SELECT json_array({group}, json_array({sums})) AS row FROM usage
            WHERE dimension = ? AND day BETWEEN ? AND ? AND key = coalesce(?, key)
            GROUP BY {group})"""
        values = (usage.dimension_for(query.group_by), *usage.days(query), query.key)
        found = await self._reader.read(lambda db: scalar(db, sql, *values))
        return json.decode(f"[{found or ''}]", type=list[tuple[str | int, usage.Sums]])


def _facet_ids(db: Connection, facets: list[records.Facet]) -> dict[records.Facet, int]:
    insert(db, "INSERT OR IGNORE INTO facets (key, source, outcome, model) VALUES {rows}", facets)
    sql = f"""SELECT json_group_array(json_array(column1, id))
        FROM (VALUES {",".join(["(?,?,?,?,?)"] * len(facets))}) CROSS JOIN facets
        ON (key, source, outcome, model) = (column2, column3, column4, column5)"""
    values = [value for index, facet in enumerate(facets) for value in (index, *facet)]
    return {facets[index]: id for index, id in json.decode(scalar(db, sql, *values))}


def _delete(db: Connection, table: str, select: str, *parameters: object) -> int:
    return db.execute(f"DELETE FROM {table} WHERE rowid IN ({select})", parameters).rowcount


def _sweep(db: Connection, first_day: int) -> None:
    db.execute("DELETE FROM usage WHERE day < ?", (first_day,))
    db.execute("DELETE FROM facets WHERE NOT EXISTS (SELECT 1 FROM runs WHERE facet = facets.id)")


def _shrink(db: Connection, max_bytes: int) -> bool:
    """Drop some of the oldest runs if the file is too full; or values, if they take half of it."""
    sql = """SELECT (page_count - freelist_count) * page_size, bytes
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size, entries_size"""
    used, entries = db.execute(sql).fetchone()
    if used <= max_bytes:
        return False

    def share(table: str) -> int:
        """About as many rows as are in excess, which may be a few large ones."""
        span = f"SELECT (SELECT max(rowid) FROM {table}) - (SELECT min(rowid) FROM {table})"
        return min(int((scalar(db, span) or 0) * (1 - max_bytes / used)) + 1, _PRUNE_ROWS)

    if entries > max_bytes / 2 and any(
        _delete(db, "entries", oldest, share("entries")) for oldest in _OLDEST_ENTRIES
    ):
        return True
    return _delete(db, "runs", _OLDEST_RUNS, records.END, share("runs")) > 0


def _give_back(db: Connection, max_bytes: int) -> bool:
    """Free pages are reused, so the file needs cutting only when its limit has been lowered."""
    sql = """SELECT freelist_count > 0 AND page_count * page_size > 1.1 * ?
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    if not scalar(db, sql, max_bytes):
        return False
    db.executescript("PRAGMA incremental_vacuum(500)")
    return True
