"""Replicas on one server, and that server going away."""

import asyncio

import msgspec
import pytest

from agentpier.config.setup import Sources
from agentpier.core.approvals import ApprovalQuery
from agentpier.core.errors import ConfigError, StateUnavailable
from agentpier.state.interface import Demand, Frame, RunQuery, Standing
from agentpier.state.shared import client, limits, space
from agentpier.state.stores import open_state
from tests.support.gateway import eventually
from tests.support.state import Deployment, finished_run, usage_in
from tests.support.valkey import ValkeyServer


@pytest.fixture
async def deployment(tmp_path):
    async with Deployment(tmp_path, ValkeyServer(tmp_path / "server")) as deployment:
        yield deployment


@pytest.fixture
def server(deployment):
    return deployment.server


def frame(text):
    return Frame("agent.message.chunk", "run_1", "trace", "team", text.encode())


def heard_by(state):
    heard = []
    state.relay.listen(lambda position, frame: heard.append((position, frame.data.decode())))
    return heard


def grows(heard):
    positions = [position for position, _ in heard]
    return positions == sorted(set(positions))


def dropped(heard):
    return [msgspec.json.decode(text)["count"] for _, text in heard if "events.dropped" in text]


async def healthy(*states):
    await eventually(lambda: not any(state.problem for state in states))


async def test_every_replica_hears_every_frame_at_the_same_position(deployment):
    first, second = await deployment.pair()
    heard = [heard_by(first), heard_by(second)]
    for n in range(50):
        for _ in range(10):
            (first, second)[n % 2].relay.send(frame(f"{n}"))
        await asyncio.sleep(0.001)
    await eventually(lambda: len(heard[0]) == len(heard[1]) == 500)
    assert heard[0] == heard[1] == heard_by(await deployment.open())
    assert grows(heard[0])
    assert [int(n) for _, n in heard[1] if int(n) % 2] == sorted([*range(1, 50, 2)] * 10)


async def test_positions_grow_through_a_restart_and_own_frames_never_stop(deployment, server):
    first, second = await deployment.pair()
    here, there = heard_by(first), heard_by(second)
    first.relay.send(frame("before"))
    await eventually(lambda: here and there)
    await first.relay.writer.flush()  # A batch whose receipt is lost counts as dropped too.
    server.kill()
    # An idle connection learns of the loss only at its next heartbeat, or when it is used.
    with pytest.raises(StateUnavailable):
        await second.ledger.hold("a", Demand(1))
    first.relay.send(frame("during"))
    await eventually(lambda: len(here) == 2 and first.problem and second.problem)
    await server.start()
    await healthy(first, second)
    second.relay.send(frame("after"))
    await eventually(lambda: len(here) == len(there) == 3)
    assert [text for _, text in here] == ["before", "during", "after"]
    assert [entry for entry in there if entry in here] == [here[0], here[2]]
    assert dropped(there) == [1]
    assert grows(here) and grows(there)


async def test_a_replica_is_told_what_was_trimmed_before_it_looked(deployment, monkeypatch):
    monkeypatch.setattr(space, "MAX_EVENT_BYTES", 25_000)
    first = await deployment.open()
    here = heard_by(first)
    for n in range(5):
        first.relay.send(frame("x" * 10_000))
        await eventually(lambda: len(here) > n)  # noqa: B023
    notice, *kept = heard_by(await deployment.open())
    assert (dropped([notice]), kept) == ([3], here[3:])
    assert notice[0] == here[2][0], "whoever resumes from here has missed nothing"


async def test_a_replica_that_was_cut_off_still_hears_all_of_the_others(
    deployment, server, monkeypatch
):
    first, second = await deployment.pair()
    await server.call("ACL", "SETUSER", "cut", "on", ">pw", "~*", "&*", "+@all")
    monkeypatch.setattr(server, "url", server.url.replace("//", "//cut:pw@"))
    cut_off = await deployment.open()
    monkeypatch.undo()
    heard, elsewhere = heard_by(cut_off), heard_by(second)
    await server.call("ACL", "SETUSER", "cut", "off")
    await server.call("CLIENT", "KILL", "USER", "cut")
    await eventually(lambda: cut_off.relay.line.problem)
    first.relay.send(frame("theirs"))
    await eventually(lambda: elsewhere)
    cut_off.relay.send(frame("own"))
    await eventually(lambda: heard)
    await server.call("ACL", "SETUSER", "cut", "on")
    await eventually(lambda: len(heard) == len(elsewhere) == 2)
    assert ([text for _, text in heard], dropped(elsewhere)) == (["own", "theirs"], [1])
    assert grows(heard)


async def test_a_burst_past_the_bound_is_reported(state):
    heard = heard_by(state)
    for _ in range(10):
        state.relay.send(frame("x" * (1 << 20)))
    await eventually(lambda: len(heard) == 8)
    notice = msgspec.json.decode(heard[-1][1])
    assert (notice["type"], notice["count"]) == ("events.dropped", 3)


async def test_the_stream_is_bounded_in_bytes(state, server, monkeypatch):
    monkeypatch.setattr(space, "MAX_EVENT_BYTES", 35_000)
    heard = heard_by(state)
    for n in range(8):
        state.relay.send(frame("x" * 10_000))
        await eventually(lambda: len(heard) > n)  # noqa: B023
    assert await server.call("XLEN", "agentpier:events") == 3


async def test_starting_while_it_is_down_works_and_nothing_written_is_lost(deployment, server):
    server.kill()
    first, second = await deployment.pair()
    assert "AP_VALKEY_URL" in first.problem
    first.history.add(run := finished_run())
    first.ledger.spend("a", ["total"], 5)
    first.cancels.listen(lambda run_id, scope: run_id == "mine")
    assert await first.cancels.request("mine", None)
    for needs_it in (
        first.values.get(["a"]),
        first.values.claim("a", b"1", 1, "team"),
        first.rates.take("a", 1, 1),
        first.ledger.hold("a", Demand(1)),
        first.approvals.page(ApprovalQuery()),
        first.cancels.request("theirs", None),
        first.history.page(RunQuery()),
    ):
        with pytest.raises(StateUnavailable, match="AP_VALKEY_URL"):
            await needs_it
    await server.start()
    await healthy(first, second)
    assert first.deployment_id == second.deployment_id
    assert await second.history.get(run.id)
    await first.ledger.standing("a", "total")
    assert await second.ledger.standing("a", "total") == Standing(5, 0)


async def test_writes_whose_answers_were_lost_count_once(deployment, server, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", 1.5)
    state = await deployment.open()
    heard = heard_by(state)
    server.freeze()
    state.ledger.spend("a", ["total"], 5)
    state.history.add(finished_run())
    state.relay.send(frame("once"))
    with pytest.raises(StateUnavailable):
        await asyncio.gather(
            state.ledger.writer.flush(),
            state.history.writer.flush(),
            state.ledger.hold("a", Demand(9)),
        )
    server.thaw()
    await healthy(state)
    assert await state.ledger.standing("a", "total") == Standing(5, 0)
    assert (await usage_in(state))[0].runs == 1
    state.relay.send(frame("next"))
    await eventually(lambda: len(heard) > 1)
    assert [text for _, text in heard] == ["once", "next"]


async def test_a_hold_whose_caller_was_cancelled_is_given_back(state):
    task = asyncio.create_task(state.ledger.hold("a", Demand(1)))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert await state.ledger.standing("a", None) == Standing(0, 0)


async def test_a_live_replicas_holds_return_and_a_dead_ones_expire(deployment, server, monkeypatch):
    monkeypatch.setattr(limits, "HOLD_SECONDS", 0.5)
    first, second = await deployment.pair()

    async def held(amount):
        return (await second.ledger.standing("a", None)).held == amount

    await first.ledger.hold("a", Demand(1))
    await server.call("FLUSHALL")
    await eventually(lambda: held(1))
    await first.aclose()
    await eventually(lambda: held(0))


async def test_a_server_that_forgot_everything_grants_nothing_twice(deployment, server):
    first, second = await deployment.pair()
    first.ledger.spend("a", ["total"], 5)
    await first.ledger.writer.flush()
    await first.ledger.hold("a", Demand(10, 3, 3, "total"))
    ending = await first.ledger.hold("a", Demand(10, 2, 2, "total"))
    server.kill()
    first.ledger.spend("a", ["total"], 2)
    await first.ledger.release(ending)
    await eventually(lambda: first.problem and second.problem)
    await server.start()
    await healthy(second)
    refused = await second.ledger.hold("a", Demand(10, period="total"))
    # Either replica may be back first. Until a call's spend is saved, its hold stands for it.
    assert refused.amount == 0
    assert refused.before in (Standing(5, 5), Standing(7, 3))
    await first.ledger.writer.commit()
    assert await second.ledger.standing("a", "total") == Standing(7, 3)


async def test_a_full_server_is_reported_and_recovers(state, server):
    await server.call("CONFIG", "SET", "maxmemory", "1")
    state.history.add(finished_run())
    with pytest.raises(StateUnavailable, match="maxmemory"):
        await state.ledger.hold("a", Demand(1))
    await eventually(lambda: state.problem)
    await server.call("CONFIG", "SET", "maxmemory", "0")
    await healthy(state)
    assert (await usage_in(state))[0].runs == 1


async def test_deployments_in_different_databases_do_not_meet(deployment, server):
    first = await deployment.open()
    first.cancels.listen(lambda run_id, scope: True)
    server.url = server.url.replace("/0", "/1")
    second = await deployment.open()
    assert first.deployment_id != second.deployment_id
    assert not await second.cancels.request("run_1", None)


async def test_a_password_is_used_and_never_shown(deployment, server):
    await server.call("CONFIG", "SET", "requirepass", "right-one")
    server.url = server.url.replace("//", "//:right-one@")
    assert (await deployment.open()).problem is None
    server.url = server.url.replace("right-one", "wrong-one")
    problem = (await deployment.open()).problem
    assert "password" in problem
    assert "wrong-one" not in problem


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:1",
        "valkey://:pw@127.0.0.1:x",
        "valkey://127.0.0.1:1?a=1",
        "valkey://127.0.0.1:1/staging",
    ],
)
async def test_a_bad_url_is_a_config_error(tmp_path, url):
    with pytest.raises(ConfigError, match="AP_VALKEY_URL is not valid"):
        await open_state(Sources(tmp_path, {"AP_VALKEY_URL": url}).read())
