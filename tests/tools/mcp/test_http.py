import asyncio
import json
import logging

import pytest

from agentpier.core.errors import ToolsetUnavailable
from agentpier.tools.toolset import ToolError
from benchmarks.ports import free_port
from tests.support.mcp_client import call, until


@pytest.mark.parametrize("status", [404, 400])
async def test_a_forgotten_session_is_replaced_and_its_calls_run_once(server, connect, status):
    toolset = connect(await server.http("--legacy", "--json"))
    await call(toolset, "forget", status=status)
    texts = list("abcde")
    assert await asyncio.gather(*(call(toolset, "echo", text=text) for text in texts)) == texts
    assert server.seen("call") == ["forget"] + ["echo"] * 5
    assert len(server.seen("list")) == 2


@pytest.mark.parametrize("flags", [[], ["--legacy"]])
async def test_a_server_that_went_away_is_used_again_once_it_is_back(server, connect, flags):
    toolset = connect(await server.http(*flags))
    await call(toolset, "add_tool", name="before_the_restart")
    await server.stop()
    with pytest.raises(ToolError, match=r"did not run.*`scripted` is unavailable"):
        await call(toolset, "echo")

    await server.http(*flags)
    await until(lambda: toolset.status()["status"] == "ready")
    assert await call(toolset, "echo", text="back") == "back"
    assert "before_the_restart" not in [tool.name for tool in await toolset.list_tools()]


async def test_a_connection_is_used_again_after_an_answer_in_events(server, connect):
    toolset = connect(await server.http("--legacy"))
    ports = [await call(toolset, "port") for _ in range(20)]
    assert len(set(ports)) < 10


async def test_headers_are_sent_and_refusals_explained_without_secrets(server, connect, caplog):
    caplog.set_level(logging.INFO)
    url = (await server.http("--token=right-token"))["url"]
    right = {"Authorization": "Bearer right-token"}
    assert await call(connect({"url": url, "headers": right}), "echo", text="in") == "in"

    for entry, cause in [
        ({"url": f"{url}?key=s3cret", "headers": {"Authorization": "Bearer s3cret"}}, "HTTP 401"),
        ({"url": f"{url}/s3cret", "headers": right}, "HTTP 404: the path of `url`"),
        ({"url": url, "headers": {"Authorization": "Bearer s3cret\n"}}, "header"),
        ({"url": f"http://me:s3cret@127.0.0.1:{free_port()}/mcp"}, "connect"),
    ]:
        toolset = connect(entry)
        with pytest.raises(ToolsetUnavailable) as raised:
            await toolset.list_tools()
        status = toolset.status()
        assert (status["status"], status["transport"], status["tools"]) == ("down", "http", 0)
        assert cause in status["error"]
        assert "s3cret" not in f"{raised.value} {status} {caplog.text}"


async def test_a_bad_answer_fails_its_own_call_and_no_other(server, connect):
    toolset = connect(await server.http())
    bystander = asyncio.create_task(call(toolset, "sleep"))
    await until(lambda: server.seen("call"))
    noise = "data: " + json.dumps({"jsonrpc": "2.0", "method": "notifications/noise"}) + "\n\n"
    endless = {"text": "x" * 1_000_000, "times": 1_000_000}
    for fault, cause in [
        ({"media_type": "application/json", **endless}, "over 16 MB"),
        ({"media_type": "text/event-stream", **endless}, "over 16 MB"),
        ({"media_type": "text/event-stream", "text": noise * 1000}, "ended without a response"),
        ({"media_type": "application/json", "text": "{"}, "malformed answer"),
        ({"media_type": "text/html", "text": "<p>Log in"}, "content type"),
        ({"media_type": "text/html", "text": "<p>Bad gateway", "status": 502}, "HTTP 502"),
    ]:
        await call(toolset, "spoil", **fault)
        with pytest.raises(ToolError, match=cause):
            await call(toolset, "echo")
    assert "echo" not in server.seen("call")
    assert not bystander.done()
    bystander.cancel()
    await asyncio.wait([bystander])


async def test_a_flood_of_requests_from_the_server_does_not_pile_up(server, connect):
    toolset = connect(await server.http())
    ping = "data: " + json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}) + "\n\n"
    await call(toolset, "spoil", media_type="text/event-stream", text=ping * 100, times=10_000)
    flooded = asyncio.create_task(call(toolset, "echo"))
    await asyncio.wait([flooded], timeout=1)
    assert len(asyncio.all_tasks()) < 100
    flooded.cancel()
    await asyncio.wait([flooded])
    assert await call(toolset, "echo", text="calm") == "calm"


async def test_closing_does_not_wait_for_a_hung_server(pool, server, connect):
    toolset = connect(await server.http("--legacy"))
    running = asyncio.create_task(call(toolset, "block"))
    await until(lambda: server.seen("call"))
    await asyncio.wait_for(pool.aclose(), 20)
    with pytest.raises(ToolError, match="gateway closed the connection"):
        await running
