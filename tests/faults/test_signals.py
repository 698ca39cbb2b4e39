"""A real `agentpier serve` that is told to stop, or to reload."""

import asyncio
import signal

import openai
import pytest

from tests.support.gateway import eventually, openai_env, user
from tests.support.mcp_client import process_state
from tests.support.mcp_server import ScriptedServer
from tests.support.process import serving
from tests.support.sockets import chat_request, connect, head
from tests.support.upstream import Call, Reply

ENDLESS = Reply("word " * 5000, pace=0.05)
STUCK_TOOL = "import time, agentpier\n@agentpier.tool\ndef stuck(): time.sleep(600)"


async def stream(gateway, model="gpt-4o"):
    return await gateway.openai.chat.completions.create(
        model=model, messages=user("Hi"), stream=True
    )


async def text_of(chunks):
    return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


async def draining(gateway):
    async def is_draining():
        response = await gateway.http.get("/readyz")
        return (response.status_code, response.json()) == (503, {"status": "draining"})

    await eventually(is_draining)


@pytest.mark.long
async def test_sigterm_lets_short_runs_finish_and_ends_the_rest(tmp_path, upstream):
    server = ScriptedServer(tmp_path)
    config = {
        "mcp_servers": {"kit": server.stdio("--stubborn")},
        "profiles": {"helper": {"model": "gpt-4o", "tools": ["kit.sleep"]}},
    }
    env = openai_env(upstream) | {"AP_DRAIN_SECONDS": "5"}
    async with serving(tmp_path / "a", config, env) as gateway, gateway.subscribe() as events:
        held = Reply("a b c d e", hold_after=3, after=asyncio.Event())
        upstream.script(Reply(calls=[Call("sleep")]), ENDLESS, held)
        in_a_tool = asyncio.create_task(gateway.post("helper"))
        await eventually(lambda: server.seen("call"), timeout=60)
        long, short = await stream(gateway), await stream(gateway)

        gateway.process.terminate()
        await draining(gateway)
        held.after.set()
        refusal = await gateway.post("gpt-4o")
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
        assert (await gateway.http.get("/healthz")).status_code == 200
        assert await text_of(short) == "a b c d e"
        with pytest.raises(openai.APIError, match="shutting down"):
            await text_of(long)
        assert (await in_a_tool).status_code == 424, "a 503 would invite a second tool call"

        assert await gateway.exited() == 0
        assert [process_state(pid) for pid in server.seen("start")] == [""]
        assert [e["type"] for e in events].count("agent.conversation.end") == 3
        assert "Traceback" not in gateway.log

    async with serving(tmp_path / "a", {}, env) as gateway:
        runs = (await gateway.http.get("/runs")).json()["data"]
        assert sorted(run["outcome"] for run in runs) == ["cancelled", "cancelled", "success"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_a_second_signal_ends_the_wait(tmp_path, upstream, stop):
    env = openai_env(upstream) | {"AP_DRAIN_SECONDS": "600"}
    async with serving(tmp_path, env=env) as gateway:
        upstream.script(ENDLESS)
        chunks = await stream(gateway)
        gateway.process.send_signal(stop)
        await draining(gateway)
        gateway.process.send_signal(stop)
        with pytest.raises(openai.APIError, match="shutting down"):
            await text_of(chunks)
        assert await gateway.exited() == 0
        assert "Traceback" not in gateway.log


async def test_neither_stalled_clients_nor_a_stuck_tool_hold_up_the_exit(tmp_path, upstream):
    profile = {"model": "gpt-4o", "tools": ["slow.*"]}
    config = {"python_tools": ["slow.py"], "profiles": {"helper": profile}}
    env = openai_env(upstream) | {"AP_DRAIN_SECONDS": "0"}
    upstream.script(Reply(calls=[Call("stuck")]), Reply(" ".join(["x" * 100_000] * 200)))
    async with (
        serving(tmp_path, config, env, {"slow.py": STUCK_TOOL}) as gateway,
        gateway.subscribe(types="agent.tool.start") as tools,
        connect(gateway.url, head("/events", "GET")),
        connect(gateway.url, b"POST /v1"),
        connect(gateway.url, head(content_length=100)),
        connect(gateway.url, chat_request("helper")),
    ):
        await eventually(lambda: tools)
        async with connect(gateway.url, chat_request("gpt-4o", stream=True)) as reader:
            await reader.read(until=b"xxx")
            gateway.process.terminate()
            async with asyncio.timeout(20):
                assert await gateway.exited() == 0
        assert "Traceback" not in gateway.log


async def test_sighup_rebuilds_and_a_running_stream_goes_on(tmp_path, upstream):
    async with serving(tmp_path, env=openai_env(upstream)) as gateway:
        upstream.script(Reply("a b c d e", pace=0.1))
        async with gateway.subscribe(types="runtime.state") as states:
            chunks = await stream(gateway)
            gateway.process.send_signal(signal.SIGHUP)
            await eventually(lambda: len(states) == 2)
        assert [state["status"] for state in states] == ["loading", "ready"]
        assert await text_of(chunks) == "a b c d e"
