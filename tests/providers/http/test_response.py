"""Each way in which HTTP can frame an answer, or fail to."""

import asyncio
import gzip
import random
import zlib

import pytest

from agentpier.core.errors import UpstreamError
from agentpier.formats.failures import upstream_error
from tests.support.gateway import eventually
from tests.support.raw_server import CHUNKED, answer, chunk, reset

GZIP = b"content-encoding: gzip"
FRAMINGS = {
    "length": answer(b"hi"),
    "chunks": CHUNKED + b"1;x=y\r\nh\r\n1\r\ni\r\n0\r\ntrailer: 1\r\n\r\n",
    "gzip": answer(gzip.compress(b"hi"), GZIP),
    "two gzip members": answer(gzip.compress(b"h") + gzip.compress(b"i"), GZIP),
    "deflate": answer(zlib.compress(b"hi"), b"Content-Encoding: Deflate"),
    "hints": b"HTTP/1.1 103 Early Hints\r\ncontent-encoding: gzip\r\n\r\n" + answer(b"hi"),
    "bare line feeds": b"HTTP/1.1 200 OK\ncontent-length: 2\n\nhi",
}


async def begin(server):
    target = server.transport.prepare(server.endpoint, "/", {}, None)
    return await server.transport.request(target, None, upstream_error)


def then(hang_up, data):
    async def reply(writer):
        writer.write(data)
        await asyncio.sleep(0.005)
        hang_up(writer)

    return reply


@pytest.mark.parametrize("name", FRAMINGS)
async def test_an_answer_is_the_same_however_it_is_cut_and_its_connection_is_kept(server, name):
    data, dice = FRAMINGS[name], random.Random(name)

    async def reply(writer):
        cuts = sorted(dice.sample(range(1, len(data)), dice.randrange(12)))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            writer.write(data[start:end])
            for _ in range(3):
                await asyncio.sleep(0)

    server.reply = reply
    assert [await server.fetch() for _ in range(20)] == [b"hi"] * 20
    assert len(server.connections) == 1


async def test_a_body_without_a_length_ends_with_its_connection(either):
    either.reply = then(asyncio.StreamWriter.close, b"HTTP/1.0 200 OK\r\n\r\nhi")
    assert [await either.fetch() for _ in range(2)] == [b"hi"] * 2


@pytest.mark.parametrize(
    ("hang_up", "data"),
    [
        (reset, b"HTTP/1.0 200 OK\r\n\r\nhi"),
        (asyncio.StreamWriter.close, answer(b"hi")[:-1]),
        (asyncio.StreamWriter.close, CHUNKED + chunk(b"hi")),
        (id, CHUNKED + b"2\r\nhi\r\nzz\r\n"),
        (id, answer(gzip.compress(b"hi")[:-3], GZIP)),
    ],
    ids=["reset", "short", "no last chunk", "bad chunk", "short gzip"],
)
async def test_a_cut_body_is_no_answer(server, hang_up, data):
    server.reply = then(hang_up, data)
    with pytest.raises(UpstreamError) as failure:
        await server.fetch()
    assert failure.value.code == "upstream_incomplete"


@pytest.mark.parametrize(
    ("data", "size"),
    [
        (CHUNKED + chunk(b"x" * 200) * 3000 + chunk(b""), 600_000),
        (answer(gzip.compress(b"x" * 3_000_000), GZIP), 3_000_000),
    ],
    ids=["chunks", "gzip"],
)
async def test_a_slow_reader_gets_all_that_came_before_the_server_hung_up(either, data, size):
    either.reply = then(asyncio.StreamWriter.close, data)
    response, received = await begin(either), 0
    await asyncio.sleep(0.03)
    while piece := await response.read_some():
        received += len(piece)
    assert received == size


@pytest.mark.parametrize(
    ("opening", "forever"),
    [
        (b"HTTP/1.1 200 OK\r\nlong: ", b"x"),
        (b"HTTP/1.1 200 OK\r\n", b"a: b\r\n"),
        (b"", b"HTTP/1.1 102 Processing\r\n\r\n"),
        (CHUNKED + chunk(b"hi") + b"0\r\n", b"a: b\r\n"),
    ],
    ids=["value", "fields", "interim answers", "trailers"],
)
async def test_endless_headers_are_refused(server, opening, forever):
    server.reply = opening + forever * (700_000 // len(forever))
    with pytest.raises(UpstreamError, match="headers are over"):
        await server.fetch()


async def test_a_compressed_answer_is_bounded_by_what_it_becomes(server, monkeypatch):
    monkeypatch.setattr("agentpier.providers.answer_size.MOST_BYTES", 2 << 20)
    server.reply = answer(gzip.compress(bytes(4 << 20), 1), GZIP)
    with pytest.raises(UpstreamError, match="over 2 MB"):
        await server.fetch()


async def test_a_whole_answer_with_an_emoji_counts_three_times(server, monkeypatch):
    monkeypatch.setattr("agentpier.providers.answer_size.MOST_BYTES", 4 << 20)
    server.reply = answer(b"a" * (2 << 20) + "😀".encode())
    with pytest.raises(UpstreamError, match="over 4 MB"):
        await server.fetch()


async def test_large_answers_that_do_not_fit_together_take_turns(server, monkeypatch):
    monkeypatch.setattr("agentpier.providers.answer_size.MOST_BYTES", 4 << 20)
    server.reply = answer(bytes(4 << 20))[:-1]
    first = asyncio.create_task(server.fetch())
    await eventually(lambda: server.heads)
    await server.connections[0].drain()
    await asyncio.sleep(0.05)
    server.reply = answer(bytes(3 << 20))
    second = asyncio.create_task(server.fetch())
    assert not (await asyncio.wait([first, second], timeout=0.1))[0]
    server.connections[0].write(b"\0")
    assert [len(await first), len(await second)] == [4 << 20, 3 << 20]


async def test_a_refusal_keeps_its_status_when_its_words_never_end(server):
    server.reply = b"HTTP/1.1 429 Slow Down\r\nRetry-After: 7\r\n\r\n" + b"x" * (2 << 20)
    with pytest.raises(UpstreamError) as refusal:
        await server.fetch()
    assert (refusal.value.status, refusal.value.retry_after) == (429, 7)
