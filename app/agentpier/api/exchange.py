"""One request and its response, as an ASGI app receives and sends them."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from http import HTTPStatus

from msgspec import Struct
from starlette.types import ASGIApp, Message, Scope
from uvicorn.server import ServerState

from agentpier.api.call import HAS_ARRIVED, Headers
from agentpier.api.client_socket import ClientSocket
from agentpier.runs.active import BUSY

_MOST_UNREAD_BYTES = 64 * 1024
_STATUS_LINES = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus
}
_CONTROLS = bytes([*range(0x09), *range(0x0A, 0x20), 0x7F])
_CLOSE = (b"connection", b"close")


def response_head(status: int, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    status_line = _STATUS_LINES.get(status) or b"HTTP/1.1 %d " % status
    lines = [status_line, *map(b": ".join, headers), b""]
    head = b"\r\n".join(lines) + b"\r\n"
    if len(head) - len(head.translate(None, _CONTROLS)) != 2 * len(lines):
        raise RuntimeError("A response's header holds a control character.")
    return head


def last_words(text: bytes) -> Headers:
    """The headers of a plain answer after which the connection is closed."""
    length = b"%d" % len(text)
    return [(b"content-type", b"text/plain; charset=utf-8"), (b"content-length", length), _CLOSE]


class HttpExchange(Struct, eq=False):
    """The connection gives it the body, and hears through `on_end` that the response is whole."""

    scope: Scope
    keeps_alive: bool
    _app: ASGIApp
    _socket: ClientSocket
    _server: ServerState
    _on_end: Callable[[], None]
    is_over: bool = False
    """The response is whole, or the client has left."""
    _task: asyncio.Task[None] | None = None
    _pieces: list[bytes] = []
    """What `receive` has yet to give. An empty one can stand for the end of the body."""
    _unread_bytes: int = 0
    _change: asyncio.Event | None = None
    """Most requests have arrived before they are read, and never need one."""
    _has_begun: bool = False
    _owed_bytes: int | None = None
    """What is left of the response's declared length. Without one, it goes in chunks."""

    # The connection calls these.

    def add_to_body(self, piece: bytes) -> None:
        self._unread_bytes += len(piece)
        if self._pieces and self._unread_bytes > _MOST_UNREAD_BYTES:
            self._socket.pause_reading()
        self._pieces.append(piece)
        if self._change:
            self._change.set()

    def end_body(self) -> None:
        self.scope[HAS_ARRIVED] = True
        if not self._pieces:
            self.add_to_body(b"")

    def end(self) -> None:
        self.is_over = True
        self._pieces.clear()
        if self._change:
            self._change.set()

    def start(self) -> None:
        self._task = self._socket.loop.create_task(self._serve())
        self._server.tasks.add(self._task)

    async def _serve(self) -> None:
        """Its task leaves the server's list by itself, which costs less than a callback."""
        try:
            await self._app(self.scope, self.receive, self.send)
            if not self.is_over:
                raise RuntimeError("The app returned before the end of its response.")
        except BaseException:
            logging.getLogger(__name__).exception("A request failed.")
            if not self._has_begun:
                text = b"Internal Server Error"
                self._socket.unsent += (response_head(500, last_words(text)), text)
            self._socket.close()
        finally:
            self._server.tasks.discard(self._task)

    # The app calls these.

    async def receive(self) -> Message:
        while not (self._pieces or self.is_over):
            if self._change is None:
                self._change = asyncio.Event()
                self._invite_body()
            self._socket.resume_reading()
            self._change.clear()
            await self._change.wait()
        if self.is_over:
            return {"type": "http.disconnect"}
        body = b"".join(self._pieces)
        self._pieces.clear()
        self._unread_bytes = 0
        return {"type": "http.request", "body": body, "more_body": HAS_ARRIVED not in self.scope}

    async def send(self, message: Message) -> None:
        socket = self._socket
        if socket.drained and not self.is_over:
            await socket.drained.wait()
        if self.is_over:
            return
        if message["type"] != ("http.response.body" if self._has_begun else "http.response.start"):
            raise RuntimeError(f"The app sent `{message['type']}` out of turn.")
        if not self._has_begun:
            headers = [*self._server.default_headers, *message.get("headers", ())]
            self._begin(message["status"], headers)
            return
        body, has_more = message.get("body", b""), message.get("more_body", False)
        if self.scope["method"] != "HEAD":
            socket.unsent += self._framed(body, has_more)
        # A busy server writes many answers in a row, and so keeps that code in the cache.
        if has_more or len(self._server.tasks) <= BUSY:
            socket.flush()
        if not has_more:
            self.end()
            socket.loop.call_soon(self._on_end)

    def _invite_body(self) -> None:
        expected = (value.lower() for name, value in self.scope["headers"] if name == b"expect")
        if not (self._has_begun or HAS_ARRIVED in self.scope) and b"100-continue" in expected:
            self._socket.unsent.append(response_head(100, ()))
            self._socket.flush()

    def _begin(self, status: int, headers: Headers) -> None:
        fields = dict(headers)
        if fields.get(b"connection") == b"close":
            self.keeps_alive = False
        elif not self.keeps_alive:
            headers.append(_CLOSE)
        if b"content-length" in fields:
            self._owed_bytes = int(fields[b"content-length"])
        elif status in (204, 304) or self.scope["method"] == "HEAD":
            self._owed_bytes = 0
        else:
            headers.append((b"transfer-encoding", b"chunked"))
            # The first chunk of a stream may be long in coming.
            self._socket.loop.call_soon(self._socket.flush)
        self._socket.unsent.append(response_head(status, headers))
        self._has_begun = True

    def _framed(self, body: bytes, has_more: bool) -> tuple[bytes, ...]:
        """In pieces, because copying a body of many megabytes would hold the loop."""
        if self._owed_bytes is None:
            chunk = (b"%x\r\n" % len(body), body, b"\r\n") if body else ()
            return chunk if has_more else (*chunk, b"0\r\n\r\n")
        self._owed_bytes -= len(body)
        if self._owed_bytes < 0 or (self._owed_bytes and not has_more):
            raise RuntimeError("The response's body is not of the length that it declared.")
        return (body,) if body else ()
