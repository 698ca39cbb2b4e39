"""Mistakes that gateways are known for, where only a whole gateway can show their absence."""

import asyncio
import json

import pytest

from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually, function, openai_env, user
from tests.support.mcp_server import ScriptedServer
from tests.support.process import serving
from tests.support.upstream import KEY, Call, Failure, Reply
from tests.support.wires import WIRES, config_for

NO_NETWORK = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print("Network use:", event, arguments, file=sys.stderr, flush=True)
        raise OSError("There is no network in this test.")

sys.addaudithook(refuse)
sys.modules["uvloop"] = None  # Its connections would not pass the hook.
print("The network is off.", file=sys.stderr, flush=True)
"""


async def test_reasoning_chunks_carry_no_finish_reason(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("It is noon.", reasoning="Let me see."))
    lines = (await gateway.post(stream=True)).text.splitlines()
    choices = [json.loads(line[6:])["choices"][0] for line in lines if line.startswith("data: {")]
    assert any(choice["delta"].get("reasoning_content") for choice in choices)
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(choices) - 1) + ["stop"]


async def test_the_token_limit_is_named_for_the_model_and_not_its_alias(start, upstream):
    profiles = {"plain": {"model": "gpt-5"}, "o3-lookalike": {"model": "gpt-4o"}}
    gateway = await start({"profiles": profiles}, openai_env(upstream))
    upstream.default = Reply("Fine.")
    await gateway.chat("plain", max_tokens=50, temperature=0.2)
    assert (upstream.last["max_completion_tokens"], "temperature" in upstream.last) == (50, False)
    await gateway.chat("o3-lookalike", temperature=0.2)
    assert upstream.last["temperature"] == 0.2


@pytest.mark.parametrize("rules", ["deepseek", "lenient"])
async def test_thinking_stays_on_when_a_past_call_has_no_reasoning(start, rules):
    call = {"id": "c1", "type": "function", "function": {"name": "now", "arguments": ""}}
    history = [
        *user("Time?"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Noon"},
    ]
    async with FakeOpenAI(rules) as fake:
        provider = {"base_url": fake.base_url, "api_key": KEY}
        gateway = await start({"providers": {"deepseek": provider}})
        fake.script(Reply("Noon."))
        await gateway.chat(messages=history, tools=[function("now")], reasoning_effort="high")
    assert fake.last["reasoning_effort"] == "high"
    assert fake.last.get("thinking") != {"type": "disabled"}


async def test_a_reload_does_not_cut_a_slow_answer_from_a_provider_that_it_removes(start, upstream):
    gateway = await start(config_for("openai", upstream))
    words = " ".join(map(str, range(30)))
    upstream.script(Reply(words, pace=0.03))
    answer = asyncio.create_task(gateway.chat("it", stream=True))
    await eventually(lambda: gateway.events_of("agent.message.chunk"))
    gateway.write_config({"profiles": {"other": {"runner": "mock"}}})
    await gateway.engine.rebuild()
    assert (await gateway.post("it")).status_code == 404
    assert (await answer).choices[0].message.content == words


async def test_two_servers_with_one_tool_name_keep_their_own_calls_and_approvals(
    start, upstream, tmp_path
):
    free, guarded = ScriptedServer(tmp_path, "free"), ScriptedServer(tmp_path, "guarded")
    profile = {"model": "gpt-4o", "tools": ["free.echo", "guarded.echo"], "approve": ["guarded.*"]}
    servers = {"free": free.stdio(), "guarded": guarded.stdio()}
    gateway = await start(
        {"mcp_servers": servers, "profiles": {"it": profile}}, openai_env(upstream)
    )

    def call_on(server):
        def step(body):
            names = [tool["function"]["name"] for tool in body["tools"]]
            return Reply(calls=[Call(name) for name in names if name.startswith(server)])

        return step

    upstream.script(call_on("free"), call_on("guarded"), Reply("Done."))
    answer = asyncio.create_task(gateway.chat("it"))
    (waiting,) = await eventually(lambda: gateway.events_of("agent.input.request"), 60)
    assert (free.seen("call"), guarded.seen("call")) == (["echo"], [])
    await gateway.http.post(f"/approvals/{waiting['approval_id']}", json={"decision": "approve"})
    assert (await answer).choices[0].message.content == "Done."
    assert (free.seen("call"), guarded.seen("call")) == (["echo"], ["echo"])
    assert len(free.seen("list")) == len(guarded.seen("list")) == 1


async def test_the_server_starts_without_a_network(tmp_path):
    env = {"PYTHONPATH": str(tmp_path), "OPENAI_API_KEY": KEY, "AP_DEMO": "true"}
    env["OPENAI_BASE_URL"] = "http://127.0.0.1:9/v1"
    async with serving(tmp_path, env=env, files={"sitecustomize.py": NO_NETWORK}) as gateway:
        assert (await gateway.post("demo")).status_code == 200
        assert "The network is off." in gateway.log
        assert "Network use" not in gateway.log


async def test_an_unknown_price_is_absent_and_not_zero(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("Fine."))
    await gateway.chat("gpt-not-in-any-catalogue")
    (run,) = (await gateway.http.get("/runs")).json()["data"]
    assert run["output_tokens"] == 5
    assert run.get("cost_usd") is None
    assert "cost_usd" not in gateway.events_of("agent.message.complete")[0]
    assert not await gateway.samples("agentpier_cost_usd_total")


async def test_no_key_or_request_header_reaches_an_answer_or_any_record(tmp_path):
    secrets = [KEY, "made-up-admin-key-0123456789", "made-up-cookie"]
    env = {"AP_API_KEY": secrets[1], "AP_LOG_LEVEL": "debug"}
    async with WIRES["google"][0]() as fake:
        config = config_for("google", fake) | {"history": {"content": True}}
        async with serving(tmp_path, config, env) as gateway, gateway.subscribe() as events:
            fake.script(Reply("Fine."), *(Failure(s, f"Bad: {KEY}") for s in (400, 401, 500)))
            headers = {"cookie": secrets[2], "x-custom": secrets[2]}
            seen = [await gateway.post("it", headers=headers) for _ in range(4)]
            assert [response.status_code for response in seen] == [200, 400, 502, 500]
            runs = [f"/runs/{response.headers['x-agentpier-run-id']}" for response in seen]
            seen += [await gateway.http.get(path) for path in [*runs, "/metrics", "/runtime"]]
            await eventually(lambda: str(events).count("agent.conversation.end") == 4)
            gateway.process.terminate()
            await gateway.exited()
    shown = str([events, gateway.log, gateway.output, [(r.headers, r.text) for r in seen]])
    assert not [secret for secret in secrets if secret in shown + str(fake.paths)]
    assert secrets[2] not in str(fake.headers)
