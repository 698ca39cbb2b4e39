"""Requests over aiohttp's pooled connections, without its session.

The connector does DNS, TLS, proxies and keep-alive, and aiohttp's parser reads the answer. The
session adds cookies, redirects and a task for each body, all unwanted, for a seventh more CPU.
"""

import asyncio
import ssl
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from pathlib import Path

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

from agentpier.core.errors import UpstreamError
from agentpier.formats.codec import encode
from agentpier.formats.framing import MAX_FRAME_BYTES, check_size
from agentpier.providers.spec import Endpoint

_COPIED_BYTES = 64 * 1024
"""A body up to this size is joined to its head, which saves a write."""
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)
_NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)


class _Protocol(ResponseHandler):
    """Sees that a body's reader gets a true ending when the socket closes."""

    body: aiohttp.StreamReader | None = None

    def connection_lost(self, exc: BaseException | None) -> None:
        body, self.body = self._payload or self.body, None
        if body is not None and self.transport is not None:
            # TLS reports a close even while reading is paused for a slow reader. aiohttp would
            # then drop what it has yet to parse, and call a whole answer cut.
            limit = body.total_bytes + MAX_FRAME_BYTES
            body.set_read_chunk_size(MAX_FRAME_BYTES // 2)
            while self._reading_paused and body.total_bytes < limit:
                self.resume_reading()
        super().connection_lost(exc)
        # On a malformed chunk aiohttp closes the socket, but leaves the reader waiting.
        if body is not None and not (body.is_eof() or body.exception()):
            body.set_exception(aiohttp.ClientPayloadError("The body is malformed."))


class Response:
    """Read it, then release it. A connection with anything left over is closed, not reused."""

    def __init__(
        self,
        connection: Connection,
        head: RawResponseMessage,
        body: aiohttp.StreamReader,
        was_request_large: bool,
    ) -> None:
        self.status = head.code
        self.headers = head.headers
        self.raw_headers = head.raw_headers
        self.body = body
        self._connection = connection
        # A TLS transport does not count what waits in the socket's transport below it.
        self._may_have_unsent = was_request_large and head.code >= 300

    async def read_some(self, at_most: int = 0) -> bytes:
        try:
            return await (self.body.read(at_most) if at_most else self.body.readany())
        except _NETWORK_ERRORS as error:
            raise UpstreamError(
                "The connection broke before the answer was finished.", code="upstream_incomplete"
            ) from error

    async def read_all(self) -> bytes:
        pieces, size = [], 0
        while not self.body.at_eof():
            pieces.append(await self.read_some())
            size += len(pieces[-1])
            check_size(size)
        return b"".join(pieces)

    def release(self) -> None:
        # Closing would wait for a peer that may never read, and reuse would garble the next call.
        transport = self._connection.transport
        if transport and (self._may_have_unsent or transport.get_write_buffer_size()):
            _abort(self._connection)
        self._connection.release()


class Pool:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._connector = aiohttp.TCPConnector(limit=0)
        self._connector._factory = partial(_Protocol, loop=self._loop)  # type: ignore[assignment]
        self._target = lru_cache(maxsize=1024)(self._describe)

    async def aclose(self) -> None:
        await self._connector.close()

    async def send(
        self, endpoint: Endpoint, method: str, url: URL, headers: Mapping[str, str], body: object
    ) -> Response:
        """`body` is None, or goes as JSON. Its bytes are not kept while the answer is awaited."""
        try:
            target, path = self._target(url, endpoint.proxy, endpoint.ca_file)
            connection = await self._connector.connect(target, [], _TIMEOUT)
            while (protocol := _protocol_of(connection))._buffer:  # It spoke unasked, while idle.
                _abort(connection)
                connection = await self._connector.connect(target, [], _TIMEOUT)
            try:
                fields = target.headers.copy()
                fields.update(headers)
                protocol.set_response_params(read_until_eof=True)
                is_large = await self._write(protocol, f"{method} {path} HTTP/1.1", fields, body)
                head, content = await protocol.read()
                while head.code < 200:
                    head, content = await protocol.read()
                protocol.body = content
            except BaseException:
                _abort(connection)
                raise
        except _NETWORK_ERRORS as error:
            raise UpstreamError(
                f"No answer from {url.origin()}: {_cause(error)}. Check that it is running and "
                "that the address is right.",
                code="upstream_unreachable",
            ) from error
        return Response(connection, head, content, is_large)

    async def _write(
        self, protocol: ResponseHandler, line: str, fields: CIMultiDict[str], body: object
    ) -> bool:
        """Returns whether the body was large."""
        writer, data = StreamWriter(protocol, self._loop), b""
        if body is not None:
            data = encode(body)
            fields["content-length"] = str(len(data))
        await writer.write_headers(line, fields)
        if is_large := len(data) > _COPIED_BYTES:
            writer.send_headers()
        await writer.write(data, drain=False)  # A refusal may come before it has all been read.
        return is_large

    def _describe(
        self, url: URL, proxy: str | None, ca_file: Path | None
    ) -> tuple[aiohttp.ClientRequest, str]:
        """A request that is never sent, by which the connector knows where to connect."""
        target = aiohttp.ClientRequest(
            "GET",
            url,
            loop=self._loop,
            proxy=URL(proxy) if proxy else None,
            ssl=tls_context(ca_file) if ca_file else True,
        )
        is_relayed = proxy and not target.is_ssl()
        return target, str(url.with_user(None)) if is_relayed else url.raw_path_qs


@cache
def tls_context(ca_file: Path) -> ssl.SSLContext:
    """The system's authorities and a private one. The runtime's build calls this off the loop."""
    context = ssl.create_default_context()
    context.load_verify_locations(ca_file)
    return context


def _protocol_of(connection: Connection) -> _Protocol:
    protocol = connection.protocol
    assert isinstance(protocol, _Protocol)
    return protocol


def _abort(connection: Connection) -> None:
    _protocol_of(connection).abort()
    connection.close()


def _cause(error: BaseException) -> str:
    if isinstance(error, (aiohttp.ClientResponseError, HttpProcessingError)):
        # Its own text holds the URL, which for a proxy may hold a password.
        return " ".join(error.message.split())
    return str(getattr(error, "os_error", error)) or type(error).__name__
