"""`/v1/responses`: OpenAI's Responses dialect."""

import math
from contextlib import nullcontext, suppress
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from agentpier.api.background import DetachedResponse, refuse_unfinished
from agentpier.api.call import Call
from agentpier.api.dependencies import AnyCall, json_response
from agentpier.api.model_route import ModelRoute
from agentpier.api.viewer import Viewer
from agentpier.core.errors import InvalidRequest, NotFound, Unsupported
from agentpier.core.messages import Json
from agentpier.core.request import Request
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.codec import encode, required
from agentpier.formats.limits import memory_for
from agentpier.formats.responses import client_request as dialect
from agentpier.formats.responses import compaction, listing
from agentpier.formats.responses.client_answer import ResponsesEncoder
from agentpier.formats.responses.client_schema import ResponsesRequest
from agentpier.formats.responses.input import require_calls
from agentpier.formats.responses.output import response_id
from agentpier.runs.chat import Chat, CountTokens, NoAnswer
from agentpier.runs.lifecycle import perform
from agentpier.runs.recent_responses import Recent, RecentResponses
from agentpier.runs.stored_responses import StoredResponses, Turn, output_of

router = APIRouter(tags=["models"])

PATH = "/v1/responses"
SOCKET_TURN = "agentpier.socket_turn"
"""In the scope of a request that came as a message on a WebSocket."""


class SocketTurn(NamedTuple):
    recent: RecentResponses
    lane: str | None


class _NewResponse:
    """Reads a request with what it refers to, and stores its response for the next."""

    encoder: ResponsesEncoder
    earlier: list[Json]
    turn: Turn
    is_stored = False

    def __init__(self, call: Call) -> None:
        self.viewer = Viewer(call)
        self.stored = _stored(call)
        self.call = call

    async def read(self) -> Chat:
        body = await self.call.json()
        try:
            chat = self.viewer.chat(await self.decode(body), self.encoder)
        except InvalidRequest:
            self.viewer.name_from(body)
            raise
        self.viewer.run.is_detached = body.get("background") is True
        return chat

    async def decode(self, body: Json, recent: Recent | None = None) -> Request:
        call = self.call
        try:
            self.earlier, self.turn = await self.stored.recall(body, recent)
        except InvalidRequest:
            await refuse_unfinished(call, body.get("previous_response_id"))
            raise
        request, self.encoder = await call.translate(
            dialect.decode, body, call.headers, self.earlier
        )
        self.is_stored = body.get("store") is not False
        self.viewer.turn = self.turn if self.is_stored else None
        return request

    async def save(self) -> None:
        run = self.viewer.run
        if self.is_stored and not run.is_detached:  # A detached run stores its own.
            await self.stored.save(response_id(run), self.turn, self.encoder.finished(run))


class _SocketResponse(_NewResponse):
    """It is always streamed. If it is not stored, its connection can still continue it."""

    def __init__(self, call: Call, socket: SocketTurn) -> None:
        super().__init__(call)
        self._socket = socket

    async def read(self) -> Chat:
        body = await self.call.json()
        is_warm_up = body.get("generate") is False
        if not is_warm_up:
            body.pop("generate", None)
        if body.get("background"):
            raise Unsupported("Send a `background` request over HTTP.", param="background")
        del body["type"]
        body.pop("stream_id", None)
        body["stream"] = True
        previous = body.get("previous_response_id")
        request = await self.decode(body, self._socket.recent.find(previous))
        if previous and isinstance(body.get("input"), list):
            require_calls(self.earlier, body["input"])
        chat = self.viewer.chat(request, self.encoder)
        self.viewer.run.is_recorded = not is_warm_up
        self.viewer.may_detach = not is_warm_up
        return NoAnswer() if is_warm_up else chat

    async def save(self) -> None:
        await super().save()
        if not self.is_stored:
            run = self.viewer.run
            encoder = self.viewer.encoder
            assert isinstance(encoder, ResponsesEncoder)
            output = output_of(encoder.finished(run))
            news = [*self.turn.items, *output]
            size = self.turn.recalled_bytes + await self.call.translate(_size_of, news)
            recent = Recent(response_id(run), self.earlier + news, size)
            self._socket.recent.keep(self._socket.lane, recent)


def _size_of(items: list[Json]) -> int:
    """A request holds about three copies of what is kept here once."""
    return memory_for(encode(items), items) // 3


async def create_response(call: Call) -> None:
    """Answer a conversation in OpenAI's Responses dialect, with any model or profile."""
    socket = call.scope.get(SOCKET_TURN)
    new = _SocketResponse(call, socket) if socket else _NewResponse(call)
    await new.viewer.answer(new.read, new.save)
    if new.is_stored and new.encoder.broken:
        # A client that stops a stream keeps what it got, and refers to that in its next turn.
        id, response = new.encoder.broken
        await new.stored.save(id, new.turn, response)


async def compact_response(call: Call) -> None:
    """Have any model sum up a conversation, as items that stand for it in a later `input`."""
    new = _NewResponse(call)
    run = new.viewer.run

    async def read() -> Chat:
        body = await call.json()
        required(body.get("model"), "model")
        return new.viewer.chat(await new.decode(compaction.with_trigger(body)), new.encoder)

    with new.viewer:
        answer = await perform(call.engine, run, read)
    response = new.encoder.whole(run, answer)
    items = [*new.earlier, *new.turn.items]
    await call.respond(await call.translate(listing.compacted, items, response))


async def count_input_tokens(call: Call) -> None:
    """Count a prompt's tokens: exactly where the provider can be asked, else roughly."""
    new = _NewResponse(call)
    new.viewer.run.is_recorded = False

    async def read() -> CountTokens:
        new.viewer.begin(await new.decode(await call.json()))
        return CountTokens()

    with new.viewer:
        tokens = await perform(call.engine, new.viewer.run, read)
    await call.respond(encode({"object": "response.input_tokens", "input_tokens": tokens}))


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
    items = turn.all_items if turn else await _stored(call).input_of(id)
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
        return _counted(call, await _stored(call).get(id))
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
        await _stored(call).delete(id)
    return json_response({"id": id, "object": "response", "deleted": True})


async def _detached(
    call: Call, id: str, done: str, starting_after: float = math.inf
) -> DetachedResponse:
    if detached := await DetachedResponse.find(call, id, starting_after):
        return detached
    await _stored(call).get(id)
    message = f"Only a response that was made with `background: true` can be {done}."
    raise Unsupported(message, param="stream" if done == "streamed" else None)


def _counted(call: Call, body: bytes) -> Response:
    """As a stream, a large body keeps its request, and so its count, until it has been read."""
    if len(body) <= LARGE_BYTES:
        return Response(body, media_type="application/json")
    call.hold_answer(len(body))
    return StreamingResponse([body], media_type="application/json")


def _stored(call: Call) -> StoredResponses:
    values, settings = call.engine.state.values, call.settings
    max_bytes = int(settings.max_body_mb * 2**20)
    return StoredResponses(values, settings.response_ttl, call.caller, max_bytes, call.bring_in)


model_routes = [
    ModelRoute(PATH, create_response, ResponsesRequest),
    ModelRoute(f"{PATH}/compact", compact_response, ResponsesRequest),
    ModelRoute(f"{PATH}/input_tokens", count_input_tokens, ResponsesRequest),
]
