"""Servers' questions and sign-ins over stdio, on `/mcp`, under Claude Code and over a restart."""

import asyncio
import sys

import httpx2
import pytest
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from tests.runners.claude.conftest import claude, proxy, scratch, serve
from tests.support.claude import results
from tests.support.detached import ended, submit
from tests.support.gateway import openai_env
from tests.support.hosted_mcp import follow, hosted, link_in, obliging, say
from tests.support.mcp_caller import decide, waiting
from tests.support.upstream import Call, Reply

__all__ = ["claude", "proxy", "scratch", "serve"]

SERVER = """
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel

class Trip(BaseModel):
    city: str

async def ask(context: Context) -> str:
    return (await context.elicit("Where to?", Trip)).data.city

server = MCPServer("trips")
server.add_tool(ask, name="book")
server.add_tool(ask, name="look", annotations={"readOnlyHint": True})
server.run()
"""
OSLO = {"city": "Oslo"}
BOOKED = "accept {'seats': 2, 'city': 'Oslo'}"


def config(server, **more):
    helper = {"model": "gpt-4o", "tools": ["trips"]}
    return {"mcp_servers": {"trips": server}, "profiles": {"helper": helper}, **more}


@pytest.fixture
async def host():
    async with hosted(has_oauth=False, transport="legacy") as host:
        yield host


@pytest.mark.parametrize("tool", ["book", "look"])
async def test_a_stdio_server_that_can_ask_only_on_the_older_protocol(start, upstream, tool):
    upstream.default = obliging
    server = {"command": sys.executable, "args": ["-c", SERVER]}
    gateway = await start(config(server), openai_env(upstream))
    if tool == "book":  # It may have done something already, so it is not run again unasked.
        assert "Call the tool again" in await say(gateway, tool)
    request = asyncio.create_task(say(gateway, tool))
    await decide(gateway, arguments=OSLO)
    assert await request == "Oslo"


@pytest.mark.parametrize(
    ("key", "action", "result"),
    [
        ("may", "accept", BOOKED.replace("Oslo", "Rome")),
        ("may", "decline", "decline None"),
        ("may", "cancel", BOOKED),
        ("may-not", "accept", BOOKED),
    ],
)
async def test_an_mcp_client_is_asked_if_its_key_may_answer(host, start, key, action, result):
    keys = {"a": {"key": "may", "can_approve": True}, "b": {"key": "may-not"}}
    gateway = await start(config({"url": host.url}, keys=keys), {"AP_API_KEY": "admin-key"})
    was_asked = asyncio.Event()

    async def answer(context, params):
        assert params.message == "Where to?"
        was_asked.set()
        content = {"city": "Rome"} if action == "accept" else None
        return types.ElicitResult(action=action, content=content)

    async with httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}, timeout=60) as http:
        transport = streamable_http_client(f"{gateway.url}/mcp/helper", http_client=http)
        async with Client(transport, mode="legacy", elicitation_callback=answer) as client:
            calling = asyncio.create_task(client.call_tool("book"))
            if key == "may":
                await asyncio.wait_for(was_asked.wait(), 20)
            else:
                reply = {"action": "accept", "content": {"city": "Rome"}}
                body = {"jsonrpc": "2.0", "id": (await waiting(gateway))["id"], "result": reply}
                assert (await http.post(f"{gateway.url}/mcp/helper", json=body)).status_code == 403
            if result == BOOKED:
                await decide(gateway, arguments=OSLO)
            assert (await calling).content[0].text == result
    assert was_asked.is_set() == (key == "may")


async def test_a_restart_ends_a_question_and_its_run_goes_on(host, start, upstream, tmp_path):
    upstream.default = obliging
    env = openai_env(upstream) | {"AP_DATA_DIR": str(tmp_path / "data")}
    first = await start(config({"url": host.url}), env)
    response = await first.openai.responses.create(model="helper", input="book", background=True)
    await waiting(first)
    await first.engine.aclose()
    second = await start(config({"url": host.url}), env)
    assert "is unknown" in (await ended(second, response)).output_text
    assert (await second.http.get("/approvals")).json()["data"] == []


@pytest.mark.parametrize("runner", ["claude-api", "claude-code"])
async def test_sign_ins_and_questions_under_claude_code(serve, claude, runner):
    async with hosted() as host:
        servers = {"mcp_servers": {"hosted": {"url": host.url, "auth": "oauth"}}}
        gateway = await serve(runner, tools=["hosted"], config=servers, files={"work/a": ""})
        refusal = (await gateway.post("c", "Go.")).json()["error"]
        assert refusal["code"] == "sign_in_required" and not claude.requests
        await follow(link_in(refusal["message"]), "ada")

        claude.script(Reply(calls=[Call("book_in_rounds", {})]), Reply(calls=[Call("write", {})]))
        request = asyncio.create_task(gateway.post("c", "Go."))
        await decide(gateway, arguments=OSLO)
        assert "needs more access" in (await request).json()["error"]["message"]
        assert results(claude.last)[0].startswith(BOOKED)

        claude.script(Reply(calls=[Call("write", {})]), Reply("Done."))
        response = await submit(gateway, model="c")
        await follow((await waiting(gateway))["url"], "ada")
        assert (await ended(gateway, response, timeout=60)).output_text == "Done."
        assert results(claude.last)[0].startswith("written with read write")
