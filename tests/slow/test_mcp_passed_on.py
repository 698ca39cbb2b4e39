"""The tools of real MCP servers, passed on through /mcp."""

import asyncio

from agentpier.api.mcp import changes
from tests.support.gateway import eventually
from tests.support.hosted_mcp import follow, hosted, link_in
from tests.support.mcp_caller import NEW, OLD, McpCaller, decide
from tests.support.mcp_server import ScriptedServer
from tests.support.mcp_showcase import DEFINITIONS, RESULTS, SHOWCASE


async def test_definitions_and_results_arrive_as_the_server_gave_them(start):
    profiles = {
        "helper": {"tools": ["show.*"]},
        "brief": {"tools": ["show.*"], "max_result_chars": 3},
        "careful": {"tools": ["show.*"], "approve": ["show.*"]},
    }
    gateway = await start({"mcp_servers": {"show": SHOWCASE}, "profiles": profiles})
    for version in (OLD, NEW):
        caller = McpCaller(gateway, version=version)
        tools = await caller.tools()
        for name, given in DEFINITIONS.items():
            assert {field: tools[name][field] for field in given} == given
        for name, given in RESULTS.items():
            result = await caller.call(name)
            assert result["content"] == given["content"]
            assert result["isError"] == given.get("isError", False)
            assert result.get("structuredContent") == given.get("structuredContent")
        assert result["_meta"]["example/station"] == 7

    oslo = {"name": "weather", "arguments": {"city": "Oslo"}}
    for city, status in [("Oslo", 200), ("Rome", 400)]:
        response = await caller.post("tools/call", oslo, headers={"mcp-param-city": city})
        assert response.status_code == status

    cut = await McpCaller(gateway, "brief").call("weather")
    assert cut["content"][0]["text"] == "Mil" and "was cut" in cut["content"][1]["text"]
    assert cut["structuredContent"]["degrees"] == 12

    calling = McpCaller(gateway, "careful").call("weather", city="Oslo")
    edited, _ = await asyncio.gather(calling, decide(gateway, arguments={"city": "Rome"}))
    *content, note = edited["content"]
    assert content == RESULTS["weather"]["content"] and "Rome" in note["text"]


async def test_each_key_follows_its_own_instance(start, tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "LOOK_SECONDS", 0.005)
    server = ScriptedServer(tmp_path)
    try:
        config = {
            "mcp_servers": {"it": await server.http("--legacy")},
            "profiles": {"helper": {"tools": ["it.*"]}},
            "keys": {"ann": {"key": "ann-key"}, "bob": {"key": "bob-key"}},
        }
        gateway = await start(config)
        ann, bob = [await McpCaller(gateway, key=key).connect() for key in ("ann-key", "bob-key")]
        await ann.call("note", text="Ann's")
        assert await bob.text("note") == ""
        async with bob.listening() as heard:
            await bob.call("add_tool", name="fresh")
            await eventually(lambda: heard)
        assert "fresh" in await bob.tools()
    finally:
        await server.stop()


async def test_a_gateway_does_not_call_itself(start):
    gateway = await start()
    servers = {"own": {"url": f"{gateway.url}/mcp/helper"}}
    gateway.write_config({"mcp_servers": servers, "profiles": {"helper": {"tools": ["own.*"]}}})
    await gateway.engine.rebuild()
    caller = await McpCaller(gateway).connect()
    for method, params in [("tools/list", {}), ("tools/call", {"name": "x"})]:
        response = await caller.post(method, params)
        assert response.status_code == 200
        assert "leads back to it" in response.json()["error"]["message"]


async def test_a_sign_in_is_asked_for_in_words_and_then_noticed(start, monkeypatch):
    monkeypatch.setattr(changes, "LOOK_SECONDS", 0.005)
    monkeypatch.setattr(changes, "RETRY_SECONDS", 0.05)
    async with hosted() as host:
        config = {
            "mcp_servers": {"hosted": {"url": host.url, "auth": "oauth"}},
            "profiles": {"helper": {"tools": ["hosted"]}},
            "keys": {"ann": {"key": "ann-key"}, "bob": {"key": "bob-key"}},
        }
        gateway = await start(config)
        ann, bob = [await McpCaller(gateway, key=key).connect() for key in ("ann-key", "bob-key")]
        async with ann.listening() as heard:
            refused = await ann.post("tools/list")
            assert refused.status_code == 200  # On a 401 or 403, a client would sign in to us.
            await follow(link_in(refused.json()["error"]["message"]), "ada")
            await eventually(lambda: heard)
        assert await ann.text("whoami") == "ada"
        refused = await bob.post("tools/call", {"name": "whoami"})
        assert refused.status_code == 200
        assert refused.json()["error"]["data"]["code"] == "sign_in_required"
