"""A key's limits, through the official client: on one process, and on two replicas."""

# ruff: noqa: F811

import asyncio
import datetime
import time
from contextlib import suppress

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import ConfigError
from agentpier.core.messages import Message, Native, Text
from agentpier.core.models import ModelInfo, TokenPrices
from agentpier.core.parts import Usage
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.providers import catalogue
from agentpier.providers.prices import priced
from agentpier.runs import budget as budgets
from agentpier.runs.cost_bound import CostBound, to_nanos, unpriced_extra
from tests.support.gateway import eventually, running
from tests.support.team import Team, config, env, server, team_with  # noqa: F401
from tests.support.upstream import Failure, Reply


def longest(body):
    return Reply("Long.", output_tokens=body.get("max_tokens", 16_384), wait=0.05)


async def test_rpm_counts_down_in_the_headers_and_then_refuses(team_with):
    team = await team_with(rpm=2)
    for left in ("1", "0"):
        headers = (await team.raw()).headers
        assert headers["x-ratelimit-limit-requests"] == "2"
        assert headers["x-ratelimit-remaining-requests"] == left
    error = await team.refusal()
    assert error.code == "rate_limit_exceeded"
    assert 1 <= int(error.response.headers["retry-after"]) <= 30
    assert error.response.headers["x-ratelimit-reset-requests"].endswith("s")
    await team.raw(key="free-key")


async def test_tpm_counts_what_was_used_not_what_was_reserved(team_with, upstream):
    team = await team_with(tpm=1000)
    for _ in range(3):
        assert (await team.raw(max_tokens=900)).headers["x-ratelimit-limit-tokens"] == "1000"
    upstream.script(Reply("Long.", output_tokens=5000))
    await team.raw()
    began = time.monotonic()
    error = await team.refusal(max_tokens=100)
    assert error.response.headers["x-ratelimit-remaining-tokens"] == "0"
    assert "needs 104 with its `max_tokens`" in error.message
    again = await team.refusal(max_tokens=100)
    waits = [int(each.response.headers["retry-after"]) for each in (error, again)]
    assert waits[0] - 1 - (time.monotonic() - began) <= waits[1] <= waits[0]


async def test_a_limit_far_beyond_tpm_does_not_take_the_whole_minute(team_with, upstream):
    upstream.default = Reply("Fine.", wait=0.1)
    team = await team_with(tpm=10_000)
    await asyncio.gather(*[team.raw(max_tokens=128_000) for _ in range(6)])


async def test_a_prompt_that_can_never_fit_is_not_worth_a_retry(team_with):
    team = await team_with(tpm=100, budget_usd=1)
    error = await team.refusal(prompt="word " * 1000)
    assert "too large" in error.message
    assert error.response.headers["x-should-retry"] == "false"
    assert (await team.balance())["reserved_usd"] == 0


async def test_a_slot_is_held_while_a_run_lasts_however_it_ends(team_with, upstream):
    team = await team_with(max_concurrent=1)
    upstream.script(Reply("Late.", wait=60), Failure(400))
    slow = asyncio.create_task(team.raw())
    await eventually(lambda: upstream.requests)
    assert "max_concurrent" in (await team.refusal()).message
    slow.cancel()

    async def admitted():
        return (await team.refusal(openai.APIStatusError)).status_code == 400

    await eventually(admitted)
    for _ in range(10):
        await team.raw()


async def test_eight_at_once_against_a_budget_that_covers_one_and_a_half(team_with, upstream):
    upstream.default = longest
    team = await team_with(budget_usd=0.15)
    ends = await asyncio.gather(
        *[team.raw(max_tokens=100) for _ in range(8)], return_exceptions=True
    )
    assert [end.code for end in ends if isinstance(end, Exception)] == ["insufficient_quota"] * 6
    assert [body["max_tokens"] for body in upstream.requests] == [100, 50]
    error = await team.refusal(max_tokens=100)
    assert "has $0 left" in error.message
    assert error.response.headers["x-should-retry"] == "false"
    balance = await team.balance()
    assert (balance["spent_usd"], balance["remaining_usd"]) == (0.15, 0)


@pytest.mark.parametrize("budget", [0.05, 30])
async def test_calls_without_max_tokens_use_up_a_budget_and_no_more(team_with, upstream, budget):
    upstream.default = longest
    team = await team_with(budget_usd=budget)
    while (await team.balance())["remaining_usd"] >= 0.016:
        await asyncio.gather(*[team.raw() for _ in range(8)], return_exceptions=True)
    assert budget - 0.016 < (await team.balance())["spent_usd"] <= budget
    assert (await team.refusal()).code == "insufficient_quota"


@pytest.mark.parametrize(
    ("model", "budget", "limit"),
    [
        ("gpt-4o", 1000, None),
        ("gpt-4o", 1, 1000),
        ("openai/own", 1000, None),
        ("openai/own", 99, 4096),
    ],
)
async def test_max_tokens_is_set_only_when_needed_and_says_so(
    team_with, upstream, model, budget, limit
):
    response = await (await team_with(budget_usd=budget)).raw(model)
    assert upstream.requests[0].get("max_tokens") == limit
    assert response.headers.get("x-agentpier-max-tokens") == (limit and str(limit))


async def test_an_aborted_call_is_charged_and_a_refused_one_is_not(team_with, upstream):
    team = await team_with(budget_usd=100)
    upstream.script(Failure(500), Reply("word " * 1000, pace=0.02))
    await team.refusal(openai.InternalServerError)
    assert (await team.balance())["remaining_usd"] == 100
    async with (await team.raw(stream=True)).parse() as chunks:
        async for chunk in chunks:
            if chunk.choices[0].delta.content:
                break

    async def charged():
        balance = await team.balance()
        return balance["spent_usd"] > 0 and balance["reserved_usd"] == 0

    await eventually(charged)


async def test_a_model_without_a_price_is_refused_to_a_budgeted_key(team_with, upstream):
    team = await team_with(budget_usd=100)
    assert (
        "`prices:`" in (await team.refusal(openai.PermissionDeniedError, model="openai/x")).message
    )
    assert upstream.requests == []
    await team.raw("openai/x", key="free-key")


async def test_a_dearer_service_is_not_sold_to_a_budget_at_the_usual_price(team_with, upstream):
    team = await team_with(budget_usd=100)
    error = await team.refusal(openai.PermissionDeniedError, service_tier="priority")
    assert (error.code, error.param, upstream.requests) == ("model_not_priced", "service_tier", [])
    await team.raw(service_tier="flex")
    await team.raw(service_tier="priority", key="free-key")


@pytest.mark.parametrize("place", ["native", "options"])
def test_a_dearer_service_with_a_listed_price_is_reserved_at_that_price(place):
    model = priced("gpt-5.4", {}, catalogue.entry("gpt-5.4"))
    extras = {"service_tier": "priority"}
    fields = {place: Native("chat", extras) if place == "native" else extras}
    request = Request(model="gpt-5.4", messages=[], params={"max_tokens": 1000}, **fields)
    assert unpriced_extra(model, request) is None
    cost = model.cost(Usage(0, 1000, service_tier="priority"))
    assert to_nanos(model.cost(Usage(0, 1000))) < to_nanos(cost) <= CostBound(model, request).most


@pytest.mark.parametrize("server", ["local"], indirect=True)
async def test_two_gateways_on_one_data_directory_share_a_budget(start, env, upstream, tmp_path):
    env |= {"AP_DATA_DIR": str(tmp_path / "data")}
    first, second = [Team([await start(config(budget_usd=0.01), env)]) for _ in range(2)]
    finish = asyncio.Event()
    answer = upstream._play

    async def held_back(*arguments):
        await finish.wait()
        return await answer(*arguments)

    upstream._play = held_back
    running_call = asyncio.create_task(first.raw(max_tokens=5))
    await eventually(lambda: upstream.requests)
    error = await second.refusal(openai.InternalServerError, max_tokens=5)
    assert "AP_VALKEY_URL" in error.message
    finish.set()
    await running_call

    async def status(team):
        try:
            return (await team.raw(max_tokens=5)).status_code
        except openai.APIStatusError as error:
            return error.status_code != 503 and error.status_code

    assert await eventually(lambda: status(second)) == 200
    assert await eventually(lambda: status(first)) == 429
    assert (await first.balance())["spent_usd"] == 0.01


@pytest.mark.parametrize("server", ["local"], indirect=True)
async def test_allowing_a_tier_allows_auto_while_it_means_that_tier(team_with, env):
    team = await team_with(models=["sonnet"])
    for model in ("sonnet", "Sonnet", "auto"):
        await team.raw(model)
    await team.refusal(openai.PermissionDeniedError, model="haiku")
    env["AP_TIER"] = "opus"
    team = await team_with(models=["sonnet"])
    await team.refusal(openai.PermissionDeniedError, model="auto")


@pytest.mark.parametrize("key", ["\u201cpasted\u201d", "two\nlines"])
async def test_a_key_that_no_client_can_send_is_a_config_error(start, key):
    with pytest.raises(ConfigError, match=r"keys\.team\.key has a character"):
        await start({"keys": {"team": {"key": key}}})


async def test_spend_without_a_budget_counts_after_a_restart_with_one(tmp_path, env):
    async with running(tmp_path / "gw", config(), env) as gw:
        await Team([gw]).raw()
    async with running(tmp_path / "gw", config(budget_usd=0.02, budget_period="week"), env) as gw:
        assert (await Team([gw]).balance())["spent_usd"] == 0.005
        await Team([gw]).refusal()


@pytest.mark.parametrize(
    ("period", "resets"), [("day", (2028, 2, 29)), ("week", (2028, 3, 6)), ("month", (2028, 3, 1))]
)
async def test_a_budget_is_whole_again_in_the_next_period(team_with, monkeypatch, period, resets):
    monday, end = (
        datetime.datetime(*d, tzinfo=datetime.UTC).timestamp() for d in ((2028, 2, 28), resets)
    )
    team = await team_with(budget_usd=0.02, budget_period=period)
    monkeypatch.setattr(budgets, "today", lambda: int(monday // 86_400))
    await team.raw()
    assert (await team.balance())["resets_at"] == end
    monkeypatch.setattr(budgets, "today", lambda: int(end // 86_400) - 1)
    await team.refusal()
    monkeypatch.setattr(budgets, "today", lambda: int(end // 86_400))
    await team.raw()


@pytest.mark.parametrize("server", ["valkey"], indirect=True)
async def test_without_valkey_limits_fail_closed_and_the_rest_goes_on(team_with, server):
    team = await team_with(budget_usd=1, rpm=1000)
    await team.raw()
    server.kill()
    error = await team.refusal(openai.InternalServerError)
    assert (error.status_code, error.code) == (503, "state_unavailable")
    assert "`team`" in error.message
    await team.raw(key="free-key")
    await server.start()

    async def answers():
        with suppress(openai.InternalServerError):
            return await team.raw()

    await eventually(answers)
    await eventually(lambda: not team.gateways[0].engine.state.problem)
    assert (await team.balance())["spent_usd"] == 0.01


@given(st.text(), st.integers(1, 8), st.floats(1e-9, 1e-3), st.floats(1e-9, 1e-3), st.floats(0, 1))
def test_no_answer_within_the_limit_costs_more_than_was_reserved(text, n, read, write, share):
    plain, dear = (
        TokenPrices(k * read, k * write, 0, k * read * 1.25, k * read * 2) for k in (1, 2)
    )
    model = ModelInfo("m", {"max_output_tokens": 8000}, ((20, dear), (0, plain)))
    bound = CostBound(model, Request(messages=[Message("user", [Text(text)])], params={"n": n}))
    reserved = bound.least + int((bound.most - bound.least) * share)
    prompt, limit = len(text.encode()) + 10, bound.max_tokens(reserved)
    assert limit >= 16
    assert to_nanos(model.cost(Usage(prompt, limit * n, cache_write_tokens=prompt))) <= reserved


def test_a_batch_of_embeddings_is_bounded_beyond_the_limit_of_one_input():
    model = ModelInfo("m", {"max_input_tokens": 100}, ((0, TokenPrices(1e-6, 0, 0, 1e-6, 1e-6)),))
    for inputs in (["\u00e9" * 50] * 30, [[7] * 100] * 30):
        bound = CostBound(model, EmbeddingRequest(model="m", inputs=inputs))
        assert bound.least == bound.most >= to_nanos(model.cost(Usage(3000)))
