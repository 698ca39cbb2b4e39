"""Tasks under keys and budgets, and when a provider fails or a client leaves."""

import asyncio

import httpx
import openai
import pytest
from aiohttp import web
from pytest import approx

from agentpier.config.schema import Price
from agentpier.runners import failover
from tests.support.fake_tasks import AUDIO, HEARD, FakeTasks, wav
from tests.support.gateway import eventually, openai_env
from tests.support.upstream import KEY, Failure, Raw, sse

# The SDK calls completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

VOICE = ("voice.wav", wav(3), "audio/wav")
SPEAK = {"model": "tts-1", "input": "x" * 20, "voice": "ash"}
ANN = {"authorization": "Bearer anns-key"}
PRICES = {"dall-e-3": {"per_image": 0.0003}, "r": {"per_search": 0.0003}}
AT_THREE_HUNDREDTHS_OF_A_CENT = {
    "/v1/audio/transcriptions": {"data": {"model": "whisper-1"}, "files": {"file": VOICE}},
    "/v1/audio/speech": {"json": SPEAK},
    "/v1/images/generations": {"json": {"model": "dall-e-3", "prompt": "A pier"}},
    "/v1/rerank": {"json": {"model": "openai/r", "query": "a", "documents": ["a"]}},
}


@pytest.fixture
def start_with_key(start, upstream):
    def start_with_key(prices=PRICES, **limits):
        config = {"keys": {"ann": {"key": "anns-key", **limits}}, "prices": prices}
        return start(config, env=openai_env(upstream) | {"AP_API_KEY": "admins-key"})

    return start_with_key


async def balance(gateway):
    key = gateway.engine.runtime.keys.limits["ann"]
    return await gateway.engine.key_limits.balance("ann", key)


@pytest.mark.parametrize("path", AT_THREE_HUNDREDTHS_OF_A_CENT)
async def test_calls_at_once_do_not_overrun_a_budget(start_with_key, upstream, path):
    gateway = await start_with_key(budget_usd=0.00105)
    asked = AT_THREE_HUNDREDTHS_OF_A_CENT[path]
    calls = [gateway.http.post(path, headers=ANN, **asked) for _ in range(6)]
    statuses = sorted(response.status_code for response in await asyncio.gather(*calls))
    assert statuses == [200] * 3 + [429] * 3
    assert len(upstream.requests) == 3
    money = await balance(gateway)
    assert (money["spent_usd"], money["reserved_usd"]) == (approx(0.0009), 0)


async def test_a_completion_is_cut_to_what_the_budget_pays_for(start_with_key, upstream):
    gateway = await start_with_key({"m": {"input": 0, "output": 1000}}, budget_usd=0.1)
    body = {"model": "openai/m", "prompt": ["a", "b"], "max_tokens": 500, "n_predict": -1}
    response = await gateway.http.post("/v1/completions", json=body, headers=ANN)
    assert response.headers["x-agentpier-max-tokens"] == "50"
    assert upstream.last["max_tokens"] == upstream.last["n_predict"] == 50


async def test_a_key_is_held_to_its_models_and_to_known_prices(start_with_key, upstream):
    gateway = await start_with_key(budget_usd=1, models=["tts-*", "dall-e-3", "omni-*"])

    async def code(path, **body):
        response = await gateway.http.post(path, json=body, headers=ANN)
        return response.is_success or response.json()["error"]["code"]

    assert await code("/v1/moderations", input="Hi") is True
    assert await code("/v1/images/generations", prompt="A") == "model_not_allowed"
    assert await code("/v1/audio/speech", model="tts-1-new", input="A") == "model_not_priced"
    assert await code("/v1/audio/speech", model="dall-e-3", input="A") == "model_not_priced"
    assert len(upstream.requests) == 1
    stranger = await gateway.http.post("/rerank", json={}, headers={"authorization": "Bearer no"})
    assert stranger.status_code == 401


async def test_a_completion_gets_only_as_many_stop_sequences_as_openai_takes(start, upstream):
    gateway = await start(env=openai_env(upstream))
    body = {"model": "gpt-3.5-turbo-instruct", "prompt": "a", "stop": list("123456")}
    response = await gateway.http.post("/v1/completions", json=body)
    assert upstream.last["stop"] == list("1234")
    assert response.headers["x-agentpier-dropped-params"] == "stop"


async def test_a_key_with_a_budget_can_use_dall_e_at_an_estimated_price(start_with_key):
    gateway = await start_with_key(prices={}, budget_usd=1)
    body = {"model": "dall-e-3", "prompt": "A pier"}
    assert (await gateway.http.post("/v1/images/generations", json=body, headers=ANN)).is_success
    [run] = (await gateway.http.get("/runs", headers=ANN)).json()["data"]
    assert run["cost_usd"] == pytest.approx(0.044, rel=1e-3)
    assert run["partial"]


async def test_an_upload_is_sent_again_and_then_to_a_fallback(start, upstream, monkeypatch):
    monkeypatch.setattr(failover, "FIRST_DELAY", 0)
    async with FakeTasks() as other:
        providers = {"openai": {"retries": 1}, "groq": {"base_url": other.base_url, "api_key": KEY}}
        profiles = {"ears": {"model": "whisper-1", "fallbacks": ["groq/whisper-large-v3"]}}
        gateway = await start({"providers": providers, "profiles": profiles}, openai_env(upstream))
        upstream.script(Failure(500), Failure(503))
        file = ("long.wav", wav(40))
        assert (
            await gateway.openai.audio.transcriptions.create(model="ears", file=file)
        ).text == HEARD
        sent = [*upstream.requests, *other.requests]
        assert [request["file"].holds(file[1]) for request in sent] == [True] * 3

    [run] = await eventually(lambda: runs_of(gateway))
    assert (run["served_model"], run["cost_usd"]) == ("whisper-large-v3", approx(3 * 3.083e-5))
    costs = await gateway.samples("agentpier_cost_usd_total")
    assert sum(value for _, value in costs) == approx(run["cost_usd"])


async def runs_of(gateway):
    return (await gateway.http.get("/runs")).json()["data"]


def held_open(upstream, first=None, kind="audio/mpeg", *, cut=None):
    """A step that sends `first` and then nothing, until the gateway leaves or `cut` is set."""

    async def step(request):
        response = web.StreamResponse(headers={"content-type": kind})
        if first:
            await response.prepare(request)
            await response.write(first)
        try:
            await (cut or asyncio.Event()).wait()
        finally:
            upstream.abandoned.set()
        request.transport.abort()
        return response

    return step


async def test_audio_arrives_as_it_is_made_and_leaving_cancels_it(gateway, upstream):
    upstream.script(held_open(upstream, AUDIO))
    async with gateway.http.stream("POST", "/v1/audio/speech", json=SPEAK) as response:
        assert AUDIO.startswith(await anext(response.aiter_raw()))
    await asyncio.wait_for(upstream.abandoned.wait(), 20)
    [cancel] = await eventually(lambda: gateway.events_of("agent.message.cancel"))
    assert cancel["cost_usd"] == approx(0.0003)


async def test_leaving_before_the_answer_cancels_an_upload(gateway, upstream):
    upstream.script(held_open(upstream))
    transcribe = gateway.openai.audio.transcriptions.create(model="whisper-1", file=VOICE)
    call = asyncio.create_task(transcribe)
    await eventually(lambda: upstream.requests)
    call.cancel()
    await asyncio.wait_for(upstream.abandoned.wait(), 20)


async def test_an_answer_that_breaks_off_does_not_look_whole(gateway, upstream):
    upstream.script(held_open(upstream, AUDIO, cut=(cut := asyncio.Event())))
    async with gateway.http.stream("POST", "/v1/audio/speech", json=SPEAK) as response:
        cut.set()
        with pytest.raises(httpx.RemoteProtocolError):
            await response.aread()

    upstream.script(
        Raw(sse({"choices": [{"index": 0, "text": "a"}, {"index": 1, "finish_reason": "stop"}]}))
    )
    stream = await gateway.openai.completions.create(model="davinci-002", prompt="A", stream=True)
    with pytest.raises(openai.APIError, match="before it was finished"):
        [chunk async for chunk in stream]
    assert len(upstream.requests) == 2
    assert gateway.events_of("agent.llm.end")[-1]["output_tokens"] == 1


async def test_history_keeps_no_text_that_an_error_quotes(gateway, upstream):
    upstream.script(Failure(400, "Cannot say 'the vault code is zebra marmalade'."))
    asked = SPEAK | {"input": "the vault code is zebra marmalade"}
    response = await gateway.http.post("/v1/audio/speech", json=asked)
    assert "zebra" in response.text
    [run] = await eventually(lambda: runs_of(gateway))
    kept = (await gateway.http.get(f"/runs/{run['id']}")).text
    assert "Cannot" in kept and "zebra" not in kept


async def test_deployments_share_a_tasks_calls(start, upstream):
    profiles = {"voice": {"models": [{"model": "tts-1"}, {"model": "tts-1-hd"}]}}
    gateway = await start({"profiles": profiles}, openai_env(upstream))
    for _ in range(24):
        await gateway.http.post("/v1/audio/speech", json=SPEAK | {"model": "voice"})
    assert {request["model"] for request in upstream.requests} == {"tts-1", "tts-1-hd"}


def test_a_price_is_for_tokens_or_for_units():
    for price in ({}, {"output": 1}, {"input": 1, "per_image": 1}):
        with pytest.raises(ValueError, match="give either"):
            Price(**price)
