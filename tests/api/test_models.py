import asyncio

import anthropic
import pytest

from benchmarks.ports import free_port
from tests.support.fake_ollama import FakeOllama
from tests.support.gateway import eventually, openai_env


async def ids(gateway):
    return {model.id: model async for model in gateway.openai.models.list()}


async def test_the_list_has_profiles_tiers_and_each_providers_models(start, upstream):
    upstream.models = ["gpt-4o", "odd-one"]
    config = {"profiles": {"helper": {"model": "gpt-4o"}}}
    gateway = await start(config, openai_env(upstream))

    async def refreshed():
        return (found := await ids(gateway)) and "openai/odd-one" in found and found

    found = await eventually(refreshed)
    assert list(found) == ["helper", "auto", "opus", "sonnet", "haiku", "gpt-4o", "openai/odd-one"]
    assert found["helper"].context_length == 128_000
    assert (await gateway.openai.models.retrieve("openai/odd-one")).owned_by == "openai"


async def test_anthropics_sdk_gets_the_list_in_its_own_shape(start, upstream):
    gateway = await start({"profiles": {"helper": {"model": "gpt-4o"}}}, openai_env(upstream))
    async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key="any") as client:
        listed = [model async for model in client.models.list()]
        one = await client.models.retrieve("helper")
    assert listed[0] == one
    assert (one.type, one.display_name, one.max_input_tokens) == ("model", "helper", 128_000)
    assert one.created_at.year == 1970


@pytest.mark.impatient
async def test_a_provider_that_hangs_does_not_delay_the_list(start):
    writers = []
    async with await asyncio.start_server(lambda _, w: writers.append(w), "127.0.0.1") as silent:
        url = f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}"
        gateway = await start(
            env={"XAI_API_KEY": "k"}, config={"providers": {"xai": {"base_url": url}}}
        )
        assert "grok-4.7" in await asyncio.wait_for(ids(gateway), 9)
        for writer in writers:
            writer.close()


async def test_an_untagged_name_stays_ollamas_while_it_is_down(start):
    async with FakeOllama() as ollama:
        ollama.models = ["mistral:latest"]
        vendor = {"base_url": f"http://127.0.0.1:{free_port()}", "api_key": "k"}
        gateway = await start({"providers": {"mistral": vendor}}, {"OLLAMA_HOST": ollama.base_url})
        assert "mistral:latest" in await ids(gateway)
    await gateway.engine.rebuild()
    await gateway.engine.runtime.discover()
    explained = (await gateway.http.get("/resolve", params={"model": "mistral"})).json()
    assert (explained["provider"], explained["runner_source"]) == ("ollama", "env-ollama")


async def test_a_profile_with_tools_is_also_listed_without_them(start, upstream):
    profiles = {"helper": {"model": "gpt-4o", "tools": ["clock"]}, "bare": {"model": "gpt-4o"}}
    gateway = await start({"profiles": profiles}, openai_env(upstream))
    listed = [model.id async for model in gateway.openai.models.list()]
    assert [name for name in listed if name.endswith(":no-tools")] == ["helper:no-tools"]
