"""`/usage` by several groups, as JSON and CSV, and the alerts about budgets."""

import csv
import io
import itertools
import json
import random
import time
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.api.usage import _as_text
from agentpier.runs import budget_alerts
from agentpier.state import usage
from tests.state.test_upgrade import ANSWERS, write_file, write_keys
from tests.support.gateway import running, user
from tests.support.receiver import Receiver
from tests.support.state import finished_run
from tests.support.team import Team, config, env, server
from tests.support.upstream import Reply

__all__ = ["env", "server"]

NAMES = ("key", "user", "model", "served_model")
only_local = pytest.mark.parametrize("server", ["local"], indirect=True)


async def rows(gateway, group_by, **params):
    response = await gateway.http.get("/usage", params={"group_by": group_by, **params})
    assert response.json()["group_by"] == group_by
    return response.json()["data"]


async def test_every_combination_of_groups_agrees_with_the_runs(start, env):
    gateway, chance, facts = await start({}, env), random.Random(1), []
    for _ in range(80):
        fact = {name: f"{name}-{chance.randrange(2)}" for name in NAMES}
        fact["user"] = chance.choice([None, 'a "b", c/é'])
        started = time.time() - chance.choice([0, 1, 45]) * usage.DAY
        cost, is_estimated = chance.choice([None, 0.25, 0.5]), chance.random() < 0.3
        asked = {name: fact[name] for name in NAMES[:3]}
        run = finished_run(started=started, cost=cost, **asked)
        run.model, run.partial = fact["served_model"], is_estimated
        gateway.engine.state.history.add(run)
        day = time.strftime("%Y-%m-%d", time.gmtime(started))
        sums = Counter(runs=1, cost_usd=cost or 0, unpriced_runs=not cost)
        facts.append(
            (fact | {"day": day, "month": day[:7]}, sums + Counter(estimated_runs=is_estimated))
        )
    for size, period in itertools.product(range(5), [(), ("day",), ("month",)]):
        for names in itertools.combinations(NAMES, size):
            if not (by := chance.sample([*names, *period], size + len(period))):
                continue
            expected = {}
            for fact, sums in facts:
                expected.setdefault(tuple(fact[name] for name in by), Counter()).update(sums)
            found = await rows(gateway, ",".join(by))
            figures = ("runs", "cost_usd", "unpriced_runs", "estimated_runs")
            assert len(found) == len(expected)
            for row in found:
                sums = expected[tuple(row[name] for name in by)]
                assert [row[name] or 0 for name in figures] == [sums[name] for name in figures]
            order = [([row[p] for p in period], -(row["cost_usd"] or 0)) for row in found]
            assert order == sorted(order)
    assert {row["key"] for row in await rows(gateway, "user,model,key", key="key-1")} == {"key-1"}


async def test_sums_of_the_released_version_count_whole_in_every_grouping(tmp_path, env, server):
    await write_keys(server) if server else write_file(tmp_path)
    async with running(tmp_path, {"history": {"max_age_days": 100_000}}, env) as gateway:
        for grouping, released in ANSWERS["usage"].items():
            found = await rows(gateway, grouping)
            assert [{name: row[name] for name in released[0]} for row in found] == released
        started = ANSWERS["runs"][0]["started"]
        for name in ("new", "newer"):
            gateway.engine.state.history.add(finished_run(key="ann", user=name, started=started))
        found = await rows(gateway, "key,model,user")
    assert sum(row["runs"] for row in found) == sum(row["runs"] for row in released) + 2
    assert (
        sum(row["cost_usd"] or 0 for row in found)
        == sum(row["cost_usd"] or 0 for row in released) + 0.5
    )
    assert {row["user"] for row in found if row["key"] == "ann"} == {"new", "newer", "(other)"}
    assert "(other)" not in {row["user"] for row in found if row["key"] != "ann"}


@only_local
async def test_csv_has_the_groups_first_and_no_formula(start, env):
    gateway = await start(config(), env | {"AP_API_KEY": "admin-key"})
    for name in ("=1+1", 'a,"b"\n', "\t@x", "a;-2"):
        await gateway.post("gpt-4o", user=name)
    params = {"group_by": "user, key", "format": "csv"}
    response = await gateway.http.get("/usage", params=params)
    head, *table = csv.reader(io.StringIO(response.text, newline=""))
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    assert head[:3] == ["user", "key", "runs"] and head[-2:] == ["unpriced_runs", "estimated_runs"]
    assert {row[0] for row in table} == {"'=1+1", 'a,"b"\n', "'\t@x", "a;'-2"}
    assert table[0][1:] == ["admin", "1", "0", "10", "5", "0.005", "0", "0"]
    team = {"authorization": "Bearer team-key"}
    for more in ({}, {"key": "admin"}):
        own = await gateway.http.get("/usage", params=params | more, headers=team)
        assert own.text.count("\n") == 1
    for bad in ("key,key", "day,month", "key,", "keys"):
        error = (await gateway.http.get("/usage", params={"group_by": bad})).json()["error"]
        assert error["param"] == "group_by"


@given(st.text("=+-@;\t\r\n '\"a1"))
def test_no_name_starts_a_formula_and_none_loses_a_character(name):
    text = _as_text(name)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in text.split(";"))
    assert text.replace("'", "") == name.replace("'", "")


@only_local
@pytest.mark.parametrize("device", ["ab" * 32, "dev-1"])
async def test_claude_code_is_one_user_across_conversations(start, env, device):
    gateway = await start({}, env)
    for session in ("1" * 36, "2" * 36):
        fields = {"device_id": device, "account_uuid": "", "session_id": session}
        for id in (json.dumps(fields), f"user_{device}_account__session_{session}"):
            body = {"model": "gpt-4o", "max_tokens": 9, "messages": user("Hi")}
            await gateway.http.post("/v1/messages", json=body | {"metadata": {"user_id": id}})
    assert [(row["user"], row["runs"]) for row in await rows(gateway, "user")] == [(device, 4)]


@pytest.mark.parametrize(
    ("server", "last_call"),
    [("valkey", "passes the budget"), ("local", "is refused")],
    indirect=["server"],
)
async def test_each_budget_alert_is_sent_once_across_replicas_and_restarts(
    tmp_path, env, server, upstream, monkeypatch, last_call
):
    monkeypatch.setattr(budget_alerts, "DELAY", 0)
    async with Receiver() as receiver:
        settings = config(budget_usd=1) | {"webhooks": {"money": receiver.config()}}
        async with (
            running(tmp_path / "a", settings, env) as first,
            running(tmp_path / "b", settings, env) as second,
        ):
            team = Team([first, second] if server else [first])
            last = 200 if last_call == "passes the budget" else 140
            upstream.script(*(Reply(output_tokens=n) for n in (790, 10, 50, last)))
            for _ in range(3):
                await team.raw()
            (warning,) = await receiver.got()
            assert warning.verified()["percent"] == 80 and warning.verified()["spent_usd"] >= 0.8
            await team.raw()
            if last_call == "is refused":
                await team.refusal()
            await receiver.got(2)
        async with running(tmp_path / "a", settings, env) as again:
            await Team([again]).refusal()
    assert [post.verified()["percent"] for post in receiver.posts] == [80, 100]
