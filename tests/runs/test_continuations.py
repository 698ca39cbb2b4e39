import asyncio

import openai
import pytest

from agentpier.runs import continuations
from tests.support.clock import LIMIT, skipping
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually, function, openai_env, user
from tests.support.kitchen import answer_calls, results, start_kitchen, started
from tests.support.upstream import KEY, Call, Failure, Reply

both = pytest.mark.parametrize("stream", [False, True])
TOOLS = [function("ask")]
ADD = Call("add", {"a": 1, "b": 2}, id="call_0")
ASK = Call("ask", id="call_1")


@both
async def test_a_mixed_turn_comes_back_verbatim(start, upstream, stream):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply("First.", [ADD]), Reply("Then.", [ASK, ADD]), Reply("End"), Reply("End"))
    first = await gateway.chat("helper", stream=stream, tools=TOOLS)
    (call,) = first.choices[0].message.tool_calls
    assert (call.function.name, first.choices[0].finish_reason) == ("ask", "tool_calls")
    assert len(call.id) <= 40 and call.id != "call_1"

    for _ in range(2):  # Reading a continuation does not use it up.
        await gateway.chat("helper", tools=TOOLS, messages=user("Hi") + answer_calls(first))
        said = [m["content"] for m in upstream.last["messages"] if m["role"] == "assistant"]
        assert (said, results(upstream.last)) == (["First.", "Then."], ["3", "done", "3"])
    assert len(started(gateway)) == 2


@both
async def test_a_plain_call_keeps_the_upstreams_id(start, upstream, stream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply(calls=[ASK]))
    completion = await gateway.chat("gpt-4o", stream=stream, tools=TOOLS)
    assert completion.choices[0].message.tool_calls[0].id == "call_1"


@both
async def test_reasoning_that_the_client_drops_is_restored(start, stream):
    async with FakeOpenAI("deepseek") as fake:
        gateway = await start(
            {"providers": {"deepseek": {"base_url": fake.base_url, "api_key": KEY}}}
        )
        fake.script(Reply(calls=[ASK], reasoning="Let me ask"), Reply("End"))
        first = await gateway.chat(stream=stream, tools=TOOLS)
        await gateway.chat(tools=TOOLS, messages=user("Hi") + answer_calls(first))
        assert fake.last["messages"][1]["reasoning_content"] == "Let me ask"


async def test_expiry_is_an_error_only_for_the_turn_being_answered(start, upstream):
    gateway = await start_kitchen(start, upstream, env={"AP_CONTINUATION_TTL": "0.05"})
    upstream.script(Reply(calls=[ADD, ASK]), Reply("Later"))
    history = user("Hi") + answer_calls(await gateway.chat("helper", tools=TOOLS))
    await asyncio.sleep(0.1)
    response = await gateway.post("helper", tools=TOOLS, messages=history)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "continuation_expired")

    later = [*history, {"role": "assistant", "content": "Fine."}, *user("More")]
    await gateway.chat("helper", tools=TOOLS, messages=later)
    assert results(upstream.last) == ["done"]


async def test_beyond_a_bound_only_the_latest_are_restored(start, upstream, monkeypatch):
    monkeypatch.setattr(continuations, "MAX_BYTES", 25_000)
    gateway, history = await start_kitchen(start, upstream), user("Hi")
    for number in range(5):
        upstream.script(Reply(calls=[Call("flood", {"size": 10_000 + number}), ASK]))
        history += answer_calls(await gateway.chat("helper", tools=TOOLS, messages=history))
    assert [len(text) for text in results(upstream.last)] == [4, 4, 10_002, 4, 10_003, 4]


async def test_one_key_cannot_continue_anothers_turn(start, upstream):
    keys = {"keys": {"a": {"key": "key-a"}, "b": {"key": "key-b"}}}
    gateway = await start_kitchen(start, upstream, extra=keys)
    upstream.script(Reply(calls=[ADD, ASK]))
    first = await gateway.chat(
        "helper", tools=TOOLS, extra_headers={"authorization": "Bearer key-a"}
    )
    history = user("Hi") + answer_calls(first)
    response = await gateway.post(
        "helper", headers={"authorization": "Bearer key-b"}, messages=history
    )
    assert response.json()["error"]["code"] == "continuation_expired"


@pytest.mark.parametrize("status", [429, 500])
async def test_after_a_tool_has_run_a_retryable_error_is_a_424(start, upstream, status):
    extra = {"providers": {"openai": {"retries": 0}}}
    gateway = await start_kitchen(start, upstream, extra=extra)
    upstream.script(Reply(calls=[ADD]), Failure(status))
    with pytest.raises(openai.APIStatusError) as raised:
        client = gateway.openai.with_options(max_retries=2)
        await client.chat.completions.create(model="helper", messages=user("Hi"))
    assert (raised.value.status_code, len(started(gateway))) == (424, 1)


async def test_the_sdks_resend_after_a_timeout_is_refused(start, upstream):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply(calls=[ADD]), Reply("late", wait=30), Reply(calls=[ADD]), Reply("Again"))
    with pytest.raises(openai.APIStatusError) as raised:
        client = gateway.openai.with_options(max_retries=1, timeout=LIMIT)
        asking = client.chat.completions.create(model="helper", messages=user("Hi"))
        await skipping(asking, once=lambda: len(upstream.requests) == 2)
    assert (raised.value.code, len(started(gateway))) == ("resend_refused", 1)

    await eventually(lambda: not gateway.engine.active)
    assert (await gateway.chat("helper")).choices[0].message.content == "Again"


async def test_one_idempotency_key_runs_a_tool_once_even_at_the_same_moment(start, upstream):
    gateway = await start_kitchen(start, upstream)
    upstream.default = lambda body: Reply("ok") if results(body) else Reply(calls=[ADD], wait=0.1)
    sends = [gateway.post("helper", headers={"idempotency-key": "once"}) for _ in range(4)]
    statuses = sorted(response.status_code for response in await asyncio.gather(*sends))
    assert (statuses, len(started(gateway))) == ([200, 424, 424, 424], 1)


async def test_a_resend_is_served_if_no_tool_had_started(start, upstream):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply(calls=[ADD]), Reply("ok"))
    response = await gateway.post("helper", headers={"x-stainless-retry-count": "1"})
    assert response.status_code == 200
