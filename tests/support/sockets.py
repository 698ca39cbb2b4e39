"""A client that writes HTTP by hand, so that it can stop or go wrong anywhere."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

CHAT = "/v1/chat/completions"


def head(path=CHAT, method="POST", **headers):
    fields = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([f"{method} {path} HTTP/1.1", "host: 127.0.0.1", *fields, "\r\n"]).encode()


def chat_request(model="auto", prompt="Hi", headers=None, **fields):
    messages = [{"role": "user", "content": prompt}]
    body = json.dumps({"model": model, "messages": messages, **fields}).encode()
    return head(content_length=len(body), **(headers or {})) + body


class Client:
    """Nothing is read until `read` is called, and the kernel holds little."""

    def __init__(self, connection):
        self._connection = connection
        self._loop = asyncio.get_running_loop()

    async def send(self, data):
        """False once the server has hung up."""
        try:
            await self._loop.sock_sendall(self._connection, data)
        except ConnectionError:
            return False
        return True

    async def read(self, until=None, timeout=60):
        """All that arrives before the server hangs up, or until some bytes have."""
        received = bytearray()
        with suppress(ConnectionError):
            async with asyncio.timeout(timeout):
                while piece := await self._loop.sock_recv(self._connection, 1 << 16):
                    received += piece
                    if until and until in received[-len(piece) - len(until) :]:
                        break
        return bytes(received)


@asynccontextmanager
async def connect(url, first_bytes=b""):
    with socket.socket() as connection:
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        address = ("127.0.0.1", urlsplit(url).port)
        await asyncio.get_running_loop().sock_connect(connection, address)
        client = Client(connection)
        await client.send(first_bytes)
        yield client
