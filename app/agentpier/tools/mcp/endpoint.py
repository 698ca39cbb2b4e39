"""HTTP to one MCP server, on the gateway's own client: credentials, cookies, redirects, limits."""

import asyncio
from collections import deque
from collections.abc import Coroutine, Mapping
from contextlib import aclosing, suppress
from functools import lru_cache
from typing import Any
from urllib.request import getproxies_environment

import httpx2
from mcp.client.oauth import OAuthError
from msgspec import Raw

from agentpier.config.mcp_server import McpServerConfig
from agentpier.core.errors import AgentpierError, UpstreamError
from agentpier.providers.http.pool import NotConnected, Pool, Unanswered
from agentpier.providers.http.response import Response
from agentpier.providers.http.target import PreparedRequest, prepare, proxy_for
from agentpier.tools.mcp.transport import MAX_MESSAGE_BYTES, TOO_LARGE, Pace

JSON, EVENTS = "application/json", "text/event-stream"

_IDLE_SECONDS = 3.5
"""Under the 5 s of uvicorn and Node: a call on a socket that they are closing cannot be resent."""
_LAST_BYTES_SECONDS = 0.1
_PIECE_BYTES = 64 * 1024
_MAX_REDIRECTS = 20
_TOKENS_HIDDEN, _SHORTEST_TOKEN = 4, 8
_ADVICE = {
    401: "it wants a valid credential in `headers`, or `auth: oauth`",
    403: "it refused the credential",
    404: "the path of `url` may be wrong; it often ends in /mcp",
    413: "the message is too large for it",
}


class HttpFailure(Exception):
    """Its text finishes a sentence about the server."""


class NotSent(HttpFailure):
    pass


class TooLarge(HttpFailure):
    pass


class Refused(HttpFailure):
    def __init__(self, status: int) -> None:
        advice = f": {_ADVICE[status]}" if status in _ADVICE else ""
        super().__init__(f"it answered HTTP {status}{advice}")
        self.status = status


class HttpEndpoint:
    """Its methods raise `HttpFailure`, and `send` an `OAuthError` if it can get no token."""

    def __init__(self, config: McpServerConfig, auth: httpx2.Auth | None) -> None:
        assert config.url is not None
        self.url = config.url
        self.headers = {name.lower(): value for name, value in config.headers.items()}
        self._auth = auth
        self._tokens: deque[bytes] = deque(maxlen=_TOKENS_HIDDEN)
        self._cookies = httpx2.Cookies()
        self._has_cookies = False
        self._pool = Pool(idle_seconds=_IDLE_SECONDS, may_resend=False)
        variables = {f"{kind}_proxy": value for kind, value in getproxies_environment().items()}
        self._proxy = proxy_for(self.url, variables)
        self._prepare = lru_cache(maxsize=32)(_prepare)
        self._pace = Pace()
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = asyncio.Event()

    async def send(
        self, method: str, headers: Mapping[str, str], body: bytes = b"", url: str = ""
    ) -> Response:
        """The caller releases the response. `url` must be on the server's origin."""
        url, headers = url or self.url, {**self.headers, **headers}
        if self._auth is None:
            return await self._follow(method, url, headers, body)
        async with aclosing(self._auth.async_auth_flow(httpx2.Request(method, self.url))) as flow:
            attempt = await anext(flow)
            while True:
                self._authorize(headers, attempt.headers.get("authorization", ""))
                response = await self._follow(method, url, headers, body)
                if response.status not in (401, 403):
                    return response
                refusal = _for_httpx(response, attempt)
                response.release()
                try:
                    attempt = await flow.asend(refusal)
                except StopAsyncIteration:  # Another token would not help.
                    raise Refused(response.status) from None

    async def read_some(self, response: Response, marker: bytes | None = None) -> bytes:
        """Empty only at the end of the body. For `marker`, see `Pace`."""
        try:
            data = response.take(_PIECE_BYTES) or await response.read_some(_PIECE_BYTES)
        except UpstreamError as error:
            raise HttpFailure(error.message.removesuffix(".")) from None
        await self._pace.pay_for(data, marker)
        return data

    async def read_all(self, response: Response) -> bytes:
        pieces, size = [], 0
        while not response.is_drained:
            pieces.append(await self.read_some(response))
            if (size := size + len(pieces[-1])) > MAX_MESSAGE_BYTES:
                raise TooLarge(TOO_LARGE)
        return self.without_tokens(b"".join(pieces))

    def release_at_end(self, response: Response) -> None:
        """A connection that is left just short of a body's end could not be used again."""

        async def finish() -> None:
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LAST_BYTES_SECONDS):
                        await self.read_all(response)
            finally:
                response.release()

        if response.is_drained:
            response.release()
        else:
            self.in_background(finish())

    def without_tokens(self, text: bytes) -> bytes:
        """A server may quote its token in a result or an error, which a model and the log see."""
        for token in self._tokens:
            text = text.replace(token, b"***").replace(token.replace(b"/", b"\\/"), b"***")
        return text

    def in_background(self, work: Coroutine[Any, Any, object]) -> None:
        """For what nobody waits for. It ends with the endpoint, and may fail in silence."""

        def forget(task: asyncio.Task[Any]) -> None:
            self._tasks.remove(task)
            with suppress(HttpFailure, OAuthError, asyncio.CancelledError):
                task.result()

        task: asyncio.Task[Any] = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(forget)

    async def pause(self, seconds: float) -> None:
        """Closing cuts it short."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._closed.wait()

    async def aclose(self) -> None:
        self._closed.set()
        for task in self._tasks:
            task.cancel()
        await self._pool.aclose()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _authorize(self, headers: dict[str, str], credential: str) -> None:
        headers.pop("authorization", None)
        if credential:
            headers["authorization"] = credential
        token = credential.removeprefix("Bearer ").encode()
        if len(token) >= _SHORTEST_TOKEN and token not in self._tokens:
            self._tokens.append(token)

    async def _follow(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> Response:
        for _ in range(_MAX_REDIRECTS):
            response = await self._exchange(method, url, headers, body)
            if not (300 <= response.status < 400 and (location := response.header(b"location"))):
                return response
            self.release_at_end(response)
            url = _redirected(url, location, method == "GET" or response.status in (307, 308))
        raise HttpFailure("its redirects do not end")

    async def _exchange(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> Response:
        if self._closed.is_set():
            raise NotSent("the connection is closed")
        if self._has_cookies:
            self._cookies.set_cookie_header(request := httpx2.Request(method, url))
            if cookie := request.headers.get("cookie"):
                headers = {"cookie": cookie} | headers
        try:
            prepared = self._prepare(method, url, tuple(headers.items()), self._proxy)
            response = await self._pool.send(prepared, Raw(body) if body else None)
        except NotConnected as error:
            raise NotSent(f"no connection could be made ({error.cause})") from None
        except Unanswered as error:
            raise HttpFailure(error.cause) from None
        except AgentpierError as error:
            raise HttpFailure(error.message.removesuffix(".")) from None
        if b"set-cookie" in response.headers:  # A load balancer may keep a session in place by one.
            self._has_cookies = True
            self._cookies.extract_cookies(_for_httpx(response, httpx2.Request(method, url)))
        return response


def has_type(response: Response, media_type: str) -> bool:
    return response.header(b"content-type").lower().startswith(media_type)


def on_same_origin(url: str, reference: str) -> str | None:
    """Where a reference leads, unless that is another server, or the same under another login."""
    with suppress(httpx2.InvalidURL, ValueError):
        here = httpx2.URL(url)
        there = here.join(reference)
        is_upgrade = there.scheme == "https" and there.port is None
        if (
            (there.host, there.port) == (here.host, here.port)
            and (there.scheme == here.scheme or is_upgrade)
            and there.userinfo in (b"", here.userinfo)
        ):
            return str(there.copy_with(userinfo=here.userinfo))
    return None


def _redirected(url: str, location: str, keeps_method: bool) -> str:
    """All that a request carries was meant for the server that is configured."""
    if keeps_method and (target := on_same_origin(url, location)):
        return target
    try:
        shown = httpx2.URL(url).join(location).copy_with(userinfo=b"", query=None, fragment=None)
    except (httpx2.InvalidURL, ValueError):
        raise HttpFailure("it redirects to an address that is not valid") from None
    raise HttpFailure(f"it redirects to {shown}; make that the `url` if it is the right server")


def _prepare(
    method: str, url: str, headers: tuple[tuple[str, str], ...], proxy: str | None
) -> PreparedRequest:
    return prepare(method, url, dict(headers), proxy, takes_gzip=False)


def _for_httpx(response: Response, request: httpx2.Request) -> httpx2.Response:
    return httpx2.Response(response.status, headers=response.all_headers(), request=request)
