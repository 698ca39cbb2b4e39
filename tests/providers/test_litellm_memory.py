"""What litellm makes of a large request is weighed first, and freed without a collection."""

import asyncio
import gc
import tracemalloc

import pytest

from tests.support.gateway import eventually
from tests.support.sockets import chat_request, connect
from tests.support.upstream import KEY, Failure, Reply

MODEL = "vllm/any"
SIZE = 900_000


def vllm(upstream):
    address = {"base_url": f"{upstream.url}/v1", "api_key": KEY}
    wire = {"wire": "litellm", "options": {"provider": "hosted_vllm"}}
    return {"providers": {"vllm": address | wire}}


@pytest.mark.parametrize("reply", [Reply("ok"), Failure(500)], ids=["answered", "retried"])
async def test_a_large_call_leaves_no_copy_of_its_prompt(start, upstream, reply):
    gateway = await start(vllm(upstream))
    upstream.default = Reply("ok")
    await gateway.post(MODEL)
    upstream.default = reply

    def copies():
        fakes = tracemalloc.Filter(False, "*/json/decoder.py")  # The upstream keeps what it got.
        traces = tracemalloc.take_snapshot().filter_traces([fakes]).traces
        return [trace for trace in traces if trace.size >= SIZE]

    request = chat_request(MODEL, "x" * SIZE, {"connection": "close"})
    gc.disable()
    tracemalloc.start()
    try:
        async with connect(gateway.url, request) as client:
            await client.read()
        upstream.default = Reply("ok")
        await gateway.post(MODEL)  # Its logging task keeps the latest call.
        await eventually(lambda: not copies())
    finally:
        tracemalloc.stop()
        gc.enable()


async def test_a_request_that_litellm_would_multiply_is_refused(start, upstream):
    gateway = await start(vllm(upstream), {"AP_MAX_IN_FLIGHT_MB": "15"})
    upstream.default = Reply("ok")
    refused = await gateway.post(MODEL, "x" * SIZE + "😀")
    assert refused.status_code == 413 and "AP_MAX_IN_FLIGHT_MB" in refused.text
    assert upstream.requests == []
    assert (await gateway.post(MODEL, "x" * SIZE)).status_code == 200


async def test_its_copies_count_against_the_key(start, upstream):
    gateway = await start(vllm(upstream), {"AP_MAX_IN_FLIGHT_MB": "15"})
    upstream.default = Reply("ok", wait=60)
    first = asyncio.create_task(gateway.post(MODEL, "x" * SIZE))
    await eventually(lambda: upstream.requests, timeout=60)
    upstream.default = Reply("ok")
    assert (await gateway.post(MODEL, "x" * SIZE)).status_code == 429
    first.cancel()
