"""Providers that hang, break or talk nonsense, on each wire."""

import asyncio
import itertools
import random
import socket
import struct

import pytest
from aiohttp import web

from tests.support.clock import LIMIT, skip, skipping
from tests.support.gateway import eventually
from tests.support.upstream import Reply
from tests.support.wires import DIALECTS, WIRES, config_for

CHAT = DIALECTS[0]
OPENING = Reply("one two three four five six seven eight")


class Misbehaving:
    """Mixed into a fake. A `fault` takes over the connection of each model call."""

    fault = None
    open_faults = 0

    async def answer_usually(self, request):
        return await super().answer(request)

    async def answer(self, request):
        if self.fault is None:
            return await self.answer_usually(request)
        body = await request.json()
        self.frames_so_far = list(self.frames(OPENING, body))[:7]
        self.open_faults += 1
        try:
            await self.fault(request)
        except ConnectionError:
            pass
        finally:
            self.open_faults -= 1
        raise asyncio.CancelledError  # aiohttp then closes the connection without a word.

    async def begin(self, request, *, with_text=False):
        response = web.StreamResponse(headers={"content-type": self.stream_type})
        await response.prepare(request)
        if with_text:
            await response.write(b"".join(self.frames_so_far))
            await asyncio.sleep(0.05)
        return response

    async def hang(self, request):
        await asyncio.sleep(600)

    async def hang_midway(self, request):
        await self.begin(request, with_text=True)
        await asyncio.sleep(600)

    async def drip(self, request):
        response = await self.begin(request)
        for drops in itertools.count():
            await response.write(b" ")
            await asyncio.sleep(0.01)
            if drops < 4:
                skip(LIMIT / 4)

    async def reset(self, request):
        linger = struct.pack("ii", 1, 0)
        connection = request.transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        request.transport.abort()

    async def reset_midway(self, request):
        await self.begin(request, with_text=True)
        await self.reset(request)

    async def no_http(self, request):
        request.transport.write(b"SSH-2.0-OpenSSH_9.6\r\n")

    async def bad_chunk(self, request):
        await self.begin(request, with_text=True)
        request.transport.write(b"not a size\r\n")
        await asyncio.sleep(600)

    async def noise(self, request):
        response = await self.begin(request)
        await response.write_eof(random.Random(1).randbytes(5000))

    async def endless_line(self, request):
        response = await self.begin(request)
        await response.write(b"data: ")
        while True:
            await response.write(b"x" * (1 << 18))


@pytest.fixture(params=WIRES)
async def fake(request):
    async with type("Fake", (Misbehaving, WIRES[request.param][0]), {})() as fake:
        fake.wire = request.param
        yield fake


async def suffer(gateway, fake, fault, *, stream):
    """The status and error code that a fault gives. Afterwards all must be well again."""
    fake.fault = fault
    response = await CHAT.post(gateway, stream=stream)
    await eventually(lambda: not fake.open_faults)
    fake.fault = None
    assert len(gateway.engine.active) == 0
    return response.status_code, CHAT.error_of(response)["code"]


async def assert_recovers(gateway, fake):
    fake.script(Reply("Back again."))
    assert (await gateway.chat("it")).choices[0].message.content == "Back again."


async def test_an_upstream_that_hangs_or_drips_is_left_at_the_turn_timeout(start, fake):
    gateway = await start(config_for(fake.wire, fake, turn_timeout=LIMIT))
    hang = suffer(gateway, fake, fake.hang, stream=False)
    assert await skipping(hang, once=lambda: fake.open_faults) == (504, "turn_timeout")
    assert await suffer(gateway, fake, fake.drip, stream=True) == (504, "turn_timeout")
    hang = suffer(gateway, fake, fake.hang_midway, stream=True)
    ending = await skipping(hang, once=lambda: gateway.events_of("agent.message.chunk"))
    assert ending == (200, "turn_timeout")


async def test_a_broken_connection_is_an_error_and_never_an_answer(start, fake):
    gateway = await start(config_for(fake.wire, fake, turn_timeout=30))
    for fault, stream, expected in [
        (fake.reset, True, (502, "upstream_unreachable")),
        (fake.no_http, False, (502, "upstream_unreachable")),
        (fake.reset_midway, False, (502, "upstream_incomplete")),
        (fake.reset_midway, True, (200, "upstream_incomplete")),
        (fake.bad_chunk, True, (200, "upstream_incomplete")),
    ]:
        assert await suffer(gateway, fake, fault, stream=stream) == expected, fault.__name__
        await assert_recovers(gateway, fake)


@pytest.mark.parametrize("stream", [False, True])
async def test_noise_or_an_endless_line_is_a_502(start, fake, stream, monkeypatch):
    monkeypatch.setattr("agentpier.formats.framing.MAX_FRAME_BYTES", 1 << 20)
    gateway = await start(config_for(fake.wire, fake))
    status, code = await suffer(gateway, fake, fake.noise, stream=stream)
    assert status == 502
    assert code in ("upstream_bad_response", "upstream_incomplete")
    endless = await suffer(gateway, fake, fake.endless_line, stream=stream)
    assert endless == (502, "upstream_bad_response")
    await assert_recovers(gateway, fake)


async def test_idle_connections_that_died_unnoticed_cost_no_request(start, fake):
    gateway = await start(config_for(fake.wire, fake))
    usual, idle, all_here = fake.answer_usually, set(), asyncio.Barrier(8)

    async def answer_together(request):
        idle.add(request.transport)
        await all_here.wait()
        return await usual(request)

    async def reset_if_idle(request):
        if request.transport in idle:
            await fake.reset(request)
            raise asyncio.CancelledError
        return await usual(request)

    fake.default, fake.answer_usually = Reply("Hi"), answer_together
    await asyncio.gather(*(CHAT.post(gateway, stream=False) for _ in range(8)))
    fake.answer_usually = reset_if_idle
    for stream in (True, False) * 4:
        assert (await CHAT.post(gateway, stream=stream)).status_code == 200
