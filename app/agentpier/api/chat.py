"""`/v1/chat/completions` and `/v1/embeddings`."""

from collections.abc import Awaitable

from agentpier.api.call import Call
from agentpier.api.model_route import ModelRoute
from agentpier.api.viewer import Viewer, answer
from agentpier.core.request import Request
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.formats import embeddings
from agentpier.formats.chat import client_request as dialect
from agentpier.formats.chat.client_schema import ChatCompletion, ChatRequest
from agentpier.runs.lifecycle import perform
from agentpier.runs.operations import Embed


def chat_completions(call: Call) -> Awaitable[None]:
    """Answer a conversation, running the profile's tools on the server."""
    return answer(call, dialect.decode)


async def create_embeddings(call: Call) -> None:
    """Turn texts into vectors."""
    viewer, as_base64 = Viewer(call), False
    viewer.run.operation = "embeddings"

    async def read() -> Embed:
        nonlocal as_base64
        asked, as_base64 = await call.translate(embeddings.decode_request, await call.json())
        asked.hints, params = call.hints(), {"user": asked.user} if asked.user else {}
        viewer.begin(Request(messages=[], model=asked.model, params=params))
        return Embed(asked)

    with viewer:
        result = await perform(call.engine, viewer.run, read)
    is_large, model = sum(map(len, result.vectors)) > LARGE_BYTES, viewer.run.model or ""
    await call.respond(
        await in_thread_if(is_large, embeddings.encode_answer, result, model, as_base64=as_base64)
    )


model_routes = [
    ModelRoute("/v1/chat/completions", chat_completions, ChatRequest, ChatCompletion),
    ModelRoute("/v1/embeddings", create_embeddings, embeddings.EmbeddingsRequest),
]
