"""CPU for one small model call, by who sends it: `python -m benchmarks.clients`."""

import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import uvloop
from msgspec import json

from agentpier.providers.litellm.library import litellm
from agentpier.providers.spec import Endpoint
from agentpier.providers.transport import Transport
from benchmarks.script import ANSWER
from benchmarks.upstream import upstream

_BODY = {"model": "gpt-4o", "messages": [{"role": "user", "content": "When does the tide turn?"}]}
_ROUNDS, _CALLS = 5, 200


async def cpu_seconds(call: Callable[[], Awaitable[str]]) -> float:
    began = time.process_time()
    for _ in range(_CALLS):
        assert await call() == ANSWER
    return (time.process_time() - began) / _CALLS


def text_of(answer: bytes) -> str:
    return json.decode(answer)["choices"][0]["message"]["content"]


async def compare(url: str) -> None:
    transport, endpoint, client = Transport(), Endpoint(base_url=url), httpx.AsyncClient()

    async def ours() -> str:
        return text_of(await transport.fetch(endpoint, "/chat/completions", {}, _BODY))

    async def with_httpx() -> str:
        return text_of((await client.post(f"{url}/chat/completions", json=_BODY)).content)

    async def with_litellm() -> str:
        answer = await litellm.acompletion(**_BODY, api_base=url, api_key="made-up")
        return answer.choices[0].message.content

    calls = {"Our client": ours, "httpx": with_httpx, "The litellm SDK": with_litellm}
    rounds = [[await cpu_seconds(call) for call in calls.values()] for _ in range(_ROUNDS)]
    for name, seconds in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"{name:16}{min(seconds) * 1e6:8,.0f} µs")
    await transport.aclose()
    await client.aclose()


if __name__ == "__main__":
    with TemporaryDirectory() as folder, upstream(Path(folder)) as provider:
        uvloop.run(compare(f"{provider.url}/v1"))
