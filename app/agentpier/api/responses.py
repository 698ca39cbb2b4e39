"""`/v1/responses`: OpenAI's Responses dialect."""

from typing import NamedTuple

from agentpier.api.background import refuse_unfinished
from agentpier.api.call import Call
from agentpier.api.model_route import ModelRoute
from agentpier.api.viewer import Viewer
from agentpier.core.errors import InvalidRequest, Unsupported
from agentpier.core.messages import Json
from agentpier.core.request import Request
from agentpier.core.threads import in_thread_if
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
        self.stored = store_of(call)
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
        run, encoder = self.viewer.run, self.viewer.encoder
        if isinstance(encoder, ResponsesEncoder) and encoder.is_long:
            await in_thread_if(True, encoder.end, run)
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


def store_of(call: Call) -> StoredResponses:
    values, settings = call.engine.state.values, call.settings
    max_bytes = int(settings.max_body_mb * 2**20)
    return StoredResponses(values, settings.response_ttl, call.caller, max_bytes, call.bring_in)


model_routes = [
    ModelRoute(PATH, create_response, ResponsesRequest),
    ModelRoute(f"{PATH}/compact", compact_response, ResponsesRequest),
    ModelRoute(f"{PATH}/input_tokens", count_input_tokens, ResponsesRequest),
]
