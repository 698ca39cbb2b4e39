"""The wrapper that chooses an endpoint for each call to a model, and keeps its record."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar, TypeVarTuple

from msgspec import Struct

from agentpier.core.errors import AgentpierError
from agentpier.core.models import ModelCall, ModelInfo
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.core.tasks import TaskRequest
from agentpier.providers.answer_room import AnswerRoom
from agentpier.providers.balancer import Breaker
from agentpier.providers.provider import ProviderModel
from agentpier.providers.spec import Endpoint

Inputs = TypeVarTuple("Inputs")
T = TypeVar("T")


class Balanced(Struct, eq=False):
    """Each turn gets a copy of the plan's, so that a second attempt goes to another endpoint."""

    model: ProviderModel
    info: ModelInfo
    provider: str
    retries: int
    timeout: float = math.inf
    """A call that is cancelled after this long counts against its endpoint.

    One that is cancelled sooner only lost its client.
    """
    has_other: bool = False
    """The run can go on with another model, so an endpoint that keeps failing need not be tried."""
    room: AnswerRoom | None = None
    """What the server has said of `max_tokens`. It is kept on the plan's own instance."""
    stated_window: tuple[int, float] | None = None
    """The window that the server named in an error, and until when we trust that.

    It too is kept on the plan's own instance.
    """
    _tried: tuple[Breaker, ...] = ()

    @classmethod
    def of(cls, model: ProviderModel) -> Self:
        return cls(model, model.info, model.host.spec.name, model.host.spec.retries)

    @property
    def has_spare(self) -> bool:
        """Whether an endpoint has failed, and a healthy one has not been tried."""
        return bool(self._tried) and self.model.host.balancer.has_spare(self.info.name, self._tried)

    def complete(self, call: ModelCall, write: Write) -> Awaitable[None]:
        return self._attempt(self.info.name, self.model.complete, call, write)

    def embed(self, request: EmbeddingRequest) -> Awaitable[Embeddings]:
        return self._attempt(self.info.name, self.model.embed, request)

    def do_task(self, request: TaskRequest, write: Write) -> Awaitable[None]:
        # A model that is asked for what it cannot do must not be paused for what it can.
        name = f"{request.task} {self.info.name}"
        return self._attempt(name, self.model.do_task, request, write)

    def count_tokens(self, request: Request) -> Awaitable[int | None]:
        # Counting has rate limits of its own, so its troubles must not pause the model.
        return self._attempt(f"count_tokens {self.info.name}", self.model.count_tokens, request)

    async def _attempt(
        self, name: str, work: Callable[[Endpoint, *Inputs], Awaitable[T]], *args: *Inputs
    ) -> T:
        host = self.model.host
        try:
            breaker = host.balancer.pick(name, self._tried, not self.has_other)
        except AgentpierError as error:
            host.explain(error, host.spec.endpoints[0])
            raise
        breaker.in_flight += 1
        started = time.monotonic()
        try:
            result = await work(breaker.endpoint, *args)
        except AgentpierError as error:
            host.explain(error, breaker.endpoint)
            breaker.fail(name, error)
            self._tried += (breaker,)
            raise
        except asyncio.CancelledError:
            if time.monotonic() - started >= self.timeout - 0.01:
                breaker.fail(name, None)
                self._tried += (breaker,)
            raise
        finally:
            breaker.in_flight -= 1
        if breaker.troubles or breaker.faults:
            breaker.succeed(name)
        return result
