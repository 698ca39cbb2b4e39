"""OpenAI's Responses API. Embeddings and the model list are where chat completions has them."""

from agentpier.core.errors import UpstreamError
from agentpier.core.models import ModelCall, ModelInfo
from agentpier.core.parts import Part, Write
from agentpier.core.threads import in_thread_if
from agentpier.formats.responses.provider_answer import ResponsesDecoder
from agentpier.formats.responses.provider_request import encode_request, withdraw
from agentpier.providers.spec import Endpoint
from agentpier.providers.wires.openai import OpenAIWire, bearer


class ResponsesWire(OpenAIWire):
    async def complete(
        self, call: ModelCall, model: ModelInfo, endpoint: Endpoint, write: Write
    ) -> None:
        request = call.request
        body = await in_thread_if(
            request.is_large,
            encode_request,
            request,
            model,
            self.provider.vendor.quirks,
            call.dropped,
        )
        stop, wants_json = request.params.get("stop", ()), request.response_format is not None
        has_answered = False

        async def relay(parts: list[Part]) -> None:
            nonlocal has_answered
            has_answered = True
            await write(parts)

        while True:
            try:
                return await self.transport.complete(
                    endpoint,
                    "/responses",
                    bearer(endpoint),
                    body,
                    ResponsesDecoder(stop, wants_json=wants_json),
                    relay,
                    stream=request.stream,
                    via=request.hints.via,
                )
            except UpstreamError as refusal:
                if has_answered or not (extra := withdraw(body, refusal)):
                    raise
                call.dropped.add(extra)
