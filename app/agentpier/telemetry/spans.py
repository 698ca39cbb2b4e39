"""A finished run as spans, under OpenTelemetry's GenAI conventions.

Events that share a `span_id` make one span, so a trace has the ids and times of `/events`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import structs
from opentelemetry.sdk import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from agentpier.core import events
from agentpier.core.events import Event
from agentpier.core.messages import (
    Block,
    Json,
    Message,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from agentpier.core.run import MAX_NAME_CHARS, Run
from agentpier.formats.codec import encode, present

MAX_CONTENT_CHARS = 100_000

_SCOPE = InstrumentationScope("agentpier")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_PROVIDERS = {"google": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}
"""Where the conventions spell a provider otherwise."""
_PARAMS = (
    *("temperature", "top_p", "top_k", "max_tokens", "seed"),
    *("presence_penalty", "frequency_penalty"),
)
_MOMENTS: dict[type[Event], tuple[tuple[str, ...], tuple[str, ...]]] = {
    events.LlmRetry: (("provider", "model", "reason", "delay_ms"), ()),
    events.ThinkingStart: ((), ()),
    events.InputRequest: (("approval_id",), ()),
    events.GateDecision: (("gate", "outcome", "settled_by", "approval_id"), ("reason",)),
    events.ToolStart: ((), ()),
    events.ToolProgress: (("progress", "total"), ("message",)),
    events.HarnessNative: (("harness", "name"), ("payload",)),
}
"""What becomes a span's event: the fields that are always sent, and those that are content."""


@dataclass
class _Draft:
    name: str
    start: float
    end: float
    kind: SpanKind = SpanKind.INTERNAL
    attributes: Json = field(default_factory=dict)
    error_type: str | None = None
    error_text: str | None = None
    """This counts as content, since errors quote prompts and arguments."""


def spans_of(run: Run, resource: Resource, has_content: bool) -> Iterator[trace.ReadableSpan]:
    groups: dict[str, list[Event]] = {}
    for event in run.events:
        groups.setdefault(event.span_id or run.span.id, []).append(event)
    for span_id, group in groups.items():
        is_root, parent_id = span_id == run.span.id, group[0].parent_span_id
        draft = _whole(run, has_content) if is_root else _part(run, group, has_content)
        status = Status()
        if draft.error_type:
            text = draft.error_text if has_content else None
            status = Status(StatusCode.ERROR, _text(text or draft.error_type))
        is_inferred = any(event.meta for event in group) and not is_root
        common = {"error.type": draft.error_type, "agentpier.synthetic": is_inferred or None}
        yield trace.ReadableSpan(
            draft.name[:MAX_NAME_CHARS],
            context=_context(run, span_id, is_remote=False),
            parent=_context(run, parent_id, is_remote=is_root) if parent_id else None,
            resource=resource,
            attributes=present(**draft.attributes, **common),
            events=[_moment(event, has_content) for event in group if type(event) in _MOMENTS],
            kind=draft.kind,
            status=status,
            start_time=_nanos(draft.start),
            end_time=_nanos(draft.end),
            instrumentation_scope=_SCOPE,
        )


def _whole(run: Run, has_content: bool) -> _Draft:
    summary = run.summary()
    draft = _Draft(f"invoke_agent {summary.model}", run.started, run.events[-1].time)
    draft.attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": summary.model,
        "gen_ai.provider.name": _PROVIDERS.get(run.provider or "", run.provider),
        "gen_ai.request.model": summary.served_model,
        "gen_ai.request.stream": run.request.stream,
        "gen_ai.conversation.id": summary.conversation_id,
        "gen_ai.response.finish_reasons": run.finish_reason and [run.finish_reason],
        "gen_ai.usage.input_tokens": summary.input_tokens,
        "gen_ai.usage.output_tokens": summary.output_tokens,
        "agentpier.run_id": run.id,
        "agentpier.key": summary.key,
        "agentpier.route": run.route,
        "agentpier.runner_source": run.source,
        "agentpier.outcome": run.outcome,
        "agentpier.cost_usd": run.cost_usd,
    }
    for name in _PARAMS:
        value = run.request.params.get(name)
        if isinstance(value, (int, float)) and abs(value) < 2**63:
            draft.attributes[f"gen_ai.request.{name}"] = value
    if has_content:
        draft.attributes["gen_ai.input.messages"] = _messages(run.request.messages)
        if run.transcript and run.transcript[-1].role == "assistant":
            finish = run.finish_reason or "error"
            answer = _messages(run.transcript[-1:], finish_reason=finish)
            draft.attributes["gen_ai.output.messages"] = answer
    if run.error and run.outcome == "error":
        draft.error_type, draft.error_text = run.error.code, run.error.message
    return draft


def _part(run: Run, group: list[Event], has_content: bool) -> _Draft:
    """A turn, a model call or a tool call. One that was cut short lasts as long as its run."""
    draft = _Draft(group[0].type, group[0].time, run.events[-1].time)
    for event in group:
        match event:
            case events.IterationStart():
                draft.name, draft.attributes["agentpier.iteration"] = "turn", event.iteration
            case events.LlmStart() | events.LlmEnd():
                _describe_call(draft, event, run.operation)
            case events.ToolEvent():
                _describe_tool(draft, event, has_content)
        if isinstance(
            event, events.IterationEnd | events.LlmEnd | events.ToolEnd | events.ToolRejected
        ):
            draft.end = event.time
    return draft


def _describe_call(draft: _Draft, event: events.LlmStart | events.LlmEnd, operation: str) -> None:
    draft.name, draft.kind = f"{operation} {event.model}", SpanKind.CLIENT
    draft.attributes |= {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _PROVIDERS.get(event.provider, event.provider),
        "gen_ai.request.model": event.model[:MAX_NAME_CHARS],
    }
    if isinstance(event, events.LlmEnd):
        draft.error_type = event.error
        draft.attributes |= {
            "gen_ai.response.finish_reasons": event.finish_reason and [event.finish_reason],
            "gen_ai.usage.input_tokens": event.input_tokens,
            "gen_ai.usage.output_tokens": event.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": event.cached_tokens,
            "gen_ai.usage.cache_creation.input_tokens": event.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": event.reasoning_tokens,
            "agentpier.cost_usd": event.cost_usd,
        }


def _describe_tool(draft: _Draft, event: events.ToolEvent, has_content: bool) -> None:
    draft.name = f"execute_tool {event.tool_name}"
    draft.attributes |= {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": event.tool_name[:MAX_NAME_CHARS],
        "gen_ai.tool.call.id": event.tool_call_id[:MAX_NAME_CHARS],
        "gen_ai.tool.type": "function",
        "agentpier.tool": event.tool,
    }
    match event:
        case events.ToolIntent() | events.ToolStart() if has_content:
            draft.attributes["gen_ai.tool.call.arguments"] = _text(event.arguments)
        case events.ToolEnd(error=str()):
            draft.error_type, draft.error_text = "tool_error", event.error
        case events.ToolEnd(result=str()) if has_content:
            draft.attributes["gen_ai.tool.call.result"] = _text(event.result)
        case events.ToolRejected():
            draft.error_type, draft.error_text = "tool_rejected", event.reason
            draft.attributes["agentpier.gate"] = event.gate


def _moment(event: Event, has_content: bool) -> trace.Event:
    plain, content = _MOMENTS[type(event)]
    fields = present(**structs.asdict(event))
    attributes = {name: fields[name] for name in plain if name in fields}
    if has_content:
        attributes |= {name: _text(fields[name]) for name in content if name in fields}
    return trace.Event(event.type, attributes, _nanos(event.time))


def _messages(messages: Sequence[Message], **more: str) -> str:
    """The conventions' JSON. A long conversation loses its beginning, and stays valid JSON."""
    kept: list[Json] = []
    room = MAX_CONTENT_CHARS
    for message in reversed(messages):
        parts = []
        for block in message.content:
            if room > 0:
                parts.append(_message_part(block, room))
                room -= len(encode(parts[-1]))
        kept.append({"role": message.role, "parts": parts, **more})
        if room <= 0:
            break
    return encode(kept[::-1]).decode()


def _message_part(block: Block, room: int) -> Json:
    match block:
        case Text() | Refusal():
            return {"type": "text", "content": block.text[:room]}
        case Reasoning():
            return {"type": "reasoning", "content": block.text[:room]}
        case ToolCall():
            arguments = block.arguments[:room]
            return {"type": "tool_call", "id": block.id, "name": block.name, "arguments": arguments}
        case ToolResult():
            response = text_of(block.content)[:room]
            return {"type": "tool_call_response", "id": block.call_id, "response": response}
    return {"type": type(block).__name__.lower()}  # Images and files are named, not sent.


def _text(value: object) -> str:
    return (value if isinstance(value, str) else encode(value).decode())[:MAX_CONTENT_CHARS]


def _context(run: Run, span_id: str, *, is_remote: bool) -> SpanContext:
    return SpanContext(int(run.trace_id, 16), int(span_id, 16), is_remote, _SAMPLED)


def _nanos(seconds: float) -> int:
    return round(seconds * 1e6) * 1000
