"""MCP servers that fail while a run needs them."""

from tests.support.clock import LIMIT, skipping
from tests.support.gateway import eventually, openai_env
from tests.support.mcp_client import process_state, shell
from tests.support.mcp_server import ScriptedServer
from tests.support.upstream import Call, Reply


def config(server, **profile):
    helper = {"model": "gpt-4o", "tools": ["kit.*"], **profile}
    return {"mcp_servers": {"kit": server}, "profiles": {"helper": helper}}


def repeat_the_result(body):
    return Reply(body["messages"][-1]["content"])


async def result_of(gateway, upstream, call):
    upstream.script(Reply(calls=[call]), repeat_the_result)
    return (await gateway.chat("helper", stream=True)).choices[0].message.content


async def test_a_crash_is_told_to_the_model_and_the_next_run_has_a_new_server(
    start, upstream, tmp_path
):
    server = ScriptedServer(tmp_path)
    gateway = await start(config(server.stdio()), openai_env(upstream))
    told = await result_of(gateway, upstream, Call("crash"))
    assert told in gateway.events_of("agent.tool.end")[0]["error"]
    await eventually(lambda: len(server.seen("start")) == 2, timeout=60)
    assert await result_of(gateway, upstream, Call("echo", {"text": "Back."})) == "Back."
    assert server.seen("call") == ["crash", "echo"]
    assert process_state(server.seen("start")[0]) == ""


async def test_a_call_that_hangs_is_cancelled_and_the_run_goes_on(start, upstream, tmp_path):
    server = ScriptedServer(tmp_path)
    gateway = await start(config(server.stdio(), tool_timeout=LIMIT), openai_env(upstream))

    async def result_of_late(call):
        asking = result_of(gateway, upstream, call)
        return await skipping(asking, once=lambda: call.name in server.seen("call"))

    assert f"{LIMIT} s" in await result_of_late(Call("sleep"))
    await eventually(lambda: server.seen("cancel"))
    assert f"{LIMIT} s" in await result_of_late(Call("block", {"seconds": 2}))


async def test_a_toolset_that_is_down_fails_only_the_runs_that_need_it(start, upstream):
    gateway = await start(config(shell("exit 1")), openai_env(upstream))
    for stream in (False, True):
        refusal = await gateway.post("helper", stream=stream)
        assert refusal.status_code == 503
        assert refusal.json()["error"]["code"] == "toolset_unavailable"
    assert not upstream.requests
    upstream.script(Reply("No tools needed."))
    assert (await gateway.chat("gpt-4o")).choices[0].message.content == "No tools needed."
    assert (await gateway.http.get("/readyz")).status_code == 200
