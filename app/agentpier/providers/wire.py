"""A wire joins one format to the transport: the path, the headers, and little else."""

import asyncio
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator

from msgspec.structs import replace

from agentpier.core.errors import AgentpierError, Unsupported
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo, estimate_prompt
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.tasks import TaskRequest
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.transport import Transport

_WIRES = {
    "openai": "openai:OpenAIWire",
    "openai-responses": "responses:ResponsesWire",
    "anthropic": "anthropic:AnthropicWire",
    "google": "google:GoogleWire",
    "ollama": "ollama:OllamaWire",
    "litellm": "litellm:LitellmWire",
    "litellm-helper": "litellm_helper:HelperWire",
}


class Wire(ABC):
    writes_out_references = False
    """Whether even a short schema can take long to translate."""
    inspects_models = False
    """Whether `inspect` has anything to add."""
    does_tasks = False
    """Whether it has `do_task`. If not, litellm takes its provider's tasks."""

    def __init__(self, provider: ProviderSpec, transport: Transport) -> None:
        self.provider = provider
        self.transport = transport

    @abstractmethod
    def encode(self, request: Request, model: ModelInfo, dropped: set[str]) -> Json:
        """The body for a request that has been through `formats.fitting.fit`."""

    @abstractmethod
    def send(
        self,
        body: Json,
        request: Request,
        model: ModelInfo,
        endpoint: Endpoint,
        write: Write,
        dropped: set[str],
    ) -> Awaitable[None]:
        """Make one attempt, and write its answer."""

    async def embed(
        self, request: EmbeddingRequest, model: ModelInfo, endpoint: Endpoint
    ) -> Embeddings:
        raise Unsupported(f"The provider `{self.provider.name}` has no embeddings.", param="model")

    async def do_task(
        self, request: TaskRequest, model: ModelInfo, endpoint: Endpoint, write: Write
    ) -> None:
        """Make one attempt at speech, images or another task, and write its answer."""
        raise NotImplementedError

    def encode_count(self, request: Request, model: ModelInfo, dropped: set[str]) -> Json:
        """The body for `count_tokens`. A wire that cannot count needs none."""
        return {}

    async def count_tokens(
        self, body: Json, request: Request, model: ModelInfo, endpoint: Endpoint
    ) -> int | None:
        """The size of a prompt, or None if the server cannot be asked."""
        return None

    async def inspect(self, model: ModelInfo, endpoint: Endpoint) -> ModelInfo:
        """Add what only the server knows about a model. Runs before each call, so cache it."""
        return model

    async def list_models(self, endpoint: Endpoint) -> list[str] | None:
        """The names that the server offers, or None if it cannot be asked."""
        return None


async def in_batches(
    embed: Callable[[EmbeddingRequest], Awaitable[Embeddings]],
    request: EmbeddingRequest,
    model: ModelInfo,
    usual_size: int,
) -> Embeddings:
    """Embed no more inputs at a time than the provider takes."""
    size = model.facts.get("max_embedding_inputs") or usual_size
    starts = range(0, len(request.inputs), size)
    batches = (replace(request, inputs=request.inputs[at : at + size]) for at in starts)
    return await joined(request, map(embed, batches))


async def joined(request: EmbeddingRequest, batches: Iterator[Awaitable[Embeddings]]) -> Embeddings:
    """Await the batches of `request` in turn.

    If one fails, its error says how many tokens the earlier ones used, since those must still be
    paid for.
    """
    vectors, tokens = [], 0
    try:
        for asking in batches:
            batch = await asking
            vectors += batch.vectors
            tokens += batch.input_tokens or 0
    except AgentpierError as error:
        done = replace(request, inputs=request.inputs[: len(vectors)])
        error.paid_tokens = tokens or estimate_prompt(done)
        raise
    return Embeddings(vectors, tokens or None)


after_loading: dict[str, list[Callable[[], None]]] = {}
"""By a wire's name, what to do once it has first been imported."""


async def load_wire(name: str) -> type[Wire]:
    """Wires are imported on first use and off the loop: litellm alone takes seconds."""
    path = f"agentpier.providers.wires.{_WIRES[name]}"
    wire: type[Wire] = await asyncio.to_thread(pkgutil.resolve_name, path)
    for callback in after_loading.pop(name, ()):
        callback()
    return wire
