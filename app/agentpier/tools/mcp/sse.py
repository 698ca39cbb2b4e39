"""A server on the older transport: one stream of events down, and a POST for each message up."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import httpx2
from mcp.client.sse import sse_client

from agentpier.tools.mcp.http import HttpTransport, Inbound, has_type, refusal
from agentpier.tools.mcp.transport import MAX_MESSAGE_BYTES, OnLost

_ENDPOINT_SECONDS = 5.0


class SseTransport(HttpTransport):
    """The SDK only logs a POST that fails, and sends no more. So that ends the connection here."""

    _silence: asyncio.TimerHandle | None = None

    def never_arrived(self, error: Exception) -> bool:
        return False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        assert self._config.url is not None
        client = await self._client(partial(_WatchedClient, self.lose))
        streams = sse_client(
            self._config.url,
            httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
            max_sse_event_size=MAX_MESSAGE_BYTES,
        )
        async with AsyncExitStack() as stack:
            try:
                received, outbound = await stack.enter_async_context(streams)
            finally:
                if self._silence:
                    self._silence.cancel()
            yield Inbound(received, lambda: self.lose("it closed its stream")), outbound

    def lose(self, cause: str) -> None:
        self.broken = True
        self._on_lost(cause)

    async def _check_status(self, response: httpx2.Response) -> None:
        if self._is_challenge(response) or response.is_redirect:
            return
        is_stream = response.request.method == "GET"
        if is_stream and response.status_code not in (401, 403):
            self.may_be_other_kind = True
        if response.is_error:
            raise refusal(response)
        if is_stream and not has_type(response, "text/event-stream"):
            raise httpx2.RequestError("it did not answer with a stream of events")
        if is_stream:
            # The newer transport may open a stream too, but never says where to post.
            loop, cause = asyncio.get_running_loop(), "it named no endpoint for messages"
            self._silence = loop.call_later(_ENDPOINT_SECONDS, self.lose, cause)
        else:
            self.may_be_other_kind = False


class _WatchedClient(httpx2.AsyncClient):
    def __init__(self, on_lost: OnLost, **options: Any) -> None:
        super().__init__(**options)
        self._on_lost = on_lost

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            return await super().send(request, **options)
        except httpx2.RequestError as error:
            self._on_lost(str(error) or type(error).__name__)
            raise
