"""A provider that costs far less than any gateway: a bare protocol that follows a `Script`."""

import asyncio
import sys
from pathlib import Path
from typing import cast

import httptools
import msgspec
import uvloop

from benchmarks.answers import Frames, answer
from benchmarks.ports import free_port
from benchmarks.processes import LOAD_CORE, LOOPBACK, ROOT, Process

_JSON = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
_STREAM = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"


def upstream(directory: Path) -> Process:
    """OpenAI's, Anthropic's and Gemini's API at one address."""
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.upstream", port]
    return Process(command, directory, port, core=LOAD_CORE, variables={"PYTHONPATH": str(ROOT)})


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_begin(self) -> None:
        self._url = b""
        self._body: list[bytes] = []

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        reply = answer(self._url.partition(b"?")[0], b"".join(self._body))
        if reply is None:
            self._transport.write(_NOT_FOUND)
        elif isinstance(reply, dict):
            body = msgspec.json.encode(reply)
            self._transport.write(_JSON % (len(body), body))
        else:
            self._stream(reply, _STREAM)

    def _stream(self, frames: Frames, head: bytes = b"") -> None:
        if self._transport.is_closing():
            return
        pieces = [head]
        for wait, frame in frames:
            pieces.append(b"%x\r\n%b\r\n" % (len(frame), frame))
            if wait:
                asyncio.get_running_loop().call_later(wait, self._stream, frames)
                break
        else:
            pieces.append(b"0\r\n\r\n")
        self._transport.write(b"".join(pieces))


async def _serve(port: int) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(_Connection, LOOPBACK, port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
