"""Everything that can happen in a run. A field that is None is left out of the JSON."""

from functools import cache
from typing import Any

from msgspec import Struct

from agentpier.core.parts import Unit

SYNTHETIC = {"synthetic": True}
"""The `meta` of an event that was inferred rather than observed."""
EVENT_BYTES = 320
"""About what the ids and the time of any event come to, as JSON."""


class Event(Struct, kw_only=True, omit_defaults=True, tag_field="type", gc=False):
    time: float = 0.0
    """Seconds since the Unix epoch."""
    run_id: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    runner_source: str | None = None
    meta: dict[str, bool] | None = None

    @property
    def type(self) -> str:
        return tag_of(self.__class__)


@cache
def tag_of(kind: type[Event]) -> str:
    return str(kind.__struct_config__.tag)


class ConversationStart(Event, tag="agent.conversation.start"):
    model: str
    route: str
    reason: str


class ConversationEnd(Event, tag="agent.conversation.end"):
    outcome: str


class MessageStart(Event, tag="agent.message.start"):
    pass


class MessageChunk(Event, tag="agent.message.chunk"):
    delta: str


class MessageEnd(Event):
    model: str | None = None
    iterations: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    partial: bool | None = None
    """The figures include an estimate, of a call's tokens or of its model's price."""


class MessageComplete(MessageEnd, tag="agent.message.complete"):
    finish_reason: str | None = None


class MessageCancel(MessageEnd, tag="agent.message.cancel"):
    reason: str | None = None
    """Who or what stopped the run."""


class IterationStart(Event, tag="agent.iteration.start"):
    iteration: int


class IterationEnd(Event, tag="agent.iteration.end"):
    iteration: int
    tool_calls_count: int
    has_more: bool


class LlmStart(Event, tag="agent.llm.start"):
    provider: str
    model: str


class LlmEnd(Event, tag="agent.llm.end"):
    """A model call ended. With `error`, it failed or was cut short, and `message` says why."""

    provider: str
    model: str
    duration_ms: float | None = None
    finish_reason: str | None = None
    has_tool_calls: bool | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    units: dict[Unit, float] | None = None
    cost_usd: float | None = None
    error: str | None = None
    status: int | None = None
    message: str | None = None


class LlmRetry(Event, tag="agent.llm.retry"):
    """The last call failed with the code `reason`, and this provider and model are next."""

    provider: str
    model: str
    reason: str
    delay_ms: float


class ContextCompacted(Event, tag="agent.context.compacted"):
    """The prompt was shortened. `reason` is `window`, `overflow` or `requested`."""

    reason: str
    tokens_before: int
    tokens_after: int = 0
    results_set_aside: int = 0
    results_cut: int = 0
    turns_summarised: int = 0
    messages_dropped: int = 0
    summary: str | None = None
    error: str | None = None
    """The code with which the call for a summary failed."""


class ThinkingStart(Event, tag="agent.thinking.start"):
    pass


class ReasoningChunk(Event, tag="agent.reasoning"):
    delta: str


Chunk = MessageChunk | ReasoningChunk
CHUNKS = frozenset({MessageChunk, ReasoningChunk})


class ToolEvent(Event):
    tool_call_id: str
    tool_name: str
    """The name that the model sees."""
    tool: str | None
    """The name that patterns match, `toolset.tool`; None if the model made the tool up."""


class ToolIntent(ToolEvent, tag="agent.tool.intent"):
    arguments: Any
    """An object, or the model's text where that is not valid JSON."""


class ToolStart(ToolEvent, tag="agent.tool.start"):
    arguments: Any


class ToolProgress(ToolEvent, tag="agent.tool.progress"):
    progress: float | None = None
    total: float | None = None
    message: str | None = None


class ToolEnd(ToolEvent, tag="agent.tool.end"):
    result: str | None = None
    error: str | None = None
    duration_ms: float | None = None
    result_tokens: int | None = None


class ToolRejected(ToolEvent, tag="agent.tool.rejected"):
    gate: str
    reason: str


class InputRequest(ToolEvent, tag="agent.input.request"):
    approval_id: str
    arguments: Any
    expires_at: float
    profile: str | None = None
    message: str | None = None
    url: str | None = None


class GateDecision(ToolEvent, tag="agent.gate.decision"):
    """The audit record: `outcome` is `allowed`, `edited` or `denied`."""

    gate: str
    outcome: str
    settled_by: str
    approval_id: str | None = None
    reason: str | None = None
    profile: str | None = None
    """Set from an approval on, since it says which approvers may hear of this."""


class ToolsetSkipped(Event, tag="agent.toolset.skipped"):
    """The run goes on without an optional server."""

    toolset: str
    code: str
    message: str


class RunError(Event, tag="agent.error"):
    code: str
    message: str
    status: int | None = None


class HarnessNative(Event, tag="harness.native"):
    harness: str
    name: str
    payload: Any


class RuntimeState(Event, tag="runtime.state"):
    status: str
    error: str | None = None


class KeyChanged(Event, tag="key.changed"):
    name: str
    action: str
    by: str


class EventsDropped(Event, tag="events.dropped"):
    count: int
