"""`/events`: every step of every run, as server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response
from pydantic import BeforeValidator, Field
from sse_starlette import EventSourceResponse

from agentpier.api.access import TICKET_SECONDS, issue_ticket
from agentpier.api.approval_rights import is_for_approver
from agentpier.api.call import Call
from agentpier.api.dependencies import AnyCall, json_response
from agentpier.api.filters import Filters, refuse_repeats
from agentpier.core.batches import by_size
from agentpier.core.errors import AgentpierError
from agentpier.telemetry.bus import Entry

router = APIRouter(tags=["events"])

_LAST_EVENTS_SECONDS = 0.1
_WRITE_BYTES = 128 * 1024
"""A subscriber that stops reading keeps its last write in memory, so writes are small."""
_DROPPED = "events.dropped"


class EventFilters(Filters):
    types: str = Field("*", description="Patterns, with commas.", max_length=1000)
    run_id: str | None = None
    trace_id: str | None = None
    named: bool = Field(True, description="False for EventSource's `onmessage`.")
    ticket: str | None = Field(None, description="In place of a key.")
    after: int | None = Field(None, description="In place of `Last-Event-ID`.")


@router.get("/events", response_class=EventSourceResponse, dependencies=[Depends(refuse_repeats)])
async def events(
    call: AnyCall,
    filters: Annotated[EventFilters, Query()],
    last_event_id: Annotated[int | None, BeforeValidator(lambda id: id or None), Header()] = None,
) -> Response:
    """Follow runs live. A client key sees its own, and the approvals that it may decide."""
    patterns = [pattern.strip() for pattern in filters.types.split(",") if pattern.strip()] or ["*"]
    is_wanted = lru_cache(64)(lambda name: any(fnmatchcase(name, p) for p in patterns))
    owner, run_id, trace_id = call.caller.scope, filters.run_id, filters.trace_id
    named, may_decide = filters.named, is_for_approver(call)

    def render(entries: list[Entry]) -> bytes:
        return b"".join([
            _template(frame.type, named) % (b"" if id is None else b"id: %d\n" % id, frame.data)
            for id, frame in entries
            if frame.type == _DROPPED
            or (
                is_wanted(frame.type)
                and (owner is None or owner == frame.owner or may_decide(frame))
                and (run_id is None or run_id == frame.run_id)
                and (trace_id is None or trace_id == frame.trace_id)
            )
        ])  # fmt: skip

    # Following starts here, so that whoever has seen the status misses nothing after it.
    batches = call.engine.bus.follow(filters.after if last_event_id is None else last_event_id)
    interval = call.engine.runtime.setup.settings.ping_interval
    return EventSourceResponse(
        _stream(call, batches, render),
        ping=interval,
        sep="\n",
        shutdown_grace_period=_LAST_EVENTS_SECONDS,
    )


@router.post("/events/ticket")
async def events_ticket(call: AnyCall) -> Response:
    """A short-lived ticket for `GET /events?ticket=…`, and for nothing else."""
    return json_response({"ticket": await issue_ticket(call), "expires_in": TICKET_SECONDS})


async def _stream(
    call: Call, batches: AsyncIterator[list[Entry]], render: Callable[[list[Entry]], bytes]
) -> AsyncIterator[bytes]:
    has_ended = False
    waiting: asyncio.Timeout | None = None

    def end(_: AgentpierError) -> None:
        nonlocal has_ended
        if waiting and not has_ended:
            waiting.reschedule(0)
        has_ended = True

    yield b": connected\n\n"
    with call.engine.keys.guarding(call.key_digest, call.caller, end), suppress(TimeoutError):
        while not has_ended:
            async with asyncio.timeout(None) as waiting:
                batch = await anext(batches)
            waiting = None
            for piece in by_size(batch, [len(frame.data) for _, frame in batch], _WRITE_BYTES):
                if not has_ended and (frames := render(piece)):
                    yield frames


@lru_cache(128)
def _template(event_type: str, is_named: bool) -> bytes:
    return b"%b" + (f"event: {event_type}\n".encode() if is_named else b"") + b"data: %b\n\n"
