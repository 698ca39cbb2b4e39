"""`/v1/chat/completions` and `/v1/embeddings`."""

from collections.abc import Awaitable

from agentpier.api.call import Call
from agentpier.api.model_route import ModelRoute
from agentpier.api.vectors import Vectors
from agentpier.api.viewer import Viewer, answer
from agentpier.core.request import Request
from agentpier.formats import embeddings
from agentpier.formats.chat import client_request as dialect
from agentpier.formats.chat.client_schema import ChatRequest
from agentpier.runs.lifecycle import perform
from agentpier.runs.operations import Embed


def chat_completions(call: Call) -> Awaitable[None]:
    """Answer a conversation, running the profile's tools on the server."""
    return answer(call, dialect.decode)


async def create_embeddings(call: Call) -> None:
    """Turn texts into vectors."""
    viewer, vectors, as_base64 = Viewer(call), Vectors(call), False
    viewer.run.operation = "embeddings"

    async def read() -> Embed:
        nonlocal as_base64
        asked, as_base64 = await call.translate(embeddings.decode_request, await call.json())
        asked.hints, params = call.hints(), {"user": asked.user} if asked.user else {}
        viewer.begin(Request(messages=[], model=asked.model, params=params))
        await vectors.expect(len(asked.inputs))
        return Embed(asked)

    with vectors:
        with viewer:
            result = await perform(call.engine, viewer.run, read)
        model = viewer.run.model or ""
        await vectors.send(result, embeddings.encode_answer(result, model, as_base64=as_base64))


model_routes = [
    ModelRoute("/v1/chat/completions", chat_completions, ChatRequest),
    ModelRoute("/v1/embeddings", create_embeddings, embeddings.EmbeddingsRequest),
]
