"""What history asks of a store: to keep finished runs and their daily sums."""

from typing import Protocol

from msgspec import Struct

from agentpier.core.run import RunSummary
from agentpier.state import usage
from agentpier.state.interface import RunQuery
from agentpier.state.records import Record
from agentpier.state.usage_report import DailySums


class Batch(Struct):
    records: list[Record]
    cells: dict[usage.Cell, usage.Sums]
    serial: int
    fenced_cells: dict[str, dict[usage.Cell, usage.Sums]] = {}
    """By a detached run's id, what is added to the sums if its record is stored."""


class Archive(DailySums, Protocol):
    def limit(self, max_bytes: int) -> None:
        """Say what the whole store may take."""

    @property
    def room(self) -> int:
        """That, or less if the store has a limit of its own."""

    @property
    def holder(self) -> str:
        """This process's name."""

    async def living(self, holders: set[str]) -> set[str]:
        """Those of these processes that have not died. They may be paused."""

    async def store(self, batch: Batch) -> None:
        """Store all of it or none. A batch that fails is offered again, unchanged."""

    async def prune(self, before: float, first_day: int) -> bool:
        """Do a short stretch of pruning old runs, old sums and any excess. Is more due?"""

    async def page(self, query: RunQuery, count: int) -> list[RunSummary]:
        """The latest `count` runs that match, in any order."""

    async def get(self, run_id: str) -> tuple[str, str] | None:
        """A record's head and detail."""
