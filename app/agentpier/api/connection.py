"""One client's connection: uvicorn's protocol, with the limits and shortcuts that it lacks."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from agentpier.api.call import HAS_ARRIVED, TRY_WRITE
from agentpier.api.joined_writes import JoinedWrites

MAX_HEAD_BYTES = 64 * 1024
MAX_PIPELINED = 100
_SOCKETS = (b"/v1/responses", b"/dashboard/stream")


async def expect_reading(transport: asyncio.Transport, patience: Callable[[], float]) -> None:
    """Drop a client as soon as it has read nothing for a while."""
    before = None
    while (unsent := transport.get_write_buffer_size()) != before:
        before = unsent
        await asyncio.sleep(patience())
    transport.abort()


def _chunk_writer(transport: asyncio.Transport, flow: FlowControl) -> Callable[[bytes], bool]:
    def try_write(chunk: bytes) -> bool:
        if flow.write_paused or transport.is_closing():
            return False
        transport.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        return True

    return try_write


class Connection(HttpToolsProtocol):
    """A client that neither sends what it owes nor reads is dropped after `patience()` seconds."""

    _is_socket = False

    def __init__(self, *args: Any, patience: Callable[[], float], **options: Any) -> None:
        super().__init__(*args, **options)
        self._patience = patience
        self._serving = self.cycle
        self._head_bytes = 0
        self._head_timer: asyncio.TimerHandle | None = None
        self._send_timer: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, JoinedWrites(transport)))
        self._try_write = _chunk_writer(transport, self.flow)
        # A proxy or a browser may connect well before it has a request.
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def connection_lost(self, exc: Exception | None) -> None:
        # Uvicorn tells the newest request, which under pipelining is not the one being served.
        self.cycle = self._serving
        super().connection_lost(exc)
        for timer in (self._head_timer, self._send_timer, self.timeout_keep_alive_task):
            if timer is not None:
                timer.cancel()

    def data_received(self, data: bytes) -> None:
        if self.timeout_keep_alive_task is not None:
            self.timeout_keep_alive_task.cancel()
            self.timeout_keep_alive_task = None
        self._head_bytes += len(data)
        try:
            self._parse(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.send_400_response("This is not an HTTP/1.1 request that can be served.")
            return
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The headers are over {MAX_HEAD_BYTES >> 10} KB.")
        elif len(self.pipeline) > MAX_PIPELINED:
            self.transport.abort()
        elif self._head_timer is None and (self.cycle is None or self.cycle.response_complete):
            if self._is_socket:
                return
            # These bytes are part of a head, or the rest of a body that was refused.
            self._head_timer = self.loop.call_later(self._patience(), self.transport.close)

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None
        if not self.parser.should_upgrade():  # Otherwise `_parse` is about to read it again.
            self.scope[TRY_WRITE] = self._try_write  # type: ignore[literal-required]
            super().on_headers_complete()
            if not self.pipeline:
                self._serving = self.cycle

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        cycle = self.cycle
        if cycle.response_complete:
            # Left alone, the loop would discard megabytes of each refused body in every turn.
            self.flow.pause_reading()
            self.loop.call_soon(self._discard_more)
        elif cycle.body:
            if type(cycle.body) is not bytearray:
                cycle.body = bytearray(cycle.body)
            super().on_body(body)
        else:  # One read often holds a whole body, which uvicorn would copy twice.
            cycle.body = body  # type: ignore[assignment]
            cycle.message_event.set()

    def _discard_more(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self.scope[HAS_ARRIVED] = True  # type: ignore[literal-required]
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            self._serving = self.pipeline[-1][0]
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._send_timer = asyncio.create_task(expect_reading(self.transport, self._patience))

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._send_timer is not None:
            self._send_timer.cancel()

    def _opens_socket(self) -> bool:
        offers = [value.lower() for name, value in self.headers if name == b"upgrade"]
        is_idle = self.cycle is None or self.cycle.response_complete
        is_served = self.parser.get_method() == b"GET" and self.url.partition(b"?")[0] in _SOCKETS
        return offers == [b"websocket"] and is_served and is_idle

    def _hand_over(self) -> None:
        self.scope["method"], self._is_socket = "GET", True
        self.handle_websocket_upgrade()

    def _parse(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            if self._opens_socket():
                self._hand_over()
                return
            # Java's HTTP client offers `Upgrade: h2c` by default, and the parser then skips the
            # body. Parsing the request again without the offer declines it.
            fields = [b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade"]
            head = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
            self.parser = httptools.HttpRequestParser(self)
            self.parser.feed_data(b"".join([head, *fields, b"\r\n", data[offer.args[0] :]]))
