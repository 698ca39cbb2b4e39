"""HTTP to providers. Every network failure leaves here as an `UpstreamError`."""

import asyncio
import math
import secrets
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache
from pathlib import Path

import aiohttp
from yarl import URL

from agentpier.core.errors import UpstreamError
from agentpier.core.parts import Part, Write
from agentpier.formats.codec import encode
from agentpier.formats.decoder import Decoder
from agentpier.formats.failures import upstream_error
from agentpier.formats.framing import check_size
from agentpier.providers.spec import Endpoint

Failure = Callable[[int, bytes], UpstreamError]

_BURST_BYTES = 16 * 1024
_CONNECT_SECONDS = 10
_LAST_BYTES_SECONDS = 0.1
_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class Transport:
    """One connection pool for the life of the process, so a reload never cuts a request."""

    def __init__(self) -> None:
        self.mark = f"agentpier-{secrets.token_hex(6)}"
        """Our name in `Via`, by which a request that comes back is known as a loop."""
        self._session: aiohttp.ClientSession | None = None

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None

    async def complete(
        self,
        endpoint: Endpoint,
        path: str,
        headers: Mapping[str, str],
        body: object,
        decoder: Decoder,
        write: Write,
        *,
        stream: bool,
        via: str | None = None,
    ) -> None:
        """Post one model call, and write its answer as it arrives."""
        response = await self._send(endpoint, path, headers, body, decoder.failure, via)
        parts: list[Part] = []
        try:
            # Some servers answer a request for a stream with plain JSON, or with a web page.
            kind = response.headers.get("content-type", "")
            if stream and not kind.startswith(("application/json", "text/html")):
                # In a task of its own, each chunk wakes these few frames and not the whole run.
                await asyncio.create_task(_relay(response, decoder, write))
            else:
                decoder.whole(await _read_all(response), parts)
            decoder.close(parts)
        finally:
            response.release()
        await write(parts)

    async def fetch(
        self,
        endpoint: Endpoint,
        path: str,
        headers: Mapping[str, str],
        body: object = None,
        *,
        failure: Failure = upstream_error,
        via: str | None = None,
    ) -> bytes:
        """Post `body`, or get if there is none, and return the whole answer."""
        response = await self._send(endpoint, path, headers, body, failure, via)
        try:
            return await _read_all(response)
        finally:
            response.release()

    async def _send(
        self,
        endpoint: Endpoint,
        path: str,
        headers: Mapping[str, str],
        body: object,
        failure: Failure,
        via: str | None,
    ) -> aiohttp.ClientResponse:
        method, data = ("GET", None) if body is None else ("POST", encode(body))
        url = _url(endpoint.base_url, path)
        return await self.request(endpoint, method, url, headers, data, failure, via)

    async def request(
        self,
        endpoint: Endpoint,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        data: bytes | None,
        failure: Failure,
        via: str | None,
    ) -> aiohttp.ClientResponse:
        """A successful response, for the caller to read with `read_some` and then release."""
        hop = f"1.1 {self.mark}"
        ours = {"content-type": "application/json", "via": f"{via}, {hop}" if via else hop}
        try:
            response = await (self._session or self._open()).request(
                method,
                url,
                data=data and aiohttp.BytesPayload(data),
                headers={**ours, **headers, **endpoint.headers},
                proxy=endpoint.proxy,
                ssl=tls_context(endpoint.ca_file) if endpoint.ca_file else True,
                allow_redirects=False,  # A redirect would carry the key to another host.
            )
        except _NETWORK_ERRORS as error:
            raise UpstreamError(
                f"No answer from {url.origin()}: {_cause(error)}. Check that it is running and "
                "that the address is right.",
                code="upstream_unreachable",
            ) from error
        if not response.content.is_eof():
            _fail_if_cut(response)
        if response.status < 300:
            return response
        try:
            refusal = failure(response.status, await _read_all(response))
        finally:
            response.release()
        refusal.retry_after = _retry_after(response.headers) or refusal.retry_after
        raise refusal

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        )
        return self._session


@cache
def tls_context(ca_file: Path) -> ssl.SSLContext:
    """The system's authorities and a private one. The runtime's build calls this off the loop."""
    context = ssl.create_default_context()
    context.load_verify_locations(ca_file)
    return context


@lru_cache(maxsize=1024)
def _url(base_url: str, path: str) -> URL:
    base, _, query = base_url.partition("?")
    url = URL(base.rstrip("/") + path)
    return url.extend_query(query) if query else url


async def _relay(response: aiohttp.ClientResponse, decoder: Decoder, write: Write) -> None:
    frames = decoder.framing()
    while not decoder.done:
        data = await read_some(response, _BURST_BYTES)
        parts: list[Part] = []
        try:
            # At the end, a last frame may lack its blank line.
            for frame in frames.feed(data or b"\n\n"):
                decoder.frame(frame, parts)
        finally:
            if parts:
                await write(parts)
        if not data:
            return
        if len(data) == _BURST_BYTES:
            await asyncio.sleep(0)  # More is waiting, so nothing else would let other runs in.
    if not response.content.at_eof():
        # The connection can be used again only once its closing chunk has been read.
        with suppress(TimeoutError, UpstreamError):
            async with asyncio.timeout(_LAST_BYTES_SECONDS):
                await read_some(response)


def _fail_if_cut(response: aiohttp.ClientResponse) -> None:
    """On a malformed chunk aiohttp closes the socket, but leaves the body's reader waiting."""
    body = response.content
    protocol = response.connection.protocol if response.connection else None
    closed = None if protocol is None else protocol.closed

    def check(_: object = None) -> None:
        if closed is not None:
            closed.remove_done_callback(check)
        if not (body.is_eof() or body.exception()):
            body.set_exception(aiohttp.ClientPayloadError("The body is malformed."))

    if closed is None:
        check()
        return
    # The future lasts as long as the pooled socket, and a reset that nobody reads is logged.
    closed.remove_done_callback(asyncio.Future.exception)
    closed.add_done_callback(asyncio.Future.exception)
    closed.add_done_callback(check)
    body.on_eof(check)


async def read_some(response: aiohttp.ClientResponse, at_most: int = 0) -> bytes:
    try:
        return await (response.content.read(at_most) if at_most else response.content.readany())
    except _NETWORK_ERRORS as error:
        raise UpstreamError(
            "The connection broke before the answer was finished.", code="upstream_incomplete"
        ) from error


async def _read_all(response: aiohttp.ClientResponse) -> bytes:
    pieces, size = [], 0
    while not response.content.at_eof():
        pieces.append(await read_some(response))
        size += len(pieces[-1])
        check_size(size)
    return b"".join(pieces)


def _cause(error: BaseException) -> str:
    if isinstance(error, aiohttp.ClientResponseError):
        # Its own text holds the URL, which for a proxy may hold a password.
        return " ".join(error.message.split())
    return str(getattr(error, "os_error", error)) or type(error).__name__


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * scale):
                return max(seconds, 0)
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None
