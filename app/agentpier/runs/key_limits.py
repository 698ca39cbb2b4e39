"""A key's limits: requests and tokens a minute, runs at once, and a budget."""

import asyncio
import time
from collections.abc import Callable, Mapping
from weakref import WeakValueDictionary

from agentpier.config.schema import KeyConfig
from agentpier.core.context import Count, Settle
from agentpier.core.errors import RateLimited, StateUnavailable
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo, estimate_prompt
from agentpier.core.parts import Usage
from agentpier.core.request import Request, SingleRequest
from agentpier.core.run import Run
from agentpier.runs.budget import UNDER_WAY_WAIT_SECONDS, Budget
from agentpier.runs.budget_alerts import BudgetAlerts
from agentpier.runs.claim import Claim
from agentpier.runs.cost_bound import bound_hosted_tools
from agentpier.runs.rate_limit import RateLimit
from agentpier.state.interface import Demand, Hold, State

_OUTAGE_SECONDS = 30.0
"""How long a run that is under way waits for the store to come back."""
_RETRY_SECONDS = 0.2
_SLOT_POLL_SECONDS = 0.05
_LIKELY_ANSWER = 4096
_MAX_TOKENS_HEADER = "x-agentpier-max-tokens"


class KeyAccount:
    """What the runs of one key share in this process."""

    def __init__(self, state: State, name: str, key: KeyConfig, alerts: BudgetAlerts) -> None:
        self.state = state
        self.alerts = alerts
        self.name = name
        self.key = key
        """Its latest limits, which also hold for the next call of a run that is under way."""
        self.requests = RateLimit(state, name, "requests")
        self.tokens = RateLimit(state, name, "tokens")
        self.budget = Budget(state, name)


class KeyLimits:
    def __init__(self, state: State, alerts: BudgetAlerts) -> None:
        self._alerts = alerts
        self._state = state
        self._accounts: dict[str, KeyAccount] = {}
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def admit(self, run: Run, key: KeyConfig) -> "Lease":
        """Count a run against its key, or refuse it. Release the lease when the run ends.

        The request need not have been read. A spent budget is not refused here, since the model
        may turn out to be free.
        """
        lease = Lease(self._account(run.caller.name, key), run)
        if run.journal:  # Its request was counted when it came, and its worker has the slot.
            return lease
        try:
            await lease.enter()
        except BaseException:
            await lease.release()
            raise
        return lease

    async def wait_for_slot(
        self, name: str, limit_of: Callable[[], int | None], *, is_owed: bool
    ) -> Hold | None:
        """For a detached run that goes on. One that `is_owed` a slot gets it beyond the limit."""
        ledger, account = self._state.ledger, f"runs:{name}"
        if is_owed:
            return await ledger.hold(account, Demand(2**31)) if limit_of() else None
        async with self._lines.setdefault(name, asyncio.Lock()):
            while limit := limit_of():
                if (slot := await ledger.hold(account, Demand(limit))).amount:
                    return slot
                await asyncio.sleep(_SLOT_POLL_SECONDS)
        return None

    async def balance(self, name: str, key: KeyConfig) -> Json:
        return {
            "key": name,
            **await Budget(self._state, name).balance(key),
            "rpm": key.rpm,
            "tpm": key.tpm,
            "max_concurrent": key.max_concurrent,
        }

    def update(self, keys: Mapping[str, KeyConfig]) -> bool:
        """Take new limits. Says whether any of these keys has been used in this process."""
        used = [self._account(name, keys[name]) for name in keys.keys() & self._accounts.keys()]
        return bool(used)

    def _account(self, name: str, key: KeyConfig) -> KeyAccount:
        if (account := self._accounts.get(name)) is None:
            account = self._accounts[name] = KeyAccount(self._state, name, key, self._alerts)
        account.key = key
        return account


class Lease:
    """One run's share of its key's limits. A key without limits never waits for the store."""

    def __init__(self, account: KeyAccount, run: Run) -> None:
        self._account = account
        self._run = run
        self._slot: Hold | None = None
        self._claims: list[Claim] = []

    async def enter(self) -> None:
        account, key, headers = self._account, self._account.key, self._run.headers
        try:
            if limit := key.max_concurrent:
                slot = await account.state.ledger.hold(f"runs:{account.name}", Demand(limit))
                if not slot.amount:
                    raise RateLimited(
                        f"The key `{account.name}` is at its limit of {limit} runs at once "
                        "(`max_concurrent`). Try again when one has ended.",
                        retry_after=1,
                    )
                self._slot = slot
            if key.rpm:
                await account.requests.take(1, key.rpm, headers)
            if key.tpm and account.tokens.last_refused:
                await account.tokens.refuse_if_in_debt(key.tpm, headers)
        except StateUnavailable as error:
            raise self._unchecked(error) from error

    async def reserve(
        self, model: ModelInfo, request: Request | SingleRequest, count: Count | None = None
    ) -> Settle:
        """Set aside what one model call may use. This may lower the limits in `request`."""
        run, give_up_at = self._run, None
        # A run that has got this far would lose its work, or repeat a tool, if it were refused.
        is_under_way = run.iterations > 1 or run.tool_has_started
        if run.journal:
            await run.journal.save_charges()
        while True:
            try:
                return await self._reserve(model, request, count, is_under_way)
            except StateUnavailable as error:
                give_up_at = give_up_at or time.monotonic() + _OUTAGE_SECONDS
                if not is_under_way or time.monotonic() > give_up_at:
                    raise self._unchecked(error) from error
            await asyncio.sleep(_RETRY_SECONDS)

    def hand_over(self) -> Hold | None:
        """Give up the run's slot, which whoever takes it must release."""
        slot, self._slot = self._slot, None
        return slot

    async def release(self) -> None:
        """Give back the run's slot, and any reservation that was never settled."""
        try:
            while self._claims:
                await self._account.budget.release(self._claims.pop())
        finally:
            if slot := self._slot:
                self._slot = None
                await self._account.state.ledger.release(slot)

    async def _reserve(
        self,
        model: ModelInfo,
        request: Request | SingleRequest,
        count: Count | None,
        is_under_way: bool,
    ) -> Settle:
        account, key, headers = self._account, self._account.key, self._run.headers
        budget, tpm, tokens = account.budget, key.tpm, 0
        claim = None
        if key.budget_usd is not None:
            if type(request) is Request:
                bound_hosted_tools(request, self._run.dropped)
            claim = budget.claim(model, request, count)
        # Tokens come first, so that a call holds no money while it waits for them.
        if tpm:
            tokens = self._likely_tokens(request, tpm, is_under_way)
            await account.tokens.take(tokens, tpm, headers, UNDER_WAY_WAIT_SECONDS * is_under_way)

        async def settle(usage: Usage | None, cost_usd: float | None) -> None:
            held = claim if claim in self._claims else None
            if held:
                self._claims.remove(held)
                if usage:
                    held.teach(budget.known, usage)
            try:
                await self._charge(cost_usd, held)
            finally:
                if tpm and (more := (usage.total_tokens if usage else 0) - tokens):
                    await account.tokens.adjust(more, tpm)

        if claim:
            self._claims.append(claim)
            try:
                await budget.reserve(key, claim, is_under_way=is_under_way)
            except BaseException as error:
                # With a time to retry, it only says that running calls hold the money.
                if isinstance(error, RateLimited) and error.retry_after is None:
                    account.alerts.look_at(account.name, key, was_refused=True)
                await settle(None, None)
                raise
            if lowered := claim.limit_answer():
                headers[_MAX_TOKENS_HEADER] = str(lowered)
            else:
                headers.pop(_MAX_TOKENS_HEADER, None)
        return settle

    async def _charge(self, usd: float | None, claim: Claim | None) -> None:
        """A reservation stands for its call's cost until that has been counted."""
        account, journal = self._account, self._run.journal

        async def release() -> None:
            if usd and account.key.budget_usd:
                account.alerts.look_at(account.name, account.key)
            if claim:
                await account.budget.release(claim)

        if usd and journal:
            journal.charge(account.budget.spending(usd), release)
            return
        if usd:
            account.budget.spend(usd)
        await release()

    def _likely_tokens(
        self, request: Request | SingleRequest, limit: int, is_under_way: bool
    ) -> int:
        prompt = estimate_prompt(request)
        answer: int = request.params.get("max_tokens") or 0
        choices: int = request.params.get("n") or 1
        if prompt > limit and not is_under_way:
            raise RateLimited(
                f"Request too large for the key `{self._account.name}`: its prompt is about "
                f"{prompt} tokens, and the key may use {limit} a minute (`tpm`). "
                "Shorten the prompt.",
                headers={"x-ratelimit-limit-tokens": str(limit)},
            )
        # Agents send the model's own limit with every call, which says nothing of the answer.
        if answer > _LIKELY_ANSWER or prompt + answer > limit:
            answer = min(answer, _LIKELY_ANSWER, limit // 8)
        return min(prompt + answer * choices, limit)

    def _unchecked(self, error: StateUnavailable) -> StateUnavailable:
        message = f"The limits of the key `{self._account.name}` cannot be checked. {error.message}"
        return StateUnavailable(message, retry_after=1)
