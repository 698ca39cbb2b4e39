"""A server behind streamable HTTP: the SDK's transport, with limits and clearer failures."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream
from mcp.client.oauth import Challenge
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCRequest

from agentpier.config.mcp_server import McpServerConfig
from agentpier.formats.broken_text import mend
from agentpier.tools.mcp.oauth.access import ServerAccess
from agentpier.tools.mcp.pooled_http import PooledHttp
from agentpier.tools.mcp.transport import (
    MAX_MESSAGE_BYTES,
    SERVER_REQUEST_SECONDS,
    TOO_LARGE,
    OnLost,
    Pace,
)

_LAST_BYTES_SECONDS = 0.1
_TOKENS_HIDDEN, _SHORTEST_TOKEN = 4, 8
_ADVICE = {
    401: "it wants a valid credential in `headers`, or `auth: oauth`",
    403: "it refused the credential",
    404: "the path of `url` may be wrong; it often ends in /mcp",
}


class HttpTransport:
    broken = False
    output = ""
    may_be_other_kind = False

    def __init__(
        self, config: McpServerConfig, access: ServerAccess | None, on_lost: OnLost
    ) -> None:
        self._config = config
        self._access = access
        self._on_lost = on_lost
        self._pace = Pace()
        self._tokens: deque[bytes] = deque(maxlen=_TOKENS_HIDDEN)

    def never_arrived(self, error: Exception) -> bool:
        return isinstance(error, SessionNotFoundError) or (
            isinstance(error.__cause__, httpx2.ConnectError)
            # The SDK also connects to resume the stream of a call that is running, with a GET.
            and error.__cause__.request.method == "POST"
        )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        assert self._config.url is not None
        client = await self._client(httpx2.AsyncClient)
        try:
            async with streamable_http_client(
                self._config.url,
                http_client=client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as (received, outbound):
                yield Inbound(received), outbound
        finally:
            with anyio.CancelScope(shield=True):
                await client.aclose()

    async def _client(self, make: Callable[..., httpx2.AsyncClient]) -> httpx2.AsyncClient:
        assert self._config.url is not None
        return make(
            headers=self._config.headers,
            auth=self._access and await self._access.auth(),
            transport=PooledHttp(self._config.url),
            event_hooks={
                "request": [self._note_token],
                "response": [self._check_status, self._limit],
            },
        )

    async def _note_token(self, request: httpx2.Request) -> None:
        if self._access:
            token = request.headers.get("authorization", "").removeprefix("Bearer ").encode()
            if len(token) >= _SHORTEST_TOKEN and token not in self._tokens:
                self._tokens.append(token)

    def _without_tokens(self, text: bytes) -> bytes:
        """A server may quote its token in a result or an error, which a model and the log see."""
        for token in self._tokens:
            text = text.replace(token, b"***").replace(token.replace(b"/", b"\\/"), b"***")
        return text

    def _is_challenge(self, response: httpx2.Response) -> bool:
        """The SDK answers those, with a new token if it can."""
        return bool(self._access and Challenge.from_response(response, self._access.account.url))

    async def _check_status(self, response: httpx2.Response) -> None:
        """Name the status of a refusal, which the SDK reports only as "an error response"."""
        request, status = response.request, response.status_code
        if status < 400 or request.method != "POST" or self._is_challenge(response):
            return
        if request.headers.get("mcp-method") == "server/discover":
            return  # Older servers refuse this in any number of ways; the handshake comes next.
        has_session = MCP_SESSION_ID in request.headers
        self.may_be_other_kind = status in (400, 404, 405) and not has_session
        if status in (400, 404) and has_session:
            # The specification has 404 for a forgotten session; the reference Node server, 400.
            response.status_code = 404
        elif status not in (400, 500) or not has_type(response, "application/json"):
            raise refusal(response)

    async def _limit(self, response: httpx2.Response) -> None:
        if response.headers.get("content-encoding", "identity") != "identity":
            raise httpx2.DecodingError("it compressed its answer, though asked not to")
        response.stream = _LimitedBody(response, self._pace, self._without_tokens)


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(
        self, response: httpx2.Response, pace: Pace, clean: Callable[[bytes], bytes]
    ) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._body = response.stream
        self._chunks = aiter(self._body)
        self._pace = pace
        self._clean = clean
        self._is_events = response.is_success and has_type(response, "text/event-stream")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, held = 0, bytearray()
        async for chunk in self._pace.read(self._chunks, b"data:" if self._is_events else None):
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES and not self._is_events:  # The SDK limits each event.
                raise httpx2.ReadError(TOO_LARGE)
            # A character that is cut can be told from one that goes on only where its text ends.
            end = max(map(chunk.rfind, b'"\r\n')) + 1
            if end or len(held) > MAX_MESSAGE_BYTES:
                yield self._clean(mend(bytes(held) + chunk[:end]))
                held.clear()
            held += chunk[end:]
        yield self._clean(bytes(held))

    async def aclose(self) -> None:
        try:
            # The SDK stops reading at the result, just short of the stream's end. A connection
            # that is left there cannot be used again, and each call would pay for a new one.
            if self._is_events:
                with anyio.move_on_after(_LAST_BYTES_SECONDS), suppress(httpx2.TransportError):
                    await anext(self._chunks, None)
        finally:
            await self._body.aclose()


class Inbound(ObjectReceiveStream[SessionMessage | Exception]):
    """What the server sends, slowed down if it is a flood of requests."""

    def __init__(self, received: Any, on_end: Callable[[], None] = lambda: None) -> None:
        self._received = received
        self._on_end = on_end
        self._pace = Pace()

    @property
    def last_context(self) -> Any:
        """The SDK handles a server's request in this, which is that of the call that led to it."""
        return self._received.last_context

    async def receive(self) -> SessionMessage | Exception:
        try:
            item: SessionMessage | Exception = await self._received.receive()
        except anyio.EndOfStream:
            self._on_end()
            raise
        if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCRequest):
            await self._pace.spend(SERVER_REQUEST_SECONDS)
        return item

    async def aclose(self) -> None:
        await self._received.aclose()


def refusal(response: httpx2.Response) -> httpx2.RequestError:
    status = response.status_code
    advice = f": {_ADVICE[status]}" if status in _ADVICE else ""
    return httpx2.RequestError(f"it answered HTTP {status}{advice}")


def has_type(response: httpx2.Response, media_type: str) -> bool:
    return bool(response.headers.get("content-type", "").lower().startswith(media_type))
