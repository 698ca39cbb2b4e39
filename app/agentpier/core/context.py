"""What the lifecycle hands to a runner."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from msgspec import Struct, field

from agentpier.core.answer import Answer
from agentpier.core.compaction import Shelf
from agentpier.core.countdowns import Countdowns
from agentpier.core.messages import ToolCall, ToolResult
from agentpier.core.models import Model, ModelInfo
from agentpier.core.parts import Usage, Write
from agentpier.core.request import Request, SingleRequest, Tool
from agentpier.core.run import Run, Span

Settle = Callable[[Usage | None, float | None], Awaitable[None]]
"""Replaces a reservation by a call's tokens and cost; None for both if it used nothing."""


Count = Callable[[], Awaitable[int | None]]
"""Asks the provider how many tokens a prompt has. None if it cannot say."""


class Meter(Protocol):
    """A key's token and spending limits."""

    async def reserve(
        self, model: ModelInfo, request: Request | SingleRequest, count: Count | None = None
    ) -> Settle:
        """Set aside what one model call may use, or raise if the key cannot afford it."""


class Executor(Protocol):
    """The server tools of one run."""

    @property
    def tools(self) -> Sequence[Tool]:
        """All that can be called, under the names that the model sees."""

    def offer(self, request: Request) -> Sequence[Tool]:
        """Those that the model is shown on the turn that `request` asks for."""

    async def execute(self, calls: Sequence[ToolCall], span: Span) -> list[ToolResult]:
        """Gate and run the calls concurrently. Results keep call order; a failure is a result."""


class Limits(Struct, frozen=True):
    max_turns: int
    token_budget: int | None
    turn_timeout: float
    max_repeats: int = 20


class RunContext(Struct):
    run: Run
    models: Sequence[Model]
    """The chosen model, then its fallbacks."""
    limits: Limits
    meter: Meter | None = None
    write: Write | None = None
    """Gets the answer as it is made. Without it, the answer is only returned."""
    countdowns: Countdowns = field(default_factory=Countdowns)
    """Runs that share these share the loop's timers too."""
    executor: Executor | None = None
    remember: Callable[[dict[str, str]], Awaitable[None]] | None = None
    """Stores `run.transcript` for the client's return, given the model's id for each of ours."""
    toolset_of: Callable[[str], str] | None = None
    """Set if the client is shown the server's calls. It is given a name that the model used."""
    shelf: Shelf | None = None
    """Without one, the run's own turns are not compacted."""


class Runner(Protocol):
    def run(self, request: Request, context: RunContext) -> Awaitable[Answer]:
        """Advance `context.run` to its end, and return its answer, or raise."""
