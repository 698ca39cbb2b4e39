import asyncio
import os
import sys

import httpx
import pytest
from fastapi import FastAPI

import agentpier
from agentpier import EventBus, MockRunner, create_app, create_runner, tool
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Finish, TextDelta
from tests.support.clock import LIMIT, skipping
from tests.support.gateway import eventually, openai_env, user
from tests.support.upstream import Call, Reply

DOUBLE = [{"name": "double", "arguments": {"n": 21}}]


@tool
def double(n: int) -> int:
    return 2 * n


def test_the_exports():
    assert {"create_app", "create_runner", "tool", "MockRunner"} <= set(agentpier.__all__)
    assert all(
        getattr(agentpier, name).__name__ == name for name in {*agentpier.__all__} - {"Write"}
    )
    assert not hasattr(agentpier, "Engine")


def test_with_nothing_there_is_an_error_and_never_a_silent_mock():
    with pytest.raises(agentpier.NoProviders, match="ANTHROPIC_API_KEY"):
        create_runner()
    assert create_runner(fallback_to_mock=True).source == "mock-fallback"


async def test_a_run_gives_text_turns_tokens_and_cost(upstream, monkeypatch):
    for name, value in openai_env(upstream).items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    runner, source, reason = create_runner(model_id="gpt-4o")
    assert source == "env-openai" and "OPENAI_API_KEY" in reason
    upstream.script(Reply("Hello"))
    async with runner:
        result = await runner.run("Hi", temperature=0)
    assert (result.text, result.turns, result.finish_reason) == ("Hello", 1, "stop")
    assert (result.input_tokens, result.cost_usd) == (10, pytest.approx(7.5e-5))
    assert upstream.last["temperature"] == 0 and dict(os.environ) == before


def test_one_runner_serves_one_event_loop_after_another():
    runner = create_runner(runner=MockRunner().add_response("*", "Yes")).runner
    assert [asyncio.run(runner.run("Hi")).text for _ in range(2)] == ["Yes", "Yes"]


async def test_the_mock_matches_triggers_and_calls_real_tools():
    mock, bus, seen = MockRunner(), EventBus(), []
    mock.add_response("*", "Pardon?").add_response("twice", "It is {results}.", tool_calls=DOUBLE)
    bus.subscribe(seen.append)
    async with create_runner(runner=mock, event_bus=bus).runner as runner:
        runner.add_tools(double)
        events = [event async for event in runner.stream("What is TWICE 21?")]
        assert (await runner.run("Else", model="gpt-4o")).text == "Pardon?"
    assert "".join(e.delta for e in events if e.type == "agent.message.chunk") == "It is 42."
    assert events[-1].type == "agent.conversation.end" and all(event in seen for event in events)
    assert [call.prompt for call in mock.call_history] == ["What is TWICE 21?", "Else"]


async def test_a_mock_without_a_match_fails():
    async with create_runner(runner=MockRunner()).runner as runner:
        with pytest.raises(agentpier.AgentpierError, match="add_response"):
            await runner.run("Hi")


async def test_contributions_keep_their_order_and_can_be_taken_back(tmp_path):
    (tmp_path / "agentpier.yaml").write_text("workspace: notes")
    mock = MockRunner().add_response("*", "ok")

    async def who(context):
        return f"For {context.conversation_id}."

    async def offered():
        await runner.run("Hi", conversation_id="c1")
        request = mock.call_history[-1].request
        plan = await runner.engine.runtime.plan("auto")
        return request.messages[0].text, [
            *(await plan.tools.tool_list()).items
        ] if plan.tools else []

    async with create_runner(runner=mock).runner as runner:
        views = []
        removers = [
            runner.add_prompt("First."),
            runner.add_prompt(who),
            runner.add_tool_factory(lambda files: views.append(files) or [double]),
            runner.add_skill("poems", "Verse", "Rhyme."),
            runner.add_mcp_server("time", command="false"),
            runner.add_mcp_server("time", command=sys.executable, args=["-m", "mcp_server_time"]),
        ]
        prompt, tools = await offered()
        assert prompt.startswith("First.\n\nFor c1.\n\n") and prompt.endswith("- poems: Verse")
        assert {"double", "load_skill", "get_current_time"} <= set(tools)
        assert views[0].resolve("a") == (tmp_path / "notes" / "a").resolve()
        for remove in removers[1:]:
            remove()
        assert await offered() == ("First.", [])


@pytest.mark.parametrize(
    ("limit", "delay", "kind", "code"),
    [
        ("max_turns: 1", 0, agentpier.MaxTurnsExceeded, "max_turns_exceeded"),
        ("token_budget: 1", 0, agentpier.TokenBudgetExceeded, "token_budget_exceeded"),
        ("turn_timeout: 0.05", 30, agentpier.TurnTimeout, "turn_timeout"),
    ],
)
async def test_each_guard_has_its_own_exception(tmp_path, limit, delay, kind, code):
    (tmp_path / "agentpier.yaml").write_text(f"profiles: {{p: {{tools: [clock], {limit}}}}}")
    mock = MockRunner().add_response("*", tool_calls=[{"name": "now"}], delay=delay)
    async with create_runner(runner=mock, model_id="p").runner as runner:
        with pytest.raises(kind) as raised:
            await runner.run("Hi")
    assert raised.value.code == code
    assert isinstance(raised.value.__cause__, TimeoutError) == bool(delay)


async def test_cancelling_the_task_or_the_run_aborts_it():
    async with create_runner(runner=MockRunner().add_response("*", delay=30)).runner as runner:
        events = []
        task = asyncio.create_task(runner.run("Hi", on_event=events.append))
        await eventually(lambda: events)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert [e.type for e in events[-2:]] == ["agent.message.cancel", "agent.conversation.end"]

        with pytest.raises(agentpier.RunAborted):
            async for event in runner.stream("Hi"):
                runner.engine.active.cancel(event.run_id, None)


async def test_no_run_goes_ahead_without_what_code_has_added():
    mock = MockRunner().add_response("*", "{results}", tool_calls=DOUBLE)
    async with create_runner(runner=mock).runner as runner:
        runner.add_tools(double)
        assert (await runner.run("Go")).text == "42"
        remove = runner.add_tools(lambda *many: None)
        runner.add_gate(lambda call: agentpier.Verdict.deny("Closed."))
        for _ in range(2):
            with pytest.raises(agentpier.ConfigError, match="cannot be a tool"):
                await runner.run("Go")
        remove()
        assert (await runner.run("Go")).text == "The call was not run. Closed."


async def test_a_tool_that_a_profile_names_can_be_taken_back(tmp_path):
    (tmp_path / "agentpier.yaml").write_text("profiles: {p: {tools: [python.double]}}")
    mock = MockRunner().add_response("*", "{results}", tool_calls=DOUBLE)
    runner = create_runner(runner=mock).runner
    remove = runner.add_tools(double)
    async with runner:
        assert (await runner.run("Go", model="p")).text == "42"
        remove()
        assert "no tool named `double`" in (await runner.run("Go", model="p")).text


def test_a_wrong_argument_is_refused_where_it_is_given(tmp_path):
    with pytest.raises(TypeError, match="not a class"):
        create_runner(runner=MockRunner)
    runner = create_runner(runner=MockRunner()).runner
    with pytest.raises(TypeError, match="text or a function"):
        runner.add_prompt(tmp_path / "rules.md")
    with pytest.raises(agentpier.ConfigError, match=r"server `t`: .* did you mean `command`"):
        runner.add_mcp_server("t", comand="x")


async def test_a_model_object_runs_in_the_same_loop():
    class Parrot:
        provider, retries, info = "aviary", 0, ModelInfo("parrot")

        async def complete(self, call, write):
            await write([TextDelta(call.request.messages[-1].text), Finish("stop")])

    runner, source, _ = create_runner(model=Parrot())
    async with runner:
        result = await runner.run("Polly")
    assert (source, result.text, result.input_tokens) == ("explicit-model", "Polly", None)


async def test_the_app_can_be_mounted_in_another():
    gateway, outer = create_app(runner=MockRunner().add_response("*", "Mounted")), FastAPI()
    outer.mount("/ai", gateway)
    transport = httpx.ASGITransport(outer)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost/ai") as client:
        response = await client.post("/v1/chat/completions", json={"messages": user("Hi")})
        assert response.json()["choices"][0]["message"]["content"] == "Mounted"
        assert (await client.get("/readyz")).json() == {"status": "ready"}
    await gateway.state.engine.aclose()


async def test_an_addition_costs_one_build():
    mock = MockRunner()
    mock.add_response("*", "Hello.")
    async with create_runner(runner=mock).runner as agent:
        runtimes = agent.engine.runtimes
        agent.add_tools(double)
        await agent.run("Hi")
        assert runtimes.builds == 2
        agent.add_prompt("Be brief.")
        await eventually(lambda: runtimes.builds == 3)
        await agent.run("Hi")
        assert runtimes.builds == 3


@pytest.mark.parametrize(
    ("guard", "wait", "error"),
    [
        ({"max_turns": 2}, 0, agentpier.MaxTurnsExceeded),
        ({"token_budget": 20}, 0, agentpier.TokenBudgetExceeded),
        ({"turn_timeout": LIMIT}, 30, agentpier.TurnTimeout),
    ],
)
async def test_a_runs_own_guards_are_enforced_and_not_sent(
    upstream, monkeypatch, guard, wait, error
):
    for name, value in openai_env(upstream).items():
        monkeypatch.setenv(name, value)
    upstream.default = Reply(calls=[Call("double", {"n": 1})], wait=wait)
    runner = create_runner(model_id="gpt-4o").runner
    runner.add_tools(double)
    async with runner:
        with pytest.raises(error):
            run = runner.run("Go", **guard)
            await (skipping(run, once=lambda: upstream.requests) if wait else run)
        assert len(upstream.requests) <= 2 and guard.keys().isdisjoint(upstream.last)
        upstream.script(*[Reply(calls=[Call("double", {"n": 1})])] * 3, Reply("Done"))
        assert (await runner.run("Again")).turns == 4


async def test_a_listener_that_raises_loses_no_run(caplog):
    def listener(event):
        raise ValueError("mine")

    async with create_runner(runner=MockRunner().add_response("*", "Fine")).runner as runner:
        result = await runner.run("Go", on_event=listener)
        assert result.text == "Fine" and "mine" in caplog.text
        assert (await runner.engine.state.history.get(result.run_id))["outcome"] == "success"
