"""What a store keeps of the detached runs that have not ended. Their content is opaque to it."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from agentpier.core.approvals import Approval, ApprovalQuery, Decision, StoredApproval
from agentpier.core.errors import RateLimited, Unavailable
from agentpier.core.journal import Spend

Log = Literal["checkpoints", "output"]
"""Each run has these two lists of entries, which only grow."""


class Tenure(Struct, frozen=True):
    """One process's right to advance a run. The next one's `fence` is higher, which ends it."""

    run_id: str
    key: str
    fence: int
    crashes: int = 0
    """How many processes in a row have died while they advanced the run."""
    is_cancelled: bool = False

    @property
    def is_resumed(self) -> bool:
        return self.fence > 1


class Change(Struct):
    """One step of a run, stored whole or not at all. Storing it twice does no harm."""

    tenure: Tenure
    crashes: int
    """What `Tenure.crashes` is to be if nothing more is heard of this process."""
    entries: list[tuple[Log, int, bytes]] = []
    """Each with its position in its log, counted from 0. An entry holds no line break."""
    asked: list[Approval] = []
    withdrawn: list[str] = []
    """The ids of approvals that the run is done with."""
    wake_at: float | None = None
    """Lets go of the run until then, or until one of its approvals is decided."""
    is_last: bool = False
    """Removes the run."""
    spent: list[Spend] = []
    """Only beside a checkpoint, whose position tells whether this has been counted before."""

    @property
    def size(self) -> int:
        return sum(len(entry) for _, _, entry in self.entries)

    @property
    def is_news(self) -> bool:
        """Whether the run's viewers have something to see."""
        return self.is_last or any(log == "output" for log, _, _ in self.entries)


class Load(Struct, frozen=True):
    """How much is stored, or how much may be."""

    runs: int
    bytes: int


class Bounds(Struct, frozen=True):
    in_all: Load
    of_key: Load

    def check(self, key: str, in_all: Load, of_key: Load) -> None:
        """Raise if these figures, which include a new run, are too high."""
        if what := _excess(of_key, self.of_key):
            raise RateLimited(
                f"The unfinished detached runs of the key `{key}` are at their limit of {what}. "
                "Cancel some, or try again when some have ended.",
                code="too_many_detached_runs",
                retry_after=5,
            )
        if what := _excess(in_all, self.in_all):
            raise Unavailable(
                f"The server's unfinished detached runs are at their limit of {what}. "
                "Try again when some have ended.",
                code="too_many_detached_runs",
                retry_after=5,
            )


def _excess(load: Load, limit: Load) -> str | None:
    if load.runs > limit.runs:
        return f"{limit.runs} (`max_detached`, AP_MAX_DETACHED_RUNS)"
    if load.bytes > limit.bytes:
        return f"{limit.bytes / 2**20:.3g} MB (a part of `history.max_size_mb`)"
    return None


class DetachedRuns(Protocol):
    tenure_seconds: float
    """A tenure that is not renewed for this long may pass to another process."""

    @property
    def room(self) -> int:
        """The bytes that the whole store may take."""

    def listen(self, on_news: Callable[[str | None], None], on_due: Callable[[], None]) -> None:
        """`on_news` gets the id of a run whose output has grown or ended, or None for any run."""

    async def add(self, first: Change, bounds: Bounds) -> None:
        """Store a new run, which this process then holds."""

    async def take(self, count: int) -> list[Tenure]:
        """Take over runs that are due, and runs whose process has died."""

    async def renew(self, tenures: Sequence[Tenure]) -> list[bool]:
        """Whether each still holds."""

    async def write(self, change: Change) -> bool:
        """False if the tenure has ended."""

    async def read(self, run_id: str, log: Log, start: int, count: int) -> list[bytes] | None:
        """None if there is no such run."""

    async def count(self, key: str | None = None) -> int: ...

    async def keys(self) -> list[str]:
        """Those that have runs."""

    async def cancel(self, run_id: str, scope: str | None, *, ends_tenure: bool) -> bool:
        """Mark a run as cancelled, and make it due. False if there is none within `scope`."""

    async def approvals_of(self, run_id: str) -> list[StoredApproval]:
        """One whose time is up is closed by this, so that no decision can follow."""

    async def approval(self, id: str) -> Approval | None:
        """Only if it is open."""

    async def approvals(self, query: ApprovalQuery) -> tuple[list[Approval], int]:
        """The first `query.limit + 1` open ones that match, and how many match in all."""

    async def decide(self, id: str, decision: Decision) -> bool:
        """If it is open, close it and make its run due."""
