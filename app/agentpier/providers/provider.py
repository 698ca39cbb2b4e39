"""A provider at work: picks an endpoint and a wire for each call, and answers for its errors."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from agentpier.core.errors import AgentpierError, Unsupported, UpstreamAuthError, UpstreamError
from agentpier.core.messages import Image
from agentpier.core.models import ModelCall, ModelInfo
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.threads import in_thread_if
from agentpier.formats.history import repair, without_result_images
from agentpier.formats.responses.provider_request import needs_responses
from agentpier.providers.balancer import Balancer
from agentpier.providers.redaction import Redactor
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.transport import Transport
from agentpier.providers.wire import Wire, load_wire

T = TypeVar("T")


class Provider:
    def __init__(self, spec: ProviderSpec, transport: Transport) -> None:
        self.spec = spec
        self.balancer = Balancer(spec.name, spec.endpoints)
        self._transport = transport
        self._redactor = Redactor(spec)
        self._wires: dict[str, Wire] = {}

    async def wire(self, name: str) -> Wire:
        if name not in self._wires:
            kind = await load_wire(name)
            self._wires.setdefault(name, kind(self.spec, self._transport))
        return self._wires[name]

    async def list_models(self) -> list[str] | None:
        wire, endpoint = await self.wire(self.spec.wire), self.spec.endpoints[0]
        try:
            return await wire.list_models(endpoint)
        except AgentpierError as error:
            self._explain(error, endpoint)
            raise

    async def attempt(
        self, model: str, call: ModelCall, work: Callable[[Endpoint], Awaitable[T]]
    ) -> T:
        """Do `work` on one endpoint, and keep that endpoint's record."""
        try:
            circuit = self.balancer.pick(model, call)
        except UpstreamError as error:
            self._explain(error, self.spec.endpoints[0])
            raise
        circuit.in_flight += 1
        failure = None
        try:
            result = await work(circuit.endpoint)
        except (AgentpierError, asyncio.CancelledError) as error:
            if isinstance(error, AgentpierError):
                failure = self._explain(error, circuit.endpoint)
            if failure or asyncio.get_running_loop().time() >= call.deadline - 0.01:
                circuit.fail(model, failure)
                call.avoid.add(circuit.id)
                call.has_spare = self.balancer.has_spare(model, call.avoid)
            raise
        finally:
            circuit.in_flight -= 1
        circuit.succeed()
        return result

    def _explain(self, error: AgentpierError, endpoint: Endpoint) -> AgentpierError:
        self._redactor.clean(error)
        if isinstance(error, UpstreamAuthError):
            error.message = (
                f"{self.spec.name} refused the gateway's credential: check {endpoint.key_origin} "
                f"on the server. It said: {error.message}"
            )
        elif isinstance(error, UpstreamError):
            error.message = f"{self.spec.name}: {error.message}"
        return error


class ProviderModel:
    """One model of a provider, as the agent loop calls it."""

    def __init__(self, host: Provider, info: ModelInfo, wire: str | None = None) -> None:
        self.host = host
        self.provider = host.spec.name
        self.retries = host.spec.retries
        self.info = info
        self.wire = wire or host.spec.wire

    async def complete(self, call: ModelCall, write: Write) -> None:
        wants_responses = self.wire == "openai" and self.host.spec.vendor.has_responses
        is_responses = wants_responses and needs_responses(self.info, call.request)
        wire = await self.host.wire("openai-responses" if is_responses else self.wire)

        async def work(endpoint: Endpoint) -> None:
            info = await wire.inspect(self.info, endpoint)
            await in_thread_if(call.request.is_large, self._fit, call, info)
            await wire.complete(call, info, endpoint, write)

        await self.host.attempt(self.info.name, call, work)

    async def count_tokens(self, request: Request) -> int:
        wire = await self.host.wire(self.wire)
        call = ModelCall(request, set(), set())
        await in_thread_if(request.is_large, self._fit, call, self.info)
        return await self.host.attempt(
            self.info.name, call, lambda endpoint: wire.count_tokens(call, self.info, endpoint)
        )

    async def embed(self, request: EmbeddingRequest, call: ModelCall) -> Embeddings:
        wire = await self.host.wire(self.wire)
        return await self.host.attempt(
            self.info.name, call, lambda endpoint: wire.embed(request, self.info, endpoint)
        )

    def _fit(self, call: ModelCall, info: ModelInfo) -> None:
        request, params = call.request, call.request.params
        # Anthropic's clients must name a limit, and name the same one for every model.
        if params.get("max_tokens", 0) > (most := info.facts.get("max_output_tokens") or math.inf):
            params = params | {"max_tokens": most}
            call.dropped.add("max_tokens")
        for tool in request.tools:
            if tool.wire not in (None, self.wire):
                message = f"The tool `{tool.name}` exists only on the {tool.wire} wire."
                raise Unsupported(message, param="tools")
        messages = repair(request.messages, self.provider)
        if (sees := info.supports("vision")) is not True:
            messages = without_result_images(messages)
        if sees is False and any(type(b) is Image for m in messages for b in m.content):
            raise Unsupported(
                f"`{info.name}` cannot view images. Choose a model that can; if this one does, "
                "say `supports_vision: true` under `capabilities:`.",
                param="messages",
            )
        call.request = replace(request, messages=messages, params=params)
