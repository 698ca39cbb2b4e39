"""The least that a gateway in Python can do: decode and encode again. It is a floor, not a peer."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast
from urllib.parse import urlsplit

import httptools
import uvicorn
from msgspec.json import decode, encode

Message = dict[str, Any]

_REQUEST = (
    b"POST /v1/chat/completions HTTP/1.1\r\nhost: upstream\r\n"
    b"content-type: application/json\r\ncontent-length: %d\r\n\r\n"
)
_STREAM_HEADERS = [(b"content-type", b"text/event-stream")]


class _Upstream(asyncio.Protocol):
    """One connection to the provider, which hands each piece of an answer to a callback."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpResponseParser(self)

    def post(self, body: bytes, take: Callable[[bytes], None]) -> "asyncio.Future[None]":
        self._take = take
        self._ended = asyncio.get_running_loop().create_future()
        self._transport.writelines((_REQUEST % len(body), body))
        return self._ended

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._take(body)

    def on_message_complete(self) -> None:
        self._ended.set_result(None)


class Relay:
    """A plain ASGI application."""

    def __init__(self, upstream: str) -> None:
        self._address = urlsplit(upstream)
        self._idle: list[_Upstream] = []

    async def __call__(
        self, scope: Message, receive: Callable[[], Awaitable[Message]], send: Callable[..., Any]
    ) -> None:
        pieces = [(message := await receive())["body"]]
        while message["more_body"]:
            pieces.append((message := await receive())["body"])
        request = decode(b"".join(pieces))
        upstream = self._idle.pop() if self._idle else await self._connect()
        if request.get("stream"):
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            await upstream.post(encode(request), _forwarder(send))
            body = b"data: [DONE]\n\n"
        else:
            pieces = []
            await upstream.post(encode(request), pieces.append)
            body = encode(decode(b"".join(pieces)))
            headers = [
                (b"content-type", b"application/json"),
                (b"content-length", b"%d" % len(body)),
            ]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        self._idle.append(upstream)
        await send({"type": "http.response.body", "body": body})

    async def _connect(self) -> _Upstream:
        host, port = self._address.hostname, self._address.port
        assert host and port
        _, upstream = await asyncio.get_running_loop().create_connection(_Upstream, host, port)
        return upstream


def _forwarder(send: Callable[..., Any]) -> Callable[[bytes], None]:
    """Sends each frame from the upstream's own callback, so that no task wakes for it."""
    unfinished = b""

    def forward(piece: bytes) -> None:
        nonlocal unfinished
        *frames, unfinished = (unfinished + piece).split(b"\n\n")
        for frame in frames:
            if frame.startswith(b"data: {"):
                body = b"data: %b\n\n" % encode(decode(frame[6:]))
                # `send` only suspends for a client that has stopped reading, and ours never does.
                with suppress(StopIteration):
                    send({"type": "http.response.body", "body": body, "more_body": True}).send(None)

    return forward


if __name__ == "__main__":
    port, upstream = sys.argv[1:]
    uvicorn.run(
        Relay(upstream),
        port=int(port),
        lifespan="off",
        proxy_headers=False,
        access_log=False,
        log_level="warning",
    )
