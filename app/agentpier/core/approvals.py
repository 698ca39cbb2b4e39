"""A call that waits for a person, that person's decision, and how such calls are listed."""

import heapq
from collections.abc import Iterable, Sequence
from typing import Literal, Self

from msgspec import Struct, json

from agentpier.core.messages import Json


class Approval(Struct, kw_only=True, omit_defaults=True):
    id: str
    run_id: str
    key: str
    """The name of the caller whose run is waiting."""
    profile: str | None = None
    detached: bool = False
    """Its run goes on without its client, and the approval outlasts a restart."""
    tool_call_id: str
    tool_name: str
    tool: str
    arguments: Json
    parameters: Json | None = None
    """The JSON Schema that edited arguments must meet."""
    kind: Literal["call", "question", "sign_in"] = "call"
    """A running tool's question has its defaults as `arguments`, and its form as `parameters`."""
    message: str | None = None
    url: str | None = None
    created_at: float
    expires_at: float

    @property
    def position(self) -> str:
        """Text that sorts approvals by their age. A page's cursor is its last one's position."""
        return f"{int(self.created_at * 1e6):016}{self.id}"


class Decision(Struct, kw_only=True, omit_defaults=True):
    decision: Literal["approve", "deny"]
    settled_by: str
    reason: str | None = None
    arguments: Json | None = None


class StoredApproval(Struct):
    approval: Approval
    is_open: bool = True
    decision: Decision | None = None
    """None for one that is open, or has expired."""

    @classmethod
    def read(cls, approval: bytes, decision: bytes | None) -> Self:
        """Both are JSON. The decision on one that has expired is `null`."""
        decided = json.decode(decision or b"null", type=Decision | None)
        return cls(json.decode(approval, type=Approval), decision is None, decided)


class ApprovalQuery(Struct, frozen=True):
    """With a `key`, only the approvals of that key and those of `profiles` match."""

    key: str | None = None
    profiles: Sequence[str] = ()
    run_id: str | None = None
    cursor: str | None = None
    limit: int = 100

    def matches(self, approval: Approval) -> bool:
        is_in_scope = self.key in (None, approval.key) or approval.profile in self.profiles
        return is_in_scope and self.run_id in (None, approval.run_id)

    def first_of(self, approvals: Iterable[Approval]) -> list[Approval]:
        """One more than a page, which shows whether another page follows."""
        later = (each for each in approvals if each.position > (self.cursor or ""))
        return heapq.nsmallest(self.limit + 1, later, key=lambda each: each.position)


class ApprovalPage(Struct):
    data: list[Approval]
    """The oldest first."""
    next_cursor: str | None
    total: int
