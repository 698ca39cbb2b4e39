"""What moves between stores, and what a store must do to take it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct, json

from agentpier.core.approvals import Approval
from agentpier.state.detached import Change, Log, Tenure
from agentpier.state.durable import RecordTable
from agentpier.state.local.origins import Row, SumTaker
from agentpier.state.records import Record

BATCH_ROWS = 500
BATCH_BYTES = 2 << 20
LOGS: tuple[Log, ...] = ("checkpoints", "output")


class StoredValue(NamedTuple):
    key: str
    expires: float
    owner: str
    kind: str
    value: bytes


class RunAtRest(Struct):
    """A detached run as it was last saved. One that a process was advancing is due at once."""

    tenure: Tenure
    due: float
    logs: Sequence[Sequence[bytes]]
    approvals: Sequence[Sequence[bytes]]
    """Each as it was asked, and its decision or None."""

    @property
    def change(self) -> Change:
        """The one step that stores all of it, but for its decisions."""
        entries = [
            (log, position, entry)
            for log, some in zip(LOGS, self.logs, strict=True)
            for position, entry in enumerate(some)
        ]
        asked = [json.decode(approval, type=Approval) for approval, _ in self.approvals]
        return Change(self.tenure, self.tenure.crashes, entries, asked, wake_at=self.due)

    @property
    def decisions(self) -> dict[str, bytes]:
        return {json.decode(asked)["id"]: said for asked, said in self.approvals if said}


class RestoreTarget(SumTaker, Protocol):
    """Each step is short and whole, so a server can go on using the store meanwhile."""

    @property
    def records(self) -> RecordTable: ...

    async def origins(self) -> list[str]: ...

    async def add_seen(self, rows: list[Row]) -> None:
        """Sums of spend that a file has seen in Valkey."""

    async def heads(self, ids: list[str]) -> dict[str, bytes]:
        """The summaries of those of the runs that are in history."""

    async def add_runs(self, runs: list[Record]) -> None: ...

    async def add_values(self, values: list[StoredValue]) -> int:
        """Those that it lacks. Says how many that were."""

    async def detached_ids(self) -> list[str]: ...

    async def put_detached(self, run: RunAtRest) -> bool:
        """False if the store has got as far with the run, or a process is advancing it."""

    async def drop_detached(self, id: str) -> None:
        """Unless a process is advancing it."""
