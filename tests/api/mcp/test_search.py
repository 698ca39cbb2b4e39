"""With many tools, a client gets two that find and call the rest."""

import asyncio
import json

from tests.support.mcp_caller import McpCaller, decide

MANY = "from agentpier import tool\n" + "".join(
    f'@tool\ndef chore_{n}():\n    """Does chore {n}."""\n' for n in range(101)
)


async def test_what_is_found_is_called_under_its_own_rules(desk, config, version):
    config["python_tools"].append("chores.py")
    config["skills"] = [{"name": "haiku", "description": "For short poems.", "body": "5-7-5."}]
    config["profiles"]["helper"]["tools"] += ["chores", "skills"]
    config["profiles"]["whole"] = config["profiles"]["helper"] | {"tool_search": "off"}
    gateway = await desk({"chores.py": MANY})
    caller = await McpCaller(gateway, version=version).connect()
    assert [*await caller.tools()] == ["search_tools", "call_tool", "load_skill", "read_skill_file"]
    assert len(await McpCaller(gateway, "whole").tools()) == 108

    found = json.loads(await caller.text("search_tools", query="add two numbers"))["tools"]
    assert found[0]["name"] == "add" and found[0]["inputSchema"]["required"] == ["a", "b"]
    assert found[0]["annotations"]["readOnlyHint"] and len(found) <= 8
    assert "shred" not in await caller.text("search_tools", query="shred")
    for arguments in ({"a": 1, "b": 2}, '{"a": 1, "b": 2}'):
        assert await caller.text("call_tool", name="add", arguments=arguments) == "3"
    assert await caller.text("add", a=1, b=2) == "3"
    assert [event["tool"] for event in gateway.events_of("agent.tool.end")] == [
        *["agentpier.search_tools"] * 2,
        *["desk.add"] * 3,
    ]

    calling = caller.text("call_tool", name="send", arguments={"to": "Bob"})
    refusal, _ = await asyncio.gather(calling, decide(gateway, "deny", reason="Not Bob."))
    assert "Not Bob." in refusal
    for arguments, cause in [
        ({"name": "shred"}, "not allowed"),
        ({"name": "call_tool"}, "no tool named"),
        ({"name": "add", "arguments": [1]}, "invalid"),
    ]:
        result = await caller.call("call_tool", **arguments)
        assert result["isError"] and cause in result["content"][0]["text"]


async def test_a_tool_of_the_same_name_keeps_it(start):
    config = {"python_tools": ["a.py"], "profiles": {"helper": {"tools": "a", "tool_search": "on"}}}
    source = "from agentpier import tool\n@tool\ndef call_tool():\n    return 'own'"
    caller = McpCaller(await start(config, files={"a.py": source}))
    tools = await caller.tools()
    assert "`agentpier__call_tool`" in tools["search_tools"]["description"]
    assert await caller.text("agentpier__call_tool", name="call_tool") == "own"
