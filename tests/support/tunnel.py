"""An HTTP proxy that wants a login."""

import asyncio
from contextlib import asynccontextmanager, suppress

PASSWORD = "made-up-proxy-password"


class Proxy:
    """Tunnels CONNECT requests, to loopback only."""

    def __init__(self):
        self.heads = []
        self.carried = bytearray()
        self.refuses = False
        self.tunnels = []

    async def serve(self, reader, writer):
        self.tunnels.append(asyncio.current_task())
        self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        if self.refuses:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")
            return writer.close()
        port = int(head.split()[1].rpartition(":")[2])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(asyncio.CancelledError):
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        return None

    async def _copy(self, reader, writer):
        try:
            with suppress(ConnectionError):
                while data := await reader.read(65536):
                    self.carried += data
                    writer.write(data)
        finally:
            writer.close()


@asynccontextmanager
async def tunnelling(tls=None):
    proxy = Proxy()
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0, ssl=tls) as server:
        port = server.sockets[0].getsockname()[1]
        proxy.url = f"{'https' if tls else 'http'}://ada:{PASSWORD}@127.0.0.1:{port}"
        yield proxy
        for tunnel in proxy.tunnels:
            tunnel.cancel()
        await asyncio.gather(*proxy.tunnels)
