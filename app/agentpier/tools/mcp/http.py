"""A server behind streamable HTTP: the SDK's transport, with limits and clearer failures."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Any

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCRequest

from agentpier.config.schema import McpServerConfig
from agentpier.formats.broken_text import mend
from agentpier.tools.mcp.transport import MAX_MESSAGE_BYTES, SERVER_REQUEST_SECONDS, TOO_LARGE, Pace

_CONNECT_SECONDS = 10
_GOODBYE_SECONDS = 1.5
_LAST_BYTES_SECONDS = 0.1
_KEEPALIVE_SECONDS = 4
"""Under the 5 s of uvicorn and Node: a call on a socket that they are closing cannot be resent."""
_ADVICE = {
    401: "it wants a valid credential in `headers`",
    403: "it refused the credential in `headers`",
    404: "the path of `url` may be wrong; it often ends in /mcp",
    405: "it may speak only the older SSE transport, which is not supported",
}


class HttpTransport:
    broken = False
    output = ""

    def __init__(self, config: McpServerConfig) -> None:
        self._config = config
        self._pace = Pace()

    def never_arrived(self, error: Exception) -> bool:
        return isinstance(error, SessionNotFoundError) or (
            isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            # The SDK also connects to resume the stream of a call that is running, with a GET.
            and error.__cause__.request.method == "POST"
        )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        assert self._config.url is not None
        client = await asyncio.to_thread(self._client)  # It may read the CA bundle.
        try:
            async with streamable_http_client(
                self._config.url,
                http_client=client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as (received, outbound):
                yield _Inbound(received), outbound
        finally:
            with anyio.CancelScope(shield=True):
                await client.aclose()

    def _client(self) -> httpx2.AsyncClient:
        headers = httpx2.Headers(self._config.headers)
        headers["accept-encoding"] = "identity"  # So that the size limit counts what is kept.
        return httpx2.AsyncClient(
            headers=headers,
            verify=_trusted_authorities(minute=int(time.monotonic() / 60)),
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_keepalive_connections=32, keepalive_expiry=_KEEPALIVE_SECONDS),
            event_hooks={"request": [_hurry_goodbye], "response": [_check_status, self._limit]},
        )

    async def _limit(self, response: httpx2.Response) -> None:
        if response.headers.get("content-encoding", "identity") != "identity":
            raise httpx2.DecodingError("it compressed its answer, though asked not to")
        response.stream = _LimitedBody(response, self._pace)


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, pace: Pace) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._body = response.stream
        self._chunks = aiter(self._body)
        self._pace = pace
        self._is_events = response.is_success and _has_type(response, "text/event-stream")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, held = 0, bytearray()
        async for chunk in self._pace.read(self._chunks, b"data:" if self._is_events else None):
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES and not self._is_events:  # The SDK limits each event.
                raise httpx2.ReadError(TOO_LARGE)
            # A character that is cut can be told from one that goes on only where its text ends.
            end = max(map(chunk.rfind, b'"\r\n')) + 1
            if end or len(held) > MAX_MESSAGE_BYTES:
                yield mend(bytes(held) + chunk[:end])
                held.clear()
            held += chunk[end:]
        yield bytes(held)

    async def aclose(self) -> None:
        try:
            # The SDK stops reading at the result, just short of the stream's end. A connection
            # that is left there cannot be used again, and each call would pay for a new one.
            if self._is_events:
                with anyio.move_on_after(_LAST_BYTES_SECONDS), suppress(httpx2.TransportError):
                    await anext(self._chunks, None)
        finally:
            await self._body.aclose()


class _Inbound(ObjectReceiveStream[SessionMessage | Exception]):
    """What the server sends, slowed down if it is a flood of requests."""

    def __init__(self, received: Any) -> None:
        self._received = received
        self._pace = Pace()

    async def receive(self) -> SessionMessage | Exception:
        item: SessionMessage | Exception = await self._received.receive()
        if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCRequest):
            await self._pace.spend(SERVER_REQUEST_SECONDS)
        return item

    async def aclose(self) -> None:
        await self._received.aclose()


@lru_cache(maxsize=1)
def _trusted_authorities(minute: int) -> ssl.SSLContext:
    """Loading them takes 20 ms and 1 MB, so the sessions that start in one minute share them."""
    return httpx2.create_ssl_context()


async def _hurry_goodbye(request: httpx2.Request) -> None:
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(_GOODBYE_SECONDS).as_dict()


async def _check_status(response: httpx2.Response) -> None:
    """Name the status of a refusal, which the SDK reports only as "an error response"."""
    request, status = response.request, response.status_code
    if status < 400 or request.method != "POST":
        return
    if request.headers.get("mcp-method") == "server/discover":
        return  # Older servers refuse this in any number of ways; the handshake comes next.
    if status in (400, 404) and MCP_SESSION_ID in request.headers:
        # The specification says 404 for a forgotten session; the reference Node server says 400.
        response.status_code = 404
    elif status not in (400, 500) or not _has_type(response, "application/json"):
        advice = f": {_ADVICE[status]}" if status in _ADVICE else ""
        raise httpx2.RequestError(f"it answered HTTP {status}{advice}")


def _has_type(response: httpx2.Response, media_type: str) -> bool:
    return bool(response.headers.get("content-type", "").lower().startswith(media_type))
