import time
from types import SimpleNamespace

import pytest

from agentpier.core.approvals import Approval, ApprovalQuery, Decision
from agentpier.core.journal import Spend
from agentpier.state.detached import Bounds, Change, Load, Tenure
from tests.support.state import finished_run, new_run, usage_in

ROOMY = Bounds(Load(99, 10**6), Load(99, 10**6))
YES = Decision(decision="approve", settled_by="admin")


async def add(state, id="run_1", key="ann"):
    tenure = Tenure(id, key, fence=1)
    await state.detached.add(Change(tenure, 1, [("checkpoints", 0, b"first")]), ROOMY)
    return tenure


def approval(id, tenure, profile=None):
    now = time.time()
    return Approval(
        id=id, run_id=tenure.run_id, key=tenure.key, profile=profile, tool_call_id="call_1",
        tool_name="write", tool="files.write", arguments={}, created_at=now, expires_at=now + 60,
    )  # fmt: skip


async def test_a_successor_fences_out_the_first_holder_and_its_charge(deployment):
    first, second = await deployment.open(), await deployment.open()
    tenure, spent = await add(first), [Spend("usd:ann", ("total",), 5)]
    assert await first.detached.write(
        Change(tenure, 2, [("checkpoints", 1, b"second")], spent=spent)
    )
    assert await second.detached.take(9) == []
    if deployment.server:
        second.detached.tenure_seconds = 0
    else:
        first.detached._holder.leave()  # As its death would.
    assert await second.detached.take(9) == [successor := Tenure("run_1", "ann", 2, crashes=2)]

    assert not await first.detached.write(
        Change(tenure, 1, [("checkpoints", 2, b"late")], spent=spent)
    )
    assert await first.detached.renew([tenure]) == [False]
    assert await second.detached.renew([successor]) == [True]
    assert await second.detached.read("run_1", "checkpoints", 0, 9) == [b"first", b"second"]
    assert (await second.ledger.standing("usd:ann", "total")).spent == 5

    assert await second.detached.write(Change(successor, 0, is_last=True))
    assert await first.detached.read("run_1", "checkpoints", 0, 9) is None
    assert await first.detached.count() == 0
    if deployment.server:
        assert await deployment.server.call("KEYS", "*detached*") == [b"agentpier:detached:held"]


async def test_approvals_are_paged_by_key_and_profile_and_an_early_decision_wakes(state):
    ann, bob = await add(state), await add(state, "run_2", "bob")
    of_ann = [approval("a1", ann, "ops"), approval("a2", ann)]
    of_bob = [approval("b1", bob, "ops"), approval("b2", bob, "other")]
    for tenure, asked in ((ann, of_ann), (bob, of_bob)):
        await state.detached.write(Change(tenure, 1, asked=asked))

    async def listed(*scope, **fields):
        page = await state.approvals.page(ApprovalQuery(*scope, **fields))
        return [each.id for each in page.data], page.total, page.next_cursor

    assert await listed() == (["a1", "a2", "b1", "b2"], 4, None)
    assert await listed("ann", ["ops"], limit=2) == (["a1", "a2"], 3, of_ann[1].position)
    assert await listed("ann", ["ops"], cursor=of_ann[1].position) == (["b1"], 3, None)
    assert await listed("", ["ops"], "run_2") == (["b1"], 1, None)

    assert [await state.approvals.decide("a1", YES) for _ in range(2)] == [True, False]
    assert await state.approvals.get("a1") is None
    for tenure in (ann, bob):
        await state.detached.write(Change(tenure, 0, wake_at=time.time() + 60))
    assert [tenure.run_id for tenure in await state.detached.take(9)] == ["run_1"]
    assert {each.decision is None for each in await state.detached.approvals_of("run_1")} == {
        True,
        False,
    }
    assert await listed("ann", ["ops"]) == (["a2", "b1"], 2, None)


@pytest.mark.parametrize("deployment", ["valkey"], indirect=True)
async def test_history_takes_nothing_from_a_replica_that_has_lost_the_run(deployment):
    first, second = await deployment.pair()
    stale, run = new_run(), finished_run()
    stale.id, stale.started = run.id, run.started
    stale.journal, run.journal = SimpleNamespace(fence=1), SimpleNamespace(fence=2)
    await add(first, run.id, "team")
    second.detached.tenure_seconds = 0
    await second.detached.take(1)
    second.history.add(run)
    await second.history.commit(run.id)
    first.history.put_aside(stale)
    await first.history.commit(run.id)
    assert (await second.history.get(run.id))["outcome"] == "success"
    assert [(row.runs, row.cost_usd) for row in await usage_in(second, "key")] == [(1, 0.25)]


@pytest.mark.parametrize("deployment", ["valkey"], indirect=True)
async def test_history_takes_nothing_from_a_replica_that_lost_the_run_as_it_ended(deployment):
    first, second = await deployment.pair()
    stale, run = finished_run(outcome="error"), finished_run()
    stale.id, stale.started = run.id, run.started
    stale.journal, run.journal = SimpleNamespace(fence=1), SimpleNamespace(fence=2)
    await add(first, run.id, "team")
    second.detached.tenure_seconds = 0
    await second.detached.take(1)
    second.history.add(run)
    await second.history.commit(run.id)
    first.history.add(stale)
    first.history.forget(run.id)
    stale.journal = None  # As when its stint closes.
    await first.history.commit(run.id)
    assert (await second.history.get(run.id))["outcome"] == "success"
    assert [(row.runs, row.cost_usd) for row in await usage_in(second, "key")] == [(1, 0.25)]
