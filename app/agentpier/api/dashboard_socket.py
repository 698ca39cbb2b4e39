"""One of the dashboard's long requests, carried by a WebSocket.

A browser opens only six HTTP/1.1 connections to a host, for all its windows together, and a
WebSocket does not count. The request passes through the app like any other, and meets its checks.

The page sends a `_Head`. It gets the status 100 if its body is wanted, and then sends that. The
answer is a status with headers, the body in binary messages, and an empty one to end it.
"""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from msgspec import Meta, Struct
from starlette.types import Message

from agentpier.api.responses_socket import LISTENER, as_http
from agentpier.core.messages import Json
from agentpier.formats.codec import encode

router = APIRouter(include_in_schema=False)

PATH = "/dashboard/stream"

_METHODS = {"events": "GET", "v1/chat/completions": "POST"}
_HEAD_SECONDS = 10
_SPARE_BYTES = 256 * 1024
"""This is room for the head and for replies to pings. Only an admitted request may send more."""

_Header = Literal["authorization", "traceparent", "x-agentpier-conversation-id"]
_Ascii = Annotated[str, Meta(pattern=r"\A[ -~]*\Z")]


class _Head(Struct):
    path: Literal["events", "v1/chat/completions"]
    query: _Ascii = ""
    headers: dict[_Header, _Ascii] = {}
    size: Annotated[int, Meta(ge=0)] = 0


@router.websocket(PATH)
async def carry(websocket: WebSocket) -> None:
    carrier = websocket.scope[LISTENER] = _Carrier(websocket)
    await websocket.accept()
    with suppress(TimeoutError, msgspec.DecodeError):
        await carrier.serve()
    await carrier.transmit({"type": "websocket.close"})


class _Carrier:
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket
        self._room = _SPARE_BYTES
        self._unread_bytes = 0
        self._messages: asyncio.Queue[bytes] = asyncio.Queue()
        self._is_gone = asyncio.Event()

    async def serve(self) -> None:
        reader = asyncio.create_task(self._read())
        try:
            async with asyncio.timeout(_HEAD_SECONDS):
                head = msgspec.json.decode(await self._messages.get(), type=_Head)
            self._unread_bytes = head.size
            await self._websocket.app(self._scope_for(head), self._receive, self._send)
        finally:
            reader.cancel()

    def admit(self, size: int) -> bool:
        self._room -= size
        if self._room < 0:
            self._leave()
        return self._room >= 0

    def stop(self) -> None:
        """The request ends by itself at a shutdown, as it would over HTTP."""

    async def transmit(self, message: Message) -> None:
        try:
            await self._websocket.send(message)
        except (WebSocketDisconnect, RuntimeError):
            self._leave()

    def _scope_for(self, head: _Head) -> Json:
        """The handshake's headers go along, so that its host and its origin are checked."""
        scope = as_http(self._websocket.scope, _METHODS[head.path])
        own = [*head.headers.items(), ("content-length", str(head.size))]
        scope["headers"] += [(name.encode(), value.encode()) for name, value in own]
        path = f"{scope['path'].removesuffix(PATH)}/{head.path}"
        return scope | {"path": path, "query_string": head.query.encode()}

    async def _read(self) -> None:
        """Anything after the head and the body counts as leaving."""
        for _ in range(2):
            if (message := await self._websocket.receive())["type"] != "websocket.receive":
                break
            self._messages.put_nowait(message.get("bytes") or (message.get("text") or "").encode())
        else:
            await self._websocket.receive()
        self._leave()

    def _leave(self) -> None:
        if not self._is_gone.is_set():
            self._is_gone.set()
            self._messages.put_nowait(b"")

    async def _receive(self) -> Message:
        if size := self._unread_bytes:
            self._unread_bytes = 0
            self._room += size + size // 100  # Each of its frames has a few bytes of its own.
            await self._announce(100, {})
            if body := await self._messages.get():
                return {"type": "http.request", "body": body}
        await self._is_gone.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = {name.decode(): value.decode() for name, value in message["headers"]}
            await self._announce(message["status"], headers)
            return
        if body := message.get("body"):
            await self.transmit({"type": "websocket.send", "bytes": body})
        if not message.get("more_body"):
            await self.transmit({"type": "websocket.send", "bytes": b""})

    async def _announce(self, status: int, headers: dict[str, str]) -> None:
        text = encode({"status": status, "headers": headers}).decode()
        await self.transmit({"type": "websocket.send", "text": text})
