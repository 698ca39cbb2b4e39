"""litellm sends with httpx. Which of its requests leave that way, and which over our client."""

import asyncio
import importlib

import pytest

from tests.support.fake_cohere import FakeCohere
from tests.support.upstream import KEY, Reply


@pytest.fixture
async def litellm(monkeypatch):
    """With its transport on httpx, which `httpx_mock` can see, and not on aiohttp."""
    name = "agentpier.providers.litellm.library"
    litellm = (await asyncio.to_thread(importlib.import_module, name)).litellm
    monkeypatch.setattr(litellm, "disable_aiohttp_transport", True)
    litellm.in_memory_llm_clients_cache.flush_cache()
    yield litellm
    litellm.in_memory_llm_clients_cache.flush_cache()


async def test_a_call_that_is_not_the_gateways_keeps_to_httpx(litellm, upstream, httpx_mock):
    url = f"{upstream.url}/of/a/tool"
    httpx_mock.add_response(url=url, match_json={"ask": "this"}, json={"answer": "that"})
    handlers = importlib.import_module("litellm.llms.custom_httpx.http_handler")
    handler = handlers.AsyncHTTPHandler()
    response = await handler.post(url, json={"ask": "this"})
    await handler.close()
    assert response.json() == {"answer": "that"}


@pytest.mark.usefixtures("litellm")
async def test_the_gateways_calls_never_use_httpx(start, httpx_mock):
    async with FakeCohere() as fake:
        fake.script(Reply("Hello"))
        cohere = {"wire": "litellm", "base_url": fake.base_url, "api_key": KEY}
        gateway = await start({"providers": {"cohere": cohere}})
        answer = await gateway.chat("cohere/command-a-03-2025")
    assert answer.choices[0].message.content == "Hello"
    assert httpx_mock.get_requests() == []
