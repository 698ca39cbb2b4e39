"""What holds on both transports and both versions of the protocol."""

import asyncio
import dataclasses
import json
import sys

import pytest

from agentpier.core.annotations import Annotations
from agentpier.core.messages import Image, Text
from agentpier.tools.mcp import tool_watch
from agentpier.tools.progress import Progress
from agentpier.tools.toolset import ToolError
from tests.support.clock import skip
from tests.support.mcp_client import CONTEXT, call, until
from tests.support.mcp_server import PAGE_SIZE, PNG


@pytest.fixture(params=["stdio", "stdio --legacy", "http", "http --legacy"])
async def toolset(request, server, connect):
    transport, *flags = request.param.split()
    return connect(server.stdio(*flags) if transport == "stdio" else await server.http(*flags))


async def test_tools_are_listed_once_and_again_when_they_change(toolset, server):
    assert toolset.status()["status"] == "connecting"
    tools = await toolset.list_tools()
    assert len(tools) > 2 * PAGE_SIZE
    assert (tools[0].name, tools[0].description) == ("echo", "The echo tool.")
    assert tools[0].annotations == Annotations(title="Echo", read_only=True)
    assert tools[1].annotations == Annotations()
    assert tools[0].parameters["properties"] == {"text": {"type": "string"}}
    assert toolset.status().items() >= {"status": "ready", "tools": len(tools)}.items()
    for _ in range(5):
        await call(toolset, "echo")
        assert await toolset.list_tools() is tools
    assert len(server.seen("list")) == 1

    await call(toolset, "add_tool", name="late")
    await until(lambda: toolset.status()["tools"] > len(tools), timeout=60)
    assert (await toolset.list_tools())[-1].name == "late"


async def test_calls_give_results_errors_and_progress(toolset, server):
    texts = [f"{number} \u2028 é\n" for number in range(30)] + ["x" * 2_000_000]
    assert await asyncio.gather(*(call(toolset, "echo", text=text) for text in texts)) == texts
    assert await toolset.call("picture", {}, CONTEXT) == [
        Text("A dot."),
        Image(f"data:image/png;base64,{PNG}"),
    ]
    with pytest.raises(ToolError, match=r"^No such city\.$"):
        await call(toolset, "fail", text="No such city.")
    with pytest.raises(ToolError, match="Unknown tool: absent"):
        await call(toolset, "absent")
    for unsendable in ("\ud83d", json.loads("[" * 252 + "]" * 252)):
        with pytest.raises(ToolError, match="nested too deeply, or are not valid Unicode"):
            await call(toolset, "echo", text=unsendable)

    reports = []
    context = dataclasses.replace(CONTEXT, on_progress=lambda *report: reports.append(report))
    await toolset.call("count", {"steps": 2}, context)
    assert reports == [("step 1", 1, 2), ("step 2", 2, 2)]
    progress = Progress(("call_1", "count", "server.count"), reports.append)
    context = dataclasses.replace(CONTEXT, on_progress=progress.report)
    await toolset.call("count", {"steps": 1000}, context)
    progress.close()
    assert 50 <= len(reports) < 500
    assert len(server.seen("start")) == 1


async def test_cancelling_a_call_stops_the_tool_and_keeps_the_connection(toolset, server):
    tools = await toolset.list_tools()
    running = asyncio.create_task(call(toolset, "sleep"))
    await until(lambda: server.seen("call"))
    running.cancel()
    await until(lambda: server.seen("cancel") and len(server.seen("list")) > 1)
    assert running.cancelled()
    assert await call(toolset, "echo", text="still here") == "still here"
    assert await toolset.list_tools() is tools


async def test_a_call_that_may_have_run_is_not_sent_again(toolset, server):
    with pytest.raises(ToolError, match="may have run"):
        await call(toolset, "crash")
    await until(lambda: toolset.status()["status"] != "ready")
    assert server.seen("call") == ["crash"]


async def test_a_hung_server_is_given_up_on(toolset, server, monkeypatch):
    monkeypatch.setattr(tool_watch, "ANSWER_SECONDS", 0.3)
    running = asyncio.create_task(call(toolset, "block"))
    await until(lambda: server.seen("call"))
    running.cancel()
    await until(lambda: "answered nothing" in toolset.status().get("error", ""))


async def test_a_server_busy_with_a_blocking_tool_is_not_taken_for_hung(
    server, connect, monkeypatch
):
    monkeypatch.setattr(tool_watch, "CHECK_EVERY_SECONDS", 0.01)
    toolset = connect(server.stdio())
    blocking = asyncio.create_task(call(toolset, "block", seconds=2))
    await until(lambda: server.seen("call"))
    for _ in range(3):  # For a check to begin, and then to go unanswered.
        await asyncio.sleep(0.1)
        skip(tool_watch.ANSWER_SECONDS)
    assert await blocking == "unblocked"
    assert len(server.seen("start")) == 1


async def test_a_tool_that_runs_only_as_a_task_is_left_out(server, connect):
    toolset = connect(server.stdio("--legacy"))
    count = len(await toolset.list_tools())
    for name in ("task_research", "plain"):
        await call(toolset, "add_tool", name=name)
    await until(lambda: toolset.status()["tools"] > count)
    assert [tool.name for tool in (await toolset.list_tools())[count:]] == ["plain"]


async def test_the_reference_time_server_answers(connect):
    toolset = connect({"command": sys.executable, "args": ["-m", "mcp_server_time"]})
    assert {tool.name for tool in await toolset.list_tools()} >= {"convert_time"}
    answer = await call(
        toolset, "convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"
    )
    assert "T21:00:00+09:00" in json.loads(answer)["target"]["datetime"]
    with pytest.raises(ToolError, match="Nowhere"):
        await call(toolset, "get_current_time", timezone="Nowhere/Land")
