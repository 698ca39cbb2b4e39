"""What a session would otherwise see to, against servers that write their own bytes."""

import asyncio
import gzip
from contextlib import asynccontextmanager

import pytest
from yarl import URL

from agentpier.providers.pool import Pool
from agentpier.providers.spec import Endpoint

DIRECT = Endpoint(base_url="")
MORE_THAN_A_SOCKET_HOLDS = "x" * (32 << 20)


def answer(body, *fields, status=b"200 OK"):
    head = [b"HTTP/1.1 " + status, b"content-length: %d" % len(body), *fields]
    return b"\r\n".join([*head, b"", body])


@asynccontextmanager
async def server(reply):
    """Answers each head with `reply`, and reads no further after a POST's."""
    heads, writers = [], []

    async def serve(reader, writer):
        writers.append(writer)
        while not reader.at_eof():
            heads.append((head := await reader.read(4096)).partition(b"\r\n\r\n")[0].lower())
            writer.write(reply)
            if head.startswith(b"POST"):
                return

    pool = Pool()
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listener:
        yield pool, URL(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"), heads, writers
        await pool.aclose()
        for writer in writers:
            writer.transport.abort()
        await asyncio.sleep(0)


async def fetch(pool, url, method="GET", body=None, endpoint=DIRECT, headers=None):
    response = await pool.send(endpoint, method, url, headers or {}, body)
    try:
        return response.status, await response.read_all()
    finally:
        response.release()


@pytest.mark.parametrize(
    "reply",
    [
        answer(b"hi"),
        answer(gzip.compress(b"hi"), b"content-encoding: gzip"),
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + answer(b"hi"),
    ],
    ids=["plain", "gzip", "hints"],
)
async def test_answers_are_read_on_one_connection(reply):
    async with server(reply) as (pool, url, _, connections):
        assert [await fetch(pool, url) for _ in range(3)] == [(200, b"hi")] * 3
        assert len(connections) == 1


async def test_a_connection_whose_body_was_refused_unread_is_not_used_again():
    async with server(answer(b"no", status=b"413 Too Large")) as (pool, url, _, connections):
        for _ in range(2):
            assert await fetch(pool, url, "POST", MORE_THAN_A_SOCKET_HOLDS) == (413, b"no")
        assert len(connections) == 2


async def test_plain_http_through_a_proxy_names_the_address_and_signs_in_each_time():
    async with server(answer(b"hi")) as (pool, proxy, heads, _):
        endpoint = Endpoint(base_url="", proxy=str(proxy.with_user("a").with_password("b")))
        for _ in range(2):
            await fetch(pool, URL("http://models.test/v1?x=1"), endpoint=endpoint)
        assert heads[0] == heads[1]
        assert heads[0].startswith(b"get http://models.test/v1?x=1 http/1.1\r\nhost: models.test")
        assert b"\r\nproxy-authorization: basic ytpi" in heads[0]


async def test_a_header_cannot_start_another():
    async with server(answer(b"hi")) as (pool, url, heads, _):
        with pytest.raises(ValueError, match="header injection"):
            await fetch(pool, url, headers={"a": "b\r\nc: d"})
        assert not any(heads)
