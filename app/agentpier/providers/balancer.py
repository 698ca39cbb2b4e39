"""Chooses among a provider's endpoints, and remembers which of them are in trouble."""

import time
from collections.abc import Sequence

from agentpier.core.errors import AgentpierError, UpstreamAuthError, UpstreamError
from agentpier.core.messages import Json
from agentpier.core.models import ModelCall
from agentpier.providers.spec import Endpoint

FAILURES_TO_OPEN = 5
OPEN_SECONDS = 10.0
_LONGEST_COOLDOWN = 300.0


class Circuit:
    """One endpoint's load and health. After it opens, one request at a time probes it."""

    def __init__(self, id: str, endpoint: Endpoint) -> None:
        self.id = id
        self.endpoint = endpoint
        self.in_flight = 0
        self._failures = 0
        self._open_until = 0.0
        self._cooldowns: dict[str, float] = {}

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES_TO_OPEN

    def cooldown(self, model: str) -> float:
        """Seconds left of a `Retry-After`. Rate limits are each model's own."""
        return max(self._cooldowns[model] - time.monotonic(), 0) if model in self._cooldowns else 0

    def is_ready(self, model: str) -> bool:
        if self.is_open and (self.in_flight or time.monotonic() < self._open_until):
            return False
        return not self.cooldown(model)

    def succeed(self) -> None:
        self._failures = 0

    def fail(self, model: str, error: AgentpierError | None) -> None:
        """Count a failure that is the endpoint's fault. No error means that it timed out."""
        now = time.monotonic()
        if error is not None and error.status == 429:
            if error.retry_after:
                self._cooldowns = {name: t for name, t in self._cooldowns.items() if t > now}
                self._cooldowns[model] = now + min(error.retry_after, _LONGEST_COOLDOWN)
        elif error is None or error.status >= 500 or error.status == 408:
            self._failures += FAILURES_TO_OPEN if isinstance(error, UpstreamAuthError) else 1
            self._open_until = now + OPEN_SECONDS


class Balancer:
    def __init__(self, provider: str, endpoints: Sequence[Endpoint]) -> None:
        self.circuits = [Circuit(f"{provider}#{n}", e) for n, e in enumerate(endpoints)]

    def pick(self, model: str, call: ModelCall) -> Circuit:
        """The ready endpoint with the fewest requests in flight; equals take turns."""
        ready = [circuit for circuit in self.circuits if circuit.is_ready(model)]
        if len(ready) == 1:
            return ready[0]
        if not ready and call.is_last_resort:
            ready = [c for c in self.circuits if not (c.in_flight or c.cooldown(model))]
        if not ready:
            raise self._all_down(model)
        chosen = min(ready, key=lambda circuit: (circuit.id in call.avoid, circuit.in_flight))
        self.circuits.remove(chosen)
        self.circuits.append(chosen)
        return chosen

    def has_spare(self, model: str, avoid: set[str]) -> bool:
        return any(c.id not in avoid and c.is_ready(model) for c in self.circuits)

    def health(self) -> list[Json]:
        return [
            {"id": c.id, "status": "down" if c.is_open else "ready", "in_flight": c.in_flight}
            for c in sorted(self.circuits, key=lambda circuit: circuit.id)
        ]

    def _all_down(self, model: str) -> UpstreamError:
        if waits := [wait for circuit in self.circuits if (wait := circuit.cooldown(model))]:
            message = "Its rate limit was reached, and it asked for a pause."
            return UpstreamError(
                message, status=429, code="rate_limit_exceeded", retry_after=min(waits)
            )
        message = "It keeps failing, so it is being left alone for a moment."
        return UpstreamError(message, status=503, code="circuit_open", retry_after=OPEN_SECONDS)
