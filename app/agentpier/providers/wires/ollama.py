"""Ollama's native API, with a context window that is sized to the prompt."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from agentpier.core.errors import ContextOverflow, UpstreamError
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo, estimate_prompt
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.tasks import TaskRequest
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.formats.ollama import completion, embeddings
from agentpier.formats.ollama.failures import ollama_error
from agentpier.formats.ollama.models import decode_facts, decode_names
from agentpier.formats.ollama.provider_answer import OllamaDecoder
from agentpier.formats.ollama.provider_request import encode_request
from agentpier.formats.tasks.completion import COMPLETION
from agentpier.formats.tasks.request import TASKS
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.task_call import TaskAddress, send_task
from agentpier.providers.transport import Transport
from agentpier.providers.wire import Wire, in_batches
from agentpier.providers.wires.openai import bearer

T = TypeVar("T")

# Ollama reloads the model whenever `num_ctx` changes, so there are few sizes, and one that was
# needed stays in use for as long as Ollama keeps an idle model loaded.
_WINDOWS = (8192, 16384, 32768, 65536, 131072, 262144)
_KEEP_WINDOW_SECONDS = 300
_USUAL_ANSWER_TOKENS = 4096
_LONG_ANSWER_TOKENS = 16384
_KEEP_FACTS_SECONDS = 60


class OllamaWire(Wire):
    inspects_models = True
    writes_out_references = True
    does_tasks = True

    def __init__(self, provider: ProviderSpec, transport: Transport) -> None:
        super().__init__(provider, transport)
        # Each value has its expiry. Only models that exist get an entry, which bounds the size.
        self._facts: dict[tuple[str, str], tuple[Json, float]] = {}
        self._windows: dict[tuple[str, str], tuple[int, float]] = {}

    def encode(self, request: Request, model: ModelInfo, dropped: set[str]) -> Json:
        return encode_request(request, model, dropped)

    async def send(
        self,
        body: Json,
        request: Request,
        model: ModelInfo,
        endpoint: Endpoint,
        write: Write,
        dropped: set[str],
    ) -> None:
        def send(body: Json) -> Awaitable[None]:
            return self.transport.complete(
                endpoint,
                "/api/chat",
                bearer(endpoint),
                body,
                OllamaDecoder(request, model),
                write,
                stream=request.stream,
                via=request.hints.via,
            )

        await self._send_in_window(send, body, _tokens_needed(request), model, endpoint)

    async def embed(
        self, request: EmbeddingRequest, model: ModelInfo, endpoint: Endpoint
    ) -> Embeddings:
        send = partial(self._post, endpoint, "/api/embed", via=request.hints.via)

        async def embed(batch: EmbeddingRequest) -> Embeddings:
            body = embeddings.encode_request(batch, model.name)
            answer = await self._send_in_window(
                send, body, 0, await self.inspect(model, endpoint), endpoint
            )
            is_large = len(answer) > LARGE_BYTES
            return await in_thread_if(is_large, embeddings.decode_answer, answer, batch.dimensions)

        return await in_batches(embed, request, model, self.provider.vendor.quirks.embedding_batch)

    async def do_task(
        self, request: TaskRequest, model: ModelInfo, endpoint: Endpoint, write: Write
    ) -> None:
        if request.task != COMPLETION.name:
            address = TaskAddress(endpoint, f"/v1{TASKS[request.task].path}", bearer(endpoint))
            quirks = self.provider.vendor.quirks
            await send_task(self.transport, address, request, model.name, quirks, write)
            return

        def send(body: Json) -> Awaitable[None]:
            return self.transport.complete(
                endpoint,
                "/api/generate",
                bearer(endpoint),
                body,
                completion.GenerateDecoder(request, model.name),
                write,
                stream=request.stream,
                via=request.hints.via,
            )

        body = completion.encode_request(request, model.name)
        await self._send_in_window(
            send, body, _tokens_needed(request), await self.inspect(model, endpoint), endpoint
        )

    async def inspect(self, model: ModelInfo, endpoint: Endpoint) -> ModelInfo:
        facts, expiry = self._facts.get(_key(model, endpoint), ({}, 0))
        if expiry < time.monotonic():
            try:
                facts = decode_facts(await self._post(endpoint, "/api/show", {"model": model.name}))
            except UpstreamError as error:
                # A proxy in front of Ollama may pass on only the routes that generate.
                if error.code != "upstream_bad_response":
                    raise
                return model
            self._facts[_key(model, endpoint)] = facts, time.monotonic() + _KEEP_FACTS_SECONDS
        return replace(model, facts={**facts, **model.facts})

    async def list_models(self, endpoint: Endpoint) -> list[str]:
        return decode_names(await self.transport.fetch(endpoint, "/api/tags", bearer(endpoint)))

    async def _post(
        self, endpoint: Endpoint, path: str, body: Json, via: str | None = None
    ) -> bytes:
        failure = partial(ollama_error, body["model"])
        return await self.transport.fetch(
            endpoint, path, bearer(endpoint), body, failure=failure, via=via
        )

    async def _send_in_window(
        self,
        send: Callable[[Json], Awaitable[T]],
        body: Json,
        tokens: int,
        model: ModelInfo,
        endpoint: Endpoint,
    ) -> T:
        """Send `body` with ever larger windows, from the estimate up, until Ollama takes it."""
        if fixed := body["options"].get("num_ctx"):
            try:
                return await send(body)
            except ContextOverflow as error:
                raise _too_long("the profile's `num_ctx`", fixed, error.tokens) from error
        limit = model.facts.get("max_input_tokens", _WINDOWS[-1])
        key = _key(model, endpoint)
        least = max(tokens, self._recent_window(key))
        for window in [*(size for size in _WINDOWS if least <= size < limit), limit]:
            try:
                answer = await send(body | {"options": body["options"] | {"num_ctx": window}})
            except ContextOverflow as error:
                counted = error.tokens
                continue
            recent = self._recent_window(key)
            if window > recent or (window == recent and tokens > window // 2):
                self._windows[key] = window, time.monotonic() + _KEEP_WINDOW_SECONDS
            return answer
        raise _too_long("this model's context", limit, counted)

    def _recent_window(self, key: tuple[str, str]) -> int:
        window, expiry = self._windows.get(key, (0, 0))
        return window if expiry > time.monotonic() else 0


def _tokens_needed(request: Request | TaskRequest) -> int:
    """The tokens that a prompt and its answer are likely to need."""
    answer: int = request.params.get("max_tokens", _USUAL_ANSWER_TOKENS)
    return estimate_prompt(request) + min(answer, _LONG_ANSWER_TOKENS)


def _key(model: ModelInfo, endpoint: Endpoint) -> tuple[str, str]:
    return endpoint.base_url, model.name.lower()


def _too_long(what: str, limit: int, tokens: int | None) -> ContextOverflow:
    advice = "Shorten it, or use a larger context."
    message = f"The input does not fit in {what} of {limit} tokens. {advice}"
    return ContextOverflow(message, tokens, limit)
