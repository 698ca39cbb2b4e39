"""Anthropic Messages, as Anthropic and compatible servers speak it."""

import re

import msgspec

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Write
from agentpier.core.request import Request
from agentpier.formats.anthropic.names import BETA
from agentpier.formats.anthropic.provider_answer import AnthropicDecoder
from agentpier.formats.anthropic.provider_request import encode_count, encode_request
from agentpier.formats.anthropic.thinking import forget_thinking
from agentpier.formats.codec import read_upstream
from agentpier.providers.spec import Endpoint
from agentpier.providers.wire import Wire

# The refusal of a past thinking block has no code of its own, only a path and these words.
_REFUSED_THINKING = re.compile(r"messages\.\d+[.:].{0,200}thinking")


class _Count(msgspec.Struct):
    input_tokens: int


class _Model(msgspec.Struct):
    id: str


class _Page(msgspec.Struct):
    data: list[_Model]


_COUNT = msgspec.json.Decoder(_Count)
_PAGE = msgspec.json.Decoder(_Page)


class AnthropicWire(Wire):
    encode = staticmethod(encode_request)
    encode_count = staticmethod(encode_count)

    async def send(
        self,
        body: Json,
        request: Request,
        model: ModelInfo,
        endpoint: Endpoint,
        write: Write,
        dropped: set[str],
    ) -> None:
        headers = _headers(endpoint, body)
        while True:
            try:
                return await self.transport.complete(
                    endpoint,
                    "/v1/messages",
                    headers,
                    body,
                    AnthropicDecoder(),
                    write,
                    stream=request.stream,
                    via=request.hints.via,
                )
            except UpstreamError as error:
                if not _drops_refused_thinking(error, body, dropped):
                    raise

    async def count_tokens(
        self, body: Json, request: Request, model: ModelInfo, endpoint: Endpoint
    ) -> int | None:
        path, headers = "/v1/messages/count_tokens", _headers(endpoint, body)
        via = request.hints.via
        while True:
            try:
                answer = await self.transport.fetch(endpoint, path, headers, body, via=via)
                return read_upstream(answer, _COUNT).input_tokens
            except UpstreamError as error:
                # Compatible servers, such as Ollama, lack the route.
                if error.status == 404 and not model.facts:
                    return None
                if not _drops_refused_thinking(error, body, set()):
                    raise

    async def list_models(self, endpoint: Endpoint) -> list[str]:
        page = await self.transport.fetch(endpoint, "/v1/models?limit=1000", _headers(endpoint, {}))
        return [model.id for model in read_upstream(page, _PAGE).data]


def _drops_refused_thinking(error: UpstreamError, body: Json, dropped: set[str]) -> bool:
    """If past thinking was refused, take it out of `body` for another try. That works only once.

    Its signature covers all that came before it, so an edited history makes it invalid.
    """
    is_stale = error.status == 400 and _REFUSED_THINKING.search(error.message)
    return bool(is_stale) and forget_thinking(body, dropped)


def _headers(endpoint: Endpoint, body: Json) -> dict[str, str]:
    """The request's headers. The betas travel in `body` until here, and are taken out of it."""
    headers = {"anthropic-version": "2023-06-01"}
    if endpoint.api_key:
        headers["x-api-key"] = endpoint.api_key
    if betas := body.pop(BETA, None):
        headers[BETA] = betas if isinstance(betas, str) else ",".join(betas)
    return headers
