"""A provider at work, and one of its models on an endpoint that someone else has chosen."""

from agentpier.core.errors import AgentpierError, UpstreamAuthError, UpstreamError
from agentpier.core.messages import Json
from agentpier.core.models import ModelCall, ModelInfo
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.threads import in_thread_if
from agentpier.formats.fitting import fit
from agentpier.formats.responses.choosing import needs_responses
from agentpier.providers.balancer import Balancer
from agentpier.providers.redaction import Redactor
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.transport import Transport
from agentpier.providers.wire import Wire, load_wire


class Provider:
    def __init__(self, spec: ProviderSpec, transport: Transport) -> None:
        self.spec = spec
        self.balancer = Balancer(spec.name, spec.endpoints)
        self.wires: dict[str, Wire] = {}
        """Those that have been loaded."""
        self._transport = transport
        self._redactor = Redactor(spec)

    async def wire(self, name: str) -> Wire:
        if name not in self.wires:
            kind = await load_wire(name)
            self.wires.setdefault(name, kind(self.spec, self._transport))
        return self.wires[name]

    async def list_models(self) -> list[str] | None:
        wire, endpoint = await self.wire(self.spec.wire), self.spec.endpoints[0]
        try:
            return await wire.list_models(endpoint)
        except AgentpierError as error:
            self.explain(error, endpoint)
            raise

    def explain(self, error: AgentpierError, endpoint: Endpoint) -> None:
        """Take our credentials out of an error, and say whose it is."""
        self._redactor.clean(error)
        if isinstance(error, UpstreamAuthError):
            error.message = (
                f"{self.spec.name} refused the gateway's credential: check {endpoint.key_origin} "
                f"on the server. It said: {error.message}"
            )
        elif isinstance(error, UpstreamError):
            error.message = f"{self.spec.name}: {error.message}"


class ProviderModel:
    """One model of a provider. Each method makes one attempt."""

    def __init__(self, host: Provider, info: ModelInfo, wire: str | None = None) -> None:
        self.host = host
        self.info = info
        self.wire = wire or host.spec.wire
        self._may_need_responses = self.wire == "openai" and host.spec.vendor.has_responses

    async def complete(self, endpoint: Endpoint, call: ModelCall, write: Write) -> None:
        request, dropped = call.request, call.dropped
        name, info = self.wire, self.info
        if self._may_need_responses and needs_responses(info, request):
            name = "openai-responses"
        wire = self.host.wires.get(name) or await self.host.wire(name)
        if wire.inspects_models:
            info = await wire.inspect(info, endpoint)
        is_slow = request.is_large or (
            wire.writes_out_references
            and bool(request.tools or request.response_format)
            and not request.memo  # A run's later turns find their tools there.
        )
        request, body = await in_thread_if(is_slow, self._translate, wire, request, info, dropped)
        await wire.send(body, request, info, endpoint, write, dropped)

    async def count_tokens(self, endpoint: Endpoint, request: Request) -> int | None:
        wire, provider = await self.host.wire(self.wire), self.host.spec.name
        request = await in_thread_if(
            request.is_large, fit, request, self.info, provider, self.wire, set()
        )
        return await wire.count_tokens(request, self.info, endpoint)

    async def embed(self, endpoint: Endpoint, request: EmbeddingRequest) -> Embeddings:
        wire = await self.host.wire(self.wire)
        result = await wire.embed(request, self.info, endpoint)
        if len(result.vectors) != len(request.inputs):
            raise UpstreamError(
                f"It gave {len(result.vectors)} vectors for {len(request.inputs)} inputs.",
                code="upstream_bad_response",
            )
        return result

    def _translate(
        self, wire: Wire, request: Request, info: ModelInfo, dropped: set[str]
    ) -> tuple[Request, Json]:
        request = fit(request, info, self.host.spec.name, self.wire, dropped)
        return request, wire.encode(request, info, dropped)
