"""A run as either store keeps it."""

import zlib
from typing import Any

from msgspec import UNSET, Struct, json, structs

from agentpier.core import events
from agentpier.core.messages import Json
from agentpier.core.run import Run, RunSummary
from agentpier.formats.codec import encode
from agentpier.state.interface import RunQuery

MAX_DETAIL_BYTES = 4 << 20
WITHHELD = "[not stored]"
END = ":"
"""Sorts after every position."""

_CONTENT: dict[type[events.Event], dict[str, Any]] = {
    events.ToolIntent: {"arguments": UNSET},
    events.ToolStart: {"arguments": UNSET},
    events.InputRequest: {"arguments": UNSET},
    events.ToolProgress: {"message": UNSET},
    events.HarnessNative: {"payload": UNSET},
    # Errors and refusals often quote the arguments or the prompt that caused them.
    events.ToolEnd: {"result": UNSET, "error": WITHHELD},
    events.ToolRejected: {"reason": WITHHELD},
    events.GateDecision: {"reason": WITHHELD},
    events.RunError: {"message": WITHHELD},
}
"""The fields that can hold content, and what stands in for each."""

_EVENTS_KEPT_AT_EACH_END = 500
_OWN_FACETS = 200
_UNSERVED_BUCKETS = 256
_STAMP_MARK = "\x01"  # JSON never holds a raw control character.

Facet = tuple[str, str, str, str]
"""Key, source, outcome and model. Runs are indexed by this one combination, so that any mix of
filters reads only the runs that match, however rare they are."""


class Record(Struct, gc=False):
    summary: RunSummary
    position: str
    facet: Facet
    head: str
    """The summary as JSON."""
    detail: str
    """The events and any content as JSON, less the ids that every event repeats."""
    size: int


def record(run: Run, content: bool, names: set[str]) -> Record:
    """`names` collects the model names that have facets of their own even when not served."""
    summary = run.summary()
    model = summary.model
    if len(names) < _OWN_FACETS:
        names.add(model)
    elif not run.was_served and model not in names:
        model = unserved(model)
    # Twice as fast as `replace`, which searches once to count and once to copy.
    detail = _STAMP_MARK.join(_detail(run, content).decode().split(_stamp(run.id, run.trace_id)))
    facet = (summary.key, summary.runner_source, summary.outcome, model)
    head, place = encode(summary).decode(), position(run.started, run.id)
    return Record(summary, place, facet, head, detail, len(head) + len(detail))


def expand(head: str, detail: str) -> Json:
    run: Json = json.decode(head)
    rest: Json = json.decode(detail.replace(_STAMP_MARK, _stamp(run["id"], run["trace_id"])))
    return run | rest


def unserved(model: str) -> str:
    """Callers can make up names without end, so in a flood of them they share facets."""
    return f"?{zlib.crc32(model.encode()) % _UNSERVED_BUCKETS}"


def position(started: float, run_id: str = "") -> str:
    """Text that sorts runs by their start. A page's cursor is its last run's position."""
    return str(int(started * 1e6)).zfill(16) + run_id


def bounds(query: RunQuery) -> tuple[str, str]:
    """The lowest position that a query covers, and the lowest above those."""
    until = END if query.until is None else position(query.until)
    return position(query.since or 0), min(until, query.cursor or END)


def matches(query: RunQuery, summary: RunSummary) -> bool:
    return (
        query.key in (None, summary.key)
        and query.model in (None, summary.model)
        and query.source in (None, summary.runner_source)
        and query.outcome in (None, summary.outcome)
    )


def _stamp(run_id: str, trace_id: str) -> str:
    return f'"run_id":"{run_id}","trace_id":"{trace_id}","span_id":"'


def _detail(run: Run, content: bool) -> bytes:
    """As much as is allowed and fits: everything, the bare events, their two ends, or nothing."""
    if content:
        messages, transcript = run.request.messages, run.transcript
        whole = encode({"events": run.events, "messages": messages, "transcript": transcript})
        if len(whole) <= MAX_DETAIL_BYTES:
            return whole
    bare = [_without_content(event) if type(event) in _CONTENT else event for event in run.events]
    detail = encode({"events": bare, "truncated": True} if content else {"events": bare})
    if len(detail) > MAX_DETAIL_BYTES:
        del bare[_EVENTS_KEPT_AT_EACH_END:-_EVENTS_KEPT_AT_EACH_END]
        detail = encode({"events": bare, "truncated": True})
    return detail if len(detail) <= MAX_DETAIL_BYTES else b'{"events":[],"truncated":true}'


def _without_content(event: events.Event) -> events.Event:
    fields = _CONTENT[type(event)].items()
    return structs.replace(event, **{k: v for k, v in fields if getattr(event, k) is not None})
