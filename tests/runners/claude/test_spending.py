import json

import pytest

from agentpier.runners.claude.spending import added_bytes
from tests.support.claude import results, tool_names
from tests.support.upstream import Call, Failure, Reply

TEAM = {"authorization": "Bearer team-key-0123456789"}
GLOB = Reply(calls=[Call("Glob", {"pattern": "*"})])
TOO_LONG = Failure(400, "prompt is too long: 209000 tokens > 200000 maximum")


def keys(**limits):
    return {"keys": {"team": {"key": "team-key-0123456789", **limits}}}


def cost_of(gateway):
    return gateway.events_of("agent.message.complete")[0].get("cost_usd")


async def test_without_a_budget_a_long_conversation_is_compacted(serve, claude):
    gateway = await serve("claude-code", config=keys())
    claude.script(GLOB, GLOB, GLOB, TOO_LONG, Reply("<summary>Looked.</summary>"), Reply("ok"))
    assert (await gateway.post("c", headers=TEAM)).status_code == 200
    assert "compact_boundary" in [event["name"] for event in gateway.events_of("harness.native")]
    assert cost_of(gateway) == pytest.approx(5 * 35e-6)


async def test_a_budget_allows_no_compaction(serve, claude):
    gateway = await serve("claude-code", config=keys(budget_usd=5))
    claude.script(GLOB, GLOB, GLOB, TOO_LONG)
    response = await gateway.post("c", headers=TEAM)
    assert response.json()["error"]["code"] == "context_length_exceeded"
    assert len(claude.requests) == 4


async def test_a_budget_allows_no_tool_that_calls_a_model(serve, claude):
    gateway = await serve("claude-code", tools=["claude.*"], config=keys(budget_usd=5))
    claude.script(Reply(calls=[Call("Agent", {"description": "Go", "prompt": "Go"})]), Reply("ok"))
    response = await gateway.post("c", headers=TEAM)
    assert response.json()["choices"][0]["message"]["content"] == "ok"
    assert "Error" in results(claude.last)[0]
    assert not {"Agent", "WebFetch", "WebSearch"} & set(tool_names(claude.last))
    assert "claude.Agent" in response.headers["x-agentpier-dropped-params"]


@pytest.mark.parametrize(("budget", "status"), [(0.004, 429), (0.05, 200)])
async def test_a_budget_covers_claude_codes_own_prompt(serve, claude, budget, status):
    gateway = await serve("claude-code", config=keys(budget_usd=budget))
    claude.default = lambda body: Reply(
        "ok", input_tokens=len(json.dumps(body)), output_tokens=body["max_tokens"]
    )
    assert (await gateway.post("c", headers=TEAM)).status_code == status
    assert (await gateway.http.get("/usage/balance", headers=TEAM)).json()["spent_usd"] <= budget


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-sonnet-5-5"])
@pytest.mark.parametrize("runner", ["claude-api", "claude-code"])
async def test_claude_code_adds_no_more_than_is_reserved(serve, claude, runner, model):
    tools = ["claude.*"] if runner == "claude-code" else []
    gateway = await serve(runner, model=model, tools=tools, config=keys(budget_usd=50))
    claude.script(Reply("ok"))
    await gateway.post("c", headers=TEAM)
    prompt = json.dumps([claude.last["system"], claude.last["messages"]])
    assert len(prompt) <= added_bytes(0, has_own_prompt=runner == "claude-code")
    each = added_bytes(1, has_own_prompt=True) - added_bytes(0, has_own_prompt=True)
    assert all(len(json.dumps(tool)) <= each for tool in claude.last.get("tools", ()))


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "my-model"])
async def test_a_configured_price_wins_over_claude_codes(serve, claude, model):
    prices = {model: {"input": 100, "output": 200, "cache_read": 10}}
    gateway = await serve(model=model, tools=["kit.add"], config={"prices": prices})
    claude.script(Reply(calls=[Call("add", {"a": 1, "b": 2})]), Reply("3", cached_tokens=4))
    await gateway.chat("c")
    assert cost_of(gateway) == pytest.approx((16 * 100 + 4 * 10 + 10 * 200) / 1e6)


async def test_an_unknown_model_gets_no_made_up_price(serve, claude):
    gateway = await serve(model="my-model")
    claude.script(Reply("ok"))
    await gateway.chat("c")
    assert cost_of(gateway) is None


@pytest.mark.parametrize("reply", [Reply(""), Reply(" "), Reply(reasoning="Hm.")])
async def test_a_turn_that_shows_nothing_is_the_last(serve, claude, reply):
    gateway = await serve()
    claude.script(reply)
    # A further request may leave before the process is stopped, but nobody waits for it.
    claude.default = Reply("Unasked.", wait=60)
    completion = await gateway.chat("c", reasoning_effort="low", timeout=20)
    assert (completion.choices[0].finish_reason, completion.usage.total_tokens) == ("stop", 15)
