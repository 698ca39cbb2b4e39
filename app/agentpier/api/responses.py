"""`/v1/responses`: OpenAI's Responses dialect."""

from fastapi import APIRouter, Response

from agentpier.api.call import Call
from agentpier.api.dependencies import AnyCall, json_response
from agentpier.api.model_route import ModelRoute
from agentpier.api.viewer import Viewer
from agentpier.core.errors import Unsupported
from agentpier.formats.responses import client_request as dialect
from agentpier.formats.responses.client_answer import ResponsesEncoder
from agentpier.formats.responses.client_schema import ResponsesRequest
from agentpier.formats.responses.output import response_id
from agentpier.runs.operations import Chat
from agentpier.runs.stored_responses import StoredResponses, Turn

router = APIRouter(tags=["models"])


class _NewResponse:
    """Reads a request with what it refers to, and stores its response for the next."""

    encoder: ResponsesEncoder
    turn: Turn | None = None
    """What to store, unless the request says not to."""

    def __init__(self, call: Call) -> None:
        self.viewer = Viewer(call)
        self.stored = _stored(call)
        self._call = call

    async def read(self) -> Chat:
        call = self._call
        body = await call.json()
        earlier, turn = await self.stored.recall(body)
        request, self.encoder = await call.translate(dialect.decode, body, call.headers, earlier)
        self.turn = None if body.get("store") is False else turn
        return self.viewer.chat(request, self.encoder)

    async def save(self) -> None:
        if self.turn:
            run = self.viewer.run
            await self.stored.save(response_id(run), self.turn, self.encoder.finished(run))


async def create_response(call: Call) -> None:
    """Answer a conversation in OpenAI's Responses dialect, with any model or profile."""
    new = _NewResponse(call)
    await new.viewer.answer(new.read, new.save)
    if new.turn and new.encoder.broken:
        # A client that stops a stream keeps what it got, and refers to that in its next turn.
        id, response = new.encoder.broken
        await new.stored.save(id, new.turn, response)


@router.get("/v1/responses/{id}")
async def get_response(call: AnyCall, id: str) -> Response:
    """Read a stored response of your own."""
    if b"stream=true" in call.scope["query_string"].split(b"&"):
        raise Unsupported("A stored response is not streamed: leave out `stream`.", param="stream")
    return Response(await _stored(call).get(id), media_type="application/json")


@router.delete("/v1/responses/{id}")
async def delete_response(call: AnyCall, id: str) -> Response:
    """Delete a stored response of your own."""
    await _stored(call).delete(id)
    return json_response({"id": id, "object": "response", "deleted": True})


def _stored(call: Call) -> StoredResponses:
    values, settings = call.engine.state.values, call.settings
    max_bytes = int(settings.max_body_mb * 2**20)
    return StoredResponses(values, settings.response_ttl, call.caller, max_bytes, call.bring_in)


model_routes = [ModelRoute("/v1/responses", create_response, ResponsesRequest)]
