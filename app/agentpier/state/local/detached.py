"""Detached runs in SQLite. A run's holder is a process, which a file lock shows to be alive."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence

from msgspec import json

from agentpier.core.approvals import Approval, ApprovalQuery, Decision, StoredApproval
from agentpier.core.errors import StateUnavailable
from agentpier.core.journal import Spend
from agentpier.formats.codec import encode
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.detached import Bounds, Change, Load, Log, Tenure
from agentpier.state.local.database import Connection, Database, insert, scalar
from agentpier.state.local.holders import Holder
from agentpier.state.local.limits import LocalLedger
from agentpier.state.local.space import LocalSpace

_LOADS = """SELECT total(runs), total(bytes),
    total(runs) FILTER (WHERE key = ?1), total(bytes) FILTER (WHERE key = ?1) FROM detached_loads"""
_HELD = """SELECT json_group_array(detached.id) FROM json_each(?) AS claim CROSS JOIN detached
    ON detached.id = json_extract(value, '$[0]') AND fence = json_extract(value, '$[1]')
    WHERE holder = ?"""
_OTHER_HOLDERS = """SELECT json_group_array(holder) FROM (
    SELECT DISTINCT holder FROM detached WHERE holder < ?1
    UNION ALL SELECT DISTINCT holder FROM detached WHERE holder > ?1)"""
_DUE = "SELECT id FROM detached WHERE holder IS NULL AND due <= ?1 ORDER BY due LIMIT ?2"
_TAKE = f"""UPDATE detached SET holder = ?3, fence = fence + 1, due = NULL WHERE id IN ({_DUE})
    RETURNING id, key, fence, crashes, is_cancelled"""
# While a run is held, `due` is set only by a decision or a cancel, which letting go must not undo.
# Most checkpoints leave the row alone, and so write two pages and not five.
_ADVANCE = """UPDATE detached SET crashes = column2,
        bytes = (SELECT total(length(entry)) FROM detached_entries WHERE run_id = column1),
        holder = iif(column3 IS NULL, holder, NULL),
        due = coalesce(min(due, column3), due, column3)
    FROM (VALUES {rows})
    WHERE id = column1 AND (column3 IS NOT NULL OR crashes != column2 OR bytes = 0)"""
_CANCEL = """UPDATE detached SET is_cancelled = true, due = 0, holder = iif(?3, NULL, holder)
    WHERE id = ?1 AND key = coalesce(?2, key)"""
_ENTRIES = """SELECT CAST(group_concat(entry, char(10)) AS BLOB), count(*) FROM (
    SELECT entry FROM detached_entries WHERE (run_id, log) = (?, ?) AND position >= ?
    ORDER BY position LIMIT ?)"""
_OPEN = "decision IS NULL AND expires > :now"
_EXPIRED = b"null"


class LocalDetachedRuns:
    tenure_seconds = math.inf
    """A process that is only paused keeps its lock, and so its runs."""

    def __init__(
        self, database: Database, ledger: LocalLedger, space: LocalSpace, holder: Holder
    ) -> None:
        self._database = database
        self._ledger = ledger
        self._space = space
        self._holder = holder
        self._waiting: list[tuple[Change, asyncio.Future[bool | StateUnavailable]]] = []
        self._data_version = 0
        self._on_news: Callable[[str | None], None] = lambda run_id: None
        self._on_due: Callable[[], None] = lambda: None
        self.writer = BatchWriter("Detached runs", self._write_waiting, 0)

    @property
    def room(self) -> int:
        return self._space.max_bytes

    def listen(self, on_news: Callable[[str | None], None], on_due: Callable[[], None]) -> None:
        self._on_news, self._on_due = on_news, on_due

    async def add(self, first: Change, bounds: Bounds) -> None:
        tenure = first.tenure

        def job(db: Connection) -> None:
            row = (tenure.run_id, tenure.key, self._holder.enter(), tenure.fence)
            db.execute("INSERT INTO detached (id, key, holder, fence) VALUES (?, ?, ?, ?)", row)
            store_changes(db, [first])
            loads = [int(figure) for figure in db.execute(_LOADS, (tenure.key,)).fetchone()]
            bounds.check(tenure.key, Load(*loads[:2]), Load(*loads[2:]))

        await self._database.write(job)

    async def take(self, count: int) -> list[Tenure]:
        def look(db: Connection) -> tuple[int, list[str], bool]:
            holders = json.decode(scalar(db, _OTHER_HOLDERS, self._holder.name))
            dead = [name for name in holders if not self._holder.is_alive(name)]
            return scalar(db, "PRAGMA data_version"), dead, bool(scalar(db, _DUE, time.time(), 1))

        def job(db: Connection) -> list[Tenure]:
            for name in dead:
                db.execute("UPDATE detached SET holder = NULL, due = 0 WHERE holder = ?", (name,))
            rows = db.execute(_TAKE, (time.time(), count, self._holder.enter())).fetchall()
            return [
                Tenure(id, key, fence, crashes, bool(no)) for id, key, fence, crashes, no in rows
            ]

        version, dead, is_any_due = await self._database.read(look)
        if version != self._data_version:  # Another process has written to the file.
            self._data_version = version
            self._on_news(None)
        return await self._database.write(job) if dead or is_any_due else []

    async def renew(self, tenures: Sequence[Tenure]) -> list[bool]:
        held = await self._database.read(lambda db: self._held(db, tenures))
        return [tenure.run_id in held for tenure in tenures]

    async def write(self, change: Change) -> bool:
        """The changes that arrive during one transaction share the next."""
        self._waiting.append((change, written := asyncio.get_running_loop().create_future()))
        self.writer.hurry()
        if isinstance(outcome := await written, StateUnavailable):
            raise outcome
        return bool(outcome)

    async def read(self, run_id: str, log: Log, start: int, count: int) -> list[bytes] | None:
        def job(db: Connection) -> list[bytes] | None:
            joined, found = db.execute(_ENTRIES, (run_id, log, start, count)).fetchone()
            if found:
                return list(joined.split(b"\n"))
            return [] if scalar(db, "SELECT 1 FROM detached WHERE id = ?", run_id) else None

        return await self._database.read(job)

    async def count(self, key: str | None = None) -> int:
        loads = await self._database.read(lambda db: db.execute(_LOADS, (key,)).fetchone())
        return int(loads[0 if key is None else 2])

    async def keys(self) -> list[str]:
        sql = "SELECT json_group_array(key) FROM detached_loads"
        return json.decode(await self._database.read(lambda db: scalar(db, sql)), type=list[str])

    async def cancel(self, run_id: str, scope: str | None, *, ends_tenure: bool) -> bool:
        def job(db: Connection) -> bool:
            if is_found := db.execute(_CANCEL, (run_id, scope, ends_tenure)).rowcount:
                db.execute("DELETE FROM approvals WHERE run_id = ? AND decision IS NULL", (run_id,))
            return bool(is_found)

        return await self._make_due(job)

    async def approvals_of(self, run_id: str) -> list[StoredApproval]:
        def job(db: Connection) -> list[tuple[bytes, bytes | None]]:
            close = "UPDATE approvals SET decision = ? WHERE run_id = ? AND decision IS NULL"
            db.execute(f"{close} AND expires <= ?", (_EXPIRED, run_id, time.time()))
            sql = "SELECT approval, decision FROM approvals WHERE run_id = ?"
            return db.execute(sql, (run_id,)).fetchall()

        return [StoredApproval.read(*row) for row in await self._database.read(job)]

    async def approval(self, id: str) -> Approval | None:
        sql = f"SELECT approval FROM approvals WHERE id = :id AND {_OPEN}"
        values = {"id": id, "now": time.time()}
        row = await self._database.read(lambda db: db.execute(sql, values).fetchone())
        return json.decode(row[0], type=Approval) if row else None

    async def approvals(self, query: ApprovalQuery) -> tuple[list[Approval], int]:
        where = _OPEN
        if query.key is not None:
            where += " AND (key = :key OR profile IN (SELECT value FROM json_each(:profiles)))"
        if query.run_id is not None:
            where += " AND run_id = :run"
        sql = f"""SELECT group_concat(approval), (SELECT count(*) FROM approvals WHERE {where})
            FROM (SELECT approval FROM approvals WHERE {where} AND position > :cursor
                ORDER BY position LIMIT :limit + 1)"""
        values = {
            "now": time.time(),
            "key": query.key,
            "profiles": encode(query.profiles).decode(),
            "run": query.run_id,
            "cursor": query.cursor or "",
            "limit": query.limit,
        }
        found, total = await self._database.report(lambda db: db.execute(sql, values).fetchone())
        return json.decode(f"[{found or ''}]", type=list[Approval]), total

    async def decide(self, id: str, decision: Decision) -> bool:
        def job(db: Connection) -> bool:
            sql = (
                f"UPDATE approvals SET decision = :said WHERE id = :id AND {_OPEN} RETURNING run_id"
            )
            now = time.time()
            rows = db.execute(sql, {"said": encode(decision), "id": id, "now": now}).fetchall()
            for (run_id,) in rows:
                db.execute("UPDATE detached SET due = ? WHERE id = ?", (now, run_id))
            return bool(rows)

        return await self._make_due(job)

    async def aclose(self) -> None:
        await self.writer.aclose()

    async def _make_due(self, job: Callable[[Connection], bool]) -> bool:
        if is_due := await self._database.write(job):
            self._on_due()
        return is_due

    def _held(self, db: Connection, tenures: Sequence[Tenure]) -> set[str]:
        claims = encode([(tenure.run_id, tenure.fence) for tenure in tenures]).decode()
        return set(json.decode(scalar(db, _HELD, claims, self._holder.name)))

    async def _write_waiting(self) -> None:
        batch, self._waiting = self._waiting, []
        changes, held = [change for change, _ in batch], set[str]()

        def job(db: Connection) -> list[Spend]:
            held.update(self._held(db, [change.tenure for change in changes]))
            allowed = [change for change in changes if change.tenure.run_id in held]
            store_changes(db, allowed)
            return [spend for change in allowed for spend in change.spent]

        try:
            if batch:
                await self._ledger.save_spend_of(job)
        except Exception as error:
            for _, written in batch:
                if not written.done():
                    written.set_result(StateUnavailable(str(error), retry_after=1))
            raise
        for change, written in batch:
            if not written.done():
                written.set_result(change.tenure.run_id in held)
            if change.is_news:
                self._on_news(change.tenure.run_id)
            if change.wake_at is not None:
                self._on_due()


def store_changes(db: Connection, changes: list[Change]) -> None:
    entries = [(c.tenure.run_id, *entry) for c in changes for entry in c.entries]
    insert(db, "INSERT OR IGNORE INTO detached_entries VALUES {rows}", entries)
    asked = [
        (a.id, a.run_id, a.key, a.profile, a.position, a.expires_at, None, encode(a))
        for change in changes
        for a in change.asked
    ]
    insert(db, "INSERT OR IGNORE INTO approvals VALUES {rows}", asked)
    withdrawn = [(id,) for change in changes for id in change.withdrawn]
    insert(db, "DELETE FROM approvals WHERE id IN (VALUES {rows})", withdrawn)
    insert(db, _ADVANCE, [(c.tenure.run_id, c.crashes, c.wake_at) for c in changes])
    ended = [(change.tenure.run_id,) for change in changes if change.is_last]
    insert(db, "DELETE FROM detached WHERE id IN (VALUES {rows})", ended)
