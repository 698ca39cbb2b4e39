"""Search and code mode with real MCP servers, real lists of tools and the real Claude Code."""

import json
import subprocess
import sys
from itertools import islice

import pytest

from agentpier.core.request import Tool
from agentpier.tools.code.functions import function_names, signature
from agentpier.tools.search.index import Index
from agentpier.tools.tool_list import ServerTool, ToolList
from benchmarks.many_tools.recall import plain_bm25, recall
from tests.runners.claude.conftest import claude, proxy, scratch, serve  # noqa: F401
from tests.support import claude as claude_code
from tests.support.gateway import eventually, user
from tests.support.kitchen import results
from tests.support.many_tools import names, search, start_many
from tests.support.mcp_server import ScriptedServer
from tests.support.ollama import real_ollama  # noqa: F401
from tests.support.outside import RECORDINGS, real_mcp_tools
from tests.support.upstream import Call, Reply

WEATHER = """
from agentpier import tool

@tool(description="Get the weather in a city.")
def get_weather(city: str) -> str:
    return "Sunny"

@tool(description="Add two numbers.")
def add(a: int, b: int) -> int:
    return a + b
"""

TYPED_SERVER = """
from typing_extensions import TypedDict
from mcp.server import MCPServer

class Row(TypedDict):
    id: int

server = MCPServer("typed")

@server.tool()
def rows(count: int) -> list[Row]:
    return [{"id": id} for id in range(count)]

@server.tool(structured_output=False)
def say(text: str) -> str:
    return text + " "

server.run()
"""


def test_real_tools_are_found_at_least_as_well_as_by_plain_bm25():
    servers = real_mcp_tools()
    tasks = json.loads((RECORDINGS.parent / "mcp-tools" / "tasks.json").read_bytes())
    items = ToolList([
        ServerTool(server, None, Tool(t["name"], t.get("description"), t["inputSchema"]), True)
        for server, tools in servers.items() for t in tools
    ]).items  # fmt: skip
    index = Index(items)
    found = [
        {items[name].tool.name for step in task["steps"] for name in islice(index.search(step), 8)}
        for task in tasks
    ]
    assert recall(found, tasks) >= recall(plain_bm25(servers, tasks), tasks)
    for name, function in function_names(items).items():
        assert next(index.search(name)) == name or name.lower() != name
        compile(f"def {signature(function, items[name].tool)}: ...", name, "exec")


async def test_each_key_searches_its_own_list_and_a_changed_one_anew(start, upstream, tmp_path):
    server = ScriptedServer(tmp_path)
    extra = {
        "mcp_servers": {"own": server.stdio()},
        "keys": {name: {"key": f"{name}-key"} for name in ("ann", "bob")},
    }
    gateway = await start_many(start, upstream, extra=extra, tools=["own"], tool_search="on")

    async def ask(name, *steps):
        upstream.script(*steps, Reply("ok"))
        await gateway.post("it", headers={"authorization": f"Bearer {name}-key"})
        return "zebra" in names(upstream.last)

    assert not await ask("ann", search("zebra"), Reply(calls=[Call("add_tool", {"name": "zebra"})]))
    await eventually(lambda: ask("ann", search("zebra")))
    assert not await ask("bob", search("zebra"))


async def test_a_program_gets_an_mcp_servers_structured_results(start, upstream):
    typed = {"command": sys.executable, "args": ["-c", TYPED_SERVER]}
    extra = {"mcp_servers": {"typed": typed}}
    gateway = await start_many(start, upstream, extra=extra, tools=["typed"], code_mode=True)
    code = "[await rows(0), await rows(1), await rows(2), await say('12'), await say('[1, 2]')]"
    upstream.script(Reply(calls=[Call("run_code", {"code": code})]), Reply("ok"))
    await gateway.chat("it")
    expected = [[], [{"id": 0}], [{"id": 0}, {"id": 1}], "12 ", [1, 2]]
    assert json.loads(results(upstream.last)[0]) == expected
    assert "rows(count: int) -> list[{'id': int}]" in str(upstream.last["tools"][-1]).replace(
        "\\", ""
    )


@pytest.mark.parametrize("runner", ["claude-api", "claude-code"])
async def test_claude_code_searches_and_writes_a_program(serve, claude, runner):  # noqa: F811
    own = ["claude.Read"] if runner == "claude-code" else []
    gateway = await serve(runner, tools=["kit", *own], tool_search="on", code_mode=True)
    claude.script(
        search("numbers"),
        Reply(calls=[Call("add", {"a": 1, "b": 2})]),
        Reply(calls=[Call("run_code", {"code": "await add(a=20, b=22)"})]),
        Reply("ok"),
        Reply("more"),
    )
    await gateway.chat("c")
    first = claude_code.tool_names(claude.requests[0])
    assert first == ["Read"] * len(own) + ["run_code", "search_tools"]
    assert [text[:2].strip() for text in claude_code.results(claude.last)[1:]] == ["3", "42"]
    assert claude_code.sessions(claude) == 2
    later = [*user("Hi"), {"role": "assistant", "content": "ok"}, *user("More")]
    await gateway.chat("c", messages=later)
    assert claude_code.tool_names(claude.last) == sorted([*first, "add"])


async def test_a_real_model_searches_but_sees_a_handful(start, real_ollama):  # noqa: F811
    params = {"temperature": 0, "max_tokens": 60, "num_ctx": 512}
    few = {"model": f"ollama/{real_ollama.model}", "tools": ["kit.*"], "params": params}
    profiles = {"few": few, "searched": few | {"tool_search": "on"}}
    config = {"python_tools": ["kit.py"], "profiles": profiles}
    gateway = await start(config, {"OLLAMA_HOST": real_ollama.url}, {"kit.py": WEATHER})
    gateway.http.timeout = 120
    await gateway.post("few", "What is the weather in Paris?")
    await gateway.post("searched", "Search for weather tools.")
    weather, found, *_ = gateway.events_of("agent.tool.end")
    assert weather["result"] == "Sunny" and "\n- get_weather" in found["result"]


def test_a_process_that_ends_just_after_a_program_does_not_abort():
    script = (
        "import asyncio, datetime\n"
        "from agentpier.tools.code.sandbox import run_program\n"
        "asyncio.run(run_program('1', None, datetime.datetime.now(datetime.UTC), 5))"
    )
    for _ in range(3):
        subprocess.run([sys.executable, "-c", script], check=True)
