"""Spend, usage and runs stay in agreement through crashes, flushes and moves between stores."""

import asyncio
import time

import pytest

from agentpier.core import events
from agentpier.core.errors import StateUnavailable
from agentpier.core.events import LlmStart
from agentpier.core.messages import Message, Text
from agentpier.core.parts import Usage
from agentpier.state import history
from agentpier.state.interface import Demand, RunQuery, Standing
from agentpier.state.local import origins
from agentpier.state.shared import carry_over
from tests.support.gateway import eventually
from tests.support.state import Deployment, finished_run, new_run, usage_in
from tests.support.valkey import ValkeyServer

DAY = 86_400
QUARTER = 250_000_000


@pytest.fixture
async def shared(tmp_path):
    async with Deployment(tmp_path, ValkeyServer(tmp_path / "server")) as deployment:
        yield deployment


def charge(state):
    state.ledger.spend("usd:team", [time.strftime("%Y-%m-%d", time.gmtime()), "total"], QUARTER)


def call_model(state, run, model="gpt-4o", at=None):
    run.model = model
    run.emit(events.LlmEnd("openai", model, input_tokens=10, output_tokens=5, cost_usd=0.25))
    run.events[-1].time = at or time.time()
    run.charge(Usage(10, 5), 0.25)
    run.transcript.append(Message("assistant", [Text("One moment.")]))
    charge(state)


async def serve(state):
    charge(state)
    state.history.add(finished_run())
    await state.ledger.standing("usd:team", "total")
    await state.history.writer.flush()


async def quarters(state):
    """What was spent, once the balance and every grouping of usage are seen to agree on it."""
    spent = (await state.ledger.standing("usd:team", "total")).spent
    for grouping in ("model", "served_model", "user", "key", "day"):
        rows = await usage_in(state, grouping)
        assert sum(row.cost_usd for row in rows) == spent / 1e9
    return spent // QUARTER


async def outcomes(state, **filters):
    return [run.outcome for run in (await state.history.page(RunQuery(**filters))).data]


async def test_a_run_that_never_ends_is_stored_as_interrupted_with_its_cost(deployment):
    first, second = await deployment.pair()
    run = new_run()
    first.history.listen(lambda: [run])
    call_model(first, run)
    call_model(first, run)
    await first.ledger.standing("usd:team", "total")
    assert await quarters(second) == 2
    assert await outcomes(second) == ["running"]
    assert await outcomes(second, outcome="interrupted") == []
    assert (await second.history.get(run.id))["outcome"] == "running"

    await first.aclose()
    later = await deployment.open()
    found = await later.history.get(run.id)
    assert (found["outcome"], found["error_code"]) == ("interrupted", "run_interrupted")
    assert (found["cost_usd"], len(found["events"])) == (0.5, 2)
    assert await outcomes(later, outcome="interrupted") == ["interrupted"]
    assert await quarters(later) == 2


async def test_a_run_is_not_interrupted_while_its_process_lives_however_silent(
    deployment, monkeypatch
):
    monkeypatch.setattr(history, "_SHORT_RUN_SECONDS", 0)
    silent, other = await deployment.open(), await deployment.open()
    running = [run := new_run()]
    silent.history.listen(lambda: running)
    run.emit(LlmStart("openai", "gpt-4o"))
    await silent.history.writer.flush()
    running.clear()  # It no longer tells of the run, as if it were paused.
    assert await outcomes(other) == ["running"]
    assert await outcomes(other, outcome="interrupted") == []
    assert (await other.history.get(run.id))["outcome"] == "running"

    await silent.aclose()
    await eventually(lambda: outcomes(other, outcome="interrupted"))
    assert (await other.history.get(run.id)).keys().isdisjoint({"holder", "cost_usd"})


async def test_a_run_that_was_stored_on_its_way_counts_once_under_its_last_names(state):
    running = [run := new_run()]
    state.history.listen(lambda: running)
    for model in ("first", "fallback"):
        call_model(state, run, model)
        await state.history.writer.flush()
    run.charge(Usage(1, 1), None)
    run.outcome = "success"
    state.history.add(running.pop())
    (row,) = await usage_in(state, "served_model")
    assert (row.group, row.runs, row.cost_usd, row.unpriced_runs) == ("fallback", 1, 0.5, 1)
    assert await outcomes(state) == await outcomes(state, key="team") == ["success"]
    assert await outcomes(state, outcome="interrupted") == []


async def test_a_call_counts_on_the_day_that_it_was_charged(state):
    midnight, run = time.time() // DAY * DAY, new_run()
    for at in (midnight - 1, midnight + 1, midnight + 2):
        call_model(state, run, at=at)
    run.started, run.duration_seconds, run.outcome = midnight - 5, 10, "success"
    state.history.add(run)
    rows = await usage_in(state, "day")
    assert [(r.runs, r.input_tokens, r.cost_usd) for r in rows] == [(1, 10, 0.25), (0, 20, 0.5)]


async def test_a_flush_refills_no_budget_whichever_replica_is_asked_first(shared):
    first, second = await shared.pair()
    await serve(first)
    await first.ledger.hold(
        "usd:team", Demand(2 * QUARTER, most=QUARTER, least=QUARTER, period="total")
    )
    await shared.server.call("FLUSHALL")
    refused = await second.ledger.hold("usd:team", Demand(2 * QUARTER, period="total"))
    assert (refused.amount, refused.before) == (0, Standing(QUARTER, QUARTER))
    await shared.server.call("FLUSHALL")
    await asyncio.gather(serve(second), serve(first))
    assert await quarters(first) == 3
    await shared.server.call("FLUSHALL")
    assert (await usage_in(second))[0].cost_usd == 0.75


async def test_a_replica_restores_spend_that_it_had_no_part_in(shared):
    await serve(first := await shared.open())
    await first.aclose()
    second = await shared.open()
    await shared.server.call("FLUSHALL")
    await eventually(lambda: shared.server.call("HGET", "agentpier:spend:usd:team", "total"))
    assert await quarters(second) == 1


async def test_spend_follows_a_gateway_to_valkey_and_back_any_number_of_times(shared):
    server, local = shared.server, Deployment(shared.directory)
    for served, deployment in enumerate([local, shared, shared, local, shared, local, local]):
        state = await deployment.open()
        assert await quarters(state) == served
        await serve(state)
        await state.aclose()
    first, second = await asyncio.gather(shared.open(), shared.open())
    (row,) = await usage_in(second)
    assert (row.group, row.runs, await quarters(first)) == ("gpt-4o", 7, 7)
    await first.aclose()
    await second.aclose()
    await server.call("FLUSHALL")
    assert await quarters(await shared.open()) == 7


async def test_each_replicas_own_file_is_added_once_even_after_a_flush(shared, tmp_path):
    replicas = []
    for name in ("first", "second", "first", "second"):
        shared.directory = tmp_path / name
        if not shared.directory.exists():
            shared.directory.mkdir()
            async with Deployment(shared.directory) as alone:
                await serve(await alone.open())
        replicas.append(await shared.open())
        if len(replicas) == 2:
            assert await quarters(replicas[0]) == 2
            await shared.server.call("FLUSHALL")
    assert [await quarters(replica) for replica in replicas] == [2] * 4


async def test_spend_is_carried_over_when_valkey_comes_up_late(shared):
    async with Deployment(shared.directory) as alone:
        await serve(await alone.open())
    shared.server.kill()
    state = await shared.open()
    await shared.server.start()
    await eventually(lambda: not state.problem)
    assert not (await state.ledger.hold("usd:team", Demand(QUARTER, period="total"))).amount


async def test_budgets_do_not_wait_for_the_past_to_be_carried_over(shared, monkeypatch):
    async with Deployment(shared.directory) as alone:
        await serve(await alone.open())
    may_go_on, carry_usage = asyncio.Event(), origins.carry_usage
    failures = [StateUnavailable("Valkey is busy.")]

    async def slowly(*arguments):
        await may_go_on.wait()
        if failures:
            raise failures.pop()
        await carry_usage(*arguments)

    monkeypatch.setattr(origins, "carry_usage", slowly)
    monkeypatch.setattr(carry_over, "PAST_SECONDS", 0)
    monkeypatch.setattr(carry_over, "RETRY_SECONDS", 0)
    await (await shared.open()).aclose()  # A stop halfway loses nothing.
    state = await shared.open()
    assert (await state.ledger.standing("usd:team", "total")).spent == QUARTER
    await serve(state)
    may_go_on.set()
    async with asyncio.timeout(60):
        while sum(row.runs for row in await usage_in(state)) < 2:
            await asyncio.sleep(0.01)
    assert [(row.runs, row.cost_usd) for row in await usage_in(state)] == [(2, 0.5)]
    assert await quarters(state) == 2
