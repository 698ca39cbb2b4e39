"""Sends requests, over connections that are kept for the next ones."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator
from time import monotonic
from weakref import WeakSet

from agentpier.core.errors import UpstreamError
from agentpier.formats.codec import encode
from agentpier.providers.http.body import PIECE_BYTES, Form, in_pieces, length
from agentpier.providers.http.connection import UpstreamConnection
from agentpier.providers.http.dialer import QUIET_SECONDS, Dialer, expect_acknowledgements
from agentpier.providers.http.response import CompressedResponse, Response
from agentpier.providers.http.target import NetworkPath, PreparedRequest

IDLE_SECONDS = 15.0

_UNREAD_BYTES = 64 * 1024
"""A server may refuse a larger request without reading all of it."""
_BURST_SECONDS = 0.0002
"""Requests that follow each other this closely are written together."""
_BOUNCE_SECONDS = 0.4
"""A connection that was already dead fails within a round trip and this many seconds."""


class Unanswered(UpstreamError):
    def __init__(self, path: NetworkPath, cause: str | None) -> None:
        through = f" through the proxy {path.proxy}" if path.proxy else ""
        self.cause = f"{cause}{through}"
        super().__init__(
            f"No answer from {path.server}{through}: {cause}. Check that it is running and that "
            "the address is right.",
            code="upstream_unreachable",
        )


class NotConnected(Unanswered):
    """Nothing of the request has been sent."""


class Pool:
    def __init__(self, idle_seconds: float | None = None, *, may_resend: bool = True) -> None:
        """With `may_resend`, a request goes out again if its connection seems to have been dead."""
        self._idle_seconds = idle_seconds or IDLE_SECONDS
        self._may_resend = may_resend
        self._dialer = Dialer()
        self._open: WeakSet[UpstreamConnection] = WeakSet()
        self._idle: defaultdict[NetworkPath, list[UpstreamConnection]] = defaultdict(list)
        self._with_short_timeout: set[UpstreamConnection] = set()
        """These have `expect_acknowledgements` on, because they are idle or lately were."""
        self._sweep: asyncio.TimerHandle | None = None
        self._last_sent = 0.0
        self._is_closed = False

    async def aclose(self) -> None:
        self._is_closed = True
        if self._sweep:
            self._sweep.cancel()
        self._idle.clear()
        for connection in list(self._open):
            connection.close()
        for _ in range(3):  # The socket and each layer of TLS close in a turn of their own.
            await asyncio.sleep(0)

    async def send(self, request: PreparedRequest, body: object) -> Response:
        """`body` is None, a `Form`, or goes as JSON."""
        path = request.network_path
        # A form cannot be sent again, so it is not trusted to a connection that may be dead.
        kept = None if type(body) is Form else self._take(path)
        while True:
            connection = kept or await self._dial(path)
            try:
                rest = _begin(connection, request.head, body)
                is_sent = not rest or await connection.upload(rest)
                connection.since = now = monotonic()
                # A busy server writes many requests in a row, and so keeps that code in the cache.
                if now - self._last_sent > _BURST_SECONDS:
                    connection.flush()
                self._last_sent = now
                while not (connection.status or connection.failure):
                    await connection.wait()
            except BaseException:
                connection.close()
                raise
            if connection.status:
                status, headers = connection.status, connection.headers
                # The unread end of a refused body would be taken for the next request.
                is_spoiled = not is_sent or (status >= 300 and connection.sent > _UNREAD_BYTES)
                give_back = UpstreamConnection.close if is_spoiled else self._give_back
                is_packed = headers.get(b"content-encoding", b"").lower() in (b"gzip", b"deflate")
                kind = CompressedResponse if is_packed else Response
                return kind(status, headers, connection, give_back)
            if kept:
                self._drop_idle(path)  # Whatever ended this one has probably ended them too.
            if self._is_closed or not (kept and self._may_resend and _was_dead(connection)):
                raise Unanswered(path, connection.failure)
            kept = None

    def _take(self, path: NetworkPath) -> UpstreamConnection | None:
        idle = self._idle[path]
        while idle:
            if not (connection := idle.pop()).failure:
                return connection
        return None

    async def _dial(self, path: NetworkPath) -> UpstreamConnection:
        try:
            connection = await self._dialer.open(path)
        except OSError as error:
            raise NotConnected(path, str(error) or "connecting took too long") from None
        if self._is_closed:
            connection.close()
            raise NotConnected(path, "the client was closed")
        connection.path = path
        self._open.add(connection)
        return connection

    def _give_back(self, connection: UpstreamConnection) -> None:
        connection.pieces.clear()
        if connection.is_paused:
            connection.resume_reading()
        is_sound = connection.is_reusable and not (connection.failure or self._is_closed)
        if not is_sound or connection.transport.get_write_buffer_size():
            connection.close()
            return
        if connection not in self._with_short_timeout:
            self._with_short_timeout.add(connection)
            expect_acknowledgements(connection, True)
        connection.since = monotonic()
        self._idle[connection.path].append(connection)
        if not self._sweep:
            self._sweep_later()

    def _drop_idle(self, path: NetworkPath, before: float = float("inf")) -> None:
        idle = self._idle.pop(path, [])
        for connection in idle:
            if connection.since < before:
                connection.close()
            else:
                self._idle[path].append(connection)

    def _sweep_later(self) -> None:
        self._sweep = asyncio.get_running_loop().call_later(
            self._idle_seconds / 10, self._look_over
        )

    def _look_over(self) -> None:
        self._sweep, now = None, monotonic()
        for path in list(self._idle):
            self._drop_idle(path, before=now - self._idle_seconds)
        for connection in list(self._with_short_timeout):
            # While a model thinks, one lost probe must not end the connection.
            if connection.failure or connection.since < now - QUIET_SECONDS:
                self._with_short_timeout.remove(connection)
                expect_acknowledgements(connection, False)
        if self._with_short_timeout:
            self._sweep_later()


def _begin(
    connection: UpstreamConnection, head: bytes, body: object
) -> AsyncGenerator[bytes, None] | None:
    """Send a request in one write if it is small. If not, send its head and return the rest."""
    if body is None:
        connection.send(head + b"\r\n")
    elif type(body) is Form:
        connection.send(head + body.framing)
        return body.pieces()
    elif len(data := encode(body)) > PIECE_BYTES:
        connection.send(head + length(len(data)))
        return in_pieces(data)
    else:
        connection.send(head + length(len(data)), data)
    return None


def _was_dead(connection: UpstreamConnection) -> bool:
    """Whether a kept connection, which has just failed, had died before its request.

    If it did not, the provider may have begun work that it will charge for.
    """
    seconds = monotonic() - connection.since
    if connection.has_heard:
        return False
    if connection.has_timed_out:  # Before the first probe, only unacknowledged bytes time out.
        return seconds < QUIET_SECONDS
    return seconds < _BOUNCE_SECONDS + connection.seconds_to_open
