"""One key floods a small store, while another has a little of everything in it."""

import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.config.schema import HistoryConfig
from agentpier.core.errors import StateUnavailable
from agentpier.state import shares
from agentpier.state.interface import Demand, Frame, RunQuery
from agentpier.state.shared.client import PREFIX
from tests.support.gateway import eventually
from tests.support.state import Deployment, finished_run, refused_run, usage_in
from tests.support.valkey import ValkeyServer

LIMIT = 5 << 19
BLOB = random.Random(1).randbytes(50_000)


async def responses(state, n):
    await state.values.put(f"response:{n}", BLOB, 60, "loud")


async def continuations(state, n):
    await state.values.put_durably(f"continuation:{n}", BLOB, 60, "loud")


async def marks(state, n):
    keys = [f"started:{n}:{each:064}" for each in range(60)]
    await asyncio.gather(*[state.values.put_durably(key, b"1" * 400, 60, "loud") for key in keys])


async def refusals(state, n):
    for each in range(40):
        state.history.add(refused_run(key="loud", model=f"{n:0200}", user=f"{n}-{each:0200}"))
    await state.history.writer.flush()


async def settle_in(state, key):
    """Stores one of each thing, and returns a function that says which are still there."""
    state.history.add(run := finished_run(key=key, user="ann"))
    state.history.add(refusal := refused_run(key=key))
    await state.history.writer.flush()
    await state.values.put(f"response:{key}", b"1" * 2000, 50, key)
    await state.values.put_durably(f"continuation:{key}", b"1" * 2000, 50, key)
    await state.values.claim(f"started:{key}", b"1", 50, key)

    async def kept():
        found = {"run": run.id, "refusal": refusal.id}
        found = {name: await state.history.get(id) for name, id in found.items()}
        for name in ("response", "continuation", "started"):
            (found[name],) = await state.values.get([f"{name}:{key}"])
        return {name for name, value in found.items() if value}

    return kept


async def size_of(deployment, state):
    if server := deployment.server:
        script = """local sum = 0
        for _, key in ipairs(redis.call('KEYS', '*')) do
          sum = sum + redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0)
        end
        return sum"""
        return await server.call("EVAL", script, 0)
    # On SQLite's own thread, so never between an eviction and the emptying of its log.
    files = (deployment.directory / ".agentpier").iterdir()
    return await state._database.read(lambda _: sum(path.stat().st_size for path in files))


@pytest.fixture(params=["local", "valkey"])
async def deployment(request, tmp_path):
    server = ValkeyServer(tmp_path / "server") if request.param == "valkey" else None
    async with Deployment(tmp_path, server) as deployment:
        yield deployment


@pytest.mark.parametrize(
    ("flood", "lost"),
    [
        (responses, "response"),
        (continuations, "continuation"),
        (marks, "started"),
        (refusals, "refusal"),
    ],
)
async def test_a_flood_stays_within_the_limit_and_costs_only_its_own_key(
    deployment, state, flood, lost
):
    state.history.configure(HistoryConfig(max_size_mb=LIMIT / 2**20))
    quiet, loud = await settle_in(state, "quiet"), await settle_in(state, "loud")
    everything = await quiet()
    for n in range(80):
        await flood(state, n)
        if n % 10 == 9:
            await state.values.put_durably("flush", b"", 60, "loud")
            assert await size_of(deployment, state) < LIMIT
    assert len(everything) == 5 and await quiet() == everything
    assert everything - await loud() - {"refusal"} == {lost} - {"refusal"}
    assert lost not in await loud()
    users = await usage_in(state, "user", key="quiet")
    assert [row.group for row in users] == ["ann", None]
    for grouping in ("model", "user"):
        rows = await usage_in(state, grouping, key="loud")
        assert sum(row.runs for row in rows) == (3202 if flood is refusals else 2)


async def test_a_store_that_is_full_of_old_runs_still_keeps_new_responses(state):
    state.history.configure(HistoryConfig(max_size_mb=1))
    for n in range(15):
        await state.values.put_durably(f"response:{n}", b"1" * 5000, 60, "team")
        for _ in range(100):
            state.history.add(finished_run())
        await state.history.writer.flush()
    assert len((await state.history.page(RunQuery(limit=1000))).data) < 1000
    assert all(await state.values.get([f"response:{n}" for n in range(15)]))


async def test_even_the_smallest_store_keeps_a_little(state):
    state.history.configure(HistoryConfig(max_size_mb=0.001))
    kept = await settle_in(state, "team")
    await state.history.writer.flush()
    assert len(await kept()) == 5


async def test_a_value_that_would_take_most_of_the_store_is_refused(state):
    state.history.configure(HistoryConfig(max_size_mb=1))
    with pytest.raises(StateUnavailable, match="max_size_mb"):
        await state.values.put_durably("a", b"x" * 600_000, 60, "team")


@pytest.mark.parametrize("name", ["valkey-server", "redis-server"])
async def test_a_small_maxmemory_is_never_reached(tmp_path, name):
    server = ValkeyServer(tmp_path / "server", "--maxmemory", "8mb", names=[name])
    async with Deployment(tmp_path, server) as deployment:
        first, second = await deployment.pair()
        quiet = await settle_in(second, "quiet")
        for n in range(8):
            for _ in range(10):
                first.relay.send(Frame("agent.tool.end", "run_1", "trace", "loud", BLOB * 2))
            puts = [first.values.put(f"{n}:{k}", BLOB * 4, 60, "loud") for k in range(20)]
            takes = [second.rates.take("quiet", 1, 10**6) for _ in range(20)]
            await asyncio.gather(*puts, *takes, first.relay.writer.flush())
        assert (await second.ledger.hold("quiet", Demand(1))).amount
        assert len(await quiet()) == 5
        assert "errorstat_OOM" not in await server.call("INFO", "errorstats")


async def test_a_server_that_is_already_full_is_given_room(tmp_path):
    async with Deployment(tmp_path, ValkeyServer(tmp_path / "server")) as deployment:
        state = await deployment.open()
        quiet = await settle_in(state, "quiet")
        for n in range(200):
            await continuations(state, n)
        await deployment.server.call("CONFIG", "SET", "maxmemory", "8mb")

        async def has_room():
            return (await deployment.server.call("INFO", "memory"))["used_memory"] < 7 << 20

        await eventually(has_room)
        assert (await state.ledger.hold("quiet", Demand(1))).amount
        assert len(await quiet()) == 5


@given(
    st.dictionaries(
        st.tuples(st.sampled_from("abc"), st.sampled_from(["refusal", "run", "mark"])),
        st.integers(0, 10**6),
    ),
    st.integers(0, 10**6),
)
def test_a_key_gives_way_only_while_no_other_holds_more(held, excess):
    cuts = shares.cuts(held, excess)
    assert cuts.total() == min(excess, sum(held.values()))
    assert all(0 < cut <= held[share] for share, cut in cuts.items())
    left = {key: sum(n - cuts[s] for s, n in held.items() if s[0] == key) for key in "abc"}
    assert all(left[key] + excess / 32 + 1 >= max(left.values()) for key, _ in cuts)


async def test_the_sweep_of_valkey_goes_on_from_page_to_page_of_keys(tmp_path):
    async with Deployment(tmp_path, ValkeyServer(tmp_path / "server")) as deployment:
        state, owners = await deployment.open(), [f"key{n}" for n in range(1000)]
        lives = zip(owners, [0.001, 60] * 500, strict=True)
        await asyncio.gather(*(state.values.put(key, b"1", ttl, key) for key, ttl in lives))
        state.history.configure(HistoryConfig(max_age_days=1))  # It makes a sweep due.
        for _ in range(10):
            await state.history.writer.flush()
        assert await deployment.server.call("HLEN", f"{PREFIX}shares") == 500
