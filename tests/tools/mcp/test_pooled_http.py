"""What the SDK needs of the gateway's HTTP client, and providers do not."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import pytest

from agentpier.tools.mcp.pooled_http import PooledHttp

OK = b"HTTP/1.1 200 OK\r\nset-cookie: a=1\r\nset-cookie: b=2\r\ncontent-length: 0\r\n\r\n"


@asynccontextmanager
async def answering_once(heads):
    """On each connection it answers one request, and hangs up on the next."""

    async def serve(reader, writer):
        try:
            for answer in (OK, b""):
                heads.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(answer)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_every_cookie_is_kept_and_a_request_that_may_have_arrived_is_not_sent_again():
    heads = []
    async with (
        answering_once(heads) as url,
        httpx2.AsyncClient(transport=PooledHttp(url), timeout=60) as http,
    ):
        await http.post(url)
        with pytest.raises(httpx2.ReadError):
            await http.post(url)
    assert len(heads) == 2 and b"cookie: a=1; b=2" in heads[1]


async def test_the_environments_proxy_applies(monkeypatch):
    heads, url = [], "http://mcp.invalid/mcp"
    async with answering_once(heads) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy)
        async with httpx2.AsyncClient(transport=PooledHttp(url), timeout=60) as http:
            await http.get(url)
    assert heads[0].startswith(b"GET http://mcp.invalid/mcp ")
