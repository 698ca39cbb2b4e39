"""What litellm leaves behind does not wait for Python's own collector."""

import gc
import weakref

from agentpier.providers.litellm.bridge import BridgedCall
from tests.support.gateway import eventually, openai_env
from tests.support.upstream import Reply


async def test_a_large_call_is_freed(start, upstream, monkeypatch):
    sent, send = weakref.WeakSet(), BridgedCall.send
    monkeypatch.setattr(BridgedCall, "send", lambda call, it: sent.add(it) or send(call, it))
    monkeypatch.setattr("agentpier.providers.litellm.litter._MOST_BYTES", 100_000)
    vllm = {"wire": "litellm", "options": {"provider": "hosted_vllm"}}
    gateway = await start({"providers": {"openai": vllm}}, openai_env(upstream))
    upstream.default = Reply("ok")
    gc.disable()
    try:
        for _ in range(4):
            assert (await gateway.post("gpt-4o", "x" * 200_000)).status_code == 200
        # Its logging task keeps the latest call.
        await eventually(lambda: len(sent) <= 1, timeout=5)
    finally:
        gc.enable()
