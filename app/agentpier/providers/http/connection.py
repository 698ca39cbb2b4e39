"""One connection: it sends a request, and parses the answer as it arrives."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import cast

import httptools

from agentpier.core.cohorts import Cohorts
from agentpier.core.per_loop import per_loop
from agentpier.providers.http.target import NetworkPath

Listener = Callable[[], bool]
"""Takes what has arrived, inside the socket's callback, and says whether to wake the task.

The task also wakes if the listener leaves anything.
"""

_MOST_UNREAD_BYTES = 128 * 1024
"""Reading pauses when this much of a body waits. It is also the most that a head may hold."""


class UpstreamConnection(asyncio.Protocol):
    """A connection to a server.

    Its failure is kept as text, because an exception would keep alive every frame that it passed
    through.
    """

    transport: asyncio.Transport
    path: NetworkPath

    def __init__(self) -> None:
        self.sent = 0
        """How many bytes of the request have been written."""
        self.status = 0
        """Zero until the head of the final answer is here."""
        self.headers: dict[bytes, bytes] = {}
        """By lower-case name. Of several with one name, it has the last."""
        self.earlier_headers: list[tuple[bytes, bytes]] = []
        self.pieces: list[bytes] = []
        """The part of the body that has arrived and has not been taken."""
        self.unread = 0
        """How many bytes have arrived since that was last empty."""
        self.is_paused = False
        self.is_complete = False
        self.is_reusable = False
        self.has_heard = False
        """Whether any byte has arrived since the request was sent."""
        self.failure: str | None = None
        """Why the connection is closed, if it is."""
        self.has_timed_out = False
        self.since = 0.0
        """When its request had been sent or, if it is idle, when it was given back."""
        self.seconds_to_open = 0.0
        self.on_body = self.pieces.append
        self._loop = asyncio.get_running_loop()
        self._cohorts = per_loop("answers", Cohorts)
        self._unsent: tuple[bytes, ...] = ()
        self._can_write = True
        self._waiter: asyncio.Future[None] | None = None
        self._listener: Listener | None = None

    def send(self, head: bytes, body: bytes = b"") -> None:
        """Begin a request. It leaves with `flush`, or else after the loop's other work."""
        self.sent, self.status, self.unread = len(head) + len(body), 0, 0
        self.is_complete = self.is_reusable = self.has_heard = False
        self._unsent = head, body
        self._loop.call_soon(self.flush)

    async def upload(self, body: AsyncGenerator[bytes, None]) -> bool:
        """Send a body as fast as the server reads. Returns False if it would not hear it all."""
        self.flush()
        async with aclosing(body):
            async for piece in body:
                if self._is_turned_away():
                    return False
                self.sent += len(piece)
                self.transport.write(piece)
                await asyncio.sleep(0)  # A refusal can be read only between writes.
                while not (self._can_write or self._is_turned_away()):
                    await self.wait()
        return True

    def wait(self, listener: Listener | None = None) -> asyncio.Future[None]:
        """Ends at the next thing that happens, unless `listener` deals with it."""
        self._listener = listener
        self._waiter = self._loop.create_future()
        return self._waiter

    def resume_reading(self) -> None:
        self.is_paused = False
        if not self.failure:
            self.transport.resume_reading()

    def close(self, reason: str = "the connection was closed") -> None:
        """Close at once, since a graceful close would wait for a server that may never read."""
        if not self.failure:
            self.failure = reason
            with suppress(AttributeError):  # Python 3.11 raises it if TLS is closing already.
                self.transport.abort()
        self._wake()

    def flush(self) -> None:
        pieces, self._unsent = self._unsent, ()
        if pieces and not (self.failure or self.transport.is_closing()):
            self.transport.writelines(pieces)

    def _is_turned_away(self) -> bool:
        return bool(self.failure) or self.is_complete or self.status >= 300

    def _wake(self) -> None:
        waiter, self._waiter, self._listener = self._waiter, None, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    # asyncio calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpResponseParser(self)
        # Browsers and curl forgive these, so there are servers that do them.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def data_received(self, data: bytes) -> None:
        if self.failure:
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.close(f"what it sent is not valid HTTP ({error})")
            return
        self.unread += len(data)
        # Cancelling a task cancels its waiter at once, so its listener hears nothing more.
        waiter, listener = self._waiter, self._listener
        if self.is_complete and not listener:
            self._cohorts.begin(self._wake)
        elif waiter and (not listener or waiter.done() or listener() or self.pieces):
            self._wake()
        if self.unread > _MOST_UNREAD_BYTES and not self.failure:
            if self.pieces:
                self.is_paused = True
                self.transport.pause_reading()
            else:
                self.close(f"its headers are over {_MOST_UNREAD_BYTES >> 10} KB")

    def pause_writing(self) -> None:
        self._can_write = False

    def resume_writing(self) -> None:
        self._can_write = True
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.status and not (exc or self.failure or self._is_body_delimited()):
            self.is_complete = True
        self.has_timed_out = isinstance(exc, TimeoutError)
        self.failure = self.failure or str(exc or "") or "it closed the connection"
        del self._parser  # It refers back to this object.
        self._wake()

    def _is_body_delimited(self) -> bool:
        """Whether the head says where the body ends. If not, it ends with the connection."""
        coding = self.headers.get(b"transfer-encoding", b"")
        return b"content-length" in self.headers or b"chunked" in coding.lower()

    # The parser calls these, and `on_body`.

    def on_message_begin(self) -> None:
        self.has_heard = True
        if self.is_complete:
            raise httptools.HttpParserError("This answer is to no request.")
        self.headers, self.earlier_headers = {}, []

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) in self.headers:
            self.earlier_headers.append((name, self.headers[name]))
        self.headers[name] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete = True
            self.is_reusable = self._parser.should_keep_alive()
