"""Tells the webhooks when a key has spent 80% and 100% of its budget, once each in a period."""

import asyncio
import time

from agentpier.config.schema import KeyConfig
from agentpier.runs.budget import Budget, period_of
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.interface import State
from agentpier.telemetry.notices import BudgetReached
from agentpier.telemetry.webhooks import Webhooks

ALERTS = "budget_alerts"
DELAY = 0.25
"""However many calls a key makes, its spend is looked at this often at most."""
_WARNING, _SPENT = 80, 100
_SENDING, _SENT = b"sending", b"sent"
_SENDING_SECONDS = 60
"""After this, an alert that its process did not live to hand over can be claimed again."""
_SPARE_SECONDS = 86_400


class BudgetAlerts:
    def __init__(self, state: State, webhooks: Webhooks) -> None:
        self._state = state
        self._webhooks = webhooks
        self._due: dict[str, KeyConfig] = {}
        self._refused: set[str] = set()
        self._told: dict[tuple[str, int], str] = {}
        """The id of the last notice for each key and percentage."""
        self._writer = BatchWriter("Budget alerts", self._look, DELAY)

    def look_at(self, name: str, key: KeyConfig, *, was_refused: bool = False) -> None:
        """Call this when a key has spent, or has been refused a call for lack of money."""
        if key.budget_usd and self._webhooks.wants("key.budget.reached"):
            self._due[name] = key
            if was_refused:
                self._refused.add(name)
            self._writer.nudge()

    async def aclose(self) -> None:
        await self._writer.aclose()

    async def _look(self) -> None:
        due, refused, self._due, self._refused = self._due, self._refused, {}, set()
        try:
            await asyncio.gather(*(self._check(n, key, n in refused) for n, key in due.items()))
        except Exception:
            self._due, self._refused = due | self._due, refused | self._refused
            raise

    async def _check(self, name: str, key: KeyConfig, was_refused: bool) -> None:
        budget, (period, end) = key.budget_usd or 0, period_of(key)
        spent = (await Budget(self._state, name).balance(key))["spent_usd"]
        if (percent := round(100 * spent / budget, 6)) < _WARNING:
            return
        # A call must fit in what is left, so most budgets are used up a little short of 100%.
        for level in (_WARNING, _SPENT) if was_refused or percent >= _SPENT else (_WARNING,):
            notice = BudgetReached(name, level, spent, budget, key.budget_period, period)
            if self._told.get((name, level)) != notice.id and await self._tell(notice, end):
                self._told[name, level] = notice.id

    async def _tell(self, notice: BudgetReached, period_end: float | None) -> bool:
        """False while another replica is at it."""
        records, id = self._state.records, notice.id
        if not await records.put(ALERTS, id, _SENDING, expected=None, ttl=_SENDING_SECONDS):
            return await records.get(ALERTS, id) == _SENT
        await self._webhooks.send_durably(notice)
        ttl = period_end and period_end - time.time() + _SPARE_SECONDS
        await records.put(ALERTS, id, _SENT, expected=_SENDING, ttl=ttl)
        return True
