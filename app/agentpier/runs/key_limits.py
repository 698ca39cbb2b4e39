"""A key's limits: requests and tokens a minute, runs at once, and a budget."""

import datetime
import functools
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from agentpier.config.schema import KeyConfig
from agentpier.core.context import Settle
from agentpier.core.errors import Forbidden, RateLimited, StateUnavailable
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo, estimate_prompt
from agentpier.core.parts import Usage
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.run import Run
from agentpier.runs.cost_bound import CostBound, to_nanos, to_usd, unpriced_extra
from agentpier.state.interface import Allowance, Demand, Hold, State

_DAY = 86_400

Count = Callable[[], Awaitable[int | None]]
"""The provider's exact count of a prompt's tokens, or None if it has none."""


class KeyLimits:
    def __init__(self, state: State) -> None:
        self._state = state

    async def admit(self, run: Run, key: KeyConfig) -> "Lease":
        """Count a run against its key, or refuse it. Release the lease when the run ends."""
        lease = Lease(self._state, run, key)
        try:
            await lease.enter()
        except BaseException:
            await lease.release()
            raise
        return lease

    async def balance(self, name: str, key: KeyConfig) -> Json:
        period, resets = _periods(_today())[key.budget_period]
        money = await self._state.ledger.standing(f"usd:{name}", period)
        left = None
        if key.budget_usd is not None:
            left = to_usd(max(to_nanos(key.budget_usd) - money.spent - money.held, 0))
        return {
            "key": name,
            "budget_usd": key.budget_usd,
            "budget_period": key.budget_period,
            "spent_usd": to_usd(money.spent),
            "reserved_usd": to_usd(money.held),
            "remaining_usd": left,
            "resets_at": resets,
            "rpm": key.rpm,
            "tpm": key.tpm,
            "max_concurrent": key.max_concurrent,
        }


class Lease:
    """One run's share of its key's limits. A key without limits never waits for the store."""

    def __init__(self, state: State, run: Run, key: KeyConfig) -> None:
        self._state = state
        self._key = key
        self._name = run.caller.name
        self._headers = run.headers
        self._holds: list[Hold] = []

    async def enter(self) -> None:
        if limit := self._key.max_concurrent:
            slot = await self._hold("runs", Demand(limit))
            if not slot.amount:
                raise RateLimited(
                    f"The key `{self._name}` is at its limit of {limit} runs at once "
                    "(`max_concurrent`). Try again when one has ended.",
                    retry_after=1,
                )
        if self._key.rpm:
            await self._take("requests", 1, self._key.rpm)

    async def reserve(
        self, model: ModelInfo, request: Request | EmbeddingRequest, count: Count | None = None
    ) -> Settle:
        money = await self._reserve_money(model, request)
        try:
            tokens = await self._reserve_tokens(request)
        except BaseException:
            await self._release(money)
            raise

        async def settle(usage: Usage | None, cost_usd: float | None) -> None:
            if cost_usd:
                periods = [period for period, _ in _periods(_today()).values()]
                self._state.ledger.spend(f"usd:{self._name}", periods, to_nanos(cost_usd))
            await self._release(money)
            if self._key.tpm and (more := (usage.total_tokens if usage else 0) - tokens):
                with suppress(StateUnavailable):  # The answer is paid for: let it through.
                    await self._state.rates.adjust(f"tokens:{self._name}", more, self._key.tpm)

        return settle

    async def release(self) -> None:
        """Give back the run's slot, and any reservation that was never settled."""
        if self._holds:
            try:
                await self._release(self._holds[-1])
            finally:
                await self.release()

    async def _reserve_tokens(self, request: Request | EmbeddingRequest) -> int:
        if not (limit := self._key.tpm):
            return 0
        if isinstance(request, EmbeddingRequest):
            prompt = sum(len(i) // 4 if isinstance(i, str) else len(i) for i in request.inputs) + 1
            answers = 0
        else:
            prompt = estimate_prompt(request)
            answers = (request.params.get("max_tokens") or 0) * (request.params.get("n") or 1)
        if prompt > limit:
            raise RateLimited(
                f"Request too large for the key `{self._name}`: its prompt is about {prompt} "
                f"tokens, and the key may use {limit} a minute (`tpm`). Shorten the prompt.",
                headers={"x-ratelimit-limit-tokens": str(limit)},
            )
        tokens: int = min(prompt + answers, limit)
        await self._take("tokens", tokens, limit)
        return tokens

    async def _reserve_money(
        self, model: ModelInfo, request: Request | EmbeddingRequest
    ) -> Hold | None:
        if self._key.budget_usd is None:
            return None
        if not model.rates:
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
        bound = CostBound(model, request)
        if not bound.most:
            return None
        budget = to_nanos(self._key.budget_usd)
        period, _ = _periods(_today())[self._key.budget_period]
        hold = await self._hold(
            "usd", Demand(budget, bound.least, bound.enough, bound.most, period)
        )
        if not hold.amount:
            raise self._over_budget(bound, max(budget - hold.before.spent, 0))
        if hold.amount < bound.most and isinstance(request, Request):
            request.params["max_tokens"] = bound.max_tokens(hold.amount)
            self._headers["x-agentpier-max-tokens"] = str(request.params["max_tokens"])
        return hold

    def _over_budget(self, bound: CostBound, left: int) -> RateLimited:
        key = self._key
        message = (
            f"The key `{self._name}` has ${to_usd(left):.6g} left of its budget of "
            f"${key.budget_usd:.6g} (`budget_period: {key.budget_period}`)"
        )
        if left >= bound.least:
            message += ", and its running calls have reserved that. Try again when they end."
            return RateLimited(message, code="insufficient_quota", retry_after=1)
        message += f", and this call needs ${to_usd(bound.least):.6g} set aside. "
        if tokens := bound.max_tokens(left):
            message += f"Set `max_tokens` to {tokens} or less, or ask for a higher `budget_usd`."
        else:
            message += "Ask for a higher `budget_usd`."
        return RateLimited(message, code="insufficient_quota")

    async def _hold(self, kind: str, demand: Demand) -> Hold:
        try:
            hold = await self._state.ledger.hold(f"{kind}:{self._name}", demand)
        except StateUnavailable as error:
            raise self._unchecked(error) from error
        if hold.amount:
            self._holds.append(hold)
        return hold

    async def _release(self, hold: Hold | None) -> None:
        if hold is not None and hold in self._holds:
            self._holds.remove(hold)
            await self._state.ledger.release(hold)

    async def _take(self, unit: str, amount: int, limit: int) -> None:
        try:
            allowance = await self._state.rates.take(f"{unit}:{self._name}", amount, limit)
        except StateUnavailable as error:
            raise self._unchecked(error) from error
        self._headers.update(_rate_headers(unit, limit, allowance))
        if not allowance.granted:
            needed = f", and this call needs {amount} with its `max_tokens`" * (unit == "tokens")
            raise RateLimited(
                f"Rate limit reached for the key `{self._name}`: {limit} {unit} a minute{needed}. "
                f"Try again in {_duration(allowance.reset_seconds)}.",
                retry_after=math.ceil(allowance.reset_seconds),
                headers=self._headers,
            )

    def _unchecked(self, error: StateUnavailable) -> StateUnavailable:
        message = f"The limits of the key `{self._name}` cannot be checked. {error.message}"
        return StateUnavailable(message, retry_after=1)


def _rate_headers(unit: str, limit: int, allowance: Allowance) -> dict[str, str]:
    return {
        f"x-ratelimit-limit-{unit}": str(limit),
        f"x-ratelimit-remaining-{unit}": str(allowance.remaining),
        f"x-ratelimit-reset-{unit}": _duration(allowance.reset_seconds),
    }


def _duration(seconds: float) -> str:
    """As OpenAI spells it: `120ms`, `1.5s`, `6m0s`."""
    minutes, millis = divmod(math.ceil(seconds * 1000), 60_000)
    if minutes:
        return f"{minutes}m{millis / 1000:g}s"
    return f"{millis}ms" if millis < 1000 else f"{millis / 1000:g}s"


def _today() -> int:
    return int(time.time() // _DAY)


@functools.lru_cache(1)
def _periods(day: int) -> dict[str, tuple[str, int | None]]:
    """Each kind of period that a UTC day is in: its name, and when it ends.

    Spend counts in all of them, so a key's `budget_period` can change without forgetting any.
    """
    date = datetime.datetime.fromtimestamp(day * _DAY, datetime.UTC)
    next_month = (date.replace(day=28) + datetime.timedelta(4)).replace(day=1)
    return {
        "day": (f"{date:%Y-%m-%d}", (day + 1) * _DAY),
        "week": (f"{date:%G-W%V}", (day + 7 - date.weekday()) * _DAY),
        "month": (f"{date:%Y-%m}", int(next_month.timestamp())),
        "total": ("total", None),
    }
