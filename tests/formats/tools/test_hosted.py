"""Tools that a provider runs, on other providers and under a budget."""

import json

import pytest

from tests.support.upstream import Raw
from tests.support.wires import WIRES

PLACE = {"type": "approximate", "city": "Oslo"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
LOOK = {"name": "look", "input_schema": {"type": "object"}}
FORCED = {"type": "tool", "name": "web_search"}


async def test_claudes_search_becomes_openais(pair_on):
    pair = await pair_on("openai-responses")
    search = SEARCH | {"allowed_domains": ["a.example"], "user_location": PLACE, "max_uses": 8}
    await pair.messages(tools=[LOOK, search], tool_choice=FORCED)
    sent, filters = pair.fake.last, {"allowed_domains": ["a.example"]}
    assert sent["tools"] == [{"type": "web_search", "filters": filters, "user_location": PLACE}]
    assert (sent["tool_choice"], sent["max_tool_calls"], pair.dropped) == ("required", 8, set())


async def test_openais_search_becomes_claudes(pair_on):
    pair = await pair_on("anthropic")
    search = {"type": "web_search", "user_location": PLACE, "search_context_size": "low"}
    await pair.responses(tools=[search])
    assert pair.fake.last["tools"][0].items() >= (SEARCH | {"user_location": PLACE}).items()
    assert pair.dropped == {"tools.web_search.search_context_size"}


@pytest.mark.parametrize(("model", "mixes"), [("gemini-2.5-flash", 0), ("gemini-3.8-flash", 1)])
async def test_only_newer_geminis_search_beside_functions(pair_on, model, mixes):
    pair = await pair_on("google", model)
    await pair.messages(tools=[SEARCH], tool_choice={"type": "auto"})
    assert pair.fake.last["tools"] == [{"googleSearch": {}}]
    await pair.messages(tools=[SEARCH, LOOK], tool_choice={"type": "auto"})
    assert pair.fake.last["tools"].count({"googleSearch": {}}) == mixes
    assert list(pair.offered()) == ["look"]
    assert pair.dropped == (set() if mixes else {"tools.web_search"})


@pytest.mark.parametrize("wire", ["anthropic", "google", "openai", "ollama"])
async def test_a_search_of_the_index_never_becomes_a_live_one(pair_on, wire):
    pair = await pair_on(wire)
    await pair.responses(tools=[{"type": "web_search", "external_web_access": False}])
    assert "tools" not in pair.fake.last and pair.dropped == {"tools.web_search"}


@pytest.mark.parametrize("wire", ["google", "openai-responses"])
async def test_a_search_is_left_out_where_it_would_reach_blocked_sites(pair_on, wire):
    pair = await pair_on(wire)
    await pair.messages(tools=[SEARCH | {"blocked_domains": ["a.example"]}], tool_choice=FORCED)
    assert "tools" not in pair.fake.last and pair.dropped == {"tools.web_search", "tool_choice"}


@pytest.mark.parametrize("wire", WIRES)
async def test_other_tool_types_become_functions_or_are_left_out(pair_on, wire):
    pair = await pair_on(wire)
    bash, new = {"type": "bash_20250124", "name": "bash"}, {"type": "new_2099", "name": "new"}
    advisor = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5-5"}
    await pair.messages(tools=[bash, new, advisor])
    if wire == "anthropic":
        assert [tool["type"] for tool in pair.fake.last["tools"]] == [bash["type"], new["type"]]
        assert pair.dropped == {"tools.advisor"}
    else:
        assert (
            len(pair.fake.last["tools"]) == 1 and "command" in pair.offered()["bash"]["properties"]
        )
        assert pair.dropped == {"tools.new", "tools.advisor"}


def searched_three_times(wire):
    if wire == "anthropic":
        usage = {"input_tokens": 1, "server_tool_use": {"web_search_requests": 3}}
        return {"content": [], "stop_reason": "end_turn", "usage": usage}
    if wire == "google":
        grounding = {"webSearchQueries": ["a", "b", "c"]}
        candidate = {"finishReason": "STOP", "groundingMetadata": grounding}
        return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1}}
    calls = [{"type": "web_search_call", "id": id, "status": "completed"} for id in "abc"]
    return {"status": "completed", "output": calls, "usage": {"input_tokens": 1}}


async def budgeted(pair_on, wire, model, usd):
    """Tokens are free, so all that is spent is fees."""
    more = {
        "keys": {"team": {"key": "team-key", "budget_usd": usd}},
        "prices": {model: {"input": 0, "output": 0}},
    }
    pair = await pair_on(wire, model, more)
    pair.gateway.http.headers["authorization"] = "Bearer team-key"
    return pair


@pytest.mark.parametrize(
    ("wire", "model", "fees"),
    [
        ("anthropic", "claude-haiku-4-5", 0.03),
        ("openai-responses", "gpt-5", 0.03),
        ("google", "gemini-3.8-flash", 0.042),
        ("google", "gemini-2.5-flash", 0.035),
    ],
)
async def test_searches_are_charged_and_reserved(pair_on, wire, model, fees):
    pair = await budgeted(pair_on, wire, model, fees + 0.005)
    pair.fake.script(Raw(searched_three_times(wire)))
    await pair.messages(tools=[SEARCH | {"max_uses": 3}])
    assert pair.gateway.events_of("agent.message.complete")[0]["cost_usd"] == pytest.approx(fees)
    assert (await pair.gateway.http.get("/usage/balance")).json()["spent_usd"] == fees
    with pytest.raises(AssertionError, match="budget"):
        await pair.messages(tools=[SEARCH | {"max_uses": 1}])
    await pair.messages()


async def test_a_budget_limits_a_search_and_leaves_out_a_tool_without_a_price(pair_on):
    pair = await budgeted(pair_on, "anthropic", "claude-haiku-4-5", 1)
    await pair.messages(
        tools=[SEARCH, {"type": "code_execution_20250825", "name": "code_execution"}]
    )
    assert [tool["max_uses"] for tool in pair.fake.last["tools"]] == [5]
    assert pair.dropped == {"tools.code_execution"}


async def test_a_chat_model_that_searches_is_charged_for_it(pair_on):
    pair = await budgeted(pair_on, "openai", "gpt-5-search-api", 1)
    await pair.chat(web_search_options={})
    assert (await pair.gateway.http.get("/usage/balance")).json()["spent_usd"] == 0.01


SEARCHED = {"type": "response.output_item.done", "item": {"type": "web_search_call"}}
SAID = {"type": "response.output_text.delta", "output_index": 1, "delta": "It"}


@pytest.mark.parametrize(
    ("wire", "model", "frames", "fees"),
    [
        ("openai-responses", "gpt-5", [SEARCHED, SEARCHED, SAID], 0.02),
        ("openai-responses", "gpt-5", [SAID], 0),
        (
            "google",
            "gemini-3.8-flash",
            [{"candidates": [{"content": {"parts": [{"text": "It"}]}}]}],
            0.014,
        ),
    ],
)
async def test_a_stream_that_ends_early_pays_for_its_searches(pair_on, wire, model, frames, fees):
    pair = await budgeted(pair_on, wire, model, 1)
    pair.fake.script(Raw("".join(f"data: {json.dumps(frame)}\n\n" for frame in frames)))
    await pair.messages(tools=[SEARCH], stream=True)
    assert (await pair.gateway.http.get("/usage/balance")).json()["spent_usd"] == fees


@pytest.mark.parametrize("others", [[], [{"type": "custom", "name": "look"}]])
async def test_a_tool_search_cannot_bring_back_what_a_budget_left_out(pair_on, others):
    pair = await budgeted(pair_on, "openai-responses", "gpt-5", 1)
    search = {"call_id": "a", "execution": "client"}
    history = [
        {"type": "tool_search_call", "arguments": {}, **search},
        {"type": "tool_search_output", "tools": [{"type": "image_generation"}, *others], **search},
    ]
    await pair.responses(history)
    assert pair.fake.last["input"][-1]["tools"] == others
    assert pair.dropped == {"tools.image_generation"}
