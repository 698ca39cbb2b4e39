"""What litellm makes of a large request is weighed first, and freed without a collection."""

import asyncio
import gc
import tracemalloc

import httpx
import pytest

from tests.support.gateway import eventually, openai_env
from tests.support.upstream import Failure, Reply

VLLM = {"providers": {"openai": {"wire": "litellm", "options": {"provider": "hosted_vllm"}}}}
SIZE = 900_000


@pytest.mark.parametrize("reply", [Reply("ok"), Failure(400)], ids=["answered", "failed"])
async def test_a_large_call_leaves_no_copy_of_its_prompt(start, upstream, reply):
    gateway = await start(VLLM, openai_env(upstream))
    upstream.default = reply
    await gateway.post("gpt-4o")

    def copies():
        ours = [tracemalloc.Filter(True, f"*/{name}/*") for name in ("litellm", "agentpier")]
        traces = tracemalloc.take_snapshot().filter_traces(ours).traces
        sent = [o for o in gc.get_objects() if type(o) is httpx.Request]
        sizes = [len(o.content) for o in sent if str(o.url).startswith(upstream.url)]
        return [size for size in sizes + [trace.size for trace in traces] if size >= SIZE]

    gc.disable()
    tracemalloc.start()
    try:
        await gateway.post("gpt-4o", "x" * SIZE)
        await gateway.post("gpt-4o")  # Its logging task keeps the latest call.
        await eventually(lambda: not copies(), timeout=5)
    finally:
        tracemalloc.stop()
        gc.enable()


async def test_a_request_that_litellm_would_multiply_is_refused(start, upstream):
    gateway = await start(VLLM, openai_env(upstream) | {"AP_MAX_IN_FLIGHT_MB": "15"})
    upstream.default = Reply("ok")
    refused = await gateway.post("gpt-4o", "x" * SIZE + "😀")
    assert refused.status_code == 413 and "AP_MAX_IN_FLIGHT_MB" in refused.text
    assert upstream.requests == []
    assert (await gateway.post("gpt-4o", "x" * SIZE)).status_code == 200


async def test_its_copies_count_against_the_key(start, upstream):
    gateway = await start(VLLM, openai_env(upstream) | {"AP_MAX_IN_FLIGHT_MB": "15"})
    upstream.default = Reply("ok", wait=60)
    first = asyncio.create_task(gateway.post("gpt-4o", "x" * SIZE))
    await eventually(lambda: upstream.requests, timeout=60)
    upstream.default = Reply("ok")
    assert (await gateway.post("gpt-4o", "x" * SIZE)).status_code == 429
    first.cancel()
