"""The one interface in front of both stores. A store that is down raises `StateUnavailable`."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from agentpier.core.messages import Json


class Values(Protocol):
    """Bytes that expire: continuations, stored responses, marks against resends, tickets."""

    async def get(self, keys: Sequence[str]) -> list[bytes | None]: ...

    async def put(self, key: str, value: bytes, ttl: float) -> None: ...

    async def claim(self, key: str, value: bytes, ttl: float) -> bool:
        """Put, unless the key is taken. Of several claims at once, exactly one succeeds."""

    async def delete(self, key: str) -> bool: ...


class Allowance(Struct, frozen=True):
    granted: bool
    remaining: int
    reset_seconds: float
    """If refused, how long until it would be granted; else until the limit is whole again."""


class Rates(Protocol):
    async def take(self, name: str, amount: int, per_minute: int) -> Allowance: ...


class Approval(Struct, kw_only=True, omit_defaults=True):
    id: str
    run_id: str
    key: str
    """The name of the caller whose run is waiting."""
    tool_call_id: str
    tool_name: str
    tool: str
    arguments: Json
    created_at: float
    expires_at: float


class Decision(Struct, kw_only=True, omit_defaults=True):
    decision: Literal["approve", "deny"]
    settled_by: str
    reason: str | None = None
    arguments: Json | None = None


class Approvals(Protocol):
    async def ask(self, approval: Approval, on_listed: Callable[[], None]) -> Decision | None:
        """List the approval, call `on_listed`, and wait. None means that it expired.

        However this ends, cancellation included, the approval can no longer be decided.
        """

    async def pending(self) -> list[Approval]: ...

    async def decide(self, id: str, decision: Decision) -> bool:
        """Whether this decision was the one that settled it."""


class State(Protocol):
    @property
    def values(self) -> Values: ...

    @property
    def rates(self) -> Rates: ...

    @property
    def approvals(self) -> Approvals: ...

    @property
    def deployment_id(self) -> str:
        """The same on every replica that shares this state."""

    @property
    def problem(self) -> str | None:
        """What is wrong with the store right now, for `/runtime` and a metric."""

    async def aclose(self) -> None:
        """Write what is pending, and close."""
