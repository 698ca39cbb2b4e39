"""Past runs, and cancelling a run."""

import re
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from msgspec import convert
from pydantic import BeforeValidator, Field

from agentpier.api.call import Call
from agentpier.api.dependencies import AnyCall, json_response
from agentpier.api.detaching import worker_of
from agentpier.api.filters import Filters, refuse_repeats
from agentpier.core.errors import Conflict, InvalidRequest, NotFound
from agentpier.core.messages import Json
from agentpier.core.run import Outcome, RunSummary
from agentpier.runs.detached.reading import answer_so_far
from agentpier.state import records
from agentpier.state.interface import LAST_MOMENT, RunPage, RunQuery

router = APIRouter(tags=["history"], dependencies=[Depends(refuse_repeats)])


def _as_meant(time: str) -> str:
    if re.fullmatch(r"20\d\d(\d\d){0,2}", time):  # As Unix seconds, it would be in 1970.
        raise ValueError("write a date as YYYY-MM-DD")
    # The `+` of an offset, as `date -Iseconds` prints it, arrives as a space.
    return re.sub(r"(:[\d.]+) (\d\d:?\d\d)$", r"\1+\2", time)


Name = Annotated[str | None, Field(max_length=256)]
Time = Annotated[
    datetime | None,
    BeforeValidator(_as_meant),
    Field(description="Unix seconds or ISO 8601; UTC by default."),
]


class HistoryFilters(Filters):
    key: Name = None
    since: Time = None
    until: Time = None

    def within(self, call: Call) -> Json | None:
        """The store's query for this caller, or None if it can match nothing."""
        since, until = _seconds(self.since), _seconds(self.until)
        if since is not None and until is not None and until < since:
            raise InvalidRequest("`until` is before `since`.", param="until")
        scope, key = call.caller.scope, self.key and call.engine.runtime.keys.id_of(self.key)
        if scope and key not in (None, scope):
            return None
        return self.model_dump() | {"since": since, "until": until, "key": scope or key}


class RunFilters(HistoryFilters):
    id: Name = Field(None, description="Of the run, or of the answer that it gave.")
    model: Name = None
    served_model: Name = None
    user: Name = None
    source: Name = None
    outcome: Outcome | None = None
    limit: int = Field(50, ge=1, le=1000)
    cursor: str | None = Field(None, pattern=r"^[0-9]{16}run_[0-9a-z]{1,64}$")


@router.get("/runs")
async def list_runs(call: AnyCall, filters: Annotated[RunFilters, Query()]) -> Response:
    """Running and finished runs, the latest first. Pass `next_cursor` back as `cursor`."""
    if (terms := filters.within(call)) is None:
        return json_response(RunPage([], None))
    id, query = terms.pop("id"), RunQuery(**terms)
    if id is None:
        return json_response(await call.engine.state.history.page(query))
    return json_response(RunPage(await _with_id(call, id, query), None))


@router.get("/runs/{id}")
async def get_run(call: AnyCall, id: str) -> Response:
    """One run with its events."""
    return json_response(await _find(call, id))


@router.get("/runs/{id}/answer")
async def get_answer(call: AnyCall, id: str) -> Response:
    """What a detached run has answered so far."""
    answer = await answer_so_far(worker_of(call).reader(id), call.caller.scope)
    if answer is None:
        message = "No answer is kept for that run. Only a detached run's is, for a limited time."
        raise NotFound(message, code="response_not_found")
    return json_response(answer)


@router.post("/runs/{id}/cancel")
async def cancel_run(call: AnyCall, id: str) -> Response:
    """Stop a run, on whichever replica it is."""
    if await worker_of(call).cancel(id, call.caller.scope):
        return json_response({"id": id, "cancelled": True})
    outcome = (await _find(call, id))["outcome"]
    raise Conflict(f"That run has already ended ({outcome}).", code="run_ended")


async def _with_id(call: Call, id: str, query: RunQuery) -> list[RunSummary]:
    """An answer's id is its run's under another prefix, such as `chatcmpl-` or `resp_`."""
    found = await call.engine.state.history.get(f"run_{re.split('[-_]', id)[-1]}", query.key)
    if found is None:
        return []
    run, (low, high) = convert(found, RunSummary), records.bounds(query)
    is_in_time = low <= records.position(run.started, run.id) < high
    return [run] if is_in_time and records.matches(query, run) else []


async def _find(call: Call, run_id: str) -> Json:
    run = await call.engine.state.history.get(run_id, call.caller.scope)
    if run is None:
        raise NotFound(
            "There is no such run. It may have been pruned; GET /runs lists those that are kept.",
            code="run_not_found",
        )
    return run


def _seconds(time: datetime | None) -> float | None:
    if time is None:
        return None
    return min(max(time.replace(tzinfo=time.tzinfo or UTC).timestamp(), 0), LAST_MOMENT)
