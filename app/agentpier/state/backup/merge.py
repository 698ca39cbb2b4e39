"""Adds to a store what a backup has and it lacks. Any step can be cut off and done again."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import json

from agentpier.core.run import RunSummary
from agentpier.state.backup.contents import (
    BATCH_BYTES,
    BATCH_ROWS,
    LOGS,
    RestoreTarget,
    RunAtRest,
    StoredValue,
)
from agentpier.state.detached import Tenure
from agentpier.state.durable import POLL_SECONDS
from agentpier.state.local import origins
from agentpier.state.local.database import Connection, scalar
from agentpier.state.records import is_unfinished, restored

_RUNS = """SELECT runs.id, position, key, source, outcome, facets.model,
    CAST(head AS BLOB), CAST(detail AS BLOB) FROM runs CROSS JOIN facets ON facets.id = facet"""
# A ticket or a link works once, and the store may have used it up.
_VALUES = """SELECT key, expires, owner, kind, value FROM entries
    WHERE expires > ? AND key NOT GLOB 'ticket:*' AND key NOT GLOB 'sign_in:*'"""
_DETACHED = """SELECT id, key, fence, crashes, is_cancelled, iif(holder IS NULL, due, 0)
    FROM detached"""
_ENTRIES = "SELECT entry FROM detached_entries WHERE (run_id, log) = (?, ?) ORDER BY position"


def has_ended(head: bytes) -> bool:
    return not is_unfinished(json.decode(head, type=RunSummary))


class Merge:
    def __init__(self, backup: Connection, target: RestoreTarget) -> None:
        self.added: Counter[str] = Counter()
        self._backup = backup
        self._target = target

    async def add_sums(self) -> None:
        async def read(job: Callable[[Connection], Any]) -> Any:
            return job(self._backup)

        for rows in self._batches("SELECT * FROM shared_spend"):
            await self._target.add_seen(rows)
        own = await self._target.origins()
        await origins.carry_spend(read, self._target, own)
        await origins.carry_usage(read, self._target, own)

    async def add_runs(self) -> None:
        """A detached run comes last, since it needs its record and values as soon as it wakes."""
        ended_there = set[str]()
        for rows in self._batches("SELECT id FROM detached"):
            heads = await self._target.heads([id for (id,) in rows])
            ended_there |= {id for id, head in heads.items() if has_ended(head)}
        for id in await self._target.detached_ids():
            if self._has_ended_here(id):
                await self._target.drop_detached(id)
        for rows in self._batches(_VALUES, time.time()):
            values = [StoredValue(*row) for row in rows]
            self.added["values"] += await self._target.add_values(values)
        for rows in self._batches(_RUNS):
            await self._add_history(rows)
        for id, *rest in self._backup.execute(_DETACHED):
            if id not in ended_there:
                self.added["detached"] += await self._target.put_detached(self._at_rest(id, *rest))

    async def _add_history(self, rows: list[origins.Row]) -> None:
        there = await self._target.heads([row[0] for row in rows])
        runs = [
            restored(place, tuple(facet), head, detail, replaces=id in there)
            for id, place, *facet, head, detail in rows
            if id not in there or _is_further(head, there[id])
        ]
        if runs:
            await self._target.add_runs(runs)
            self.added["runs"] += len(runs)

    def _has_ended_here(self, id: str) -> bool:
        head = scalar(self._backup, "SELECT CAST(head AS BLOB) FROM runs WHERE id = ?", id)
        is_detached = scalar(self._backup, "SELECT 1 FROM detached WHERE id = ?", id)
        return bool(head) and has_ended(head) and not is_detached

    def _at_rest(
        self, id: str, key: str, fence: int, crashes: int, is_cancelled: int, due: float | None
    ) -> RunAtRest:
        db = self._backup
        logs = [[entry for (entry,) in db.execute(_ENTRIES, (id, log))] for log in LOGS]
        asked = db.execute("SELECT approval, decision FROM approvals WHERE run_id = ?", (id,))
        # A server that is running must first have heard of the run's key.
        due = max(due or 0, time.time() + 2 * POLL_SECONDS)
        tenure = Tenure(id, key, fence, crashes, bool(is_cancelled))
        return RunAtRest(tenure, due, logs, asked.fetchall())

    def _batches(self, sql: str, *terms: object) -> Iterator[list[origins.Row]]:
        """A row's content is its last column."""
        rows, size = [], 0
        for row in self._backup.execute(sql, terms):
            rows.append(row)
            size += len(row[-1]) if isinstance(row[-1], bytes) else 0
            if len(rows) == BATCH_ROWS or size > BATCH_BYTES:
                yield rows
                rows, size = [], 0
        if rows:
            yield rows


def _is_further(head: bytes, other: bytes) -> bool:
    """The store's record must be the one that its usage sums have counted."""
    if head == other or has_ended(other):
        return False
    ours, theirs = (json.decode(each, type=RunSummary).duration_ms or 0 for each in (head, other))
    return has_ended(head) or ours > theirs
