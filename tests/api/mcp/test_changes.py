"""A client that listens hears when its tools change, and only then."""

import asyncio

import pytest

from agentpier.api.mcp import changes
from tests.support.gateway import eventually
from tests.support.mcp_caller import META, NEW, McpCaller

CHANGED = "notifications/tools/list_changed"


@pytest.fixture(autouse=True)
def _looks_often(monkeypatch):
    monkeypatch.setattr(changes, "LOOK_SECONDS", 0.005)


def notices(heard):
    return [message for message in heard if message and message["method"] == CHANGED]


async def edit(gateway, config):
    gateway.write_config(config)
    await gateway.engine.rebuild()


async def test_an_edit_reaches_the_clients_that_it_concerns(desk, config, version):
    gateway = await desk()
    caller = await McpCaller(gateway, version=version, key="bob-key").connect()
    other = await McpCaller(gateway, "other", version).connect()
    async with caller.listening() as heard, other.listening() as unconcerned:
        config["profiles"]["helper"]["tools"].append("clock.now")
        await edit(gateway, config)
        [notice] = await eventually(lambda: notices(heard))
        assert "now" in await caller.tools()
        if version == NEW:
            assert heard[0]["params"]["notifications"] == {"toolsListChanged": True}
            assert notice["params"]["_meta"] == {f"{META}subscriptionId": "sub"}

        config["keys"]["bob"]["models"] = ["other"]
        await edit(gateway, config)
        await eventually(lambda: None in heard)
        assert len(notices(heard)) == 1 and not notices(unconcerned) and None not in unconcerned
        await gateway.engine.drain(0)
        await eventually(lambda: None in unconcerned)


async def test_a_change_from_before_the_stream_opened_is_told(desk, config):
    caller = await McpCaller(await desk(), key="ann-key").connect()
    config["profiles"]["helper"]["deny"].append("desk.add")
    caller.gateway = await desk()
    async with caller.listening() as heard:
        await eventually(lambda: notices(heard))
        del config["keys"]["ann"]
        await edit(caller.gateway, config)
        await eventually(lambda: None in heard)


async def test_a_key_has_only_so_many_streams(desk, monkeypatch):
    monkeypatch.setattr(changes, "MAX_STREAMS", 1)
    gateway = await desk()
    ann, bob = McpCaller(gateway, key="ann-key"), McpCaller(gateway, key="bob-key")

    async def status():
        async with gateway.http.stream("GET", ann.path, headers=ann.headers) as response:
            return response.status_code

    async with ann.listening(), bob.listening():
        assert await status() == 429
    async with asyncio.timeout(20):
        while await status() != 200:
            pass
