"""OpenAI's Responses API. Embeddings and the model list are where chat completions has them."""

from collections.abc import Awaitable

import msgspec

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Part, Write
from agentpier.core.request import Request
from agentpier.formats.codec import read_upstream
from agentpier.formats.responses.built_ins import offered_in
from agentpier.formats.responses.provider_answer import ResponsesDecoder
from agentpier.formats.responses.provider_request import encode_request
from agentpier.formats.responses.withdrawing import withdraw
from agentpier.providers.spec import Endpoint
from agentpier.providers.wires.openai import OpenAIWire, bearer

_MAX_WITHDRAWALS = 8
_COUNTED = ("model", "input", "tools", "tool_choice", "text", "reasoning")


class _Count(msgspec.Struct):
    input_tokens: int


_COUNT = msgspec.json.Decoder(_Count)


class ResponsesWire(OpenAIWire):
    def encode(self, request: Request, model: ModelInfo, dropped: set[str]) -> Json:
        return encode_request(request, model, self.provider.vendor.quirks, dropped)

    def encode_count(self, request: Request, model: ModelInfo, dropped: set[str]) -> Json:
        whole = self.encode(request, model, dropped)
        return {name: whole[name] for name in _COUNTED if name in whole}

    async def count_tokens(
        self, body: Json, request: Request, model: ModelInfo, endpoint: Endpoint
    ) -> int | None:
        try:
            answer = await self.transport.fetch(
                endpoint, "/responses/input_tokens", bearer(endpoint), body, via=request.hints.via
            )
        except UpstreamError as error:
            if error.status in (400, 404, 405):  # Compatible servers lack the route.
                return None
            raise
        return read_upstream(answer, _COUNT).input_tokens

    async def send(
        self,
        body: Json,
        request: Request,
        model: ModelInfo,
        endpoint: Endpoint,
        write: Write,
        dropped: set[str],
    ) -> None:
        stop, wants_json = request.params.get("stop", ()), request.response_format is not None
        has_answered = False

        def relay(parts: list[Part]) -> Awaitable[None]:
            nonlocal has_answered
            has_answered = True
            return write(parts)

        withdrawals = 0
        while True:
            try:
                return await self.transport.complete(
                    endpoint,
                    "/responses",
                    bearer(endpoint),
                    body,
                    ResponsesDecoder(
                        stop, wants_json=wants_json, built_ins=offered_in(request.tools)
                    ),
                    relay,
                    stream=request.stream,
                    via=request.hints.via,
                )
            except UpstreamError as refusal:
                is_final = has_answered or withdrawals == _MAX_WITHDRAWALS
                if is_final or not (extra := withdraw(body, refusal)):
                    raise
                dropped.add(extra)
                withdrawals += 1
