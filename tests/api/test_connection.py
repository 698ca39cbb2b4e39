"""The rules of HTTP/1.1 that the server's own protocol keeps."""

import asyncio
import socket
from urllib.parse import urlsplit

import pytest

from agentpier.api.exchange import response_head
from tests.support.clock import LIMIT, skip, skipping
from tests.support.gateway import openai_env
from tests.support.sockets import chat_request, connect, head
from tests.support.upstream import Reply

LAST_PROBE = head("/healthz", "GET", connection="close")


async def test_pipelined_requests_are_answered_in_order(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("First.", wait=0.02), Reply("Second."))
    requests = chat_request() + chat_request(stream=True) + LAST_PROBE + b"ignored"
    async with connect(gateway.url, requests) as client:
        _, first, second, third = (await client.read()).split(b"HTTP/1.1 200 OK\r\n")
    assert b"First." in first
    assert b"Second." in second
    assert second.endswith(b"[DONE]\n\n\r\n0\r\n\r\n")
    assert b"connection: close" in third


async def test_a_client_that_expects_it_is_invited_to_send_its_body(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("Heard."))
    opening, gap, body = chat_request(headers={"expect": "100-Continue"}).partition(b"\r\n\r\n")
    async with connect(gateway.url, opening + gap) as client:
        assert await client.read(until=gap) == b"HTTP/1.1 100 Continue\r\n\r\n"
        await client.send(body)
        assert b"Heard." in await client.read(until=b"usage")


async def test_a_refused_body_is_not_invited(start):
    gateway = await start()
    async with connect(gateway.url, head(content_length=10**10, expect="100-continue")) as client:
        assert (await client.read(until=b"}")).startswith(b"HTTP/1.1 413")


async def test_the_answer_to_head_has_no_body(start):
    gateway = await start()
    async with connect(gateway.url, head("/nowhere", "HEAD") + LAST_PROBE) as client:
        first, _, rest = (await client.read()).partition(b"\r\n\r\n")
    assert b"content-length" in first
    assert rest.startswith(b"HTTP/1.1 200 OK")


async def test_an_old_client_that_closes_its_side_is_still_answered(start):
    gateway = await start()

    def ask():
        with socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port), 20) as client:
            client.sendall(b"GET /health%7A HTTP/1.0\r\n\r\n")
            client.shutdown(socket.SHUT_WR)
            return client.makefile("rb").read()

    answer = await asyncio.to_thread(ask)
    assert answer.startswith(b"HTTP/1.1 200 OK")
    assert b"connection: close" in answer


async def test_a_trailer_is_no_header(start):
    gateway = await start(env={"AP_API_KEY": "sk-a-made-up-key-for-a-test"})
    trailer = b"2\r\n{}\r\n0\r\nauthorization: Bearer sk-a-made-up-key-for-a-test\r\n\r\n"
    async with connect(gateway.url, head(transfer_encoding="chunked") + trailer) as client:
        assert (await client.read(until=b"}")).startswith(b"HTTP/1.1 401")


async def test_a_connection_is_kept_while_it_works_and_closed_once_idle(
    start, upstream, monkeypatch
):
    monkeypatch.setattr("agentpier.api.server._KEEP_ALIVE_SECONDS", LIMIT)
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("Late.", wait=LIMIT + 0.05))
    async with connect(gateway.url, chat_request()) as client:
        answer = await skipping(client.read(until=b"Late."), once=lambda: upstream.requests)
        assert b"Late." in answer
        skip()
        await client.read()


@pytest.mark.parametrize("value", [b"a\r\nset-cookie: b", b"a\nb", b"a\x00"])
def test_a_header_cannot_break_out_of_its_line(value):
    with pytest.raises(RuntimeError, match="control character"):
        response_head(200, [(b"name", value)])
