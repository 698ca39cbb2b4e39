"""Chooses among a provider's endpoints, and remembers which of them are in trouble."""

import time
from collections.abc import Collection, Sequence

from agentpier.core.errors import (
    AgentpierError,
    CreditExhausted,
    TurnTimeout,
    UpstreamAuthError,
    UpstreamError,
)
from agentpier.core.messages import Json
from agentpier.providers.faults import EVERY_MODEL, Faults, is_for_every_model
from agentpier.providers.spec import Endpoint

FAILURES_TO_OPEN = 5
OPEN_SECONDS = 10.0
_LONGEST_PAUSE = 300.0
_MOST_REMEMBERED = 1000


class _Trouble:
    failures = 0
    open_until = 0.0
    paused_until = 0.0
    limited_until = 0.0
    """This is set by a 429 without `Retry-After`.

    It refuses no call, and only makes other deployments come first.
    """


class Breaker:
    """One endpoint's load and health.

    A model that is overloaded says nothing of the others, so each has its own record. Only an
    endpoint that cannot be reached, or refuses our key, is down for all of them. An account
    without credit may still have free models, and a quota is often one model's.
    """

    def __init__(self, id: str, endpoint: Endpoint) -> None:
        self.id = id
        self.endpoint = endpoint
        self.in_flight = 0
        self.troubles: dict[str, _Trouble] = {}
        self.faults = Faults()

    def pause(self, model: str) -> float:
        """Seconds left of a `Retry-After`."""
        trouble = self.troubles.get(model)
        return max(trouble.paused_until - time.monotonic(), 0) if trouble else 0

    def is_ready(self, model: str) -> bool:
        now = time.monotonic()
        return not self.pause(model) and all(t.open_until <= now for t in self._open_for(model))

    def trouble(self, model: str) -> int:
        """0 if it is well, 1 if it was just rate-limited, 2 if it keeps failing, 3 if paused."""
        if not self.is_ready(model):
            return 3 if self.pause(model) else 2
        own = self.troubles.get(model)
        return 1 if own and own.limited_until > time.monotonic() else 0

    def probe(self, model: str) -> None:
        """Let one call try an open breaker. However long it takes, another may try in a while."""
        for trouble in self._open_for(model):
            trouble.open_until = time.monotonic() + OPEN_SECONDS

    def succeed(self, model: str) -> None:
        self.faults.succeed(model)
        self.troubles.pop(EVERY_MODEL, None)
        if self.pause(model):
            self.troubles[model].failures = 0
        else:
            self.troubles.pop(model, None)

    def fail(self, model: str, error: AgentpierError | None) -> None:
        """Count a failure that is the endpoint's fault. No error means that it timed out."""
        self.faults.fail(model, error or TurnTimeout("It did not finish within `turn_timeout`."))
        now = time.monotonic()
        is_spent = isinstance(error, CreditExhausted)
        if error is not None and error.status == 429 and not is_spent:
            if error.retry_after:
                self._trouble(model).paused_until = now + min(error.retry_after, _LONGEST_PAUSE)
            else:
                self._trouble(model).limited_until = now + OPEN_SECONDS
        elif error is None or is_spent or error.status >= 500 or error.status == 408:
            is_refused = isinstance(error, UpstreamAuthError)
            is_down = error is not None and is_for_every_model(error)
            trouble = self._trouble(EVERY_MODEL if is_down else model)
            trouble.failures += FAILURES_TO_OPEN if is_refused or is_spent else 1
            trouble.open_until = now + OPEN_SECONDS

    def _open_for(self, model: str) -> list[_Trouble]:
        found = (self.troubles.get(model), self.troubles.get(EVERY_MODEL))
        return [trouble for trouble in found if trouble and trouble.failures >= FAILURES_TO_OPEN]

    def _trouble(self, model: str) -> _Trouble:
        """A model's record, made if need be.

        Callers choose the names, so only the models that failed last are remembered.
        """
        trouble = self.troubles.pop(model, _Trouble())
        self.troubles[model] = trouble
        if len(self.troubles) > _MOST_REMEMBERED:
            del self.troubles[next(iter(self.troubles))]
        return trouble


class Balancer:
    def __init__(self, provider: str, endpoints: Sequence[Endpoint]) -> None:
        self.breakers = [Breaker(f"{provider}#{n}", e) for n, e in enumerate(endpoints)]

    def pick(self, model: str, tried: Collection[Breaker], is_last_resort: bool) -> Breaker:
        """The ready endpoint with the fewest requests in flight; equals take turns.

        With no fallback left, a call that might work is better than a refusal that is certain.
        """
        breakers = self.breakers
        if len(breakers) == 1 and not breakers[0].troubles:
            return breakers[0]
        ready = [breaker for breaker in breakers if breaker.is_ready(model)]
        if not ready and is_last_resort:
            ready = [breaker for breaker in breakers if not breaker.pause(model)]
        if not ready:
            raise self._all_down(model)
        chosen = min(ready, key=lambda breaker: (breaker in tried, breaker.in_flight))
        chosen.probe(model)
        breakers.remove(chosen)
        breakers.append(chosen)
        return chosen

    def has_spare(self, model: str, tried: Collection[Breaker]) -> bool:
        return any(breaker not in tried and breaker.is_ready(model) for breaker in self.breakers)

    def trouble(self, model: str) -> int:
        """The lowest `Breaker.trouble` among the endpoints."""
        return min(breaker.trouble(model) for breaker in self.breakers)

    def health(self) -> list[Json]:
        return [
            {"id": b.id, "status": b.faults.status(), "in_flight": b.in_flight}
            for b in sorted(self.breakers, key=lambda breaker: breaker.id)
        ]

    def _all_down(self, model: str) -> UpstreamError:
        if waits := [wait for breaker in self.breakers if (wait := breaker.pause(model))]:
            message = "Its rate limit was reached, and it asked for a pause."
            return UpstreamError(
                message, status=429, code="rate_limit_exceeded", retry_after=min(waits)
            )
        message = "It keeps failing, so it is being left alone for a moment."
        return UpstreamError(message, status=503, code="circuit_open", retry_after=OPEN_SECONDS)
