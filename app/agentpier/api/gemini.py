"""`/v1beta/models/{model}:generateContent` and its kin: Gemini's dialect."""

import re
from collections.abc import Awaitable
from urllib.parse import parse_qs

from agentpier.api.call import Call
from agentpier.api.model_route import ModelRoute
from agentpier.api.vectors import Vectors
from agentpier.api.viewer import Viewer
from agentpier.core.errors import InvalidRequest
from agentpier.core.request import Request
from agentpier.formats.codec import encode
from agentpier.formats.gemini import client_request as dialect
from agentpier.formats.gemini import client_schema as schema
from agentpier.formats.gemini.client_answer import PING, StreamForm, encode_embeddings
from agentpier.runs.chat import Chat, CountTokens
from agentpier.runs.lifecycle import perform
from agentpier.runs.operations import Embed

PREFIXES = ("/v1beta/", "/v1alpha/", "/v1/models")
"""Every path of this dialect begins with one. Under the last are OpenAI's routes too."""

_KEY_HEADER = "x-goog-api-key"
_ACTION = re.compile(r"/v1(?:beta|alpha)?/models/(.+):(\w+)/?", re.DOTALL)
_MAX_NAME_CHARS = 256


class _EventViewer(Viewer):
    ping = PING


class _ArrayViewer(_EventViewer):
    stream_type = b"application/json"


def route_for(path: str) -> ModelRoute | None:
    match = _ACTION.fullmatch(path)
    return _BY_ACTION.get(match[2]) if match else None


def is_spoken(call: Call) -> bool:
    """Whether a request is in this dialect. At `/v1/models`, only its way to send a key tells."""
    if not (path := _path(call)).startswith("/v1/models"):
        return path.startswith(PREFIXES)
    return bool(route_for(path) or key_of(call))


def key_of(call: Call) -> str | None:
    return call.headers.get(_KEY_HEADER) or _query(call, "key")


def generate_content(call: Call) -> Awaitable[None]:
    """Answer a conversation in Gemini's dialect, with any model or profile."""
    return _answer(call, Viewer(call), None)


def stream_generate_content(call: Call) -> Awaitable[None]:
    """Stream the answer: as server-sent events with `alt=sse`, else as one JSON array."""
    if _query(call, "alt") != "sse":
        return _answer(call, _ArrayViewer(call), "array")
    has_old_sdk = "GeminiCLI" in call.headers.get("user-agent", "")
    return _answer(call, _EventViewer(call), "events with bare errors" if has_old_sdk else "events")


async def count_tokens(call: Call) -> None:
    """Count a prompt's tokens: exactly where the upstream can, else roughly."""
    viewer = Viewer(call)
    viewer.run.is_recorded = False

    async def read() -> CountTokens:
        viewer.begin(await call.translate(dialect.decode_count, await call.json(), _model(call)))
        return CountTokens()

    with viewer:
        tokens = await perform(call.engine, viewer.run, read)
    await call.respond(encode({"totalTokens": tokens}))


def embed_content(call: Call) -> Awaitable[None]:
    """Turn a text into a vector."""
    return _embed(call, is_batch=False)


def batch_embed_contents(call: Call) -> Awaitable[None]:
    """Turn texts into vectors."""
    return _embed(call, is_batch=True)


def _answer(call: Call, viewer: Viewer, form: StreamForm | None) -> Awaitable[None]:
    async def read() -> Chat:
        body, dropped = await call.json(), viewer.run.dropped
        return viewer.chat(*await call.translate(dialect.decode, body, _model(call), dropped, form))

    return viewer.answer(read)


async def _embed(call: Call, *, is_batch: bool) -> None:
    viewer, vectors, own_fields = Viewer(call), Vectors(call), set[str]()
    run = viewer.run
    run.operation = "embeddings"

    async def read() -> Embed:
        body = await call.json()
        asked = await call.translate(dialect.decode_embedding, body, _model(call), is_batch)
        asked.hints = call.hints()
        own_fields.update(*(asked.native.fields["requests"] if asked.native else ()))
        viewer.begin(Request(messages=[], model=asked.model))
        await vectors.expect(len(asked.inputs))
        return Embed(asked)

    with vectors:
        with viewer:
            result = await perform(call.engine, run, read)
        provider = call.engine.runtime.snapshot.providers.get(run.provider or "")
        if not (provider and provider.wire == dialect.WIRE):
            run.dropped |= own_fields
        await vectors.send(result, encode_embeddings(result, is_batch))


def _path(call: Call) -> str:
    """The server has decoded the path, so `%2F` and `%3A` are `/` and `:` by now."""
    path: str = call.scope["path"].removeprefix(call.scope.get("root_path", ""))
    return path


def _model(call: Call) -> str:
    name = _path(call).partition("/models/")[2].rpartition(":")[0]
    if len(name) > _MAX_NAME_CHARS:
        message = f"A model's name has at most {_MAX_NAME_CHARS} characters."
        raise InvalidRequest(message, param="model")
    return name


def _query(call: Call, name: str) -> str | None:
    values = parse_qs(call.scope["query_string"].decode("latin-1")).get(name)
    return values[0] if values else None


_PATH = "/v1beta/models/{model}:"
model_routes = [
    ModelRoute(f"{_PATH}generateContent", generate_content, schema.GenerateContentRequest),
    ModelRoute(
        f"{_PATH}streamGenerateContent", stream_generate_content, schema.GenerateContentRequest
    ),
    ModelRoute(f"{_PATH}countTokens", count_tokens, schema.CountTokensRequest),
    ModelRoute(f"{_PATH}embedContent", embed_content, schema.EmbedContentRequest),
    ModelRoute(
        f"{_PATH}batchEmbedContents", batch_embed_contents, schema.BatchEmbedContentsRequest
    ),
]
_BY_ACTION = {route.path.removeprefix(_PATH): route for route in model_routes}
