"""A stream on its way from the socket's callback to `write`."""

import asyncio
import gc
import json
import weakref
from itertools import pairwise

import pytest

from agentpier.core.errors import UpstreamError
from agentpier.core.parts import WRITTEN, TextDelta
from agentpier.formats.chat.provider_answer import ChatDecoder
from tests.support.gateway import eventually
from tests.support.raw_server import CHUNKED, chunk

END = b'data: {"choices":[{"index":0,"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'


def word(text, **envelope):
    frame = {"choices": [{"index": 0, "delta": {"content": text}}], **envelope}
    return chunk(b"data: %b\n\n" % json.dumps(frame).encode())


class Reader:
    def __init__(self, server):
        self.server, self.words, self.was_in_task = server, [], []
        self.then = lambda: WRITTEN

    def write(self, parts):
        self.words += [part.text for part in parts if type(part) is TextDelta]
        self.was_in_task.append(asyncio.current_task() is not None)
        return self.then()

    def call(self):
        transport, endpoint = self.server.transport, self.server.endpoint
        return transport.complete(endpoint, "/", {}, {}, ChatDecoder(), self.write, stream=True)

    async def open(self):
        """Begin a stream, and return the task that waits for it after its first word."""
        self.server.reply = CHUNKED + word("a")
        task = asyncio.create_task(self.call())
        await eventually(lambda: self.words)
        self.send = self.server.connections[-1].write
        return task


async def test_a_chunk_is_written_at_once_and_wakes_no_task(either):
    reader = Reader(either)
    task = await reader.open()
    for text in "bc":
        reader.send(word(text))
        await eventually(lambda: text in reader.words)  # noqa: B023
    assert reader.was_in_task[1:] == [False, False]
    reader.send(chunk(END))
    await asyncio.sleep(0)
    reader.send(chunk(b""))
    await task
    either.reply = CHUNKED + word("d") + chunk(END) + chunk(b"")
    await reader.call()
    assert (reader.words, len(either.connections)) == (list("abcd"), 1)


async def test_a_slow_client_holds_back_the_provider_and_misses_nothing(either):
    reader, gate = Reader(either), asyncio.Event()
    task = await reader.open()
    reader.then = gate.wait
    words = [f"{number:50000}" for number in range(300)]
    reader.send(word("b"))
    await eventually(lambda: len(reader.words) == 2)

    async def send():
        for data in [*map(word, words), chunk(END), chunk(b"")]:
            reader.send(data)
            await either.connections[0].drain()

    draining = asyncio.create_task(send())
    await asyncio.sleep(0.05)
    assert (draining.done(), len(reader.words)) == (False, 2)
    gate.set()
    await asyncio.gather(task, draining)
    assert reader.words == ["a", "b", *words]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_flood_leaves_others_their_turns(server, is_async):
    async def written():
        pass

    reader, seen = Reader(server), set()
    server.reply = CHUNKED + word("a") * 5000 + chunk(END) + chunk(b"")
    if is_async:
        reader.then = written
    task = asyncio.create_task(reader.call())
    while not task.done():
        seen.add(len(reader.words))
        await asyncio.sleep(0)
    await task
    counts = sorted(seen | {5000})
    assert max(b - a for a, b in pairwise(counts)) < 700


async def test_a_failure_in_the_callback_is_the_tasks_and_leaves_no_cycle(server):
    reader = Reader(server)
    task = await reader.open()
    reader.then = lambda: 1 / 0
    reader.send(word("b"))
    gone = weakref.ref(reader)
    gc.disable()
    try:
        await asyncio.wait([task])
        assert type(task.exception()) is ZeroDivisionError
        del reader, task
        await eventually(lambda: not server.open_connections)
        assert gone() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("fault", [chunk(b"data: {\n\n"), b"zz\r\n"], ids=["json", "http"])
async def test_what_came_before_a_fault_is_still_written(server, fault):
    reader = Reader(server)
    task = await reader.open()
    reader.send(word("b") + fault)
    with pytest.raises(UpstreamError):
        await task
    assert reader.words == ["a", "b"]


async def test_a_task_cancelled_during_a_write_leaves_no_coroutine_and_hears_no_more(server):
    reader, writes = Reader(server), []
    task = await reader.open()

    def cancel():
        task.cancel()
        reader.send(word("c"))
        writes.append(asyncio.sleep(0))
        return writes[-1]

    reader.then = cancel
    reader.send(word("b"))
    await eventually(lambda: not server.open_connections)
    assert (task.cancelled(), reader.words, writes[0].cr_frame) == (True, ["a", "b"], None)


async def test_nothing_is_written_between_a_cancel_and_the_tasks_waking(server):
    first, second = Reader(server), Reader(server)
    tasks = [await first.open(), await second.open()]

    def cancel_both():
        for task in tasks:
            task.cancel()
        return WRITTEN

    first.then = second.then = cancel_both
    for reader in (first, second):  # Both chunks are read in one turn of the loop.
        reader.send(word("b"))
    await asyncio.wait(tasks)
    assert sorted(first.words + second.words) == ["a", "a", "b"]


async def test_a_stream_is_bounded_by_what_it_says_and_not_by_its_envelopes(server, monkeypatch):
    monkeypatch.setattr("agentpier.providers.answer_size.MOST_BYTES", 2 << 20)
    server.reply = CHUNKED + word("a", id="x" * 5000) * 600 + chunk(END) + chunk(b"")
    await Reader(server).call()
    server.reply = CHUNKED + word("a" * 5000) * 700
    with pytest.raises(UpstreamError, match="over 2 MB"):
        await Reader(server).call()


@pytest.mark.parametrize("emoji", [b"\\ud83d\\ude00", "😀".encode()])
@pytest.mark.parametrize("frames", [1, 300])
async def test_an_emoji_that_would_widen_a_large_answer_is_never_decoded(
    server, monkeypatch, emoji, frames
):
    monkeypatch.setattr("agentpier.providers.answer_size.MOST_BYTES", 4 << 20)
    text = b"a" * (3_000_000 // frames)
    last = chunk(b'data: {"choices":[{"index":0,"delta":{"content":"%b"}}]}\n\n' % (text + emoji))
    server.reply = CHUNKED + word(text.decode()) * (frames - 1) + last + chunk(END) + chunk(b"")
    reader = Reader(server)
    with pytest.raises(UpstreamError, match="over 4 MB"):
        await reader.call()
    assert all(map(str.isascii, reader.words))
