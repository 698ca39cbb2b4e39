"""Every provider without a wire of ours, through the litellm library."""

import asyncio
import difflib
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from copy import deepcopy

from msgspec.structs import replace

from agentpier.core.errors import AgentpierError, ConfigError, InvalidRequest, drop_tracebacks
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Embeddings, Part, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.tasks import TaskRequest
from agentpier.core.threads import in_thread_if
from agentpier.formats import embeddings
from agentpier.formats.chat.quirks import Quirks
from agentpier.formats.codec import encode, present
from agentpier.providers.litellm.answer import batches, translate
from agentpier.providers.litellm.bridge import BridgedCall
from agentpier.providers.litellm.library import litellm
from agentpier.providers.litellm.params import fit
from agentpier.providers.litellm.request import encode_body, litellm_name
from agentpier.providers.litellm.tasks import arguments_for, task_batches, weigh_files
from agentpier.providers.litellm.weight import weigh
from agentpier.providers.spec import Endpoint
from agentpier.providers.wire import Wire, in_batches

_FIXED = {"num_retries": 0, "max_retries": 0, "drop_params": True}
_EMBEDDING_BATCHES = {"cohere": 96, "cohere_chat": 96}
_EMBEDDING_BATCH = 100
"""Gemini takes no more, and litellm needs some 100 bytes for each number of an answer."""
_PROVIDERS = frozenset(getattr(name, "value", name) for name in litellm.provider_list)
# litellm puts the model's name into addresses, and for some providers takes it as one.
_MODEL_NAME = re.compile(r"(?!.*(\.\.|//))[\w.:@/+=-]+", re.ASCII)


class LitellmWire(Wire):
    writes_out_references = True
    does_tasks = True

    def encode(self, request: Request, model: ModelInfo, dropped: set[str]) -> Json:
        return encode_body(request, model, self._name(), self.provider.vendor.quirks, dropped)

    async def send(
        self,
        body: Json,
        request: Request,
        model: ModelInfo,
        endpoint: Endpoint,
        write: Write,
        dropped: set[str],
    ) -> None:
        # `write` stays outside the exchange, so that its failures are not blamed on the provider.
        async with aclosing(self._answer(body, request, model, endpoint, dropped)) as answer:
            async for parts in answer:
                await write(parts)

    async def _answer(
        self, body: Json, request: Request, model: ModelInfo, endpoint: Endpoint, dropped: set[str]
    ) -> AsyncGenerator[list[Part], None]:
        name, settings = self._name(), self._settings(model, endpoint)
        weight = await in_thread_if(request.is_large, weigh, body)
        with self._bridged(endpoint, request.hints.via, stream=request.stream) as bridged:
            dropped |= await asyncio.to_thread(fit, body, name, model.name, settings)
            # litellm edits what it is given, and schemas and options outlive this request.
            arguments = deepcopy(request.options | body | settings)
            with self.transport.borrow(weight):
                answer = await litellm.acompletion(**arguments)
            async with aclosing(batches(answer, bridged, stream=request.stream)) as read:
                async for parts in read:
                    yield parts

    async def embed(
        self, request: EmbeddingRequest, model: ModelInfo, endpoint: Endpoint
    ) -> Embeddings:
        async def embed(batch: EmbeddingRequest) -> Embeddings:
            body = embeddings.encode_request(replace(batch, native=None), model.name, Quirks())
            weight = await in_thread_if(len(batch.inputs) > 1, weigh, body)
            with (
                self.transport.borrow(weight),
                self._bridged(endpoint, request.hints.via, stream=False),
            ):
                answer = await litellm.aembedding(**body | self._settings(model, endpoint))
                return await asyncio.to_thread(
                    lambda: embeddings.decode_answer(encode(answer.model_dump(warnings=False)))
                )

        embeddings.report_unsent(request, sends_user=True)
        maker = "cohere" if "cohere." in model.name else self._name()
        return await in_batches(
            embed, request, model, _EMBEDDING_BATCHES.get(maker, _EMBEDDING_BATCH)
        )

    async def do_task(
        self, request: TaskRequest, model: ModelInfo, endpoint: Endpoint, write: Write
    ) -> None:
        async with aclosing(self._task_answer(request, model, endpoint)) as answer:
            async for parts in answer:
                await write(parts)

    async def _task_answer(
        self, request: TaskRequest, model: ModelInfo, endpoint: Endpoint
    ) -> AsyncGenerator[list[Part], None]:
        settings = self._settings(model, endpoint)
        with self.transport.borrow(weigh(request.fields) + weigh_files(request)):
            arguments = await arguments_for(request, self._name()) | deepcopy(settings)
            with self._bridged(endpoint, request.hints.via, stream="stream" in arguments) as call:
                async with aclosing(task_batches(request, arguments, call)) as read:
                    async for parts in read:
                        yield parts

    def _name(self) -> str:
        if (name := litellm_name(self.provider)) not in _PROVIDERS:
            near = "`, `".join(difflib.get_close_matches(name, _PROVIDERS, cutoff=0))
            raise ConfigError(
                f"litellm has no provider `{name}`; the nearest are `{near}`. Name one in "
                f"`providers.{self.provider.name}.options.provider`, or give a `base_url`."
            )
        return name

    def _settings(self, model: ModelInfo, endpoint: Endpoint) -> Json:
        if not _MODEL_NAME.fullmatch(model.name):
            raise InvalidRequest(f"`{model.name}` is not a model's name.", param="model")
        base = endpoint.base_url
        if base and self.provider.vendor.wire == "google":
            base += "/v1beta"  # Google's SDK adds the version itself, and litellm does not.
        options = {k: v for k, v in self.provider.options.items() if k != "provider"}
        own = present(api_base=base or None, api_key=endpoint.api_key)
        return options | own | _FIXED | {"model": f"{self._name()}/{model.name}"}

    @contextmanager
    def _bridged(
        self, endpoint: Endpoint, via: str | None, *, stream: bool
    ) -> Iterator[BridgedCall]:
        is_cohere_stream = stream and self._name() in ("cohere", "cohere_chat")
        with BridgedCall(self.transport, endpoint, via, is_cohere_stream=is_cohere_stream) as call:
            try:
                yield call
            except AgentpierError:
                raise
            except Exception as error:
                # litellm's own error is left out of the chain: it may quote a credential.
                failure = translate(error, call, stream=stream)
                # Their frames hold copies of the body, and the errors themselves.
                drop_tracebacks(error)
                drop_tracebacks(failure)
                try:
                    raise failure from None
                finally:
                    del failure
