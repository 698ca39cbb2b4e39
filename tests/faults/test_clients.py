"""Clients that send too much, too slowly or too many, or that stop reading."""

import asyncio
import json

import pytest

from tests.support.clock import LIMIT, skip
from tests.support.gateway import eventually, openai_env
from tests.support.sockets import chat_request, connect, head
from tests.support.upstream import Reply

IMPATIENT = {"AP_BODY_TIMEOUT": "0.3"}
CHUNK = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
PROBE = head("/healthz", "GET")
HUGE = Reply(" ".join(["x" * 100_000] * 300))


async def until_still(events):
    seen = None
    while seen != (seen := len(events)):
        await asyncio.sleep(0.1)


async def keep_sending(client, piece, pause=0.0, most=2000):
    """Whether the server hung up before `most` pieces were sent."""
    for _ in range(most):
        if not await client.send(piece):
            return True
        await asyncio.sleep(pause)
    return False


async def test_past_the_cap_a_run_is_refused_until_a_slot_is_free(start, upstream):
    gateway = await start(env=openai_env(upstream) | {"AP_MAX_CONCURRENT_RUNS": "2"})
    upstream.script(Reply(wait=600), Reply(wait=600), Reply("Room again."))
    async with connect(gateway.url, chat_request()):
        async with connect(gateway.url, chat_request(stream=True)):
            await eventually(lambda: len(upstream.requests) == 2)
            for refusal in [await gateway.post(), await gateway.post(stream=True)]:
                assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
                assert refusal.json()["error"]["code"] == "server_overloaded"
            assert (await gateway.http.get("/readyz")).status_code == 200
        await eventually(lambda: len(gateway.engine.active) == 1)
        assert (await gateway.chat()).choices[0].message.content == "Room again."


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
async def test_a_body_declared_too_large_is_refused_before_it_is_sent(start, path):
    gateway = await start()
    request = head(path, content_length=33 << 20, expect="100-continue")
    async with connect(gateway.url, request) as client:
        assert (await client.read(until=b"AP_MAX_BODY_MB")).startswith(b"HTTP/1.1 413")


async def test_an_endless_chunked_body_is_refused_at_the_limit_and_then_cut_off(start):
    gateway = await start(env={"AP_MAX_BODY_MB": "0.1", "AP_BODY_TIMEOUT": "1"})
    async with connect(gateway.url, head(transfer_encoding="chunked") + CHUNK * 2) as client:
        assert (await client.read(until=b"AP_MAX_BODY_MB")).startswith(b"HTTP/1.1 413")
        assert await keep_sending(client, CHUNK, pause=0.01)


async def test_a_client_that_sends_all_of_a_large_body_first_still_sees_why(start):
    gateway = await start(env={"AP_MAX_BODY_MB": "1"})
    response = await gateway.post(prompt="x" * (20 << 20))
    assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")


async def test_a_dripping_body_gets_a_408(start):
    gateway = await start(env=IMPATIENT)
    async with connect(gateway.url, head(content_length=100_000)) as client:
        dripping = asyncio.create_task(keep_sending(client, b" ", pause=0.02))
        assert (await client.read()).startswith(b"HTTP/1.1 408")
        assert await dripping


@pytest.mark.parametrize(
    ("opening", "piece"),
    [(b"GET /", b"a"), (PROBE[:-2], b"a: b\r\n"), (PROBE, b"\r\n"), (PROBE + b"GET /", b"a")],
    ids=["address", "headers", "blank lines", "second request"],
)
async def test_a_head_that_never_ends_is_dropped(start, opening, piece):
    gateway = await start(env=IMPATIENT)
    async with connect(gateway.url, opening) as client:
        assert await keep_sending(client, piece, pause=0.02, most=500)


async def test_a_connection_that_never_speaks_is_dropped(start, monkeypatch):
    monkeypatch.setattr("agentpier.api.server._KEEP_ALIVE_SECONDS", 0.2)
    gateway = await start()
    async with connect(gateway.url) as client:
        assert await client.read() == b""


@pytest.mark.parametrize(
    ("opening", "piece"),
    [
        (b"GET /", b"a" * 6000),
        (PROBE[:-2], b"a: b\r\n" * 1000),
        (PROBE[:-2] + b"a: ", b"b" * 6000),
        (head(transfer_encoding="chunked") + b"1\r\n{\r\n0\r\n", b"a: b\r\n" * 1000),
        (head("/events", "GET"), PROBE * 200),
    ],
    ids=["address", "many headers", "one header", "trailers", "pipelined requests"],
)
async def test_a_flood_outside_the_body_is_cut_off(start, opening, piece):
    gateway = await start()
    async with connect(gateway.url, opening) as client:
        assert await keep_sending(client, piece, pause=0.001, most=200)
    assert (await gateway.http.get("/healthz")).status_code == 200


@pytest.mark.parametrize(
    "request_bytes", [b"\x16\x03\x01 not HTTP\r\n\r\n", head("127.0.0.1:1", "CONNECT")]
)
async def test_what_is_not_a_request_gets_a_400(start, request_bytes):
    gateway = await start()
    async with connect(gateway.url, request_bytes) as client:
        assert (await client.read()).startswith(b"HTTP/1.1 400")


async def test_an_offer_of_http2_is_declined_and_the_body_kept(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.default = Reply("Hello, Java.")
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": "AAEA"}
    request = chat_request(headers=offer)
    async with connect(gateway.url) as client:
        for cut in (len(request), request.index(b"{"), 20):
            await client.send(request[:cut])
            await asyncio.sleep(0.01)
            await client.send(request[cut:])
            assert b"Hello, Java." in await client.read(until=b"usage")
    assert len(upstream.requests) == 3


async def test_a_disconnect_is_noticed_behind_a_pipelined_request(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("word " * 5000, pace=0.05))
    async with connect(gateway.url, chat_request(stream=True) + PROBE) as client:
        await client.read(until=b"word")
    await eventually(lambda: gateway.events_of("agent.message.cancel"))


async def test_a_slow_answer_and_an_idle_connection_are_not_the_clients_fault(start, upstream):
    gateway = await start(env=openai_env(upstream) | IMPATIENT)
    upstream.script(Reply("Late.", wait=0.6))
    async with connect(gateway.url, chat_request()) as client:
        assert b"Late." in await client.read(until=b"usage")
        await asyncio.sleep(0.6)
        await client.send(PROBE)
        assert b"200 OK" in await client.read(until=b'"ok"')


async def test_a_client_that_stops_reading_holds_the_upstream_back_and_is_dropped(start, upstream):
    gateway = await start(env=openai_env(upstream) | {"AP_BODY_TIMEOUT": str(LIMIT)})
    upstream.script(HUGE, Reply("Unhindered."))
    async with connect(gateway.url, chat_request(stream=True)) as stalled:
        await stalled.read(until=b"xxx")
        assert (await gateway.chat()).choices[0].message.content == "Unhindered."
        await until_still(gateway.events)
        skip()
        await eventually(lambda: gateway.events_of("agent.message.cancel"))
        await asyncio.wait_for(upstream.abandoned.wait(), 20)
    relayed = sum(len(event["delta"]) for event in gateway.events_of("agent.message.chunk"))
    assert relayed < len(HUGE.text) / 2


async def test_a_client_that_pauses_gets_everything_in_the_end(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(HUGE)
    async with connect(gateway.url, chat_request(stream=True)) as client:
        await asyncio.sleep(0.5)
        lines = (await client.read(until=b"[DONE]")).splitlines()
    chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    assert sum(len(c["choices"][0]["delta"].get("content", "")) for c in chunks) == len(HUGE.text)


async def test_a_subscriber_that_stops_reading_slows_no_run_and_is_dropped(start, upstream, caplog):
    gateway = await start(env=openai_env(upstream) | {"AP_BODY_TIMEOUT": str(LIMIT)})
    upstream.script(HUGE)
    async with connect(gateway.url, head("/events", "GET")) as stalled:
        await stalled.read(until=b"connected")
        assert (await gateway.post(stream=True)).text.endswith("data: [DONE]\n\n")
        skip()
        assert await keep_sending(stalled, b"\r\n", pause=0.02, most=500)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
