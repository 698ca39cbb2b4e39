"""Which connection a request takes, and when it is sent again."""

import asyncio
import gc
import socket
import weakref

import pytest

from agentpier.core.errors import UpstreamError
from agentpier.providers.http.connection import UpstreamConnection
from tests.support.gateway import eventually
from tests.support.raw_server import CHUNKED, answer, reset

MORE_THAN_A_SOCKET_HOLDS = "x" * (12 << 20)
linux_only = pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="It needs Linux.")


def close(writer):
    writer.close()


def _noting(connection_made, sockets):
    def note(connection, transport):
        sockets.append(transport.get_extra_info("socket"))
        connection_made(connection, transport)

    return note


async def fill(server, count):
    """Leave `count` connections idle, and return the server's ends of them."""
    await asyncio.gather(*(server.fetch() for _ in range(count)))
    assert len(server.connections) == count
    server.heads.clear()
    return list(server.connections)


@pytest.mark.parametrize("hang_up", [reset, close])
@pytest.mark.parametrize("size", [10, 1 << 20])
async def test_a_dead_connection_is_replaced_and_its_siblings_are_dropped(either, hang_up, size):
    dead = await fill(either, 4)

    async def reply(writer):
        hang_up(writer) if writer in dead else writer.write(answer(b"hi"))

    either.reply = reply
    assert await either.fetch("x" * size) == b"hi"
    assert len(either.heads) == 2
    await eventually(lambda: either.open_connections == 1)


async def test_a_new_connection_that_fails_is_not_tried_again(server):
    await fill(server, 2)

    async def reply(writer):
        reset(writer)

    server.reply = reply
    with pytest.raises(UpstreamError, match="No answer from"):
        await server.fetch({})
    assert len(server.heads) == 2


@pytest.mark.parametrize(
    ("said", "seconds"),
    [(b"HTTP/1.1 100 Continue\r\n\r\n", 0), (b"HTTP/1.1 2", 0), (b"", 0.1)],
    ids=["interim answer", "half a head", "time"],
)
async def test_a_request_that_the_provider_began_is_not_sent_twice(
    server, said, seconds, monkeypatch
):
    await fill(server, 1)
    if seconds:
        monkeypatch.setattr("agentpier.providers.http.pool._BOUNCE_SECONDS", -1)

    async def reply(writer):
        writer.write(said)
        await asyncio.sleep(seconds)
        writer.close()

    server.reply = reply
    with pytest.raises(UpstreamError, match="No answer from"):
        await server.fetch({})
    assert len(server.heads) == 1


@linux_only
async def test_a_request_that_nobody_acknowledges_goes_again_on_a_new_connection(
    server, monkeypatch
):
    monkeypatch.setattr("agentpier.providers.http.dialer._ACKNOWLEDGE_MILLISECONDS", 100)
    monkeypatch.setattr("agentpier.providers.http.pool._BOUNCE_SECONDS", -1)
    (swallowing,) = await fill(server, 1)
    # No segment is signed with this key, so the kernel drops them all without a word.
    address = socket.AF_INET.to_bytes(2, "little") + bytes(2) + socket.inet_aton("127.0.0.1")
    key = address.ljust(130, b"\0") + (1).to_bytes(2, "little") + bytes(4) + b"k" * 80
    try:
        swallowing.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, 14, key)  # TCP_MD5SIG
    except OSError:
        pytest.skip("This kernel cannot be made to drop a connection's segments.")
    assert await server.fetch({}) == b"hi"
    assert (len(server.heads), len(server.connections)) == (1, 2)


@linux_only
async def test_a_connection_grows_patient_again_while_the_model_thinks(server, monkeypatch):
    monkeypatch.setattr("agentpier.providers.http.pool.IDLE_SECONDS", 0.1)
    sockets = []
    monkeypatch.setattr(
        UpstreamConnection, "connection_made", _noting(UpstreamConnection.connection_made, sockets)
    )

    def limit():
        return sockets[0].getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT)

    await server.fetch()
    assert limit() == 5000
    monkeypatch.setattr("agentpier.providers.http.pool.QUIET_SECONDS", 0)

    async def reply(writer):
        await eventually(lambda: limit() == 0)
        writer.write(answer(b"hi"))

    server.reply = reply
    assert (await server.fetch({}), limit(), len(sockets)) == (b"hi", 5000, 1)


async def test_idle_connections_expire(either, monkeypatch):
    monkeypatch.setattr("agentpier.providers.http.pool.IDLE_SECONDS", 0.02)
    await asyncio.gather(either.fetch(), either.fetch())
    await eventually(lambda: not either.open_connections)
    assert await either.fetch() == b"hi"


async def test_a_connection_whose_body_was_refused_unread_is_not_used_again(either):
    either.reply, either.reads_bodies = answer(b"no", status=b"413 Too Large"), False
    for body in (MORE_THAN_A_SOCKET_HOLDS, "x" * 100_000, {}):
        with pytest.raises(UpstreamError) as refusal:
            await either.fetch(body)
        assert refusal.value.status == 413
    assert len(either.connections) == 3


@pytest.mark.parametrize("is_late", [False, True])
async def test_what_a_server_says_unasked_is_nobodys_answer(server, is_late):
    unasked = answer(b"idle", status=b"408 Request Timeout")
    server.reply = answer(b"hi") + (b"" if is_late else unasked)
    assert await server.fetch() == b"hi"
    if is_late:
        server.connections[0].write(unasked)
    await eventually(lambda: not server.open_connections)
    assert await server.fetch() == b"hi"


async def test_a_cancelled_request_hangs_up(either):
    either.reply = b""
    asking = asyncio.create_task(either.fetch({}))
    await eventually(lambda: either.heads)
    asking.cancel()
    await eventually(lambda: not either.open_connections)


async def test_closing_the_pool_leaves_no_reader_waiting(server):
    await fill(server, 1)
    server.reply = b""
    asking = asyncio.create_task(server.fetch({}))
    await eventually(lambda: server.heads)
    await server.transport.aclose()
    with pytest.raises(UpstreamError):
        await asking
    assert len(server.heads) == 1


async def test_closing_the_pool_stops_a_request_that_is_still_connecting(server):
    asking = asyncio.create_task(server.fetch({}))
    await asyncio.sleep(0)
    await server.transport.aclose()
    with pytest.raises(UpstreamError, match="closed"):
        await asking
    assert not server.heads


@pytest.mark.parametrize(
    "reply",
    [answer(b"no", status=b"500 Oops"), b"SSH-2.0\r\n", CHUNKED + b"zz\r\n", None],
    ids=["refused", "no http", "cut", "down"],
)
async def test_a_failed_request_is_freed_without_the_collector(server, reply):
    class Body(dict):
        pass

    server.reply, body = reply, Body()
    if reply is None:
        server.stop_listening()
    gone = weakref.ref(body)
    gc.disable()
    try:
        try:
            await server.fetch(body)
        except UpstreamError:
            del body
        await asyncio.sleep(0)
        assert gone() is None
    finally:
        gc.enable()
