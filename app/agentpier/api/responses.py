"""`/v1/responses`: OpenAI's Responses dialect."""

from agentpier.api.call import Call
from agentpier.api.plain import PlainRoute
from agentpier.api.viewer import answer
from agentpier.core.errors import Unsupported
from agentpier.core.run import Run
from agentpier.core.threads import LARGE_COUNT, in_thread_if
from agentpier.formats.codec import encode
from agentpier.formats.responses import client_request as dialect
from agentpier.formats.responses.client_schema import ResponsesRequest
from agentpier.formats.responses.output import response_id
from agentpier.runs.stored_responses import StoredResponses


async def create_response(call: Call) -> None:
    """Answer a conversation in OpenAI's Responses dialect, with any model or profile."""
    body, stored = await call.json(), _stored(call)
    earlier, turn = await stored.recall(body)
    is_large = call.is_large or len(earlier) > LARGE_COUNT
    request, encoder = await in_thread_if(is_large, dialect.decode, body, call.headers, earlier)

    async def save(run: Run) -> None:
        await stored.save(response_id(run), turn, encoder.finished(run))

    is_stored = body.get("store") is not False
    await answer(call, request, encoder, save if is_stored else None)
    if is_stored and encoder.broken:
        # A client that stops a stream keeps what it got, and refers to that in its next turn.
        id, response = encoder.broken
        await stored.save(id, turn, response)


async def get_response(call: Call) -> None:
    """Read a stored response of your own."""
    if b"stream=true" in call.scope["query_string"].split(b"&"):
        raise Unsupported("A stored response is not streamed: leave out `stream`.", param="stream")
    await call.respond(await _stored(call).get(call.scope["path_params"]["id"]))


async def delete_response(call: Call) -> None:
    """Delete a stored response of your own."""
    id = call.scope["path_params"]["id"]
    await _stored(call).delete(id)
    await call.respond(encode({"id": id, "object": "response", "deleted": True}))


def _stored(call: Call) -> StoredResponses:
    ttl = call.engine.runtime.setup.settings.response_ttl
    return StoredResponses(call.engine.state.values, ttl, call.caller)


routes = [
    PlainRoute("POST", "/v1/responses", create_response, body=ResponsesRequest),
    PlainRoute("GET", "/v1/responses/{id}", get_response),
    PlainRoute("DELETE", "/v1/responses/{id}", delete_response),
]
