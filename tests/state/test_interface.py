"""What every store promises, on SQLite, Valkey and Redis."""

import asyncio
import time

import pytest

from agentpier.core.approvals import Approval, ApprovalQuery, Decision
from agentpier.state.interface import Demand, Standing
from tests.support.gateway import eventually


async def test_a_value_is_readable_at_once_and_after_a_restart(deployment):
    first, second = await deployment.pair()
    await first.values.put("a", b"old", 60, "team")
    await first.values.put("a", b"\x00\xff", 60, "team")
    await first.values.put("empty", b"", 60, "team")
    assert await second.values.get(["a", "none", "empty", "a"]) == [
        b"\x00\xff",
        None,
        b"",
        b"\x00\xff",
    ]
    assert await second.values.get([]) == []
    await first.aclose()
    assert await (await deployment.open()).values.get(["a", "empty"]) == [b"\x00\xff", b""]


async def test_an_expired_value_is_gone_and_can_be_claimed(state):
    assert await state.values.claim("a", b"1", 0.05, "team")
    await eventually(lambda: state.values.claim("a", b"2", 60, "team"))
    assert await state.values.get(["a"]) == [b"2"]


async def test_one_of_many_claims_wins_and_one_of_many_deletes(deployment):
    replicas = await deployment.pair() * 10
    claims = [state.values.claim("a", b"%d" % n, 60, "team") for n, state in enumerate(replicas)]
    won = await asyncio.gather(*claims)
    assert sum(won) == 1
    assert await replicas[0].values.get(["a"]) == [b"%d" % won.index(True)]
    assert sum(await asyncio.gather(*[state.values.delete("a") for state in replicas])) == 1
    assert await replicas[1].values.get(["a"]) == [None]


async def test_a_value_that_was_put_cannot_be_claimed(state):
    await state.values.put("a", b"1", 60, "team")
    assert not await state.values.claim("a", b"2", 60, "team")


async def test_a_rate_is_shared_and_says_when_to_return(deployment):
    replicas = await deployment.pair() * 4
    taken = await asyncio.gather(*[state.rates.take("a", 1, 3) for state in replicas])
    assert sorted(each.remaining for each in taken if each.granted) == [0, 1, 2]
    assert all(5 < each.reset_seconds <= 20 for each in taken if not each.granted)
    assert (await replicas[0].rates.take("b", 1, 3)).granted


async def test_a_rate_refills(state):
    assert (await state.rates.take("a", 6000, 6000)).granted

    async def granted():
        return (await state.rates.take("a", 5, 6000)).granted

    await eventually(granted)


async def test_a_rate_can_go_into_debt_but_not_into_credit(state):
    await state.rates.adjust("a", 20, 10)
    assert (await state.rates.take("a", 1, 10)).reset_seconds > 50
    await state.rates.adjust("a", -1000, 10)
    assert (await state.rates.take("a", 1, 10)).remaining == 9


async def test_holds_never_exceed_the_limit(deployment):
    first, second = await deployment.pair()
    demand = Demand(100, 30, 30, "total")
    holds = await asyncio.gather(*[state.ledger.hold("a", demand) for state in (first, second) * 5])
    assert sorted(hold.amount for hold in holds) == [0] * 7 + [30] * 3
    first.ledger.spend("a", ["total", "today"], 25)
    for state, hold in zip((first, second) * 5, holds, strict=True):
        await state.ledger.release(hold)
    await first.ledger.standing("a", "total")
    assert await second.ledger.standing("a", "total") == Standing(spent=25, held=0)
    assert await second.ledger.standing("a", "tomorrow") == Standing(spent=0, held=0)


async def test_an_open_demand_leaves_room_for_others(state):
    demand = Demand(limit=1000, least=200, most=5000)
    assert [(await state.ledger.hold("a", demand)).amount for _ in range(5)] == [
        250,
        200,
        200,
        200,
        0,
    ]
    assert (await state.ledger.hold("b", Demand(50, 50, 5000))).amount == 50
    assert (await state.ledger.hold("c", Demand(4, 5, 5000))).amount == 0


async def test_large_sums_are_exact_and_survive_a_restart(deployment):
    state = await deployment.open()
    state.ledger.spend("a", ["total"], 10**15 + 1)
    await state.aclose()
    state = await deployment.open()
    state.ledger.spend("a", ["total"], 2)
    await state.ledger.standing("a", "total")
    hold = await state.ledger.hold("a", Demand(2**53, 10**15, 10**15, "total"))
    assert hold.amount == 10**15
    assert await state.ledger.standing("a", "total") == Standing(10**15 + 3, 10**15)


async def waiting(state, seconds=60):
    now = time.time()
    approval = Approval(
        id="ap_1", run_id="run_1", key="team", tool_call_id="call_1", tool_name="write",
        tool="files.write", arguments={"path": "a"}, created_at=now, expires_at=now + seconds,
    )  # fmt: skip
    listed = asyncio.Event()
    task = asyncio.create_task(state.approvals.ask(approval, listed.set))
    await listed.wait()
    return approval, task


async def test_one_decision_settles_an_approval_from_any_replica(deployment):
    first, second = await deployment.pair()
    approval, task = await waiting(first)
    assert (await second.approvals.page(ApprovalQuery())).data == [approval]
    assert await first.approvals.get("ap_1") == await second.approvals.get("ap_1") == approval
    decisions = [
        Decision(decision="approve", settled_by=f"{n}", arguments={"n": n}) for n in range(6)
    ]
    won = await asyncio.gather(*[second.approvals.decide("ap_1", each) for each in decisions])
    assert sum(won) == 1
    assert await task == decisions[won.index(True)]
    assert (await second.approvals.page(ApprovalQuery())).data == []


@pytest.mark.parametrize("end", ["expiry", "cancel"])
async def test_an_approval_that_ended_cannot_be_decided(deployment, end):
    first, second = await deployment.pair()
    _, task = await waiting(first, 0.02 if end == "expiry" else 60)
    if end == "cancel":
        task.cancel()
    else:
        assert await task is None
    assert not await second.approvals.decide("ap_1", Decision(decision="approve", settled_by="a"))
    assert (await second.approvals.page(ApprovalQuery())).data == []


async def test_a_cancel_reaches_the_replica_that_holds_the_run(deployment):
    first, second = await deployment.pair()
    first.cancels.listen(lambda run_id, scope: run_id == "run_1" and scope in (None, "team"))
    assert await second.cancels.request("run_1", "team")
    assert await second.cancels.request("run_1", None)
    assert not await second.cancels.request("run_1", "other")
    assert not await second.cancels.request("run_2", None)


async def test_replicas_share_an_id_and_report_no_problem(deployment):
    first, second = await deployment.pair()
    assert first.deployment_id == second.deployment_id
    assert first.problem is None
