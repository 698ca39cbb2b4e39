import asyncio
import time

import openai
import pytest

from agentpier.providers import balancer
from benchmarks.ports import free_port
from tests.support.clock import LIMIT, skipping
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually, openai_env, user
from tests.support.kitchen import start_kitchen
from tests.support.upstream import KEY, Call, Failure, Raw, Reply, sse


@pytest.fixture
async def spare():
    async with FakeOpenAI("other") as fake:
        yield fake


def provider(fake, **fields):
    return {"base_url": fake.base_url, "api_key": KEY, "retries": 0, **fields}


def with_fallback(upstream, spare, **profile):
    return {
        "providers": {"openai": provider(upstream), "spare": provider(spare)},
        "profiles": {"p": {"model": "gpt-4o", "fallbacks": ["spare/m"], **profile}},
    }


async def test_transient_failures_are_retried_and_each_retry_shows(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Failure(500), Failure(429, headers={"retry-after": "0.6"}), Reply("ok"))
    began = time.monotonic()
    assert (await gateway.chat("gpt-4o")).choices[0].message.content == "ok"
    assert time.monotonic() - began >= 0.6
    retries = gateway.events_of("agent.llm.retry")
    assert [retry["reason"] for retry in retries] == ["upstream_error", "rate_limit_exceeded"]
    assert sum(n for _, n in await gateway.samples("agentpier_llm_retries_total")) == 2


async def test_once_retries_are_spent_the_status_survives_and_the_sdk_stops(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.default = Failure(503, "Busy")
    with pytest.raises(openai.InternalServerError, match="Busy") as raised:
        client = gateway.openai.with_options(max_retries=2)
        await client.chat.completions.create(model="gpt-4o", messages=user("Hi"), stream=True)
    assert (raised.value.status_code, len(upstream.requests)) == (503, 3)


async def test_a_long_retry_after_goes_to_the_client_and_pauses_that_model(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Failure(429, headers={"retry-after": "70"}), Reply("other model"))
    first, second = await gateway.post("gpt-4o"), await gateway.post("gpt-4o")
    assert (first.status_code, first.headers["retry-after"]) == (429, "70")
    assert "x-should-retry" not in first.headers
    assert second.status_code == 429 and 0 < int(second.headers["retry-after"]) <= 70
    assert (await gateway.post("gpt-4o-mini")).status_code == 200


async def test_callers_mistakes_neither_retry_nor_trip_the_breaker(start, upstream, spare):
    gateway = await start(with_fallback(upstream, spare))
    upstream.script(*[Failure(400)] * 8, Reply("ok"))
    statuses = [(await gateway.post("p")).status_code for _ in range(9)]
    assert (statuses, spare.requests) == ([400] * 8 + [200], [])


async def test_a_refused_key_is_a_502_that_names_the_variable_and_hides_the_key(start, upstream):
    gateway = await start(env=openai_env(upstream) | {"OPENAI_API_KEY": "wrong-secret-key"})
    response = await gateway.post("gpt-4o")
    assert (response.status_code, len(upstream.requests)) == (502, 1)
    assert "OPENAI_API_KEY" in response.text and "[redacted]" in response.text
    assert "wrong-secret-key" not in response.text + str(gateway.events)


async def test_a_run_stays_on_its_fallback_and_prices_each_call_itself(start, upstream, spare):
    extra = with_fallback(upstream, spare) | {"prices": {"spare/m": {"input": 100, "output": 0}}}
    del extra["profiles"]
    gateway = await start_kitchen(
        start, upstream, extra=extra, fallbacks=["spare/m"], params={"service_tier": "flex"}
    )
    add = Call("add", {"a": 1, "b": 2})
    upstream.script(Reply(calls=[add], reasoning="Mine"), Failure(500))
    spare.script(Reply(calls=[add]), Reply("Done"))
    response = await gateway.post("helper")

    assert (response.headers["x-agentpier-provider"], response.json()["model"]) == ("spare", "m")
    assert (len(upstream.requests), upstream.last["service_tier"]) == (2, "flex")
    assert "Mine" not in str(spare.requests) and "service_tier" not in spare.last
    cost = gateway.events_of("agent.message.complete")[0]["cost_usd"]
    assert cost == pytest.approx((10 * 2.5e-6 + 5 * 1e-5) + 2 * 10 * 1e-4)


async def test_an_error_inside_a_200_falls_back_only_if_nothing_was_sent(start, upstream, spare):
    gateway = await start(with_fallback(upstream, spare))
    error = sse({"choices": [], "error": {"message": "Overloaded", "code": 503}})
    text = sse({"choices": [{"delta": {"content": "Par"}}]})
    upstream.script(Raw(error), Raw(text + error))
    spare.script(Reply("Spare"))
    assert (await gateway.chat("p", stream=True)).choices[0].message.content == "Spare"
    with pytest.raises(openai.APIError, match="Overloaded"):
        await gateway.chat("p", stream=True)
    assert len(spare.requests) == 1


async def test_a_stream_that_ends_early_is_an_error(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("one two three", cut_after=3))
    with pytest.raises(openai.APIError) as raised:
        await gateway.chat("gpt-4o", stream=True)
    assert raised.value.code == "upstream_incomplete"


async def test_a_timeout_moves_to_the_fallback(start, upstream, spare):
    gateway = await start(with_fallback(upstream, spare, turn_timeout=LIMIT))
    upstream.script(Reply("late", wait=30))
    spare.script(Reply("Spare"))
    answer = await skipping(gateway.chat("p"), once=lambda: upstream.requests)
    assert answer.choices[0].message.content == "Spare"


async def test_an_open_breaker_skips_a_provider_unless_nothing_else_is_left(start, upstream, spare):
    gateway = await start(with_fallback(upstream, spare))
    upstream.default, spare.default = Failure(500), Reply("Spare")
    for _ in range(8):
        await gateway.chat("p")
    assert len(upstream.requests) == 5
    assert "down" in (await gateway.http.get("/runtime")).text

    upstream.default = Reply("Back")
    assert (await gateway.chat("gpt-4o")).choices[0].message.content == "Back"
    assert (await gateway.chat("p")).choices[0].message.content == "Back"


async def test_endpoints_are_balanced_by_requests_in_flight(start, upstream, spare):
    endpoints = [{"base_url": upstream.base_url}, {"base_url": spare.base_url}]
    gateway = await start({"providers": {"pool": {"api_key": KEY, "endpoints": endpoints}}})
    upstream.default, spare.default = Reply("slow", wait=30), Reply("quick")
    stuck = asyncio.create_task(gateway.post("pool/m"))
    while not upstream.requests:
        await asyncio.sleep(0.01)
    for _ in range(4):
        await gateway.chat("pool/m")
    stuck.cancel()
    assert (len(upstream.requests), len(spare.requests)) == (1, 4)


@pytest.mark.parametrize("fault", ["key", "address"])
async def test_a_bad_endpoint_is_passed_over_without_spending_retries(start, upstream, fault):
    nowhere = f"http://127.0.0.1:{free_port()}"
    bad = {"api_key": "revoked"} if fault == "key" else {"base_url": nowhere}
    gateway = await start({"providers": {"pool": provider(upstream, endpoints=[bad, {}])}})
    upstream.default = Reply("ok")
    assert [(await gateway.post("pool/m")).status_code for _ in range(4)] == [200] * 4


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4o-mini"])
async def test_a_burst_of_failures_beside_an_open_stream_shuts_nobody_out(start, upstream, model):
    gateway = await start({"providers": {"openai": provider(upstream)}})
    upstream.script(Reply("a b c", pace=30), *[Failure(529)] * 6)
    upstream.default = Reply("ok", wait=0.05)
    stream = asyncio.create_task(gateway.chat("gpt-4o", stream=True))
    await eventually(lambda: upstream.requests)
    assert [(await gateway.post("gpt-4o")).status_code for _ in range(6)] == [529] * 6
    answers = await asyncio.gather(*(gateway.post(model) for _ in range(5)))
    stream.cancel()
    assert [answer.status_code for answer in answers] == [200] * 5


async def test_one_models_failures_send_no_other_to_its_fallback(start, upstream, spare):
    gateway = await start(with_fallback(upstream, spare))
    upstream.script(*[Failure(529)] * 6, Reply("First choice"))
    for _ in range(6):
        await gateway.post("gpt-4o-mini")
    assert (await gateway.chat("p")).choices[0].message.content == "First choice"


async def test_an_open_stream_does_not_keep_a_breaker_open(start, upstream, spare, monkeypatch):
    monkeypatch.setattr(balancer, "OPEN_SECONDS", 0.05)
    gateway = await start(with_fallback(upstream, spare))
    upstream.script(Reply("a b c", pace=30), *[Failure(529)] * 5, Reply("Back"))
    stream = asyncio.create_task(gateway.chat("p", stream=True))
    await eventually(lambda: upstream.requests)
    for _ in range(5):
        await gateway.post("gpt-4o")
    await asyncio.sleep(0.06)
    assert (await gateway.chat("p")).choices[0].message.content == "Back"
    stream.cancel()
