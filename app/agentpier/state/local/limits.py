"""Rates and holds in memory, which one event loop makes atomic; spend in the file as well."""

import fcntl
import os
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from agentpier.core.errors import StateUnavailable
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.buckets import allowance
from agentpier.state.interface import Allowance, Demand, Hold, Standing
from agentpier.state.local.database import Connection, Database, insert, scalar

_WRITE_DELAY = 0.1
_LOCK_NAME = "budgets.lock"
_ADD_SPEND = """INSERT INTO spend VALUES {rows}
    ON CONFLICT DO UPDATE SET amount = amount + excluded.amount"""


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

    It keeps a lock from its first hold until all are released and their spend is saved.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: Counter[str] = Counter()
        self._spent: Counter[tuple[str, str]] = Counter()
        self._unsaved: Counter[tuple[str, str]] = Counter()
        self._version: int | None = None
        self._lock: int | None = None
        self._asking = 0
        self.writer = BatchWriter("Spend", self._write, _WRITE_DELAY)

    async def hold(self, account: str, demand: Demand) -> Hold:
        self._asking += bool(demand.period)
        try:
            before = await self.standing(account, demand.period)
        finally:
            self._asking -= bool(demand.period)
            self._unlock_soon()
        if demand.period and self._lock is None:
            raise StateUnavailable(
                "Another gateway process is spending budgets from the same AP_DATA_DIR. "
                "To run several at once, set AP_VALKEY_URL.",
                retry_after=1,
            )
        free = demand.limit - before.spent - before.held
        amount = 0
        if free >= (demand.enough if before.held else demand.least):
            amount = min(max(free // 4, demand.enough), demand.most, free)
        self._held[account] += amount
        return Hold("", account, amount, before)

    def spend(self, account: str, periods: Iterable[str], amount: int) -> None:
        for period in periods:
            self._spent[account, period] += amount
            self._unsaved[account, period] += amount
        self.writer.nudge()

    async def release(self, hold: Hold) -> None:
        self._held[hold.account] -= hold.amount
        self._unlock_soon()

    async def standing(self, account: str, period: str | None) -> Standing:
        # Spend that cannot be saved would be forgotten by a restart, so budgets wait for the file.
        if period and (self.writer.problem or self._lock is None):
            await self.writer.commit()
        return Standing(self._spent[account, period or ""], self._held[account])

    def _unlock_soon(self) -> None:
        if self._lock is not None:
            self.writer.nudge()

    async def _write(self) -> None:
        if self._lock is None:
            self._lock, saved = await self._database.read(self._catch_up)
            if saved is not None:
                self._spent = saved + self._unsaved
        if batch := self._unsaved.copy():
            rows = [(*cell, amount) for cell, amount in batch.items()]
            await self._database.write(lambda db: insert(db, _ADD_SPEND, rows))
            self._unsaved -= batch
        if self._lock is not None and not (self._asking or self._unsaved or +self._held):
            os.close(self._lock)
            self._lock = None

    def _catch_up(self, db: Connection) -> tuple[int | None, Counter[tuple[str, str]] | None]:
        """The lock if it is wanted and free, and all spend if another process may have added."""
        lock = _try_lock(self._database.path.with_name(_LOCK_NAME)) if self._asking else None
        try:
            if (version := scalar(db, "PRAGMA data_version")) == self._version:
                return lock, None
            rows = db.execute("SELECT account, period, amount FROM spend").fetchall()
        except BaseException:
            if lock is not None:
                os.close(lock)
            raise
        self._version = version
        return lock, Counter({(account, period): amount for account, period, amount in rows})


def _try_lock(path: Path) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor
