"""A provider that writes its own bytes, so that it can go wrong anywhere."""

import asyncio
import re
import socket
import ssl
import struct
from contextlib import suppress

import trustme

from agentpier.providers.spec import Endpoint
from agentpier.providers.transport import Transport

CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def answer(body, *fields, status=b"200 OK"):
    head = [b"HTTP/1.1 " + status, b"content-length: %d" % len(body), *fields]
    return b"\r\n".join([*head, b"", body])


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def reset(writer):
    linger = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


def private_tls(folder):
    """A context for a server on loopback, and the file of the authority that vouches for it."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return context, folder / "ca.pem"


class RawServer:
    """`reply` is bytes, or an async function that takes the connection's writer."""

    def __init__(self, tls=None, ca_file=None):
        self.reply = answer(b"hi")
        self.reads_bodies = True
        self.heads, self.connections, self._tasks = [], [], []
        self.transport = Transport()
        self._tls, self._ca_file = tls, ca_file

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        self.endpoint = Endpoint(base_url=self.url, ca_file=self._ca_file)
        return self

    async def __aexit__(self, *_):
        await self.transport.aclose()
        self.stop_listening()
        for task, writer in zip(self._tasks, self.connections, strict=True):
            task.cancel()
            writer.transport.abort()
        await asyncio.gather(*self._tasks)
        await asyncio.sleep(0.002)

    def stop_listening(self):
        self._listener.close()

    @property
    def open_connections(self):
        return sum(not task.done() for task in self._tasks)

    async def fetch(self, body=None, headers=None):
        async with asyncio.timeout(20):
            return await self.transport.fetch(self.endpoint, "/", headers or {}, body)

    async def _serve(self, reader, writer):
        self.connections.append(writer)
        self._tasks.append(asyncio.current_task())
        with suppress(OSError, EOFError, RuntimeError, asyncio.CancelledError):
            while True:
                self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).lower())
                if self.reads_bodies and (size := re.search(rb"content-length: (\d+)", head)):
                    await reader.readexactly(int(size[1]))
                if callable(self.reply):
                    await self.reply(writer)
                else:
                    writer.write(self.reply)
                if not self.reads_bodies:
                    await asyncio.Future()
