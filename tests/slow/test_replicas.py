"""Two real gateway processes on one real Valkey."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import httpx
import openai
import pytest
import pytest_asyncio

from tests.support import kitchen
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually, function, openai_env, user
from tests.support.process import serving
from tests.support.upstream import Call, Reply
from tests.support.valkey import ValkeyServer

pytestmark = pytest.mark.asyncio(loop_scope="module")

KEYS = {
    "ann": {"can_approve": True},
    "bob": {"can_approve": True},
    "counted": {},
    "rated": {"rpm": 3},
    "single": {"max_concurrent": 1},
    "budgeted": {"budget_usd": 1},
}
CONFIG = kitchen.config(approve=["kit.write"]) | {
    "keys": {name: {"key": f"made-up-key-of-{name}", **KEYS[name]} for name in KEYS},
    "prices": {"openai/gpt-dear": {"input": 0, "output": 10_000}},
}
ADD, WRITE = Call("add", {"a": 1, "b": 2}), Call("write", {"path": "a.txt"})
WEATHER = [function("weather")]


def key(name):
    return {"authorization": f"Bearer made-up-key-of-{name}"}


def code(response):
    return response.status_code, response.json()["error"]["code"]


@asynccontextmanager
async def two_replicas(directory):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        upstream = await enter(FakeOpenAI())
        upstream.default = Reply("Hello there")
        valkey = await enter(ValkeyServer(directory / "valkey", persist=True))
        env = {"AP_VALKEY_URL": valkey.url, "AP_API_KEY": "made-up-key-of-admin"}
        setup = (CONFIG, env | openai_env(upstream), {"kit.py": kitchen.TOOLS})
        a, b = [await enter(serving(directory / name, *setup)) for name in "ab"]
        yield SimpleNamespace(a=a, b=b, upstream=upstream, valkey=valkey)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pair(tmp_path_factory):
    """Shared by the tests that break nothing."""
    async with two_replicas(tmp_path_factory.mktemp("replicas")) as pair:
        yield pair


async def listed(replica, path, name="admin"):
    return (await replica.http.get(path, headers=key(name))).json()["data"]


async def until_listed(replica, path, name="admin"):
    return await eventually(lambda: listed(replica, path, name))


async def await_approval(pair, name="ann"):
    """A run on `a` that waits for approval, as `b` lists it."""
    pair.upstream.script(Reply(calls=[WRITE]))
    asking = asyncio.create_task(pair.a.post("helper", headers=key(name)))
    (approval,) = await until_listed(pair.b, "/approvals", name)
    return asking, approval


async def decide(replica, approval, name="ann", **answer):
    body = {"decision": "approve", **answer}
    return await replica.http.post(f"/approvals/{approval['id']}", json=body, headers=key(name))


async def begin_mixed_turn(pair):
    """The messages that a client sends back after a turn on `a` with a call for each side."""
    pair.upstream.script(Reply(calls=[ADD, Call("weather")]))
    completion = await pair.a.chat("helper", tools=WEATHER, extra_headers=key("ann"))
    return user("Hi") + kitchen.answer_calls(completion, "sunny")


async def test_events_on_either_replica_are_all_runs_in_one_resumable_order(pair):
    a, b = pair.a, pair.b

    def have_all(*lists):
        return all(sum(e["type"] == "agent.conversation.end" for e in x) == 20 for x in lists)

    async with a.subscribe(types="agent.*") as on_a, b.subscribe(types="agent.*") as on_b:
        await asyncio.gather(*(replica.chat(stream=True) for replica in (a, b) * 10))
        await eventually(lambda: have_all(on_a, on_b))
    ids = [int(event["id"]) for event in on_a]
    assert on_a == on_b
    assert ids == sorted(set(ids))
    async with b.subscribe({"last-event-id": on_a[49]["id"]}, types="agent.*") as resumed:
        await eventually(lambda: resumed[-1:] == on_a[-1:])
    assert resumed == on_a[50:]


async def test_an_approval_sent_to_the_other_replica_reaches_the_run(pair):
    asking, approval = await await_approval(pair)
    assert (await decide(pair.b, approval, arguments={"path": "b.txt"})).is_success
    assert (await asking).is_success
    assert kitchen.results(pair.upstream.last)[0].startswith("wrote b.txt")


async def test_of_decisions_sent_to_both_replicas_one_wins(pair):
    asking, approval = await await_approval(pair)
    denial, consent = await asyncio.gather(
        decide(pair.b, approval, decision="deny"), decide(pair.a, approval)
    )
    await asking
    assert denial.is_success != consent.is_success
    assert (kitchen.results(pair.upstream.last) == ["wrote a.txt"]) == consent.is_success


async def test_a_cancel_sent_to_the_other_replica_reaches_the_provider(pair):
    pair.upstream.script(Reply("late", wait=100))
    asked = len(pair.upstream.requests)
    asking = asyncio.create_task(pair.a.post())
    await eventually(lambda: len(pair.upstream.requests) > asked)
    (run,) = await listed(pair.b, "/runs?outcome=running")
    assert (await pair.b.http.post(f"/runs/{run['id']}/cancel")).is_success
    assert code(await asking)[1] == "run_aborted"
    await asyncio.wait_for(pair.upstream.abandoned.wait(), 20)


async def test_a_tool_turn_begun_on_one_continues_on_the_other_for_its_owner_only(pair):
    turn = {"messages": await begin_mixed_turn(pair), "tools": WEATHER}
    stolen = await pair.b.post("helper", headers=key("bob"), **turn)
    assert code(stolen)[1] == "continuation_expired"
    assert (await pair.b.post("helper", headers=key("ann"), **turn)).is_success
    assert sorted(kitchen.results(pair.upstream.last)) == ["3", "sunny"]


async def test_a_stored_response_is_on_both_for_its_owner_only(pair):
    ann, bob = {"extra_headers": key("ann")}, {"extra_headers": key("bob")}
    on_a, on_b = pair.a.openai.responses, pair.b.openai.responses
    first = await on_a.create(model="gpt-4o", input="One", **ann)
    follow_up = {"model": "gpt-4o", "input": "Two", "previous_response_id": first.id}
    for theft in (
        lambda: on_b.retrieve(first.id, **bob),
        lambda: on_b.delete(first.id, **bob),
        lambda: on_b.create(**follow_up, **bob),
    ):
        with pytest.raises((openai.NotFoundError, openai.BadRequestError), match="was not found"):
            await theft()

    await on_b.create(**follow_up, **ann)
    assert [m["content"] for m in pair.upstream.last["messages"]] == ["One", "Hello there", "Two"]
    await on_b.delete(first.id, **ann)
    with pytest.raises(openai.NotFoundError):
        await on_a.retrieve(first.id, **ann)


@pytest.mark.parametrize("mark", [{"x-stainless-retry-count": "1"}, {"idempotency-key": "k"}])
async def test_a_resend_to_the_other_replica_does_not_run_the_tool_again(pair, mark):
    pair.upstream.script(Reply(calls=[ADD]))
    assert (await pair.a.post("helper", "Once", key("ann") | mark)).is_success
    assert "resend" in code(await pair.b.post("helper", "Once", key("ann") | mark))[1]
    assert (await pair.b.post("helper", "Once", key("bob") | mark)).is_success


async def test_a_rate_limit_counts_both_replicas(pair):
    answers = await asyncio.gather(*(r.post(headers=key("rated")) for r in (pair.a, pair.b) * 3))
    assert sorted(answer.status_code for answer in answers) == [200] * 3 + [429] * 3


async def test_a_slot_taken_on_one_is_taken_on_the_other(pair):
    pair.upstream.script(Reply(calls=[WRITE]))
    asking = asyncio.create_task(pair.a.post("helper", headers=key("single")))
    (approval,) = await until_listed(pair.b, "/approvals")
    assert (await pair.b.post(headers=key("single"))).status_code == 429
    await decide(pair.b, approval, "admin")
    await asking
    assert (await pair.b.post(headers=key("single"))).is_success


async def test_a_burst_on_both_replicas_cannot_overrun_a_budget(pair):
    """An answer of five tokens costs five cents, so a dollar buys twenty."""
    ask = {"model": "openai/gpt-dear", "headers": key("budgeted"), "max_tokens": 5}
    answers = await asyncio.gather(*(replica.post(**ask) for replica in (pair.a, pair.b) * 25))
    assert sum(answer.is_success for answer in answers) == 20
    assert {code(a) for a in answers if a.is_error} == {(429, "insufficient_quota")}
    for replica in (pair.a, pair.b):
        balance = (await replica.http.get("/usage/balance", headers=key("budgeted"))).json()
        assert (balance["spent_usd"], balance["reserved_usd"]) == (1, 0)


async def test_history_and_usage_are_the_same_on_both(pair):
    answers = [await replica.post(headers=key("counted")) for replica in (pair.a, pair.b, pair.a)]
    ids = [answer.headers["x-agentpier-run-id"] for answer in answers]
    for replica in (pair.b, pair.a):
        assert (await replica.http.get(f"/runs/{ids[-1]}")).json()["outcome"] == "success"
        assert [run["id"] for run in await listed(replica, "/runs", "counted")] == ids[::-1]
        (row,) = await listed(replica, "/usage?group_by=key", "counted")
        assert (row["runs"], row["input_tokens"]) == (3, 30)


async def test_no_key_can_see_cancel_or_approve_anothers_run(pair):
    ticket = (await pair.a.http.post("/events/ticket", headers=key("bob"))).json()["ticket"]
    async with (
        pair.b.subscribe(key("bob")) as by_key,
        pair.b.subscribe({"authorization": ""}, ticket=ticket, after=0) as from_the_start,
    ):
        asking, approval = await await_approval(pair)
        path = f"/runs/{approval['run_id']}"
        for replica in (pair.a, pair.b):
            assert await listed(replica, "/approvals", "bob") == []
            assert await listed(replica, "/runs?outcome=running", "bob") == []
            assert (await decide(replica, approval, "bob")).status_code == 404
            assert (await replica.http.get(path, headers=key("bob"))).status_code == 404
            cancel = await replica.http.post(f"{path}/cancel", headers=key("bob"))
            assert cancel.status_code == 404
        await decide(pair.b, approval)
        assert (await asking).is_success
        assert (await pair.b.http.get(path, headers=key("bob"))).status_code == 404

        own = (await pair.a.post(headers=key("bob"))).headers["x-agentpier-run-id"]
        for events in (by_key, from_the_start):
            await eventually(lambda events=events: any(e["run_id"] == own for e in events))
    bobs = {run["id"] for run in await listed(pair.b, "/runs?key=bob")}
    assert {event["run_id"] for event in by_key + from_the_start} <= bobs


@pytest.mark.long
async def test_a_killed_replica_leaves_no_approval_behind_and_its_slot_comes_free(tmp_path):
    async with two_replicas(tmp_path) as pair:
        a, b = pair.a, pair.b
        turn = await begin_mixed_turn(pair)
        await listed(b, "/usage")  # This makes every replica save its finished runs.
        (finished,) = await listed(b, "/runs")
        pair.upstream.script(Reply(calls=[WRITE]))
        asking = asyncio.create_task(a.post("helper", headers=key("single")))
        (approval,) = await until_listed(b, "/approvals")

        a.process.kill()
        with pytest.raises(httpx.TransportError):
            await asking
        await a.exited()
        assert await listed(b, "/approvals") == []
        assert (await decide(b, approval, "admin")).status_code == 404
        interrupted, *earlier = await listed(b, "/runs")
        assert (interrupted["error_code"], earlier) == ("run_interrupted", [finished])
        assert (await b.post("helper", headers=key("ann"), messages=turn, tools=WEATHER)).is_success

        assert (await b.post(headers=key("single"))).status_code == 429
        async with asyncio.timeout(60):
            while (await b.post(headers=key("single"))).is_error:
                await asyncio.sleep(0.5)


@pytest.mark.long
async def test_without_valkey_completions_go_on_the_rest_is_refused_and_all_recovers(tmp_path):
    async with two_replicas(tmp_path) as pair, pair.b.subscribe() as events:
        a, b, upstream = pair.a, pair.b, pair.upstream

        async def stores_are(up):
            found = [await replica.samples("agentpier_state_up") for replica in (a, b)]
            return found == [[({}, up)]] * 2

        dear = {"model": "openai/gpt-dear", "headers": key("budgeted"), "max_tokens": 5}
        turn = {"messages": await begin_mixed_turn(pair), "tools": WEATHER, "headers": key("ann")}
        await a.post(**dear)

        pair.valkey.kill()
        await eventually(lambda: stores_are(up=0))
        meanwhile = await b.post(headers=key("ann"))
        assert meanwhile.is_success
        assert (await a.chat(stream=True)).choices[0].message.content == "Hello there"
        assert (await a.http.get("/readyz")).is_success
        upstream.script(Reply(calls=[ADD]))
        for refused in (
            await a.post("helper"),
            await a.post(**dear),
            await a.post(headers=key("rated")),
            await b.post("helper", **turn),
            await b.http.get("/runs"),
            await b.http.get("/approvals"),
        ):
            assert code(refused) == (503, "state_unavailable")
            assert "AP_VALKEY_URL" in refused.json()["error"]["message"]
            assert refused.headers["retry-after"] == "1"
        upstream.script(Reply(calls=[WRITE]))
        await a.post("helper")
        assert kitchen.results(upstream.last)[0].startswith("The call was not run.")

        await pair.valkey.start()
        await eventually(lambda: stores_are(up=1))
        assert (await b.post("helper", **turn)).is_success
        assert (await b.post(**dear)).is_success
        balance = await a.http.get("/usage/balance", headers=key("budgeted"))
        assert balance.json()["spent_usd"] == 0.1
        run_id = meanwhile.headers["x-agentpier-run-id"]
        assert (await a.http.get(f"/runs/{run_id}")).is_success
        asking, approval = await await_approval(pair)
        await decide(b, approval)
        assert (await asking).is_success
        await eventually(lambda: any(e.get("run_id") == approval["run_id"] for e in events))
        ids = [int(event["id"]) for event in events]
        assert ids == sorted(set(ids))
        assert any(event.get("run_id") == run_id for event in events)
