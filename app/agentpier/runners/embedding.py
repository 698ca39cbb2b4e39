"""An embeddings request as a run of one model call, so that it shares retries, keys and costs."""

from msgspec.structs import replace

from agentpier.core.context import RunContext
from agentpier.core.errors import Unsupported, UpstreamError
from agentpier.core.messages import Block, Message, Text
from agentpier.core.models import ModelCall
from agentpier.core.parts import Embeddings, Finish, Part, Usage, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.providers.provider import ProviderModel
from agentpier.runners.agent import AgentRunner


class EmbeddingRunner:
    result: Embeddings

    def __init__(self, asked: EmbeddingRequest) -> None:
        self._asked = asked

    def request(self) -> Request:
        """A stand-in of the same size, for routing and for the key's limits."""
        asked = self._asked
        texts: list[Block] = [
            Text(item if isinstance(item, str) else "    " * len(item)) for item in asked.inputs
        ]
        return Request(
            model=asked.model,
            messages=[Message("user", texts)],
            params={"max_tokens": 1} | ({"user": asked.user} if asked.user else {}),
            hints=replace(asked.hints, server_tools=False),
        )

    async def run(self, request: Request, context: RunContext) -> None:
        context.run.operation = "embeddings"
        # No fallbacks: another model's vectors would be wrong without looking wrong.
        model = next(iter(context.models), None)
        if not isinstance(model, ProviderModel):
            raise Unsupported(f"`{request.model}` is not an embedding model.", param="model")
        self._model = model
        self.provider, self.info, self.retries = model.provider, model.info, model.retries
        await AgentRunner().run(request, replace(context, models=[self]))

    async def complete(self, call: ModelCall, write: Write) -> None:
        asked = replace(self._asked, options=call.request.options)
        self.result = await self._model.embed(asked, call)
        if len(self.result.vectors) != len(asked.inputs):
            raise UpstreamError(
                f"{self.provider} gave {len(self.result.vectors)} vectors "
                f"for {len(asked.inputs)} inputs.",
                code="upstream_bad_response",
            )
        parts: list[Part] = [Finish("stop")]
        if self.result.input_tokens is not None:
            parts.append(Usage(self.result.input_tokens))
        await write(parts)
