"""`/v1/responses/{id}`: reading, cancelling and deleting a stored or detached response."""

import math
from contextlib import nullcontext, suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from agentpier.api.background import DetachedResponse
from agentpier.api.call import Call
from agentpier.api.dependencies import AnyCall, json_response
from agentpier.api.responses import store_of
from agentpier.core.errors import NotFound, Unsupported
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.responses import listing

router = APIRouter(tags=["models"])


@router.get("/v1/responses/{id}/input_items")
async def list_input_items(
    call: AnyCall,
    id: str,
    after: str | None = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    order: Literal["asc", "desc"] = "desc",
) -> Response:
    """List the items that a stored response of your own was made from."""
    detached = await DetachedResponse.find(call, id)
    turn = await detached.turn() if detached else None
    items = turn.all_items if turn else await store_of(call).input_of(id)
    page = await call.translate(listing.page, items, id, after, limit, order)
    return _counted(call, page)


@router.get("/v1/responses/{id}")
async def get_response(
    call: AnyCall, id: str, stream: bool = False, starting_after: Annotated[int, Query(ge=-1)] = -1
) -> Response:
    """Read a response of your own. A detached one can be streamed, from any of its events on."""
    if stream:
        return (await _detached(call, id, "streamed", starting_after)).stream()
    try:
        return _counted(call, await store_of(call).get(id))
    except NotFound:
        if (detached := await DetachedResponse.find(call, id)) is None:
            raise
    return _counted(call, await detached.current())


@router.post("/v1/responses/{id}/cancel")
async def cancel_response(call: AnyCall, id: str) -> Response:
    """Stop a detached response of your own. One that has ended is returned as it is."""
    detached = await _detached(call, id, "cancelled")
    await detached.cancel()
    return _counted(call, await detached.current())


@router.delete("/v1/responses/{id}")
async def delete_response(call: AnyCall, id: str) -> Response:
    """Delete a response of your own. One that is under way is cancelled first."""
    if detached := await DetachedResponse.find(call, id):
        await detached.delete()
    with suppress(NotFound) if detached else nullcontext():
        await store_of(call).delete(id)
    return json_response({"id": id, "object": "response", "deleted": True})


async def _detached(
    call: Call, id: str, done: str, starting_after: float = math.inf
) -> DetachedResponse:
    if detached := await DetachedResponse.find(call, id, starting_after):
        return detached
    await store_of(call).get(id)
    message = f"Only a response that was made with `background: true` can be {done}."
    raise Unsupported(message, param="stream" if done == "streamed" else None)


def _counted(call: Call, body: bytes) -> Response:
    """As a stream, a large body keeps its request, and so its count, until it has been read."""
    if len(body) <= LARGE_BYTES:
        return Response(body, media_type="application/json")
    call.hold_answer(len(body))
    return StreamingResponse([body], media_type="application/json")
