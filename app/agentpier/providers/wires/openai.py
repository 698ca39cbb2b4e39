"""Chat completions, as OpenAI and every compatible server speak it."""

from collections.abc import Awaitable
from functools import cached_property

import msgspec

from agentpier.core.memo import written
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.tasks import TaskRequest
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.formats import embeddings
from agentpier.formats.chat.prefix import without_echo
from agentpier.formats.chat.provider_answer import ChatDecoder
from agentpier.formats.chat.provider_request import encode_request
from agentpier.formats.codec import read_upstream
from agentpier.providers import azure
from agentpier.providers.infill import GapFiller
from agentpier.providers.spec import Endpoint
from agentpier.providers.task_call import address_of, has_suffix, send_task
from agentpier.providers.wire import Wire, in_batches


class _Listed(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    data: list[_Listed]


_LISTING = msgspec.json.Decoder(_Listing)


def bearer(endpoint: Endpoint) -> dict[str, str]:
    return {"authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}


class OpenAIWire(Wire):
    does_tasks = True

    def encode(self, request: Request, model: ModelInfo, dropped: set[str]) -> Json:
        body = encode_request(request, model, self.provider.vendor.quirks, dropped)
        if request.memo is not None:
            body["messages"] = written(request.memo, body["messages"])
        return body

    def send(
        self,
        body: Json,
        request: Request,
        model: ModelInfo,
        endpoint: Endpoint,
        write: Write,
        dropped: set[str],
    ) -> Awaitable[None]:
        if self.provider.vendor.quirks.marks_prefix:
            write = without_echo(request.messages[-1], write)
        return self.transport.complete(
            endpoint,
            "/chat/completions",
            bearer(endpoint),
            body,
            ChatDecoder(),
            write,
            stream=request.stream,
            via=request.hints.via,
        )

    async def embed(
        self, request: EmbeddingRequest, model: ModelInfo, endpoint: Endpoint
    ) -> Embeddings:
        quirks = self.provider.vendor.quirks

        async def embed(batch: EmbeddingRequest) -> Embeddings:
            body = embeddings.encode_request(batch, model.name, quirks)
            answer = await self.transport.fetch(
                endpoint, "/embeddings", bearer(endpoint), body, via=request.hints.via
            )
            return await in_thread_if(len(answer) > LARGE_BYTES, embeddings.decode_answer, answer)

        return await in_batches(embed, request, model, quirks.embedding_batch)

    async def do_task(
        self, request: TaskRequest, model: ModelInfo, endpoint: Endpoint, write: Write
    ) -> None:
        quirks = self.provider.vendor.quirks
        if self.provider.vendor.catalogue == azure.NAME:
            address = azure.address_of(request.task, endpoint, self.provider, model.name)
        else:
            address = address_of(request.task, endpoint, quirks, bearer(endpoint))
        if has_suffix(request):
            await self._gaps.send(address, request, model.name, write)
        else:
            await send_task(self.transport, address, request, model.name, quirks, write)

    @cached_property
    def _gaps(self) -> GapFiller:
        return GapFiller(self.transport, self.provider.vendor.quirks)

    async def list_models(self, endpoint: Endpoint) -> list[str]:
        answer = await self.transport.fetch(endpoint, "/models", bearer(endpoint))
        return [model.id for model in read_upstream(answer, _LISTING).data]
