"""Asks a provider's endpoints for their models, which costs nothing, to learn that they are up."""

import asyncio
import math
import time
from urllib.parse import urlsplit

from agentpier.core.addresses import is_loopback
from agentpier.core.errors import AgentpierError, UpstreamError
from agentpier.providers.balancer import Breaker
from agentpier.providers.faults import EVERY_MODEL, UNREACHABLE, Fault, fault_of
from agentpier.providers.provider import Provider

ANSWER_SECONDS = 5.0
NEAR_SECONDS = 3.0
"""This long passes between two checks of a server on this machine or network."""
_FAR_SECONDS = 20.0
_NO_LIST = (400, 403, 404, 405, 501)
"""Servers that chat perfectly well may have no list, or keep it from a narrow key."""


class EndpointCheck:
    def __init__(self, provider: Provider, breaker: Breaker) -> None:
        self.provider = provider
        self.breaker = breaker
        self.has_answered = False
        self._refusal: str | None = None
        """The code with which the last check failed, even if that is no fault."""
        self.models: list[str] | None = None
        """The names that the endpoint listed, in lower case, or None if it has given no list."""
        self.fault: Fault | None = None
        self.task: asyncio.Task[None] | None = None
        self._ended_at = -math.inf

    def start_if_due(self) -> None:
        spec, host = self.provider.spec, urlsplit(self.breaker.endpoint.base_url).hostname
        pause = NEAR_SECONDS if spec.is_local or is_loopback(host or "") else _FAR_SECONDS
        is_due = time.monotonic() - self._ended_at > pause
        # litellm lists no models, and loading it takes seconds.
        if is_due and self.task is None and spec.wire != "litellm":
            self.task = asyncio.create_task(self._check())

    async def _check(self) -> None:
        started = time.time()
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                names = await self.provider.list_models(self.breaker.endpoint)
        except TimeoutError:
            message = f"{self.provider.spec.name}: It gave no answer in {ANSWER_SECONDS:g} s."
            self._fail(UpstreamError(message, code=UNREACHABLE), started)
        except AgentpierError as error:
            self._fail(error, started)
        else:
            self._pass(names, started)
        finally:
            self._ended_at, self.task = time.monotonic(), None

    def _fail(self, error: AgentpierError, started: float) -> None:
        fault = fault_of(EVERY_MODEL, error, self.fault)
        has_no_list = error.status in _NO_LIST or error.code == "upstream_bad_response"
        self.has_answered, self._refusal = False, fault.code
        self.fault = None if has_no_list else fault
        if error.code != UNREACHABLE:
            self.breaker.faults.mend(UNREACHABLE, before=started)

    def _pass(self, names: list[str] | None, started: float) -> None:
        """Clear only the faults that this check could have shown itself.

        A key that may list models may still be refused for calls.
        """
        for code in (UNREACHABLE, self._refusal):
            self.breaker.faults.mend(code, before=started)
        self.has_answered, self.fault, self._refusal = names is not None, None, None
        self.models = None if names is None else [name.lower() for name in names]
