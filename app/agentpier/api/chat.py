"""`/v1/chat/completions` and `/v1/embeddings`."""

from agentpier.api.call import Call, encode_headers
from agentpier.api.plain import PlainRoute
from agentpier.api.viewer import Viewer, answer, run_headers
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.formats import embeddings
from agentpier.formats.chat import client_request as dialect
from agentpier.formats.chat.client_schema import ChatCompletion, ChatRequest
from agentpier.runners.embedding import EmbeddingRunner


async def chat_completions(call: Call) -> None:
    """Answer a conversation, running the profile's tools on the server."""
    body = await call.json()
    await answer(call, *await in_thread_if(call.is_large, dialect.decode, body, call.headers))


async def create_embeddings(call: Call) -> None:
    """Turn texts into vectors."""
    asked, as_base64 = embeddings.decode_request(await call.json())
    asked.hints = call.hints
    runner = EmbeddingRunner(asked)
    run = await Viewer(call).carry(runner.request(), runner)
    result, model = runner.result, run.model or asked.model
    is_large = sum(map(len, result.vectors)) > LARGE_BYTES
    body = await in_thread_if(
        is_large, embeddings.encode_answer, result, model, as_base64=as_base64
    )
    await call.respond(body, headers=encode_headers(run_headers(run)))


routes = [
    PlainRoute(
        "POST", "/v1/chat/completions", chat_completions, body=ChatRequest, answer=ChatCompletion
    ),
    PlainRoute("POST", "/v1/embeddings", create_embeddings, body=embeddings.EmbeddingsRequest),
]
