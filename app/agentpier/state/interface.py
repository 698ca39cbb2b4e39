"""The one interface in front of both stores. A store that is down raises `StateUnavailable`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from agentpier.config.schema import HistoryConfig
from agentpier.core.approvals import Approval, ApprovalPage, ApprovalQuery, Decision
from agentpier.core.messages import Json
from agentpier.core.run import Outcome, Run, RunSummary
from agentpier.state.detached import DetachedRuns
from agentpier.state.peers import Peers


class Values(Protocol):
    """Bytes that expire: continuations, stored responses, marks against resends, tickets.

    `owner` is the name of the key that a value is stored for. A full store drops the values of
    the key that holds most (see `shares`), and refuses one that would take most of it.
    """

    async def get(self, keys: Sequence[str]) -> list[bytes | None]: ...

    async def put(self, key: str, value: bytes, ttl: float, owner: str) -> None: ...

    async def put_durably(self, key: str, value: bytes, ttl: float, owner: str) -> None:
        """Put, so that no crash loses it, and a full store drops it last."""

    async def claim(self, key: str, value: bytes, ttl: float, owner: str) -> bool:
        """Put durably, unless the key is taken. Of several claims at once, one succeeds."""

    async def delete(self, key: str) -> bool: ...


class StoredRecord(Struct, frozen=True):
    name: str
    value: bytes
    expires_at: float | None = None


class RecordChange(Struct, frozen=True):
    """Sets a record to `value` if it holds `expected`. In both, None stands for no record."""

    collection: str
    name: str
    expected: bytes | None
    value: bytes | None
    expires_at: float | None = None


RecordWatcher = Callable[[set[str] | None], Awaitable[None]]


class Records(Protocol):
    """Small values in named collections. None is ever evicted, so each user bounds its own."""

    async def get(self, collection: str, name: str) -> bytes | None: ...

    async def page(self, collection: str, after: str = "", limit: int = 500) -> list[StoredRecord]:
        """In the order of their names."""

    async def all(self, collection: str) -> list[StoredRecord]: ...

    async def collections(self) -> list[str]: ...

    async def put(
        self,
        collection: str,
        name: str,
        value: bytes,
        *,
        expected: bytes | None,
        ttl: float | None = None,
    ) -> bool:
        """Store `value` durably, unless the record holds something other than `expected`."""

    async def delete(self, collection: str, name: str) -> bool: ...

    async def write(self, changes: Sequence[RecordChange]) -> bool:
        """Make all of the changes or none. Each replica's watcher has run when this returns."""

    async def watch(self, collection: str, watcher: RecordWatcher) -> None:
        """Call `watcher` with the names that changed, or with None if any may have, as at first.

        A collection has one watcher, which must not write to it. An expiry is not a change.
        """


class Allowance(Struct, frozen=True):
    granted: bool
    remaining: int
    reset_seconds: float
    """If refused, how long until it would be granted; else until the limit is whole again."""


class RateLimits(Protocol):
    """Token buckets that hold one minute's allowance and refill evenly."""

    async def take(self, name: str, amount: int, per_minute: int) -> Allowance: ...

    async def adjust(self, name: str, amount: int, per_minute: int) -> None:
        """Take more, even into debt, or give some back if `amount` is negative."""


class Demand(Struct, frozen=True):
    """A share of an account's `limit`, less what is held and what was spent in `period`.

    It gets a quarter of what is free, but at least `least` and at most `most`. When less than
    `least` is free, it gets nothing.
    """

    limit: int
    least: int = 1
    most: int = 1
    period: str | None = None


class Standing(Struct, frozen=True):
    spent: int
    held: int


class Hold(Struct, frozen=True):
    id: str
    account: str
    amount: int
    """Zero means refused."""
    before: Standing


class Ledger(Protocol):
    """What keys have spent, and what running calls hold. A dead process's holds expire."""

    async def hold(self, account: str, demand: Demand) -> Hold: ...

    def spend(self, account: str, periods: Iterable[str], amount: int) -> None:
        """Count this in each period, no later than any release that follows. It never raises."""

    async def release(self, hold: Hold) -> None:
        """Never raises, and takes effect even if it is cancelled."""

    async def standing(self, account: str, period: str | None) -> Standing: ...


class Approvals(Protocol):
    async def ask(self, approval: Approval, on_listed: Callable[[], None]) -> Decision | None:
        """List the approval, call `on_listed`, and wait. None means that it expired.

        However this ends, cancellation included, the approval can no longer be decided.
        """

    async def get(self, id: str) -> Approval | None:
        """None once it has been settled, or has expired."""

    async def page(self, query: ApprovalQuery) -> ApprovalPage: ...

    async def decide(self, id: str, decision: Decision) -> bool:
        """Whether this decision was the one that settled it."""


class Cancels(Protocol):
    def listen(self, handler: Callable[[str, str | None], bool]) -> None:
        """`handler(run_id, scope)` cancels a run of this process, and says if it held that run."""

    async def request(self, run_id: str, scope: str | None) -> bool:
        """Cancel a run on whichever replica holds it. False if none does, within `scope`."""


Moment = float
"""Seconds since the Unix epoch, up to `LAST_MOMENT`."""
LAST_MOMENT = 9e9


class RunQuery(Struct, kw_only=True, omit_defaults=True):
    model: str | None = None
    served_model: str | None = None
    user: str | None = None
    source: str | None = None
    key: str | None = None
    outcome: Outcome | None = None
    since: Moment | None = None
    until: Moment | None = None
    """Runs that started at `since` are included, and those that started at `until` are not."""
    cursor: str | None = None
    limit: int = 50


class RunPage(Struct):
    data: list[RunSummary]
    """The latest start first."""
    next_cursor: str | None


Grouping = Literal["model", "served_model", "key", "user", "day", "month"]


class UsageQuery(Struct):
    group_by: tuple[Grouping, ...] = ("model",)
    key: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    """Sums are kept by UTC day, so each day that the range touches counts whole."""


USAGE_FIGURES = (
    *("runs", "errors", "input_tokens", "output_tokens"),
    *("cost_usd", "unpriced_runs", "estimated_runs"),
)
UsageRow = tuple[Any, ...]
"""A name for each grouping ("" for none), and then the figures. A report can have a million."""


class History(Protocol):
    def configure(self, config: HistoryConfig) -> None: ...

    def listen(self, running: Callable[[], Iterable[Run]]) -> None:
        """`running()` gives this process's unfinished runs, which any replica can then read.

        One that has been charged is also stored as it stands, so that a crash does not lose it.
        """

    def add(self, run: Run) -> None:
        """Keep a finished run. It never blocks or raises, and keeps no reference to the run."""

    def put_aside(self, run: Run) -> None:
        """Keep a detached run as it stands, while no process holds it."""

    async def resume(self, run: Run) -> None:
        """Take a detached run up again, so that nothing of it is counted twice or not at all."""

    def forget(self, run_id: str) -> None:
        """This process has let go of a detached run."""

    async def commit(self, run_id: str = "") -> None:
        """Store all that is pending, this run's record included."""

    async def page(self, query: RunQuery) -> RunPage: ...

    async def stored(self, query: RunQuery) -> list[RunSummary]:
        """The latest of the runs that have been written. It waits for no other replica."""

    async def get(self, run_id: str, scope: str | None = None) -> Json | None:
        """A run's summary and `events`; if content is kept, its `messages` and `transcript`."""

    def usage(self, query: UsageQuery) -> AsyncIterator[list[UsageRow]]:
        """Some rows at a time: days or months in order, and within each the costliest first."""


class Frame(Struct, array_like=True, gc=False):
    """An event as JSON in `data`, beside what subscribers filter by."""

    type: str
    run_id: str | None
    trace_id: str | None
    owner: str | None
    data: bytes


class EventRelay(Protocol):
    """Every replica's events, in one order."""

    def send(self, frame: Frame) -> None:
        """Never blocks or raises. Past a bound, frames give way to one `events.dropped`."""

    def listen(self, deliver: Callable[[int, Frame], None]) -> None:
        """Deliver some recent frames and then each new one, this replica's included.

        Each comes with its position, which is the same on every replica and only grows. While the
        store is away, this replica's frames are delivered here alone.
        """


class State(Protocol):
    @property
    def values(self) -> Values: ...

    @property
    def records(self) -> Records: ...

    @property
    def rates(self) -> RateLimits: ...

    @property
    def approvals(self) -> Approvals: ...

    @property
    def detached(self) -> DetachedRuns: ...

    @property
    def ledger(self) -> Ledger: ...

    @property
    def cancels(self) -> Cancels: ...

    @property
    def history(self) -> History: ...

    @property
    def peers(self) -> Peers: ...

    @property
    def relay(self) -> EventRelay | None:
        """None when there are no other replicas."""

    @property
    def deployment_id(self) -> str:
        """The same on every replica that shares this state."""

    @property
    def problem(self) -> str | None:
        """What is wrong with the store right now, for `/runtime` and a metric."""

    async def aclose(self) -> None:
        """Write what is pending, and close."""
