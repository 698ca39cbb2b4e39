"""A provider with its wires and endpoints, and the calls that one of its models can make."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from agentpier.core.errors import AgentpierError, UpstreamAuthError, UpstreamError
from agentpier.core.messages import Json
from agentpier.core.models import ModelCall, ModelInfo
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.tasks import TaskRequest
from agentpier.core.threads import in_thread, in_thread_if
from agentpier.formats.concessions import learn_from_refusal
from agentpier.formats.fitting import fit, within_stop_limit
from agentpier.formats.responses.choosing import needs_responses
from agentpier.formats.tools.fitting import Undo, fit_tools
from agentpier.formats.tools.rules import rules_for
from agentpier.providers import azure
from agentpier.providers.balancer import Balancer
from agentpier.providers.redaction import Redactor
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.transport import Transport
from agentpier.providers.wire import Wire, load_wire

Encode = Callable[[Request, ModelInfo, set[str]], Json]

_role_of = attrgetter("role")
_search_of = attrgetter("search")


class Provider:
    def __init__(self, spec: ProviderSpec, transport: Transport) -> None:
        self.spec = spec
        self.balancer = Balancer(spec.name, spec.endpoints)
        self.wires: dict[str, Wire] = {}
        """The wires that have been loaded so far, by name."""
        self._transport = transport
        self._redactor = Redactor(spec)

    async def wire(self, name: str) -> Wire:
        if name not in self.wires:
            is_apart = name == "litellm" and self._transport.helper
            kind = await load_wire("litellm-helper" if is_apart else name)
            self.wires.setdefault(name, kind(self.spec, self._transport))
        return self.wires[name]

    async def list_models(self, endpoint: Endpoint | None = None) -> list[str] | None:
        wire, endpoint = await self.wire(self.spec.wire), endpoint or self.spec.endpoints[0]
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

    def __init__(
        self, host: Provider, info: ModelInfo, wire: str | None = None, *, keeps_wire: bool = False
    ) -> None:
        self.host = host
        self.info = self.inspected = info
        """`inspected` adds what the server has said of the model, once it has been called."""
        self.wire = wire or host.spec.wire
        self._may_need_responses = (
            not keeps_wire and self.wire == "openai" and host.spec.vendor.has_responses
        )

    async def complete(self, endpoint: Endpoint, call: ModelCall, write: Write) -> None:
        request, dropped = call.request, call.dropped
        name, info = self.wire, self.info
        if self._may_need_responses and (
            needs_responses(info, request) or (request.tools and self._searches_there(request))
        ):
            name = "openai-responses"
        wire = self.host.wires.get(name) or await self.host.wire(name)
        if wire.inspects_models:
            info = self.inspected = await wire.inspect(info, endpoint)
        is_slow = request.is_large or (
            wire.writes_out_references
            and bool(request.tools or request.response_format)
            and not request.memo  # A run's later turns find their tools there.
        )
        request, body, undo = (
            await in_thread(self._translate, wire.encode, name, request, info, dropped)
            if is_slow
            else self._translate(wire.encode, name, request, info, dropped)
        )
        while True:
            try:
                relay = undo(write) if undo else write
                return await wire.send(body, request, info, endpoint, relay, dropped)
            except UpstreamError as refusal:
                # OpenAI's address may be a proxy's, which has only chat completions.
                if name != self.wire and refusal.status in (404, 405) and not refusal.param:
                    on_chat = ProviderModel(self.host, self.info, self.wire, keeps_wire=True)
                    return await on_chat.complete(endpoint, call, write)
                # Each round adds one of a few facts about the model, so this ends.
                if not (corrected := learn_from_refusal(info, refusal)):
                    raise
                info, refused = corrected, body
                request, body, undo = await in_thread_if(
                    is_slow, self._translate, wire.encode, name, call.request, info, dropped
                )
                if body == refused:
                    raise

    async def count_tokens(self, endpoint: Endpoint, request: Request) -> int | None:
        wire = await self.host.wire(self.wire)
        translate = partial(self._translate, wire.encode_count, self.wire)
        request, body, _ = await in_thread_if(
            request.is_large, translate, request, self.info, set()
        )
        return await wire.count_tokens(body, request, self.info, endpoint)

    async def embed(self, endpoint: Endpoint, request: EmbeddingRequest) -> Embeddings:
        wire = await self.host.wire(self.wire)
        result = await wire.embed(request, self.info, endpoint)
        if len(result.vectors) != len(request.inputs):
            raise UpstreamError(
                f"It gave {len(result.vectors)} vectors for {len(request.inputs)} inputs.",
                code="upstream_bad_response",
            )
        return result

    async def do_task(self, endpoint: Endpoint, request: TaskRequest, write: Write) -> None:
        if request.native and "stop" in request.fields:
            fields = within_stop_limit(request.fields, self.info, request.dropped)
            request = replace(request, native=replace(request.native, fields=fields))
        # Azure has OpenAI's routes for these, and litellm would hold each upload whole.
        is_on_azure = azure.has_task(self.host.spec, endpoint, request.task, self.info.name)
        wire = await self.host.wire("openai" if is_on_azure else self.wire)
        wire = wire if wire.does_tasks else await self.host.wire("litellm")
        await wire.do_task(request, self.info, endpoint, write)

    def _translate(
        self, encode: Encode, name: str, request: Request, info: ModelInfo, dropped: set[str]
    ) -> tuple[Request, Json, Undo | None]:
        """The request as fitted for the wire `name`, its body, and what restores its calls."""
        spec, undo = self.host.spec, None
        # A client that compacts its history sends past calls without any tools.
        if request.tools or request.response_format or "tool" in map(_role_of, request.messages):
            rules = rules_for(spec.vendor.catalogue, name, info.name)
            request, undo = fit_tools(request, info, rules, dropped)
        request = fit(request, info, spec.name, name, dropped)
        return request, encode(request, info, dropped), undo

    def _searches_there(self, request: Request) -> bool:
        """Whether the request has a web search that only the Responses API could run."""
        searches = filter(_search_of, request.tools)
        if not (self.info.supports("web_search") and any(t.wire != "openai" for t in searches)):
            return False
        vendor = self.host.spec.vendor.catalogue
        return rules_for(vendor, "openai-responses", self.info.name).search is not None
