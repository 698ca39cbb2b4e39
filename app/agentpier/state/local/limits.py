"""Rates and holds in memory, which one event loop makes atomic; spend in the file as well."""

import time
from collections import Counter
from collections.abc import Iterable

from agentpier.state.buckets import allowance
from agentpier.state.interface import Allowance, Demand, Hold, Standing
from agentpier.state.local.database import Database, insert
from agentpier.state.pump import Pump

_WRITE_DELAY = 0.1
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
    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: Counter[str] = Counter()
        self._spent: Counter[tuple[str, str | None]] = Counter()
        self._unsaved: Counter[tuple[str, str]] = Counter()
        self._is_loaded = False
        self.pump = Pump("Spend", self._write, _WRITE_DELAY)

    async def hold(self, account: str, demand: Demand) -> Hold:
        before = await self.standing(account, demand.period)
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
        self.pump.nudge()

    async def release(self, hold: Hold) -> None:
        self._held[hold.account] -= hold.amount

    async def standing(self, account: str, period: str | None) -> Standing:
        # Spend that cannot be saved would be forgotten by a restart, so budgets wait for the file.
        if period and (self.pump.problem or not self._is_loaded):
            await self.pump.commit()
        return Standing(self._spent[account, period], self._held[account])

    async def _write(self) -> None:
        if not self._is_loaded:
            sql = "SELECT account, period, amount FROM spend"
            saved = await self._database.read(lambda db: db.execute(sql).fetchall())
            self._spent.update({(account, period): amount for account, period, amount in saved})
            self._is_loaded = True
        if batch := self._unsaved.copy():
            rows = [(*cell, amount) for cell, amount in batch.items()]
            await self._database.write(lambda db: insert(db, _ADD_SPEND, rows))
            self._unsaved -= batch
