"""Records what has gone wrong at one endpoint, for people to read. Routing does not use it."""

import time
from collections.abc import Container

from msgspec import Struct

from agentpier.core.errors import AgentpierError, UpstreamAccountError, UpstreamAuthError

EVERY_MODEL = ""
UNREACHABLE = "upstream_unreachable"
QUIET_SECONDS = 30.0
"""A fault that no call has met for this long may have been mended."""
_PASSING_SECONDS = 300.0
_LASTING_SECONDS = 86_400.0
_FAILURES_THAT_COUNT = 3
_MOST_REMEMBERED = 100
_SHOWN_CHARS = 500


class Fault(Struct):
    model: str
    code: str
    message: str
    since: float
    last: float
    failures: int
    is_lasting: bool
    """Whether it needs a person, as a refused key does. An overload passes by itself."""

    @property
    def is_quiet(self) -> bool:
        return time.time() - self.last > QUIET_SECONDS

    @property
    def is_serious(self) -> bool:
        is_sure = self.is_lasting or self.model == EVERY_MODEL
        return not self.is_quiet and (is_sure or self.failures >= _FAILURES_THAT_COUNT)

    @property
    def has_lapsed(self) -> bool:
        return time.time() - self.last > (_LASTING_SECONDS if self.is_lasting else _PASSING_SECONDS)


def is_for_every_model(error: AgentpierError) -> bool:
    return isinstance(error, UpstreamAuthError) or error.code == UNREACHABLE


def fault_of(model: str, error: AgentpierError, earlier: Fault | None) -> Fault:
    now = time.time()
    earlier = None if earlier is None or earlier.has_lapsed else earlier
    return Fault(
        model=model,
        code="model_not_found" if _is_unknown_model(error) else error.code,
        message=error.message[:_SHOWN_CHARS],
        since=earlier.since if earlier else now,
        last=now,
        failures=earlier.failures + 1 if earlier else 1,
        is_lasting=isinstance(error, UpstreamAccountError) or error.status in (403, 404),
    )


class Faults(dict[str, Fault]):
    """One endpoint's faults, by the breaker's name for a call: a model, or a task and a model."""

    _succeeded_at = 0.0

    def fail(self, name: str, error: AgentpierError) -> None:
        is_providers = error.status in (403, 404, 408, 429) or error.status >= 500
        if name.startswith("count_tokens ") or not (is_providers or _is_unknown_model(error)):
            return
        if is_for_every_model(error):
            name = EVERY_MODEL
        elif error.status < 500:
            self.pop(EVERY_MODEL, None)  # It was reached, and took our key.
        self[name] = fault_of(name.rpartition(" ")[2], error, self.pop(name, None))
        if len(self) > _MOST_REMEMBERED:
            del self[next(iter(self))]

    def succeed(self, name: str) -> None:
        self._succeeded_at = time.time()
        self.pop(EVERY_MODEL, None)
        self.pop(name, None)
        if self and self[oldest := next(iter(self))].has_lapsed:
            del self[oldest]

    def mend(self, code: str | None, before: float) -> None:
        for name in [n for n, fault in self.items() if fault.code == code and fault.last < before]:
            del self[name]

    def current(self, declared: Container[str] = ()) -> list[Fault]:
        """The faults that have not lapsed.

        An unknown model that the config does not declare is the caller's mistake, and counts only
        if several calls in a row have failed that way.
        """
        faults = [fault for fault in self.values() if not fault.has_lapsed]
        made_up = [f for f in faults if f.code == "model_not_found" and f.model not in declared]
        since = max(self._succeeded_at, time.time() - _PASSING_SECONDS)
        in_a_row = [fault for fault in made_up if fault.last > since]
        if sum(fault.failures for fault in in_a_row) < _FAILURES_THAT_COUNT:
            in_a_row = []
        return [fault for fault in faults if fault not in made_up] + in_a_row

    def status(self) -> str:
        if not (faults := self.current()):
            return "ready"
        return "down" if any(fault.is_serious for fault in faults) else "failing"


def _is_unknown_model(error: AgentpierError) -> bool:
    is_wrong_address = error.code == "upstream_bad_response"
    return error.code == "model_not_found" or (error.status == 404 and not is_wrong_address)
