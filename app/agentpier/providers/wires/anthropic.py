"""Anthropic Messages, as Anthropic and compatible servers speak it."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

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

T = TypeVar("T")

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
    def encode(self, request: Request, model: ModelInfo, dropped: set[str]) -> Json:
        return encode_request(request, model, dropped)

    def send(
        self,
        body: Json,
        request: Request,
        model: ModelInfo,
        endpoint: Endpoint,
        write: Write,
        dropped: set[str],
    ) -> Awaitable[None]:
        headers = _headers(endpoint, body)

        def send() -> Awaitable[None]:
            return self.transport.complete(
                endpoint,
                "/v1/messages",
                headers,
                body,
                AnthropicDecoder(),
                write,
                stream=request.stream,
                via=request.hints.via,
            )

        return _recovering(send, body, dropped)

    def encode_count(self, request: Request, model: ModelInfo, dropped: set[str]) -> Json:
        return encode_count(request, model, dropped)

    async def count_tokens(
        self, body: Json, request: Request, model: ModelInfo, endpoint: Endpoint
    ) -> int | None:
        path, headers = "/v1/messages/count_tokens", _headers(endpoint, body)
        send = partial(self.transport.fetch, endpoint, path, headers, body, via=request.hints.via)
        try:
            answer = await _recovering(send, body, set())
        except UpstreamError as error:
            # Compatible servers, such as Ollama, lack the route.
            if error.status == 404 and not model.facts:
                return None
            raise
        return read_upstream(answer, _COUNT).input_tokens

    async def list_models(self, endpoint: Endpoint) -> list[str]:
        page = await self.transport.fetch(endpoint, "/v1/models?limit=1000", _headers(endpoint, {}))
        return [model.id for model in read_upstream(page, _PAGE).data]


async def _recovering(send: Callable[[], Awaitable[T]], body: Json, dropped: set[str]) -> T:
    """Send, and if past thinking is refused, send again without it.

    Its signature covers all that came before it, so an edited history makes it invalid.
    """
    try:
        return await send()
    except UpstreamError as error:
        is_stale = error.status == 400 and _REFUSED_THINKING.search(error.message)
        if not (is_stale and forget_thinking(body, dropped)):
            raise
    return await send()


def _headers(endpoint: Endpoint, body: Json) -> dict[str, str]:
    """The request's headers. The betas travel in `body` until here, and are taken out of it."""
    headers = {"anthropic-version": "2023-06-01"}
    if endpoint.api_key:
        headers["x-api-key"] = endpoint.api_key
    if betas := body.pop(BETA, None):
        headers[BETA] = betas if isinstance(betas, str) else ",".join(betas)
    return headers
