"""Instructions, resources, questions, the old transport and optional servers, through a gateway."""

import asyncio
import json
import socket
from contextlib import AsyncExitStack

import pytest
from mcp import types

from agentpier.core.request import Caller
from agentpier.tools.mcp.elicitation import OpenCalls
from agentpier.tools.questions import Reaction
from agentpier.tools.toolset import ToolContext
from tests.support.clock import LIMIT, skip
from tests.support.gateway import eventually, openai_env
from tests.support.hosted_mcp import FORM, follow, hosted, link_in, obliging, say


@pytest.fixture
async def host():
    async with AsyncExitStack() as stack:
        yield lambda **options: stack.enter_async_context(hosted(**{"has_oauth": False} | options))


@pytest.fixture
def gateway_with(host, start, upstream):
    def gateway_with(server, more=None, **profile):
        upstream.default = obliging
        helper = {"model": "gpt-4o", "tools": ["hosted", "clock"], **profile}
        config = {"mcp_servers": {"hosted": server}, "profiles": {"helper": helper}}
        return start(config | (more or {}), openai_env(upstream))

    return gateway_with


async def question(gateway):
    async def waiting():
        return (await gateway.http.get("/approvals")).json()["data"]

    (asked,) = await eventually(waiting)
    return asked


async def answer(gateway, asked, decision="approve", **fields):
    body = {"decision": decision, **fields}
    return (await gateway.http.post(f"/approvals/{asked['id']}", json=body)).status_code


async def test_instructions_and_resources_reach_the_model(host, gateway_with, upstream):
    gateway = await gateway_with({"url": (await host(resources=True)).url}, system_prompt="Hi.")
    listed = json.loads(await say(gateway, "list_resources"))
    assert listed["resources"][0]["uri"] == "notes://today"
    assert listed["templates"][0]["uri_template"] == "notes://day/{day}"
    assert "Nothing on mon." in await say(gateway, 'read_resource {"uri": "notes://day/mon"}')
    assert (await say(gateway, 'read_resource {"uri": "notes://no"}')).startswith("Error")
    prompt = upstream.last["messages"][0]["content"]
    assert prompt == "Hi.\n\nInstructions for the tools of `hosted`:\nSay please."


async def test_each_key_sends_its_own_headers(host, gateway_with, upstream):
    server = {"url": (await host()).url, "headers": {"X-Who": "anyone"}}
    keys = {"keys": {"a": {"key": "key-a"}, "b": {"key": "key-b"}}}
    gateway = await gateway_with(server | {"headers_by_key": {"a": {"x-who": "ada"}}}, keys)
    assert await say(gateway, 'header {"name": "x-who"}', "key-a") == "ada"
    assert await say(gateway, 'header {"name": "x-who"}', "key-b") == "anyone"
    assert "read_resource" not in str(upstream.last["tools"])


@pytest.mark.parametrize(
    ("transport", "kind", "tool"),
    [("http", "sse", "book_in_rounds"), ("legacy", None, "book"), ("sse", None, "book")],
)
async def test_a_question_waits_for_a_person(host, gateway_with, transport, kind, tool):
    gateway = await gateway_with({"url": (await host(transport=transport)).url, "type": kind})
    request = asyncio.create_task(say(gateway, tool))
    asked = await question(gateway)
    assert (asked["message"], asked["parameters"]) == ("Where to?", FORM)
    assert (asked["tool"], asked["arguments"]) == (f"hosted.{tool}", {"seats": 2})
    assert await answer(gateway, asked) == 400
    assert await answer(gateway, asked, arguments={"city": "Oslo"}) == 200
    assert await request == "accept {'seats': 2, 'city': 'Oslo'}"

    request = asyncio.create_task(say(gateway, tool))
    await answer(gateway, await question(gateway), "deny")
    assert await request == "decline None"


async def test_a_visit_to_a_page_and_a_question_that_outlasts_the_tools_time(host, gateway_with):
    server = {"url": (await host(transport="legacy")).url}
    gateway = await gateway_with(server, tool_timeout=LIMIT, approval_timeout=2 * LIMIT)
    request = asyncio.create_task(say(gateway, "pay"))
    asked = await question(gateway)
    assert asked["url"] == "https://example.com/pay"
    await answer(gateway, asked)
    assert await request == "paid"
    request = asyncio.create_task(say(gateway, "book"))
    await question(gateway)
    skip(2 * LIMIT)
    assert await request == "cancel None"


async def test_a_question_that_could_be_anothers_reaches_nobody():
    calls, asked, over = OpenCalls(), [], asyncio.Event()

    async def call(key):
        async def ask(question):
            asked.append(key)
            return Reaction("accept")

        with calls.add(ToolContext("run", Caller(key), ask=ask)):
            await over.wait()

    params = types.ElicitRequestFormParams(message="?", requested_schema=FORM)
    async with asyncio.TaskGroup() as group:
        for key, action in [("a", "accept"), ("b", "cancel")]:
            group.create_task(call(key))
            await asyncio.sleep(0)
            assert (await calls.elicit(None, params)).action == action
        over.set()
    assert asked == ["a"]


async def test_a_run_goes_on_without_an_optional_server_and_says_so(gateway_with, upstream):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"
        gateway = await gateway_with({"url": url, "optional": True})
        response = await gateway.post("helper", "now", stream=True)
    assert response.headers["x-agentpier-skipped-toolsets"] == "hosted"
    assert "`hosted` cannot be used now" in upstream.last["messages"][0]["content"]
    (event,) = gateway.events_of("agent.toolset.skipped")
    assert (event["toolset"], event["code"]) == ("hosted", "toolset_unavailable")


async def test_an_optional_server_joins_in_after_a_sign_in(host, gateway_with, upstream):
    url = (await host(has_oauth=True, transport="sse")).url
    gateway = await gateway_with({"url": url, "type": "sse", "auth": "oauth", "optional": True})
    assert "weekday" in await say(gateway, "now")
    link = link_in(gateway.events_of("agent.toolset.skipped")[0]["message"])
    assert link not in str(upstream.requests)
    await follow(link, "ada")
    assert await say(gateway, "whoami") == "ada"
