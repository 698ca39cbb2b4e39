"""One client's connection: HTTP/1.1 on httptools' parser, as a protocol for uvicorn's server."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast
from urllib.parse import unquote

import httptools
from uvicorn import Config
from uvicorn.server import ServerState

from agentpier.api.call import TRY_WRITE, Headers
from agentpier.api.client_socket import ClientSocket, expect_reading
from agentpier.api.exchange import HttpExchange, last_words, response_head
from agentpier.core.cohorts import Cohorts
from agentpier.core.per_loop import per_loop

MAX_HEAD_BYTES = 64 * 1024
MAX_PIPELINED = 100
_SOCKETS = (b"/v1/responses", b"/dashboard/stream")


class Connection(asyncio.Protocol):
    """A client that neither sends what it owes nor reads is dropped after `patience()` seconds."""

    def __init__(
        self,
        config: Config,
        server_state: ServerState,
        patience: Callable[[], float],
        open_socket: Callable[..., asyncio.Protocol],
        **_: object,
    ) -> None:
        self._config, self._app = config, config.loaded_app
        self._server = server_state
        self._patience = patience
        self._open_socket = open_socket
        self._cohorts = per_loop("requests", Cohorts)
        self._url = b""
        self._headers: Headers = []
        self._head_bytes = 0
        self._unanswered: list[HttpExchange] = []
        """The first is being served, and the others were sent without waiting for it."""
        self._arriving: HttpExchange | None = None
        """The one whose body has not ended. It may have been refused already."""
        self._head_timer: asyncio.TimerHandle | None = None
        self._send_timer: asyncio.Task[None] | None = None

    def shutdown(self) -> None:
        """The server is stopping."""
        if self._unanswered:
            self._unanswered[0].keeps_alive = False
        else:
            self._socket.close()

    # asyncio calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._socket = ClientSocket(self.transport)
        self._parser = self._new_parser()
        self._scope: dict[str, Any] = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "scheme": "http",
            "root_path": "",
            "server": _address(transport, "sockname"),
            "client": _address(transport, "peername"),
            TRY_WRITE: self._socket.try_write,
        }
        self._server.connections.add(cast(Any, self))
        # A proxy or a browser may connect well before it has a request.
        self._idle_since = self._socket.loop.time()
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(cast(Any, self))
        for exchange in self._unanswered:
            exchange.end()
        self._unanswered, self._arriving = [], None
        self.resume_writing()
        self._idle_timer.cancel()
        if self._head_timer is not None:
            self._head_timer.cancel()
        del self._parser  # It refers back to this object.

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        try:
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                if self._opens_socket():
                    self._hand_over()
                    return
                self._decline_upgrade(data[offer.args[0] :])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._refuse(b"This is not an HTTP/1.1 request that can be served.")
            return
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse(b"The headers are over %d KB." % (MAX_HEAD_BYTES >> 10))
        elif len(self._unanswered) > 1 + MAX_PIPELINED:
            self.transport.abort()
        elif self._head_timer is None and not self._unanswered:
            # These bytes are part of a head, or the rest of a body that was refused.
            self._head_timer = self._socket.loop.call_later(self._patience(), self.transport.close)

    def eof_received(self) -> None:
        self._socket.flush()

    def pause_writing(self) -> None:
        self._socket.drained = asyncio.Event()
        self._send_timer = asyncio.create_task(expect_reading(self.transport, self._patience))

    def resume_writing(self) -> None:
        drained, self._socket.drained = self._socket.drained, None
        if drained and self._send_timer:
            drained.set()
            self._send_timer.cancel()

    # The parser calls these.

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._arriving is None:  # Otherwise it is a trailer.
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self._head_bytes, parser = 0, self._parser
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None
        if parser.should_upgrade():  # `data_received` is about to deal with it.
            return
        version = parser.get_http_version()
        line = _request_line(parser.get_method(), self._url, version)
        scope = {**self._scope, **line, "headers": self._headers}
        self._url, self._headers = b"", []
        keeps_alive = version != "1.0" and parser.should_keep_alive()
        self._arriving = HttpExchange(
            scope, keeps_alive, self._app, self._socket, self._server, self._after_response
        )
        self._unanswered.append(self._arriving)
        if len(self._unanswered) == 1:
            self._cohorts.begin(self._arriving.start)
        else:
            self._socket.pause_reading()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._arriving and not self._arriving.is_over:
            self._arriving.add_to_body(body)
        else:
            # Left alone, the loop would discard megabytes of each refused body in every turn.
            self._socket.pause_reading()
            self._socket.loop.call_soon(self._socket.resume_reading)

    def on_message_complete(self) -> None:
        if self._arriving is not None:
            self._arriving.end_body()
            self._arriving = None

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        # A request with `Connection: close` is answered, whatever follows it.
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def _after_response(self) -> None:
        self._socket.flush()
        if self.transport.is_closing():
            return
        if not self._unanswered.pop(0).keeps_alive:
            self.transport.close()
            return
        self._idle_since = self._socket.loop.time()
        self._socket.resume_reading()
        if self._unanswered:
            self._unanswered[0].start()

    def _close_if_idle(self) -> None:
        """One timer lasts for many requests, since setting one for each would cost them more."""
        seconds: float = self._config.timeout_keep_alive
        if not (self._unanswered or self._head_timer):
            seconds -= self._socket.loop.time() - self._idle_since
        if seconds > 0:
            self._idle_timer = self._socket.loop.call_later(seconds, self._close_if_idle)
        else:
            self.transport.close()

    def _refuse(self, text: bytes) -> None:
        head = response_head(400, [*self._server.default_headers, *last_words(text)])
        self._socket.unsent += (head, text)
        self._socket.close()

    def _opens_socket(self) -> bool:
        offers = [value.lower() for name, value in self._headers if name == b"upgrade"]
        is_served = self._parser.get_method() == b"GET" and self._url.partition(b"?")[0] in _SOCKETS
        is_idle = not (self._unanswered or self._socket.drained)
        return offers == [b"websocket"] and is_served and is_idle

    def _hand_over(self) -> None:
        head = self._head_with(self._headers)
        self.connection_lost(None)
        protocol = self._open_socket(config=self._config, server_state=self._server, app_state={})
        protocol.connection_made(self.transport)
        self.transport.set_protocol(protocol)
        protocol.data_received(head)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers `Upgrade: h2c` by default, and the parser then skips the body."""
        head = self._head_with([field for field in self._headers if field[0] != b"upgrade"])
        self._parser, self._url, self._headers = self._new_parser(), b"", []
        self._parser.feed_data(head + rest)

    def _head_with(self, headers: Headers) -> bytes:
        line = b"%b %b HTTP/1.1" % (self._parser.get_method(), self._url)
        return b"\r\n".join([line, *map(b": ".join, headers), b"\r\n"])


@lru_cache(maxsize=16)
def _request_line(method: bytes, target: bytes, version: str) -> dict[str, object]:
    """What a request's first line puts in its scope. Nearly all have one of a few."""
    url = httptools.parse_url(target)
    return {
        "http_version": version,
        "method": method.decode(),
        "path": unquote(url.path.decode("ascii")),
        "raw_path": url.path,
        "query_string": url.query or b"",
    }


def _address(transport: asyncio.BaseTransport, side: str) -> tuple[str, int] | None:
    address = transport.get_extra_info(side)
    return address[:2] if isinstance(address, tuple) else None
