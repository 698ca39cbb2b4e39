"""A wire joins one format to the transport: the path, the headers, and little else."""

import asyncio
import pkgutil
from abc import ABC, abstractmethod

from agentpier.core.errors import Unsupported
from agentpier.core.models import ModelCall, ModelInfo, estimate_prompt
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.transport import Transport

_WIRES = {
    "openai": "openai:OpenAIWire",
    "openai-responses": "responses:ResponsesWire",
    "anthropic": "anthropic:AnthropicWire",
    "google": "google:GoogleWire",
    "ollama": "ollama:OllamaWire",
    "litellm": "litellm:LitellmWire",
}


class Wire(ABC):
    def __init__(self, provider: ProviderSpec, transport: Transport) -> None:
        self.provider = provider
        self.transport = transport

    @abstractmethod
    async def complete(
        self, call: ModelCall, model: ModelInfo, endpoint: Endpoint, write: Write
    ) -> None:
        """Make one attempt. The request's history has been through `formats.history.repair`."""

    async def embed(
        self, request: EmbeddingRequest, model: ModelInfo, endpoint: Endpoint
    ) -> Embeddings:
        raise Unsupported(f"The provider `{self.provider.name}` has no embeddings.", param="model")

    async def count_tokens(self, call: ModelCall, model: ModelInfo, endpoint: Endpoint) -> int:
        return estimate_prompt(call.request)

    async def inspect(self, model: ModelInfo, endpoint: Endpoint) -> ModelInfo:
        """Add what only the server knows about a model. Runs before each call, so cache it."""
        return model

    async def list_models(self, endpoint: Endpoint) -> list[str] | None:
        """The names that the server offers, or None if it cannot be asked."""
        return None


async def load_wire(name: str) -> type[Wire]:
    """Wires are imported on first use and off the loop: litellm alone takes seconds."""
    path = f"agentpier.providers.wires.{_WIRES[name]}"
    wire: type[Wire] = await asyncio.to_thread(pkgutil.resolve_name, path)
    return wire
