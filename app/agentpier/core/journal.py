"""What a detached run has beyond an attached one, as the loop and its tools see it."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Protocol

from msgspec import Struct

from agentpier.core.approvals import Approval, StoredApproval
from agentpier.core.messages import Json

may_suspend = ContextVar("may_suspend", default=True)
"""False within a call that could not be made again from the run alone, and so waits in memory."""


class PendingCall(Struct, frozen=True, omit_defaults=True):
    """How far a call without a result has come."""

    tool: str
    arguments: Json
    """As the gates so far have left them."""
    is_edited: bool = False
    gate: str | None = None
    """The gate that it stands before, or None if it has passed them all."""
    has_started: bool = False


class Spend(Struct, frozen=True):
    """What one model call adds to an account, in each of these periods."""

    account: str
    periods: tuple[str, ...]
    amount: int


class Journal(Protocol):
    """Keeps one run in the store, for as long as this process advances it."""

    @property
    def approvals(self) -> Mapping[str, StoredApproval]:
        """Those that this turn has asked for, by id."""

    @property
    def fence(self) -> int:
        """What this process writes of the run counts only until another has a higher one."""

    async def save(self) -> None:
        """Store what has changed in the run. Call it only between two model calls."""

    async def save_before_tool(self) -> None:
        """Save, and raise `Suspended` unless this process may start the tool."""

    def charge(self, spend: Spend, then: Callable[[], Awaitable[None]]) -> None:
        """Store this with the next checkpoint, so that no crash can part a call from its charge.

        `then` is awaited once that is done, or can no longer be.
        """

    async def save_charges(self) -> None:
        """For a call that follows another with no checkpoint in between, as a retry does."""

    async def wait_for(self, approval: Approval) -> None:
        """Save, list the approval if it is new, and have its decision or its end wake the run."""

    def outlasts(self, cause: BaseException) -> bool:
        """Whether the run goes on later or elsewhere, though this has stopped it here."""
