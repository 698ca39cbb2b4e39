"""A gate looks at a tool call before it runs, and allows it, refuses it or edits its arguments."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from msgspec import to_builtins

from agentpier.core.annotations import UNANNOTATED, Annotations
from agentpier.core.approvals import Approval
from agentpier.core.events import Event
from agentpier.core.messages import Json
from agentpier.state.interface import RateLimits
from agentpier.tools.modules import call_for
from agentpier.tools.tool_list import matches
from agentpier.tools.toolset import ToolContext

_MARK = "__agentpier_gate__"


@dataclass(frozen=True)
class GatedCall:
    id: str
    name: str
    """The name that the model used."""
    tool: str
    """`toolset.tool`."""
    arguments: Json
    context: ToolContext
    emit: Callable[[Event], object]
    parameters: Json | None = None
    """The tool's JSON Schema."""
    annotations: Annotations = UNANNOTATED


@dataclass(frozen=True)
class Verdict:
    is_allowed: bool
    reason: str | None = None
    arguments: Json | None = None
    settled_by: str = "policy"
    approval: Approval | None = None

    @classmethod
    def allow(cls) -> "Verdict":
        return cls(True)

    @classmethod
    def deny(cls, reason: str) -> "Verdict":
        """Refuse the call. The model sees the reason."""
        return cls(False, reason)

    @classmethod
    def edit(cls, arguments: Json) -> "Verdict":
        return cls(True, arguments=arguments)


class Gate(Protocol):
    @property
    def name(self) -> str: ...

    async def check(self, call: GatedCall) -> Verdict | None:
        """None means that the call is none of this gate's business."""


GateFunction = Callable[[GatedCall], Verdict | Awaitable[Verdict | None] | None]
F = TypeVar("F", bound=GateFunction)


def gate(function: F) -> F:
    """Mark a sync or async function, in a file under `python_gates:`, as a gate."""
    setattr(function, _MARK, True)
    return function


def is_gate(value: object) -> bool:
    return getattr(value, _MARK, None) is True


@dataclass(frozen=True)
class RateGate:
    rates: RateLimits
    profile: str
    per_minute: Mapping[str, int]
    name = "rate_limit"

    async def check(self, call: GatedCall) -> Verdict | None:
        limits = [n for pattern, n in self.per_minute.items() if matches(call.tool, [pattern])]
        if not limits:
            return None
        allowance = await self.rates.take(f"tool:{self.profile}:{call.tool}", 1, min(limits))
        if allowance.granted:
            return None
        return Verdict.deny(
            f"This tool allows {min(limits)} calls a minute. "
            f"The next is possible in {allowance.reset_seconds:.0f} s."
        )


@dataclass(frozen=True)
class BrokenGate:
    """Stands in for a file of gates that has never loaded. Any call might have been refused."""

    name: str

    async def check(self, call: GatedCall) -> Verdict:
        reason = f"The gates of `{self.name}` did not load. The server's log has the details."
        return Verdict(False, reason, settled_by="error")


@dataclass(frozen=True)
class FunctionGate:
    function: GateFunction
    timeout: float = 60

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "gate")

    async def check(self, call: GatedCall) -> Verdict | None:
        # A copy, so that the only way to change arguments is an edit, which is checked again.
        own = replace(call, arguments=to_builtins(call.arguments))
        async with asyncio.timeout(self.timeout):
            verdict = await call_for(call.context.caller.name, self.function, own)
        if verdict is not None and not isinstance(verdict, Verdict):
            raise TypeError(f"A gate returns a Verdict or None, not {type(verdict).__name__}.")
        return verdict
