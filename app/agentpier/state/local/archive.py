"""Finished runs and their daily sums, in SQLite.

Each query returns its rows as one JSON value: every row fetched by itself would wait for the GIL.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import json

from agentpier.core.run import RunSummary
from agentpier.state import records, usage
from agentpier.state.archive import Batch
from agentpier.state.interface import RunQuery
from agentpier.state.local.database import Connection, Database, insert, scalar
from agentpier.state.local.holders import Holder
from agentpier.state.local.limits import LocalLedger
from agentpier.state.local.space import ADD_USAGE, RUN_OVERHEAD, LocalSpace
from agentpier.state.usage_report import Stored

_ADD_FACETS = """INSERT INTO facets (key, source, outcome, model, bytes) VALUES {rows}
    ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes"""
_USER = "json_extract(CAST(head AS TEXT), '$.user')"
_SERVED = "json_extract(CAST(head AS TEXT), '$.served_model')"
_SERVED_OR_NONE = f"ifnull({_SERVED}, '')"
# It jumps through the index from each of a user's served models to the next.
_USERS_MODELS = f"""WITH RECURSIVE models (name) AS (VALUES ('') UNION ALL
    SELECT (SELECT {_SERVED_OR_NONE} FROM runs INDEXED BY runs_by_user
        WHERE {_USER} = :user AND {_SERVED_OR_NONE} > name ORDER BY 1 LIMIT 1)
    FROM models WHERE name IS NOT NULL) SELECT name FROM models"""
_DAY_OF_PERIOD = f"strftime('%s', period) / {usage.DAY}"
_USAGE_SPAN = f"""SELECT min(day), max(day) FROM (
    SELECT min(day) AS day FROM usage WHERE dimension = 'model' UNION ALL
    SELECT max(day) FROM usage WHERE dimension = 'model' UNION ALL
    SELECT {_DAY_OF_PERIOD} FROM (SELECT DISTINCT period FROM shared_spend)
    WHERE period GLOB '????-??-??')"""
# `printf` takes a third of the time that `json_array` does.
_USAGE = """SELECT day, '[' || group_concat(printf('[[%s,%s],[%d,%d,%d,%d,%!.17g,%d,%d]]',
        json_quote(key), json_quote(name), runs, errors, input, output, usd, priced, unpriced
    )) || ']' FROM usage
    WHERE dimension = :dimension AND day BETWEEN :first AND :last AND key = coalesce(:key, key)
    GROUP BY day"""
# Of the time that the gateway spent on Valkey, the file knows what each key spent each day.
_ELSEWHERE = f"""SELECT {_DAY_OF_PERIOD}, json_group_array(json_array(
        json_array(substr(account, 5), '{usage.OTHER}'), json_array(0, 0, 0, 0, amount / 1e9)))
    FROM spend_elsewhere WHERE account GLOB 'usd:*' AND period GLOB '????-??-??'
        AND period BETWEEN date(:first * {usage.DAY}, 'unixepoch')
            AND date(:last * {usage.DAY}, 'unixepoch')
    GROUP BY period"""


class LocalArchive:
    def __init__(
        self, database: Database, ledger: LocalLedger, space: LocalSpace, holder: Holder
    ) -> None:
        self.holder = holder.name
        self._holder = holder
        self._database = database
        self._ledger = ledger
        self._space = space

    @property
    def room(self) -> int:
        return self._space.max_bytes

    def limit(self, max_bytes: int) -> None:
        self._space.max_bytes = max_bytes

    async def store(self, batch: Batch) -> None:
        """Spend is saved in the same transaction, so that no crash can part it from its runs."""

        def store(db: Connection) -> None:
            self._holder.enter()
            store_batch(db, batch)

        self._space.expect(sum([record.size for record in batch.records]))
        await self._ledger.save_with(store if batch.records or batch.cells else None)

    async def living(self, holders: set[str]) -> set[str]:
        return await self._database.read(lambda _: set(filter(self._holder.is_alive, holders)))

    async def prune(self, before: float, first_day: int) -> bool:
        return await self._space.prune(before, first_day)

    async def page(self, query: RunQuery, count: int) -> list[RunSummary]:
        low, high = records.bounds(query)
        given = {"key": query.key, "source": query.source}
        tests = [f"{name} = :{name}" for name, value in given.items() if value is not None]
        if query.outcome is not None:
            given["outcome"], given["also"] = records.outcomes(query.outcome)
            tests.append("outcome IN (:outcome, :also)")
        runs, where = "runs", "position >= :low AND position < :high"
        if query.model is not None:
            given |= {"model": query.model, "unserved": records.unserved(query.model)}
            tests.append("model IN (:model, :unserved)")
            where += " AND model = :model"
        index, names = "facet", records.names_in(query)
        if query.user is not None:
            served = _USERS_MODELS if query.served_model is None else ":served_model"
            index, where = (
                "user",
                f"{where} AND {_USER} = :user AND {_SERVED_OR_NONE} IN ({served})",
            )
        elif query.served_model is not None:
            index, where = "served_model", f"{where} AND {_SERVED} = :served_model"
        if tests or names:
            runs += f" INDEXED BY runs_by_{index}"
            where += f" AND facet IN (SELECT id FROM facets WHERE {' AND '.join(tests) or 'true'})"
        sql = f"""SELECT group_concat(head) FROM runs WHERE rowid IN (
            SELECT rowid FROM {runs} WHERE {where} ORDER BY position DESC LIMIT :count)"""
        values = {**given, **names, "low": low, "high": high, "count": count}
        (heads,) = await self._database.report(lambda db: db.execute(sql, values).fetchone())
        return json.decode(f"[{heads or ''}]", type=list[RunSummary])

    async def get(self, run_id: str) -> tuple[str, str] | None:
        sql = "SELECT CAST(head AS TEXT), CAST(detail AS TEXT) FROM runs WHERE id = ?"
        row = await self._database.report(lambda db: db.execute(sql, (run_id,)).fetchone())
        return (row[0], row[1]) if row else None

    async def usage_days(self, first: int, last: int) -> list[int]:
        low, high = await self._database.report(lambda db: db.execute(_USAGE_SPAN).fetchone())
        return [] if low is None else list(range(max(low, first), min(high, last) + 1))

    async def usage(
        self, days: Sequence[int], dimensions: Sequence[str], key: str | None
    ) -> Stored:
        def read(db: Connection) -> Stored:
            stored: Stored = defaultdict(list)
            db.execute("BEGIN")  # Every dimension must show the same runs.
            for dimension in dimensions:
                terms = {"dimension": dimension, "first": days[0], "last": days[-1], "key": key}
                for sql in (_USAGE, _ELSEWHERE) if dimension in usage.DIMENSIONS else (_USAGE,):
                    for day, cells in db.execute(sql, terms):
                        stored[day, dimension].append(cells)
            return stored

        return await self._database.report(read)


def store_batch(db: Connection, batch: Batch) -> None:
    replaced = [(record.id,) for record in batch.records if record.replaces]
    insert(db, "DELETE FROM runs WHERE id IN (VALUES {rows})", replaced)
    if batch.records:
        sizes: defaultdict[records.Facet, int] = defaultdict(int)
        for record in batch.records:
            sizes[record.facet] += record.size + RUN_OVERHEAD
        insert(db, _ADD_FACETS, [(*facet, size) for facet, size in sizes.items()])
        ids = _facet_ids(db, list(sizes))
        rows = [(r.id, r.position, ids[r.facet], r.model, r.head, r.detail) for r in batch.records]
        insert(db, "INSERT INTO runs VALUES {rows}", rows)
    tables = (batch.cells, *batch.fenced_cells.values())
    cells = [(*cell, *sums) for table in tables for cell, sums in table.items()]
    insert(db, ADD_USAGE.format("VALUES {rows}"), cells)


def _facet_ids(db: Connection, facets: list[records.Facet]) -> dict[records.Facet, int]:
    sql = f"""SELECT json_group_array(json_array(column1, id))
        FROM (VALUES {",".join(["(?,?,?,?,?)"] * len(facets))}) CROSS JOIN facets
        ON (key, source, outcome, model) = (column2, column3, column4, column5)"""
    values = [value for index, facet in enumerate(facets) for value in (index, *facet)]
    return {facets[index]: id for index, id in json.decode(scalar(db, sql, *values))}
