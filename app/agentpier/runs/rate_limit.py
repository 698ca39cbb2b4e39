"""One key's requests a minute, or its tokens a minute, and the headers that report them."""

import asyncio
import functools
import math
from contextlib import suppress

from agentpier.core.errors import RateLimited, StateUnavailable
from agentpier.state.interface import Allowance, State


class RateLimit:
    def __init__(self, state: State, name: str, unit: str) -> None:
        self._state = state
        self._name = name
        self._unit = unit
        self._bucket = f"{unit}:{name}"
        self._headers = [f"x-ratelimit-{part}-{unit}" for part in ("limit", "remaining", "reset")]
        self.last_refused = 0
        """What the latest call asked for, if it was refused."""

    async def take(
        self, amount: int, limit: int, headers: dict[str, str], patience: float = 0
    ) -> None:
        """Take `amount`, or wait up to `patience` seconds for it, or refuse."""
        allowance = await self._state.rates.take(self._bucket, amount, limit)
        self._report(allowance, limit, headers)
        if allowance.granted:
            self.last_refused = 0
            return
        if allowance.reset_seconds > patience:
            self.last_refused = amount
            needs = f", and this call needs {amount} with its `max_tokens`"
            raise self._refusal(limit, allowance.reset_seconds, headers, needs * (amount > 1))
        # Taking it now, as a debt, keeps later calls on any replica from getting in first.
        await self._state.rates.adjust(self._bucket, amount, limit)
        try:
            await asyncio.sleep(allowance.reset_seconds)
        except asyncio.CancelledError:
            await self.adjust(-amount, limit)
            raise

    async def refuse_if_in_debt(self, limit: int, headers: dict[str, str]) -> None:
        """The call's own size is not known yet, so the wait is that for the last one refused."""
        allowance = await self._state.rates.take(self._bucket, 0, limit)
        if not allowance.granted:
            self._report(allowance, limit, headers)
            seconds = allowance.reset_seconds + self.last_refused * 60 / limit
            raise self._refusal(limit, seconds, headers)

    async def adjust(self, amount: int, limit: int) -> None:
        with suppress(StateUnavailable):  # An answer that is paid for must not fail here.
            await self._state.rates.adjust(self._bucket, amount, limit)

    def _report(self, allowance: Allowance, limit: int, headers: dict[str, str]) -> None:
        whole, remaining, reset = self._headers
        headers[whole] = str(limit)
        headers[remaining] = str(allowance.remaining)
        headers[reset] = _duration(math.ceil(allowance.reset_seconds * 1000))

    def _refusal(
        self, limit: int, seconds: float, headers: dict[str, str], needs: str = ""
    ) -> RateLimited:
        return RateLimited(
            f"Rate limit reached for the key `{self._name}`: {limit} {self._unit} a minute{needs}. "
            f"Try again in {_duration(math.ceil(seconds * 1000))}.",
            retry_after=math.ceil(seconds),
            headers=headers,
        )


@functools.lru_cache(1024)
def _duration(milliseconds: int) -> str:
    """As OpenAI spells it: `120ms`, `1.5s`, `6m0s`."""
    minutes, millis = divmod(milliseconds, 60_000)
    if minutes:
        return f"{minutes}m{millis / 1000:g}s"
    return f"{millis}ms" if millis < 1000 else f"{millis / 1000:g}s"
