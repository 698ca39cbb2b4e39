"""One run: who asked for what, where it went, what happened and what it cost."""

import logging
import re
import time
import types
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from agentpier.core.chunk_series import ChunkSeries
from agentpier.core.compaction import UNCOMPACTED, Compaction
from agentpier.core.errors import AgentpierError
from agentpier.core.events import CHUNKS, SYNTHETIC, Event
from agentpier.core.ids import random_id
from agentpier.core.journal import Journal, PendingCall
from agentpier.core.messages import Message, ToolResult
from agentpier.core.parts import FinishReason, Usage
from agentpier.core.request import Caller, Request

Outcome = Literal["running", "success", "error", "cancelled", "interrupted"]
Publish = Callable[[Event, str], ChunkSeries | None]
"""Takes an event and its key's name. After a chunk, it may give a series for those that follow."""

MAX_NAME_CHARS = 256
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-")


class Span(Struct, frozen=True, gc=False):
    id: str
    parent_id: str | None = None

    def child(self) -> "Span":
        return Span(random_id(), self.id)


class RunSummary(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A run without its content, as history keeps it."""

    id: str
    trace_id: str
    started: float
    outcome: Outcome
    key: str
    model: str
    """As the caller named it."""
    route: str
    runner_source: str
    provider: str | None = None
    served_model: str | None = None
    user: str | None = None
    conversation_id: str | None = None
    duration_ms: float | None = None
    first_token_ms: float | None = None
    iterations: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    partial: bool = False
    unpriced: bool = False
    """Some call had no known price, so `cost_usd` is that of the others."""
    finish_reason: str | None = None
    error_code: str | None = None
    holder: str | None = None
    """Only in the store, while it is unfinished: the process that has it."""
    compactions: int | None = None
    operation: str | None = None
    """None for a chat."""
    detached: bool = False


@dataclass(eq=False, repr=False, slots=True)
class _RunFields:
    """Plain data, and all that the loop needs: it can go on from a copy that msgspec has made."""

    id: str
    trace_id: str
    span: Span
    started: float
    caller: Caller
    request: Request
    """As the client sent it. It has only its `hints` until the body has been read."""
    dropped: set[str]
    """The parameters that were left out or lowered."""
    transcript: list[Message]
    """The turns that this run has added. What the model sees is made from these for each turn."""
    results: dict[str, ToolResult]
    """By call id, what the latest turn's calls have come to so far, refusals included."""
    operation: str = "chat"
    is_recorded: bool = True
    """False for what calls no model and costs nothing: it has no events, metrics or history."""
    is_detached: bool = False
    """It is stored, and goes on without its client."""
    pending: dict[str, PendingCall] = field(default_factory=dict)
    """By call id, how far a detached run's calls without a result have come."""
    # Where it went.
    route: str = "none"
    source: str = "none"
    reason: str = ""
    deployments: Sequence[str] = ()
    """A profile's `models`, in the order that this run prefers."""
    fallbacks_used: int = 0
    """How far along its models the run is: the deployments come first, and then the fallbacks."""
    provider: str | None = None
    model: str | None = None
    # How far it has come. A figure that nobody reported stays None.
    outcome: Outcome = "running"
    finish_reason: FinishReason | None = None
    """That of the latest turn."""
    iterations: int = 0
    repeats: int = 0
    """How many turns in a row have made the same calls, and got the same results."""
    compaction: Compaction = UNCOMPACTED
    usage: Usage | None = None
    cost_usd: float | None = None
    partial: bool = False
    """The usage includes an estimate."""
    unpriced: bool = False
    was_served: bool = False
    """A provider has answered for `model`, so the name is a real one."""
    tool_has_started: bool = False
    first_token_seconds: float | None = None
    duration_seconds: float | None = None


class Run(_RunFields):
    """Runners advance this; headers, metrics, history and traces read it.

    What only this process has, such as listeners, is set by `attach`.
    """

    __slots__ = (
        "_clock", "_publish", "_summary", "broken_turns", "error", "events", "forget", "headers",
        "inputs", "journal", "keeps_in_step", "listeners",
    )  # fmt: skip

    def __init__(self, request: Request, caller: Caller, publish: Publish) -> None:
        started = time.time()
        # Ids that grow with time keep the writes to history's index together.
        id = f"run_{int(started * 1000):011x}{random_id()[:13]}"
        parent = _TRACEPARENT.match(header) if (header := request.hints.traceparent) else None
        trace_id = parent[1] if parent else random_id() + random_id()
        span = Span(random_id(), parent[2] if parent else None)
        super().__init__(id, trace_id, span, started, caller, request, set(), [], {})
        self.attach(publish)

    def attach(self, publish: Publish, elapsed: float = 0) -> None:
        """Give a new run, or a copy of one, what only this process has."""
        self.error: AgentpierError | None = None
        self.inputs: object = None
        """What a run without messages was asked, so that history can tell what an error quotes."""
        self.broken_turns: tuple[Message, ...] = ()
        """What failed calls had said so far, which their errors may quote as well."""
        self.headers: dict[str, str] = {}
        """Further response headers, such as a key's rate limits."""
        self.forget: Callable[[list[Message]], list[Message] | None] | None = None
        """Gives the messages with fewer remembered tool turns, or None when none is left."""
        self.events: list[Event] = []
        """All but the chunks."""
        self.listeners: list[Callable[[Event], None]] = []
        self.journal: Journal | None = None
        """Set while this process advances a detached run."""
        self.keeps_in_step = False
        self._publish = publish
        self._clock = time.perf_counter() - elapsed
        self._summary: RunSummary | None = None

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._clock

    @types.coroutine
    def next_step(self) -> Generator[None, None, None]:
        """On a busy server, let the other runs that are ready come as far as this one.

        A whole request's code does not fit the processor's caches, but that of one step does. So
        the same step for many runs in a row takes less CPU than each run by itself.
        """
        if self.keeps_in_step:
            yield  # As `asyncio.sleep(0)` does.

    def emit(self, event: Event, span: Span | None = None) -> ChunkSeries | None:
        """Further chunks like this one may go in the result, since no listener waits for them."""
        if span is None:
            span = self.span
        event.time = time.time()
        event.run_id = self.id
        event.trace_id = self.trace_id
        event.span_id = span.id
        event.parent_span_id = span.parent_id
        event.runner_source = self.source
        if type(event) not in CHUNKS:
            self.events.append(event)
        series = self._publish(event, self.caller.name)
        if not self.listeners:
            return series
        for listener in self.listeners:
            try:
                listener(event)
            except Exception:
                logging.getLogger(__name__).exception("A run's event listener failed.")
        return None

    def mark_as_inferred(self, *kinds: type[Event]) -> None:
        """For the events that this run's runner does not observe, and can only infer."""
        publish = self._publish

        def mark(event: Event, owner: str) -> ChunkSeries | None:
            if type(event) in kinds:
                event.meta = SYNTHETIC
            return publish(event, owner)

        self._publish = mark

    def charge(self, usage: Usage, cost_usd: float | None) -> None:
        """Add one model call. The cost is that of the calls whose price is known."""
        self.usage = usage if self.usage is None else self.usage + usage
        if cost_usd is None:
            self.unpriced = True
        else:
            self.cost_usd = (self.cost_usd or 0.0) + cost_usd

    def summary(self) -> RunSummary:
        """Names that a caller chooses are cut to a bound. A finished run's is made once."""
        if self._summary is not None and self._summary.outcome != "running":
            return self._summary
        usage, user = self.usage, self.request.hints.user or self.request.params.get("user")
        conversation = self.request.hints.conversation_id
        self._summary = RunSummary(
            id=self.id,
            trace_id=self.trace_id,
            started=self.started,
            outcome=self.outcome,
            key=self.caller.name,
            model=self.request.model[:MAX_NAME_CHARS],
            route=self.route,
            runner_source=self.source,
            provider=self.provider,
            served_model=self.model and self.model[:MAX_NAME_CHARS],
            user=None if user is None else str(user)[:MAX_NAME_CHARS],
            conversation_id=conversation and conversation[:MAX_NAME_CHARS],
            duration_ms=milliseconds(self.duration_seconds),
            first_token_ms=milliseconds(self.first_token_seconds),
            iterations=self.iterations,
            input_tokens=usage.input_tokens if usage else None,
            output_tokens=usage.output_tokens if usage else None,
            cost_usd=self.cost_usd,
            partial=self.partial,
            unpriced=self.unpriced,
            finish_reason=self.finish_reason,
            error_code=self.error.code if self.error else None,
            compactions=self.compaction.count or None,
            operation=None if self.operation == "chat" else self.operation,
            detached=self.is_detached,
        )
        return self._summary


def milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else int(seconds * 1e6) / 1e3
