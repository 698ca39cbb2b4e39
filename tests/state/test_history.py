import itertools
import random
import time
import weakref

import msgspec
import pytest

from agentpier.config.schema import HistoryConfig
from agentpier.core import events
from agentpier.core.messages import Message, Text
from agentpier.state import usage
from agentpier.state.interface import RunQuery
from tests.support.gateway import eventually
from tests.support.state import finished_run, new_run, usage_in

DAY = 86_400
SECRET = "the launch code"


async def all_pages(state, **filters):
    ids, cursor = [], None
    while True:
        page = await state.history.page(RunQuery(cursor=cursor, **filters))
        ids += [run.id for run in page.data]
        if not (cursor := page.next_cursor):
            return ids


async def stored(state, *runs):
    for run in runs:
        state.history.add(run)
    await usage_in(state)


async def test_a_run_is_readable_at_once_everywhere_and_after_a_restart(deployment):
    first, second = await deployment.pair()
    run = finished_run(user="Zoë \x01")
    expected = msgspec.to_builtins(run.summary()) | {"events": msgspec.to_builtins(run.events)}
    first.history.add(run)
    assert await second.history.get(run.id) == expected
    assert (await second.history.page(RunQuery())).data == [run.summary()]
    assert (await usage_in(second))[0].runs == 1
    first.history.add(last := finished_run())
    await first.aclose()
    restarted = await deployment.open()
    assert await restarted.history.get(run.id) == expected
    assert await all_pages(restarted) == [last.id, run.id]


async def test_a_running_run_is_seen_from_every_replica_by_its_owner_alone(deployment):
    first, second = await deployment.pair()
    run = new_run()
    first.history.listen(lambda: [run])
    assert await all_pages(second, outcome="running") == [run.id]
    assert await all_pages(second, key="other") == []
    assert (await second.history.get(run.id, "team"))["outcome"] == "running"
    assert await second.history.get(run.id, "other") is None
    assert await second.history.get("run_none") is None


async def test_every_mix_of_filters_pages_through_exactly_its_runs(state):
    pick, now = random.Random(1).choice, int(time.time())
    values = {
        "key": ["a", 'b "/é'],
        "model": ["gpt-4o", "x' OR 1=1 --"],
        "source": ["gateway", "env-openai"],
        "outcome": ["success", "error"],
    }
    traits = [{name: pick(options) for name, options in values.items()} for _ in range(150)]
    runs = {finished_run(started=now - pick(range(40)), **each): each for each in traits}
    await stored(state, *list(runs)[:130])
    for run in list(runs)[130:]:
        state.history.add(run)
    ordered = sorted(runs, key=lambda run: (run.started, run.id), reverse=True)
    for mix in itertools.product(*[[None, options[1]] for options in values.values()]):
        filters = {name: value for name, value in zip(values, mix, strict=True) if value}
        wanted = [run for run in ordered if filters.items() <= runs[run].items()]
        assert await all_pages(state, limit=7, **filters) == [run.id for run in wanted]
        within = [run.id for run in wanted if now - 30 <= run.started < now - 10]
        assert await all_pages(state, limit=7, since=now - 30, until=now - 10, **filters) == within


async def test_a_made_up_model_name_finds_only_its_own_runs(state):
    runs = [finished_run(model=f"typo-{n}", outcome="error") for n in range(900)]
    await stored(state, *runs)
    for n in (7, 898, 899):
        assert await all_pages(state, model=f"typo-{n}") == [runs[n].id]


def revealing_run():
    call = ("call_1", "search", "web.search")
    run = finished_run(
        events.ToolIntent(*call, {"q": SECRET}),
        events.InputRequest(*call, "ap_1", {"q": SECRET}, 0.0),
        events.GateDecision(*call, "approval", "edited", "admin", reason=SECRET),
        events.ToolStart(*call, SECRET),
        events.ToolProgress(*call, 1, 2, SECRET),
        events.ToolEnd(*call, result=SECRET),
        events.ToolEnd(*call, error=SECRET),
        events.ToolRejected(*call, "safety", SECRET),
        events.HarnessNative("claude", "result", {"text": SECRET}),
        events.MessageChunk(SECRET),
        events.ReasoningChunk(SECRET),
        events.RunError("upstream_error", SECRET),
        prompt=SECRET,
    )
    run.transcript.append(Message("assistant", [Text(SECRET)]))
    return run


async def test_no_content_is_kept_unless_asked(state):
    run = revealing_run()
    await stored(state, run)
    found = await state.history.get(run.id)
    assert SECRET not in str(found)
    ends = [event for event in found["events"] if event["type"] == "agent.tool.end"]
    assert ["error" in event for event in ends] == [False, True]
    assert (found["events"][7]["outcome"], found["events"][7]["settled_by"]) == ("edited", "admin")
    assert run.events[5].arguments == {"q": SECRET}


async def test_content_is_kept_when_asked(state):
    state.history.configure(HistoryConfig(content=True))
    run, huge = revealing_run(), finished_run(prompt="x" * 5_000_000)
    await stored(state, run, huge)
    found = await state.history.get(run.id)
    assert found["events"] == msgspec.to_builtins(run.events)
    assert found["messages"][0]["content"] == found["transcript"][0]["content"]
    found = await state.history.get(huge.id)
    assert (found["truncated"], "messages" in found, len(found["events"])) == (True, False, 8)


async def test_a_flood_of_events_keeps_both_ends(state):
    run = finished_run(*[events.ToolProgress("c", "t", "s.t", n) for n in range(30_000)])
    await stored(state, run)
    found = await state.history.get(run.id)
    assert (found["truncated"], len(found["events"])) == (True, 1000)
    assert found["events"][-1]["type"] == "agent.conversation.end"


async def test_a_pending_run_is_not_kept_alive_and_its_names_are_cut(state, monkeypatch):
    monkeypatch.setattr(state.history.writer, "nudge", lambda: None)  # The record stays pending.
    run = finished_run(model="m" * 10_000, user="u" * 10_000)
    state.history.add(run)
    run.forget = lambda: None  # A run takes no weak reference, but this lives as long as it does.
    alive = weakref.ref(run.forget)
    del run
    await eventually(lambda: alive() is None)
    (summary,) = (await state.history.page(RunQuery())).data
    assert (len(summary.model), len(summary.user)) == (256, 256)


async def test_a_run_that_cannot_be_encoded_still_counts_and_harms_no_other(state, caplog):
    broken = finished_run(events.IterationStart(object()))
    await stored(state, broken, odd := finished_run(user="a\ud800"))
    assert await all_pages(state) == [odd.id]
    assert "History leaves out" in caplog.text
    rows = await usage_in(state, "user")
    assert [(row.group, row.runs) for row in rows] == [(None, 1), ("a?", 1)]


async def test_usage_is_summed_by_each_grouping(state):
    today = time.time() // DAY * DAY
    await stored(state, finished_run(key="a", user="ann", started=today - 1))
    await stored(state, finished_run(key="a", user="ann", started=today))
    await stored(state, finished_run(key="a", started=today, outcome="error", cost=1.0))
    await stored(state, finished_run(key="b", model="mine", user="bo", started=today, cost=None))

    async def runs(group_by, **query):
        rows = await usage_in(state, group_by, **query)
        return [(row.group, row.runs) for row in rows]

    assert [tuple(vars(row).values()) for row in await usage_in(state)] == [
        ("gpt-4o", 3, 1, 30, 15, 1.5, 0, 0),
        ("mine", 1, 0, 10, 5, None, 1, 0),
    ]
    assert await runs("key") == [("a", 3), ("b", 1)]
    assert await runs("user") == [(None, 1), ("ann", 2), ("bo", 1)]
    assert await runs("user", key="b") == [("bo", 1)]
    assert await runs("served_model") == [("gpt-4o-2024", 4)]
    dates = [time.strftime("%Y-%m-%d", time.gmtime(day)) for day in (today - 1, today)]
    assert await runs("day") == [(dates[0], 1), (dates[1], 3)]
    assert await runs("day", until=today) == [(dates[0], 1)]
    assert await runs("day", since=today + 5) == [(dates[1], 3)]


async def test_callers_cannot_grow_the_sums_without_bound(state, monkeypatch):
    monkeypatch.setattr(usage, "MAX_NAMES_A_DAY", 3)
    await stored(state, *[finished_run(user=f"user-{n}") for n in range(10)])
    rows = await usage_in(state, "user")
    assert (len(rows), rows[0].group, rows[0].runs) == (4, "(other)", 7)


async def test_old_runs_are_pruned_and_their_sums_stay_for_400_days(state):
    state.history.configure(HistoryConfig(max_age_days=1000))
    old = [finished_run(started=time.time() - days * DAY) for days in (402, 400, 5)]
    await stored(state, *old, new := finished_run())
    assert (await usage_in(state))[0].runs == 4
    state.history.configure(HistoryConfig(max_age_days=2))

    async def pruned():
        return await all_pages(state) == await all_pages(state, key="team") == [new.id]

    await eventually(pruned)
    assert (await usage_in(state))[0].runs == 3


async def test_the_oldest_runs_go_when_the_store_is_full_but_sums_and_spend_stay(state):
    state.ledger.spend("a", ["total"], 7)
    runs = [finished_run() for _ in range(3000)]
    await stored(state, *runs)
    state.history.configure(HistoryConfig(max_size_mb=1))

    async def pruned():
        return len((await state.history.page(RunQuery(limit=700))).data) < 700

    await eventually(pruned)
    kept = await all_pages(state, limit=1000)
    assert len(kept) > 100
    assert kept == [run.id for run in reversed(runs)][: len(kept)]
    assert await state.history.get(runs[0].id) is None
    assert (await usage_in(state))[0].runs == 3000
    assert (await state.ledger.standing("a", "total")).spent == 7


@pytest.mark.parametrize("limit", [{"max_age_days": 1e300}, {"max_size_mb": 1e300}])
async def test_limits_can_be_as_good_as_endless(state, limit):
    state.history.configure(HistoryConfig(**limit))
    await stored(state, run := finished_run())
    assert (await all_pages(state), state.problem) == ([run.id], None)
