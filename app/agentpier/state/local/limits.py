"""Rates and holds in memory, which one event loop makes atomic; spend in the file as well."""

import asyncio
import fcntl
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import json

from agentpier.core.errors import StateUnavailable
from agentpier.core.journal import Spend
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.buckets import allowance
from agentpier.state.interface import Allowance, Demand, Hold, Standing
from agentpier.state.local.database import Connection, Database, insert, scalar

_UNLOCK_DELAY = 0.1
_LOCK_NAME = "budgets.lock"
ADD_SPEND = """INSERT INTO spend VALUES {rows}
    ON CONFLICT DO UPDATE SET amount = amount + excluded.amount"""
_ALL_SPEND = """SELECT json_group_array(json_array(account, period, amount)) FROM (
    SELECT account, period, sum(amount) AS amount
    FROM (SELECT * FROM spend UNION ALL SELECT * FROM spend_elsewhere) GROUP BY account, period)"""

_Cell = tuple[str, str]


class LocalRates:
    def __init__(self) -> None:
        self._used: dict[str, tuple[float, float]] = {}

    async def take(self, name: str, amount: int, per_minute: int) -> Allowance:
        used = self._add(name, 0, per_minute)
        if granted := used + amount <= per_minute:
            used = self._add(name, amount, per_minute)
        return allowance(granted, used, amount, per_minute)

    async def adjust(self, name: str, amount: int, per_minute: int) -> None:
        self._add(name, amount, per_minute)

    def _add(self, name: str, amount: int, per_minute: int) -> float:
        now = time.monotonic()
        used, then = self._used.get(name, (0, now))
        used = max(max(used - (now - then) * per_minute / 60, 0) + amount, 0)
        self._used[name] = (used, now)
        return used


class LocalLedger:
    """Another process on the same file cannot see these holds, so only one at a time holds money.

    It keeps a lock from its first hold until all are released and their spend is saved. History's
    writer saves the spend, with the runs that made it.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: defaultdict[str, int] = defaultdict(int)
        self._spent: Counter[_Cell] = Counter()
        """Less what is unsaved."""
        self._unsaved: Counter[_Cell] = Counter()
        self._version: tuple[Connection, int] | None = None
        self._lock: int | None = None
        self._asking = 0
        self._saving = asyncio.Lock()
        # Looking each second is also how an idle server notices that the file was deleted.
        self.writer = BatchWriter("Spend", self._refresh, _UNLOCK_DELAY, idle=1)
        self.saver = self.writer
        """The writer that calls `save_with`."""
        self.on_spend: Callable[[], None] = lambda: None

    async def hold(self, account: str, demand: Demand) -> Hold:
        spent = 0
        if period := demand.period:
            if self._lock is None or self.writer.problem or self.saver.problem:
                await self._take_turn()
            spent = self._spent.get((account, period), 0) + self._unsaved.get((account, period), 0)
        held = self._held[account]
        free = demand.limit - spent - held
        amount = min(max(free // 4, demand.least), demand.most) if free >= demand.least else 0
        self._held[account] = held + amount
        return Hold("", account, amount, Standing(spent, held))

    def spend(self, account: str, periods: Iterable[str], amount: int) -> None:
        for period in periods:
            self._unsaved[account, period] += amount
        self.on_spend()

    async def release(self, hold: Hold) -> None:
        self._held[hold.account] -= hold.amount
        if self._lock is not None:
            self.writer.nudge()

    async def standing(self, account: str, period: str | None) -> Standing:
        if period and (self._unsaved or self.saver.problem):
            await self.saver.commit()
        if period and (self._lock is None or self.writer.problem):
            await self.writer.commit()
        cell = (account, period or "")
        return Standing(self._spent[cell] + self._unsaved[cell], self._held[account])

    async def save_with(self, job: Callable[[Connection], None] | None) -> None:
        """Save the spend so far and do `job`, in one transaction."""

        def both(db: Connection) -> None:
            insert(db, ADD_SPEND, [(*cell, amount) for cell, amount in batch.items()])
            if job:
                job(db)

        if self._unsaved or job:
            async with self._saving:
                batch = self._unsaved.copy()
                await self._database.write(both)
                self._spent.update(batch)
                self._unsaved -= batch
        if self._lock is not None:
            self.writer.nudge()

    async def save_spend_of(self, job: Callable[[Connection], Iterable[Spend]]) -> None:
        """Do `job` and count the spend that it returns, in one transaction."""

        def both(db: Connection) -> Counter[_Cell]:
            cells: Counter[_Cell] = Counter()
            for spend in job(db):
                cells.update({(spend.account, period): spend.amount for period in spend.periods})
            insert(db, ADD_SPEND, [(*cell, amount) for cell, amount in cells.items()])
            return cells

        async with self._saving:
            self._spent.update(await self._database.write(both))

    async def aclose(self) -> None:
        await self.writer.aclose()
        self._unlock()

    async def _take_turn(self) -> None:
        self._asking += 1
        try:
            # A restart would forget spend that cannot be saved, so budgets wait for the file.
            if self.saver.problem:
                await self.saver.commit()
            await self.writer.commit()
        finally:
            self._asking -= 1
            self.writer.nudge()
        if self._lock is None:
            raise StateUnavailable(
                "Another gateway process is spending budgets from the same AP_DATA_DIR. "
                "To run several at once, set AP_VALKEY_URL.",
                retry_after=1,
            )

    async def _refresh(self) -> None:
        async with self._saving:
            before = self._version
            self._lock, saved = await self._database.read(self._catch_up)
            if saved is not None:
                is_new_file = before and self._version and before[0] is not self._version[0]
                if is_new_file and (not_rescued := self._spent - saved):
                    self._unsaved += not_rescued
                    self.saver.nudge()
                self._spent = saved
        if not (self._asking or self._unsaved or any(self._held.values())):
            self._unlock()
            await self._database.settle()

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _catch_up(self, db: Connection) -> tuple[int | None, Counter[_Cell] | None]:
        """The lock if it is wanted and free, and all spend if another process may have added."""
        lock = self._lock
        if lock is None and self._asking:
            lock = try_lock(self._database.path.with_name(_LOCK_NAME))
        try:
            if (version := (db, scalar(db, "PRAGMA data_version"))) == self._version:
                return lock, None
            rows = json.decode(scalar(db, _ALL_SPEND))
        except BaseException:
            if lock is not None and self._lock is None:
                os.close(lock)
            raise
        self._version = version
        return lock, Counter({(account, period): amount for account, period, amount in rows})


def try_lock(path: Path) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor
