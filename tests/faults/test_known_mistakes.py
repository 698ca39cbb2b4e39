"""Mistakes that gateways are known for, where only a whole gateway can show their absence."""

import asyncio
import gc
import json

import pytest

from agentpier.core.run import Run
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually, function, openai_env, user
from tests.support.kitchen import results, start_kitchen, started
from tests.support.mcp_server import ScriptedServer
from tests.support.process import serving
from tests.support.upstream import KEY, Call, Failure, Raw, Reply, sse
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


def frames_of(response):
    lines = response.text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


async def test_reasoning_chunks_carry_no_finish_reason(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("It is noon.", reasoning="Let me see."))
    choices = [frame["choices"][0] for frame in frames_of(await gateway.post(stream=True))]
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


async def test_an_anthropic_error_after_some_text_is_a_frame_and_no_other_answer_follows(
    start, upstream
):
    begun = {"id": "msg_1", "model": "m", "content": [], "usage": {"input_tokens": 3}}
    events = {
        "message_start": {"message": begun},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": {"type": "text_delta", "text": "Half"}},
        "error": {"error": {"type": "overloaded_error", "message": "Overloaded"}},
    }
    async with WIRES["anthropic"][0]() as fake:
        config = config_for("anthropic", fake)
        config["profiles"]["it"]["fallbacks"] = ["openai/gpt-4o"]
        gateway = await start(config, openai_env(upstream))
        fake.script(Raw(b"".join(sse({"type": k, **v}, k) for k, v in events.items())))
        *chunks, last = frames_of(await gateway.post("it", stream=True))
    assert "".join(c["choices"][0]["delta"].get("content") or "" for c in chunks) == "Half"
    assert "Overloaded" in last["error"]["message"]
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    assert (len(fake.requests), upstream.requests) == (1, [])
    assert gateway.events_of("agent.conversation.end")[0]["outcome"] == "error"


async def test_a_call_in_a_stream_that_just_ends_is_not_run(start, upstream):
    gateway = await start_kitchen(start, upstream)
    upstream.default = Reply("Well.", calls=[Call("write", '{"path":"a"}')], cut_after=4)
    assert frames_of(await gateway.post("helper", stream=True))[-1]["error"]
    assert started(gateway) == []


async def test_pings_fill_a_silence_after_the_first_words_and_during_a_tool(start, upstream):
    gateway = await start_kitchen(start, upstream, env={"AP_PING_INTERVAL": "0.05"})
    upstream.script(
        Reply("Napping.", calls=[Call("nap", {"seconds": 0.5})]), Reply("Wide awake.", pace=0.3)
    )
    text = (await gateway.post("helper", stream=True)).text
    assert ": ping" in text[text.index("Napping.") : text.index("Wide")]
    assert ": ping" in text[text.index("Wide") : text.index(" awake.")]


async def test_a_loop_goes_on_from_one_tool_to_the_next_under_a_required_choice(start, upstream):
    gateway = await start_kitchen(start, upstream)
    steps = [Call("add", {"a": 1, "b": 2}), Call("write", {"path": "3"})]
    upstream.script(*(Reply(calls=[call]) for call in steps), Reply("Done."))
    answer = await gateway.chat("helper", stream=True, tool_choice="required")
    assert [name for name, _ in started(gateway)] == ["add", "write"]
    assert [body.get("tool_choice") == "required" for body in upstream.requests] == [1, 0, 0]
    assert (answer.choices[0].message.tool_calls, answer.usage.total_tokens) == (None, 45)


async def test_long_tool_names_that_differ_only_at_the_end_reach_their_own_tools(start, upstream):
    names = [f"{'long_' * 14}{end}" for end in "ab"] + ["dotted.name"]
    code = "import agentpier\n" + "".join(
        f"@agentpier.tool(name={name!r})\ndef f{n}() -> str:\n    return {name!r}\n"
        for n, name in enumerate(names)
    )
    gateway = await start_kitchen(start, upstream, files={"kit.py": code})
    upstream.script(
        lambda body: Reply(calls=[Call(tool["function"]["name"]) for tool in body["tools"]]),
        Reply("Done."),
    )
    await gateway.chat("helper")
    assert sorted(results(upstream.last)) == sorted(names)


async def test_served_model_names_become_labels_only_up_to_a_cap(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.default = Reply("Fine.")

    async def series_after(numbers):
        for n in numbers:
            assert (await gateway.post(f"openai/made-up-{n}", user=f"user-{n}")).is_success
        return len(await gateway.samples("agentpier_runs_total", zeros=True))

    assert 1 < await series_after(range(300)) == await series_after(range(300, 320))


async def test_streams_and_failures_with_large_prompts_leave_no_run_or_task(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.default = lambda body: Reply("Fine.") if body.get("stream") else Failure(400)

    async def held_after(rounds):
        for _ in range(rounds):
            await asyncio.gather(gateway.post(stream=True), gateway.post(prompt="word " * 20_000))
        await gateway.http.get("/usage")
        gc.collect()
        return sum(type(thing) is Run for thing in gc.get_objects()), len(asyncio.all_tasks())

    (runs, tasks), (later_runs, later_tasks) = await held_after(5), await held_after(50)
    assert later_runs <= runs + 2
    assert later_tasks <= tasks + 4
