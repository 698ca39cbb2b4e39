"""One client's WebSocket: uvicorn's protocol, with the limits that it lacks."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol, cast

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from agentpier.api.client_socket import expect_reading
from agentpier.api.connection import MAX_HEAD_BYTES
from agentpier.api.responses_socket import LISTENER


class Listener(Protocol):
    """What the app puts into the scope, to hear of things for which ASGI has no message."""

    def admit(self, size: int) -> bool:
        """Whether so many more bytes of a message may be kept until it is whole."""

    def stop(self) -> None:
        """The server is shutting down."""


class SocketConnection(WebSocketsSansIOProtocol):
    def __init__(self, *args: Any, patience: Callable[[], float], **options: Any) -> None:
        super().__init__(*args, **options)
        self.close_timeout = 1  # After half a message, the client's reply can never be read.
        self._patience = patience
        self._unheard_bytes = 0
        self._reading_watch: asyncio.Task[None] | None = None

    @property
    def _listener(self) -> Listener | None:
        scope = cast(dict[str, Any], self.scope) if self.handshake_initiated else {}
        return cast(Listener | None, scope.get(LISTENER))

    def data_received(self, data: bytes) -> None:
        if (listener := self._listener) is None:
            self._unheard_bytes += len(data)
            if self._unheard_bytes > 2 * MAX_HEAD_BYTES:
                self.transport.abort()
                return
        if listener is None or listener.admit(len(data)):
            super().data_received(data)

    def shutdown(self) -> None:
        if listener := self._listener:
            listener.stop()  # A response that has just ended still gets its last event out.
        else:
            super().shutdown()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reading_watch = asyncio.create_task(expect_reading(self.transport, self._patience))

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reading_watch is not None:
            self._reading_watch.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._reading_watch is not None:
            self._reading_watch.cancel()
