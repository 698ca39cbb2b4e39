"""One key's money: what a call sets aside before it starts, and how calls wait for it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager

from agentpier.config.schema import KeyConfig
from agentpier.core.context import Count
from agentpier.core.errors import Forbidden, RateLimited
from agentpier.core.journal import Spend
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.core.request import Request, SingleRequest
from agentpier.core.tasks import TaskRequest
from agentpier.providers.task_costs import is_priced
from agentpier.runs.claim import Claim
from agentpier.runs.cost_bound import to_nanos, to_usd, unpriced_extra
from agentpier.runs.known_prompts import KnownPrompts
from agentpier.state.interface import Demand, Hold, Standing, State
from agentpier.state.periods import period_names, periods_of, today

STALL_SECONDS = 10.0
"""A new run gives up its wait when none of its key's calls has ended for this long."""
WAIT_SECONDS = 30.0
UNDER_WAY_WAIT_SECONDS = 300.0
"""A run that is under way cannot simply be sent again, so it waits much longer."""

_POLL_SECONDS = 0.025


class Budget:
    def __init__(self, state: State, name: str) -> None:
        self._state = state
        self._name = name
        self._account = f"usd:{name}"
        self.known = KnownPrompts()
        self._line = asyncio.Lock()
        self._waiting = 0
        self._spent_seen = 0
        self._moved_at = 0.0

    async def balance(self, key: KeyConfig) -> Json:
        money = await self._standing(key)
        left = None
        if key.budget_usd is not None:
            left = to_usd(max(to_nanos(key.budget_usd) - money.spent - money.held, 0))
        return {
            "budget_usd": key.budget_usd,
            "budget_period": key.budget_period,
            "spent_usd": to_usd(money.spent),
            "reserved_usd": to_usd(money.held),
            "remaining_usd": left,
            "resets_at": period_of(key)[1],
        }

    def claim(
        self, model: ModelInfo, request: Request | SingleRequest, count: Count | None
    ) -> Claim:
        if not (model.rates or (type(request) is TaskRequest and is_priced(model, request.extent))):
            raise Forbidden(
                f"The key `{self._name}` has a budget, and the price of `{model.name}` is not "
                "known. Add it under `prices:` in the gateway's config.",
                code="model_not_priced",
                param="model",
            )
        if field := unpriced_extra(model, request):
            raise Forbidden(
                f"The key `{self._name}` has a budget, and the price of this `{field}` is not "
                f"known for `{model.name}`. Leave `{field}` out.",
                code="model_not_priced",
                param=field,
            )
        return Claim(model, request, count)

    async def reserve(self, key: KeyConfig, claim: Claim, *, is_under_way: bool) -> None:
        """Set `claim.hold`, which the caller must release even if this raises."""
        if not (most := claim.bound.most):
            return
        # Asked like this, the ledger gives a quarter of what is free at most.
        hold = claim.hold = await self._hold(key, 1, most)
        free = to_nanos(key.budget_usd or 0) - hold.before.spent - hold.before.held
        # Only a call that is too small to keep the others waiting may pass them.
        if hold.amount == most and (not self._waiting or most * 32 <= free):
            return
        await self.release(claim)
        self._waiting += 1
        try:
            await claim.recall(self.known)
            await claim.count_if_it_matters(free)
            if (left := free + hold.before.held) < claim.bound.least:
                raise self._used_up(key, claim, left)
            async with asyncio.timeout(UNDER_WAY_WAIT_SECONDS if is_under_way else WAIT_SECONDS):
                await self._wait_for_share(key, claim, is_under_way)
        except TimeoutError:
            raise RateLimited(
                f"The running calls of the key `{self._name}` have reserved what is left of its "
                f"budget of ${key.budget_usd:.6g}. Try again when they end.",
                code="insufficient_quota",
                retry_after=1,
            ) from None
        finally:
            self._waiting -= 1

    def spend(self, usd: float) -> None:
        self._state.ledger.spend(self._account, period_names(today()), to_nanos(usd))

    def spending(self, usd: float) -> Spend:
        """The same, for a detached run to store by itself."""
        return Spend(self._account, period_names(today()), to_nanos(usd))

    async def release(self, claim: Claim) -> None:
        hold, claim.hold = claim.hold, None
        if hold and hold.amount:
            await self._state.ledger.release(hold)

    async def _wait_for_share(self, key: KeyConfig, claim: Claim, is_under_way: bool) -> None:
        """First come, first served. Only the first in line asks the store."""
        arrived = time.monotonic()
        async with self._line, self._turn_among_replicas():
            while True:
                money = await self._standing(key)
                left = to_nanos(key.budget_usd or 0) - money.spent
                await claim.count_if_it_matters(left - money.held)
                if left < claim.bound.least:
                    raise self._used_up(key, claim, left)
                is_alone = not money.held and self._waiting == 1
                if share := claim.share(left, money.held, is_alone=is_alone):
                    claim.hold = await self._hold(key, share, share)
                    if claim.hold.amount:
                        return
                now = time.monotonic()
                if money.spent != self._spent_seen:
                    self._spent_seen, self._moved_at = money.spent, now
                if not is_under_way and now - max(arrived, self._moved_at) > STALL_SECONDS:
                    raise TimeoutError
                await asyncio.sleep(_POLL_SECONDS)

    @asynccontextmanager
    async def _turn_among_replicas(self) -> AsyncIterator[None]:
        """The way to the turn is through `next`, so no replica can take it twice in a row."""
        async with AsyncExitStack() as stack:
            async with self._locked("next"):
                await stack.enter_async_context(self._locked("turn"))
            yield

    @asynccontextmanager
    async def _locked(self, lock: str) -> AsyncIterator[None]:
        ledger = self._state.ledger
        while True:
            if (hold := await ledger.hold(f"{lock}:{self._name}", Demand(1))).amount:
                break
            await asyncio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            await ledger.release(hold)

    def _hold(self, key: KeyConfig, least: int, most: int) -> Awaitable[Hold]:
        period, _ = periods_of(today())[key.budget_period]
        demand = Demand(to_nanos(key.budget_usd or 0), least, most, period)
        return self._state.ledger.hold(self._account, demand)

    async def _standing(self, key: KeyConfig) -> Standing:
        return await self._state.ledger.standing(self._account, period_of(key)[0])

    def _used_up(self, key: KeyConfig, claim: Claim, left: int) -> RateLimited:
        advice = " even with the shortest answer. Shorten the prompt"
        return RateLimited(
            f"The key `{self._name}` has ${to_usd(max(left, 0)):.6g} left of its budget of "
            f"${key.budget_usd:.6g} (`budget_period: {key.budget_period}`), and this call can "
            f"cost ${to_usd(claim.bound.least):.6g}"
            f"{advice if claim.bound.longest else '. Send less at a time'}, or ask for a higher "
            "`budget_usd`.",
            code="insufficient_quota",
        )


def period_of(key: KeyConfig) -> tuple[str, int | None]:
    """The name of the period that the key's budget is in now, and when that ends."""
    return periods_of(today())[key.budget_period]
