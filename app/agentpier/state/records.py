"""A run as either store keeps it."""

import zlib

from msgspec import Struct, json

from agentpier.core.messages import Json
from agentpier.core.run import Run, RunSummary
from agentpier.formats.codec import encode
from agentpier.state.interface import RunQuery
from agentpier.state.shares import Share
from agentpier.state.usage import Cell, Sums

END = ":"
"""Sorts after every position."""
INTERRUPTED = "run_interrupted"
REFUSED = "refused"
"""In a facet, the outcome of an error that came before any model was called."""

_OWN_FACETS = 200
_UNSERVED_BUCKETS = 256
_STAMP_MARK = b"\x01"  # JSON never holds a raw control character.

Facet = tuple[str, str, str, str]
"""Key, source, outcome and model. Runs are indexed by this one combination, so that any mix of
filters reads only the runs that match, however rare they are."""


class Record(Struct, gc=False):
    """It waits a while for its write, so it holds few objects: cold ones are dear to free."""

    id: str
    model: str
    user: str | None
    position: str
    facet: Facet
    head: bytes
    """The summary as JSON."""
    detail: bytes
    """The events and any content as JSON, less the ids that every event repeats."""
    size: int
    """That of the head and the detail."""
    replaces: bool = False
    """The run has been stored before, unfinished."""
    fence: int | None = None
    """A detached run's fence. A replica that has lost the run stores no record or sums of it."""
    cells: dict[Cell, Sums] | None = None
    """All that a detached run adds to the sums."""

    @property
    def share(self) -> Share:
        return self.facet[0], "refusal" if self.facet[2] == REFUSED else "run"


def record(run: Run, summary: RunSummary, detail: bytes, names: set[str]) -> Record:
    """`names` collects the model names that have facets of their own even when not served."""
    model = summary.model
    if len(names) < _OWN_FACETS:
        names.add(model)
    elif not run.was_served and model not in names:
        model = unserved(model)
    is_refused = summary.outcome == "error" and run.provider is None and run.usage is None
    facet = (summary.key, summary.runner_source, REFUSED if is_refused else summary.outcome, model)
    place = position(summary.started, summary.id)
    head, detail = encode(summary), compact(summary, detail)
    size = len(head) + len(detail)
    return Record(summary.id, summary.model, summary.user, place, facet, head, detail, size)


def restored(
    place: str, facet: Facet, head: bytes, detail: bytes, *, replaces: bool = False
) -> Record:
    """A record from what a store has kept of it."""
    summary = json.decode(head, type=RunSummary)
    size = len(head) + len(detail)
    return Record(
        summary.id, summary.model, summary.user, place, facet, head, detail, size, replaces
    )


def compact(summary: RunSummary, detail: bytes) -> bytes:
    # Twice as fast as `replace`, which searches once to count and once to copy.
    return _STAMP_MARK.join(detail.split(_stamp(summary.id, summary.trace_id).encode()))


def is_unfinished(stored: RunSummary) -> bool:
    """Whether a run was stored while it was under way, or while it was put aside."""
    return stored.holder is not None or stored.outcome == "running"


def outcomes(outcome: str) -> tuple[str, str]:
    """What facets call an outcome."""
    return outcome, REFUSED if outcome == "error" else outcome


def expand(head: str, detail: str) -> Json:
    run: Json = json.decode(head)
    stamp = _stamp(run["id"], run["trace_id"])
    rest: Json = json.decode(detail.replace(_STAMP_MARK.decode(), stamp))
    return run | rest


def unserved(model: str) -> str:
    """Callers can make up names without end, so in a flood of them they share facets."""
    return f"?{zlib.crc32(model.encode()) % _UNSERVED_BUCKETS}"


def position(started: float, run_id: str = "") -> str:
    """Text that sorts runs by their start. A page's cursor is its last run's position."""
    return f"{int(started * 1e6):016}{run_id}"


def bounds(query: RunQuery) -> tuple[str, str]:
    """The lowest position that a query covers, and the lowest above those."""
    until = END if query.until is None else position(query.until)
    return position(query.since or 0), min(until, query.cursor or END)


def names_in(query: RunQuery) -> dict[str, str]:
    """The filters that are no part of a facet. Both stores index them within each facet."""
    names = {"user": query.user, "served_model": query.served_model}
    return {field: name for field, name in names.items() if name is not None}


def matches(query: RunQuery, summary: RunSummary) -> bool:
    return (
        query.key in (None, summary.key)
        and query.model in (None, summary.model)
        and query.served_model in (None, summary.served_model)
        and query.user in (None, summary.user)
        and query.source in (None, summary.runner_source)
        and query.outcome in (None, summary.outcome)
    )


def _stamp(run_id: str, trace_id: str) -> str:
    return f'"run_id":"{run_id}","trace_id":"{trace_id}","span_id":"'
