"""Admit, resolve, do, settle: the same four steps for every operation."""

import asyncio
import gc

import pytest

from agentpier.core.request import Request
from tests.support.fake_anthropic import FakeAnthropic
from tests.support.gateway import eventually, openai_env, user
from tests.support.kitchen import start_kitchen
from tests.support.sockets import CHAT, chat_request, connect, head
from tests.support.upstream import KEY, Call, Failure, Raw, Reply

COUNT = "/v1/messages/count_tokens"
ROUTES = [CHAT, "/v1/responses", "/v1/messages", COUNT, "/v1/embeddings"]
A, B = {"authorization": "Bearer a"}, {"authorization": "Bearer b"}
DEAR = {"prices": {"gpt-4o": {"input": 0, "output": 1000}}}


def keys(**limits):
    return {"keys": {"a": {"key": "a", **limits}, "b": {"key": "b"}}}


async def spent(gateway):
    """What the balance, the sums and the runs each say that the key `a` has spent."""
    await eventually(lambda: not gateway.engine.active)
    paths = ("/usage/balance", "/usage", "/runs")
    balance, usage, runs = [(await gateway.http.get(path, headers=A)).json() for path in paths]
    return [balance["spent_usd"], *(sum(x["cost_usd"] for x in r["data"]) for r in (usage, runs))]


@pytest.mark.parametrize("path", ROUTES)
async def test_a_key_over_its_limit_is_refused_before_it_sends_its_body(start, upstream, path):
    gateway = await start(keys(rpm=1), openai_env(upstream))
    upstream.script(Reply("ok"))
    await gateway.post("gpt-4o", headers=A)
    async with connect(gateway.url, head(path, content_length=30 << 20, **A)) as client:
        answer = await client.read(until=b"}}")
    assert answer.startswith(b"HTTP/1.1 429") and b"x-ratelimit-remaining-requests: 0" in answer


async def test_a_key_that_is_revoked_during_its_upload_runs_nothing(start, upstream):
    gateway = await start(keys(), openai_env(upstream))
    request = chat_request("gpt-4o", headers=A)
    async with connect(gateway.url, request[:-5]) as client:
        await eventually(lambda: gateway.engine.active)
        gateway.write_config({"keys": {"b": {"key": "b"}}})
        assert (await client.read(until=b"}}")).startswith(b"HTTP/1.1 401")
    assert upstream.requests == []


async def test_counting_is_limited_and_its_429_pauses_no_model(start):
    class Busy(FakeAnthropic):
        async def count_tokens(self, request):
            return self._fail(Failure(429, headers={"retry-after": "60"}))

    async with Busy() as claude:
        env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": claude.url}
        gateway = await start(keys(rpm=1), env)
        body = {"model": "haiku", "messages": user("Hi")}
        first, second = [await gateway.http.post(COUNT, json=body, headers=A) for _ in range(2)]
        assert (first.status_code, second.status_code) == (429, 429)
        assert "anthropic" in first.text and "the key `a`" in second.text
        claude.script(Reply("ok"))
        assert (await gateway.post("haiku", headers=B)).status_code == 200


@pytest.mark.parametrize("word", ["four", "x", "漢字漢字"])
async def test_a_stream_that_is_left_is_charged_for_every_choice(start, upstream, word):
    gateway = await start(keys() | DEAR, openai_env(upstream))
    upstream.script(Reply(" ".join([word] * 40 + ["END"] + [word] * 5000), pace=0.0001))
    request = chat_request("gpt-4o", headers=A, n=16, stream=True)
    async with connect(gateway.url, request) as client:
        await client.read(until=b"END")
    balance, *others = await spent(gateway)
    assert 16 * 40 * 0.001 <= balance < 16 * 1000 * 0.001
    assert others == pytest.approx([balance] * 2)


async def test_a_call_that_reports_no_usage_shows_what_it_was_charged(start, upstream):
    gateway = await start(keys() | DEAR, openai_env(upstream))
    choice = {"message": {"content": "word " * 80}, "finish_reason": "stop"}
    upstream.script(Raw({"choices": [choice]}))
    assert "usage" not in (await gateway.post("gpt-4o", headers=A)).json()
    assert await spent(gateway) == pytest.approx([0.104] * 3)
    assert gateway.events_of("agent.message.complete")[0]["partial"] is True


async def test_one_key_cannot_take_all_the_memory(start, upstream):
    gateway = await start(keys(), openai_env(upstream) | {"AP_MAX_IN_FLIGHT_MB": "9"})
    upstream.default = Reply("ok")
    upload = head(content_length=3 << 19, **A)
    async with connect(gateway.url, upload):
        await eventually(lambda: gateway.engine.active)
        async with connect(gateway.url, upload) as second:
            refusal = await second.read(until=b"}}")
        assert refusal.startswith(b"HTTP/1.1 429") and b"AP_MAX_IN_FLIGHT_MB" in refusal
        dense = await gateway.post("gpt-4o", headers=A, extra=[[]] * 20_000)
        assert dense.status_code == 429
        assert (await gateway.post("gpt-4o", "x" * 2**20, headers=B)).status_code == 200
        assert (await gateway.post("gpt-4o", "x" * 2**21, headers=B)).status_code == 503
    await eventually(lambda: not gateway.engine.active)
    assert (await gateway.post("gpt-4o", "x" * 2**22, headers=A)).status_code == 200


async def test_many_small_runs_leave_their_key_less_room_for_a_large_body(
    start, upstream, monkeypatch
):
    monkeypatch.setattr("agentpier.api.workload._FEW_RUNS", 1)
    monkeypatch.setattr("agentpier.api.workload._RUN_BYTES", 3 << 20)
    gateway = await start(keys(), openai_env(upstream) | {"AP_MAX_IN_FLIGHT_MB": "9"})
    upstream.default = Reply("ok")
    async with connect(gateway.url, head(content_length=10, **A)):
        await eventually(lambda: gateway.engine.active)
        assert (await gateway.post("gpt-4o", "x" * 2**19, headers=A)).status_code == 429
        assert (await gateway.post("gpt-4o", "x" * 2**14, headers=A)).status_code == 200
        assert (await gateway.post("gpt-4o", "x" * 2**19, headers=B)).status_code == 200


ENDINGS = {
    "success": ("gpt-4o", Reply("ok")),
    "unknown model": ("nope", None),
    "refused": ("gpt-4o", Failure(400)),
    "retried": ("gpt-4o", Failure(500)),
    "cut": ("gpt-4o", Raw(b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n')),
    "timeout": ("helper", Reply("late", wait=100)),
    "guard": ("helper", Reply(calls=[Call("explode")])),
    "left": ("gpt-4o", Reply("late", wait=100)),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_request_is_freed_without_the_collector(start, upstream, ending, stream):
    extra = {"providers": {"openai": {"retries": 1}}}
    limit = 0.1 if ending == "timeout" else 600
    gateway = await start_kitchen(start, upstream, extra=extra, turn_timeout=limit, max_turns=2)
    model, upstream.default = ENDINGS[ending]
    prompt = f"{ending} {stream}"

    def held():
        requests = [each for each in gc.get_objects() if type(each) is Request]
        return [r for r in requests if r.messages and r.messages[0].text == prompt]

    gc.disable()
    try:
        request = chat_request(model, prompt, {"connection": "close"}, stream=stream)
        async with connect(gateway.url, request) as client:
            await (eventually(lambda: upstream.requests) if ending == "left" else client.read())
        await eventually(lambda: gateway.events_of("agent.conversation.end"))
        await eventually(lambda: not held())
    finally:
        gc.enable()


async def test_a_chunk_reaches_the_client_without_waking_a_task(start, upstream):
    gateway = await start(env=openai_env(upstream))
    tasks = []
    gateway.engine.bus.subscribe(
        lambda event: event.type == "agent.message.chunk" and tasks.append(asyncio.current_task())
    )
    upstream.script(Reply("a b c d e f", pace=0.02))
    assert (await gateway.chat("gpt-4o", stream=True)).choices[0].message.content == "a b c d e f"
    assert tasks[-3:] == [None] * 3
