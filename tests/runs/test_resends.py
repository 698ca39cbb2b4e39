# ruff: noqa: F811

import asyncio
from contextlib import asynccontextmanager

import anthropic
import pytest

from agentpier.core.errors import ResendRefused
from agentpier.core.request import Hints
from agentpier.runs.resends import ResendGuard, note_refusal
from tests.support.clock import LIMIT, skipping
from tests.support.gateway import eventually, openai_env, running, user
from tests.support.kitchen import TOOLS, config, results, start_kitchen, started
from tests.support.state import deployment, new_run, state  # noqa: F401
from tests.support.upstream import Call, Failure, Reply
from tests.support.valkey import valkey  # noqa: F401

ADD = Reply(calls=[Call("add", {"a": 1, "b": 2})])
RELEASED_MARK = "started:6751ebb1023a3167c66cbce0c344961a4031f97ad4e007ddef08dfe993aa026b"


def attempt(gateway, number, **headers):
    return gateway.post("helper", headers={"x-stainless-retry-count": str(number), **headers})


async def statuses(gateway, *numbers):
    return [(await attempt(gateway, number)).status_code for number in numbers]


@pytest.fixture(params=["local", "replicas"])
async def pair(request, valkey, start, upstream):
    """Two replicas, or one gateway twice. The model calls one tool unless it is scripted."""
    upstream.default = lambda body: Reply("ok") if results(body) else ADD
    env = {"AP_VALKEY_URL": valkey.url} if request.param == "replicas" else {}
    options = {"env": env, "extra": {"providers": {"openai": {"retries": 0}}}}
    first = await start_kitchen(start, upstream, **options)
    return first, await start_kitchen(start, upstream, **options) if env else first


def runs(pair):
    return sum(len(started(gateway)) for gateway in set(pair))


@asynccontextmanager
async def slow_original(gateway, upstream, *steps):
    """An original whose last step is still on its way from the model."""
    seen = len(upstream.requests) + len(steps) + 1
    overtaken = asyncio.Event()
    upstream.script(*steps, Reply("", [] if steps else ADD.calls, after=overtaken))
    task = asyncio.create_task(attempt(gateway, 0))
    await eventually(lambda: len(upstream.requests) == seen)
    yield task
    overtaken.set()
    await task


async def test_a_retry_that_overtakes_its_original_runs_the_tool_for_both(pair, upstream):
    a, b = pair
    async with slow_original(a, upstream) as original:
        retry = await attempt(b, 1)
    assert sorted([retry.status_code, original.result().status_code]) == [200, 424]
    assert (await statuses(a, 2), runs(pair)) == ([424], 1)
    assert (await statuses(a, 0), runs(pair)) == ([200], 2)


async def test_an_original_that_arrives_after_its_retry_is_refused_once(pair):
    assert await statuses(pair[0], 1) + await statuses(pair[1], 0, 0) == [200, 424, 200]


async def test_twins_on_purpose_all_run(pair):
    for _ in range(2):
        answers = await asyncio.gather(*(attempt(gateway, 0) for gateway in pair * 3))
        assert [answer.status_code for answer in answers] == [200] * 6
    assert (await statuses(pair[0], 1), runs(pair)) == ([424], 12)


async def test_a_twin_that_fails_does_not_excuse_the_retry_of_one_that_runs(pair, upstream):
    a, b = pair
    async with slow_original(a, upstream, ADD):
        upstream.script(Failure(500))
        assert (await statuses(b, 0, 1))[1] == 424
    assert runs(pair) == 1


async def test_another_conversation_is_another_request(pair):
    sends = [(0, "a"), (1, "b"), (1, "a")]
    answers = [await attempt(pair[0], n, **{"x-agentpier-conversation-id": c}) for n, c in sends]
    assert [answer.status_code for answer in answers] == [200, 200, 424]


async def test_a_keyed_request_may_be_sent_until_it_has_run_a_tool(pair, upstream):
    upstream.script(Failure(400))
    answers = [await attempt(g, 0, **{"idempotency-key": "k"}) for g in (*pair, pair[0])]
    assert ([answer.status_code for answer in answers], runs(pair)) == ([400, 200, 424], 1)


@pytest.mark.parametrize("headers", [{}, {"x-agentpier-conversation-id": "a"}])
async def test_a_mark_from_before_there_were_rounds_holds(start, upstream, headers):
    gateway = await start_kitchen(start, upstream)
    await gateway.engine.state.values.put(RELEASED_MARK, b"run_1", 60, "admin")
    assert "as run_1" in (await attempt(gateway, 1, **headers)).json()["error"]["message"]


async def send(values, *, is_resend=False, body=b"words", was_heard=True):
    """Whether a request got to run its tool."""
    run = new_run()
    run.request.hints = Hints(is_resend=is_resend, body_digest=body if is_resend else None)
    guard = ResendGuard(values, run)
    try:
        await guard.admit()
        await guard.before_tool()
    except ResendRefused:
        return False
    await guard.close(was_heard=was_heard)
    return True


async def test_an_original_that_was_turned_away_excuses_one_retry_of_its_body(state):
    values, caller = state.values, new_run().caller
    await note_refusal(values, caller, b"words")
    assert await send(values)
    assert not await send(values, is_resend=True)  # That refusal came before the run.
    await note_refusal(values, caller, b"other words")
    assert not await send(values, is_resend=True)
    await note_refusal(values, caller, b"words")
    assert [await send(values, is_resend=True) for _ in range(2)] == [True, False]
    assert await send(values)


async def test_a_new_request_does_not_excuse_the_retry_of_a_client_that_just_left(state):
    assert await send(state.values, was_heard=False)
    await ResendGuard(state.values, new_run()).admit()
    assert not await send(state.values, is_resend=True)


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
async def test_the_retry_of_a_request_that_ran_nothing_is_served(pair, upstream, sdk):
    a, _ = pair
    options = {"model": "helper", "messages": user("Hi"), "max_tokens": 99}
    async with anthropic.AsyncAnthropic(base_url=a.url, api_key="any") as claude:
        chat = a.openai.with_options(max_retries=2).chat.completions
        create = chat.create if sdk == "openai" else claude.messages.create
        await create(**options)
        upstream.script(Reply(wait=30))
        await skipping(create(**options, timeout=LIMIT), once=lambda: len(upstream.requests) == 3)
    assert runs(pair) == 2


async def test_a_retrys_retry_is_served_until_a_tool_has_run(pair, upstream):
    a, b = pair
    assert await statuses(a, 0) == [200]
    upstream.script(Failure(400), Failure(400))
    assert await statuses(b, 0, 1) + await statuses(a, 2, 3) == [400, 400, 200, 424]


async def test_rounds_outlast_a_restart(tmp_path, upstream):
    upstream.script(ADD, Reply("ok"), Failure(400), ADD, Reply("ok"))
    for numbers, expected in (([0], [200]), ([1, 0], [424, 400]), ([1], [200]), ([2], [424])):
        async with running(tmp_path, config(), openai_env(upstream), {"kit.py": TOOLS}) as gateway:
            assert await statuses(gateway, *numbers) == expected


async def test_the_retry_of_a_request_that_a_key_limit_refused_is_served(start, upstream):
    keys = {"keys": {"one": {"key": "key-one", "max_concurrent": 1}}}
    gateway = await start_kitchen(start, upstream, extra=keys)
    chat = gateway.openai.with_options(api_key="key-one", max_retries=3).chat.completions
    was_refused = asyncio.Event()
    gateway.engine.bus.subscribe(lambda event: event.type == "agent.error" and was_refused.set())
    upstream.script(ADD, Reply("First"), Reply(after=was_refused), ADD, Reply("Second"))
    await chat.create(model="helper", messages=user("Hi"))
    other = asyncio.create_task(chat.create(model="gpt-4o", messages=user("Other")))
    await eventually(lambda: len(upstream.requests) == 3)
    response = await chat.with_raw_response.create(model="helper", messages=user("Hi"))
    assert (response.retries_taken > 0, len(started(gateway))) == (True, 2)
    await other
