"""The Gemini API of Google AI Studio. Vertex AI is reached through litellm."""

from collections.abc import Awaitable
from functools import lru_cache, partial
from urllib.parse import quote

import msgspec

from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.formats.codec import read_upstream
from agentpier.formats.gemini.embeddings import decode_batch, encode_batches
from agentpier.formats.gemini.failures import gemini_error
from agentpier.formats.gemini.provider_answer import GeminiDecoder
from agentpier.formats.gemini.provider_request import encode_request
from agentpier.providers.spec import Endpoint
from agentpier.providers.wire import Wire, joined

_SERVED = frozenset({"generateContent", "embedContent"})


class _Listed(msgspec.Struct, rename="camel"):
    name: str
    supported_generation_methods: list[str] = []


class _Listing(msgspec.Struct):
    models: list[_Listed] = []


_LISTING = msgspec.json.Decoder(_Listing)


class GoogleWire(Wire):
    encode = staticmethod(encode_request)

    def send(
        self,
        body: Json,
        request: Request,
        model: ModelInfo,
        endpoint: Endpoint,
        write: Write,
        dropped: set[str],
    ) -> Awaitable[None]:
        method = "streamGenerateContent?alt=sse" if request.stream else "generateContent"
        return self.transport.complete(
            endpoint,
            _path(model.name, method),
            _headers(endpoint),
            body,
            GeminiDecoder(),
            write,
            stream=request.stream,
            via=request.hints.via,
        )

    async def embed(
        self, request: EmbeddingRequest, model: ModelInfo, endpoint: Endpoint
    ) -> Embeddings:
        path, headers = _path(model.name, "batchEmbedContents"), _headers(endpoint)

        async def embed(body: Json) -> Embeddings:
            answer = await self.transport.fetch(
                endpoint, path, headers, body, failure=gemini_error, via=request.hints.via
            )
            decode = partial(decode_batch, is_shortened=request.dimensions is not None)
            return await in_thread_if(len(answer) > LARGE_BYTES, decode, answer)

        return await joined(request, map(embed, encode_batches(request, _bare(model.name))))

    async def list_models(self, endpoint: Endpoint) -> list[str]:
        answer = await self.transport.fetch(
            endpoint, "/v1beta/models?pageSize=1000", _headers(endpoint), failure=gemini_error
        )
        models = read_upstream(answer, _LISTING).models
        return [_bare(m.name) for m in models if _SERVED & set(m.supported_generation_methods)]


def _bare(name: str) -> str:
    return name.removeprefix("models/")


@lru_cache(256)
def _path(model: str, method: str) -> str:
    # The name is the caller's text, and must stay one step of the path.
    return f"/v1beta/models/{quote(_bare(model), safe='')}:{method}"


def _headers(endpoint: Endpoint) -> dict[str, str]:
    return {"x-goog-api-key": endpoint.api_key} if endpoint.api_key else {}
