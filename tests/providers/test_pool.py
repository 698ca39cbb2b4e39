"""What a session would otherwise see to, against servers that write their own bytes."""

import asyncio
import gzip
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme
from yarl import URL

from agentpier.core.errors import UpstreamError
from agentpier.providers.pool import Pool
from agentpier.providers.spec import Endpoint

DIRECT = Endpoint(base_url="")
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
MORE_THAN_A_SOCKET_HOLDS = "x" * (32 << 20)


def answer(body, *fields, status=b"200 OK"):
    head = [b"HTTP/1.1 " + status, b"content-length: %d" % len(body), *fields]
    return b"\r\n".join([*head, b"", body])


@pytest.fixture(params=["http", "https"])
def either(request, tmp_path):
    """A server's TLS context, if any, and an endpoint that trusts it."""
    if request.param == "http":
        return None, DIRECT
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context, Endpoint(base_url="", ca_file=tmp_path / "ca.pem")


@asynccontextmanager
async def server(reply, tls=None):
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
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as listener:
        port = listener.sockets[0].getsockname()[1]
        url = URL.build(scheme="https" if tls else "http", host="127.0.0.1", port=port)
        try:
            async with asyncio.timeout(20):
                yield pool, url, heads, writers
        finally:
            await pool.aclose()
            for writer in writers:
                writer.transport.abort()
            await asyncio.sleep(0.01)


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


async def test_a_connection_whose_body_was_refused_unread_is_not_used_again(either):
    tls, endpoint = either
    async with server(answer(b"no", status=b"413 Too Large"), tls) as (pool, url, _, connections):
        for _ in range(2):
            refusal = await fetch(pool, url, "POST", MORE_THAN_A_SOCKET_HOLDS, endpoint)
            assert refusal == (413, b"no")
        assert len(connections) == 2


@pytest.mark.parametrize(
    ("reply", "size"),
    [
        (CHUNKED + b"c8\r\n%b\r\n" % (b"x" * 200) * 3000 + b"0\r\n\r\n", 600_000),
        (answer(gzip.compress(b"x" * 3_000_000), b"content-encoding: gzip"), 3_000_000),
    ],
    ids=["chunks", "gzip"],
)
async def test_a_slow_reader_gets_all_that_came_before_the_server_hung_up(either, reply, size):
    tls, endpoint = either
    async with server(reply, tls) as (pool, url, _, connections):
        response = await pool.send(endpoint, "POST", url, {}, {})
        connections[0].close()
        received = 0
        try:
            await asyncio.sleep(0.1)
            while data := await response.read_some(16_384):
                received += len(data)
                await asyncio.sleep(0)
        finally:
            response.release()
        assert received == size


@pytest.mark.parametrize("pauses", range(3))
async def test_a_malformed_chunk_is_the_upstreams_fault_whenever_it_is_read(either, pauses):
    tls, endpoint = either
    async with server(CHUNKED, tls) as (pool, url, _, connections):
        response = await pool.send(endpoint, "POST", url, {}, {})
        connections[0].write(b"2\r\nhi\r\nzz\r\n")
        with pytest.raises(UpstreamError, match="connection broke"):
            while await response.read_some():
                for _ in range(pauses):
                    await asyncio.sleep(0)
        response.release()


async def test_closing_the_pool_leaves_no_reader_waiting():
    async with server(CHUNKED) as (pool, url, _, _):
        reading = asyncio.create_task(fetch(pool, url, "POST", {}))
        await asyncio.sleep(0.1)
        await pool.aclose()
        with pytest.raises(UpstreamError):
            await reading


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


async def test_what_a_server_says_unasked_is_nobodys_answer():
    async with server(answer(b"hi")) as (pool, url, _, connections):
        await fetch(pool, url)
        connections[0].write(answer(b"idle", status=b"408 Request Timeout"))
        await asyncio.sleep(0.1)
        assert [await fetch(pool, url) for _ in range(2)] == [(200, b"hi")] * 2
