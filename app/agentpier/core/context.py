"""What the engine hands to a runner."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from msgspec import Struct

from agentpier.core.messages import ToolCall, ToolResult
from agentpier.core.models import Model, ModelInfo
from agentpier.core.parts import Usage, Write
from agentpier.core.request import Request, Tool
from agentpier.core.run import Run, Span

Settle = Callable[[Usage | None, float | None], Awaitable[None]]
"""Replaces a reservation by a call's tokens and cost; None for both if it used nothing."""


class Meter(Protocol):
    """A key's token and spending limits."""

    async def reserve(self, model: ModelInfo, request: Request) -> Settle:
        """Set aside what one model call may use, or raise if the key cannot afford it."""


class Executor(Protocol):
    """The server tools of one run."""

    @property
    def tools(self) -> Sequence[Tool]:
        """The tools under the names that the model sees."""

    async def execute(self, calls: Sequence[ToolCall], span: Span) -> list[ToolResult]:
        """Gate and run the calls concurrently. Results keep call order; a failure is a result."""


class Limits(Struct, frozen=True):
    max_turns: int
    token_budget: int | None
    turn_timeout: float


class RunContext(Struct):
    run: Run
    write: Write
    models: Sequence[Model]
    """The chosen model, then its fallbacks."""
    limits: Limits
    hand_back: Callable[[dict[str, str]], Awaitable[None]]
    """Stores `run.transcript` for the client's return, given the model's id for each of ours."""
    executor: Executor | None = None
    meter: Meter | None = None


class Runner(Protocol):
    async def run(self, request: Request, context: RunContext) -> None:
        """Write one answer, ending in `Finish` and the run's total `Usage`, or raise."""
