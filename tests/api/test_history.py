import asyncio
import time
from datetime import datetime, timedelta, timezone

import pytest

from tests.support import kitchen
from tests.support.gateway import eventually, openai_env
from tests.support.process import serving
from tests.support.state import deployment
from tests.support.upstream import Call, Failure, Raw, Reply
from tests.support.valkey import ValkeyServer

__all__ = ["deployment"]

CONFIG = {
    "keys": {"ann": {"key": "ann-key"}, "bo": {"key": "bo-key"}},
    "prices": {"openai/gpt-4o": {"input": 1000, "output": 2000}},
}
ANN = {"authorization": "Bearer ann-key"}
BO = {"authorization": "Bearer bo-key"}


@pytest.fixture
async def gw(start, upstream):
    upstream.default = Reply("The answer.")
    return await start(CONFIG, openai_env(upstream) | {"AP_API_KEY": "admin-key"})


async def ids(gw, headers=None, **params):
    response = await gw.http.get("/runs", params=params, headers=headers)
    return [run["id"] for run in response.raise_for_status().json()["data"]]


async def run(gw, model="gpt-4o", headers=None, **fields):
    return (await gw.post(model, headers=headers, **fields)).headers["x-agentpier-run-id"]


async def test_a_run_is_there_as_soon_as_its_answer_without_its_content(gw):
    await gw.post("gpt-4o", "The question.", stream=True, user="u1")
    (id,) = await ids(gw)
    response = await gw.http.get(f"/runs/{id}")
    expected = {
        "outcome": "success", "key": "admin", "model": "gpt-4o", "user": "u1", "route": "family",
        "runner_source": "env-openai", "input_tokens": 10, "output_tokens": 5, "cost_usd": 0.02,
    }  # fmt: skip
    assert expected.items() <= response.json().items()
    happened = [event for event in gw.events if event.get("run_id") == id]
    assert response.json()["events"] == [event for event in happened if "delta" not in event]
    assert "question" not in response.text
    assert "answer" not in response.text


async def test_content_is_kept_when_the_config_says_so(start, upstream):
    upstream.script(Reply("The answer."))
    gw = await start({"history": {"content": True}}, openai_env(upstream))
    found = (await gw.http.get(f"/runs/{await run(gw, prompt='The question.')}")).json()
    assert found["messages"][0]["content"][0]["text"] == "The question."
    assert found["transcript"][-1]["content"][0]["text"] == "The answer."


async def test_every_failed_call_says_why_without_quoting_the_prompt(gw, upstream):
    upstream.script(Failure(503, "Shard z9 is down."), Failure(400, "Cannot say 'swordfish'."))
    await gw.post("gpt-4o", "swordfish")
    (id,) = await ids(gw, outcome="error")
    response = await gw.http.get(f"/runs/{id}")
    retried, last, error = [event for event in response.json()["events"] if "message" in event]
    assert (retried["status"], last["status"], error["status"]) == (503, 400, 400)
    assert "Shard z9 is down." in retried["message"]
    assert "Cannot say '[…]'." in last["message"]
    assert "swordfish" not in response.text


async def test_an_error_in_mid_stream_does_not_keep_what_was_said_so_far(gw, upstream):
    upstream.script(
        Raw(
            b'data: {"choices":[{"index":0,"delta":{"content":"It is swordfish"}}]}\n\n'
            b'data: {"error":{"message":"Filter z9 stopped at swordfish."}}\n\n'
        )
    )
    response = await gw.http.get(f"/runs/{await run(gw, stream=True)}")
    assert "Filter z9 stopped at […]." in response.text
    assert "swordfish" not in response.text


@pytest.mark.parametrize("deployment", ["local", "valkey"], indirect=True)
async def test_a_run_under_way_at_a_kill_is_shown_with_what_it_was_charged(
    start, upstream, tmp_path, deployment
):
    config, files = kitchen.config(approve=["kit.write"]) | CONFIG, {"kit.py": kitchen.TOOLS}
    env = openai_env(upstream) | {"AP_DATA_DIR": str(tmp_path / "data"), "AP_API_KEY": "admin-key"}
    env |= {"AP_VALKEY_URL": deployment.server.url} if deployment.server else {}
    upstream.script(
        Reply(calls=[Call("add", {"a": 1, "b": 2})]), Reply(calls=[Call("write", {"path": "a"})])
    )
    async with serving(tmp_path / "doomed", config, env, files) as doomed:
        asking = asyncio.create_task(doomed.post("helper", headers=ANN))

        async def is_waiting():
            return (await doomed.http.get("/approvals")).json()["data"]

        await eventually(is_waiting)
        doomed.process.kill()
        await asyncio.gather(asking, return_exceptions=True)
    gw = await start(config, env, files)
    (found,), (row,) = [(await gw.http.get(path)).json()["data"] for path in ("/runs", "/usage")]
    balance = (await gw.http.get("/usage/balance", headers=ANN)).json()
    assert (found["outcome"], found["error_code"]) == ("interrupted", "run_interrupted")
    assert found["cost_usd"] == row["cost_usd"] == balance["spent_usd"] == 0.04


async def test_runs_are_filtered_and_paged(gw):
    first, second = await run(gw, headers=ANN), await run(gw, "gpt-4o-mini")
    between = time.time()
    third = await run(gw, "openai/gpt-4o")
    assert await ids(gw, model="gpt-4o-mini") == [second]
    assert await ids(gw, source="explicit-provider") == await ids(gw, since=between) == [third]
    assert await ids(gw, key="ann") == [first]
    assert await ids(gw, until=between, since="2020-01-01", model="", outcome="") == [second, first]
    assert await ids(gw, since="9999-12-31") == await ids(gw, until="0001-01-01") == []
    in_oslo = datetime.fromtimestamp(between, timezone(timedelta(hours=1))).isoformat()
    unescaped = (await gw.http.get(f"/runs?since={in_oslo}")).json()
    assert [run["id"] for run in unescaped["data"]] == [third]
    page = (await gw.http.get("/runs?limit=2")).json()
    assert await ids(gw, cursor=page["next_cursor"]) == [first]


async def test_a_key_sees_only_its_own(gw):
    anns, bos = await run(gw, headers=ANN), await run(gw, headers=BO)
    assert await ids(gw, ANN) == [anns]
    assert await ids(gw, ANN, key="bo") == []
    assert (await gw.http.get(f"/runs/{bos}", headers=ANN)).status_code == 404
    assert (await gw.http.post(f"/runs/{bos}/cancel", headers=ANN)).status_code == 404
    assert (await gw.http.get("/usage/balance?key=bo", headers=ANN)).status_code == 404
    assert (await gw.http.get("/usage?key=bo", headers=ANN)).json()["data"] == []
    assert (await gw.http.get("/usage?group_by=key", headers=ANN)).json()["data"] == [
        {
            "group": "ann", "runs": 1, "errors": 0, "input_tokens": 10, "output_tokens": 5,
            "cost_usd": 0.02, "unpriced_runs": 0, "estimated_runs": 0, "key": "ann",
        }
    ]  # fmt: skip
    assert (await gw.http.get("/usage")).json()["data"][0]["runs"] == 2
    assert (await gw.http.get("/usage/balance?key=bo")).json()["spent_usd"] == 0.02


@pytest.mark.parametrize("replicas", [1, 2])
async def test_a_running_run_is_listed_and_cancelled_by_its_owner(
    start, upstream, tmp_path, replicas
):
    async with ValkeyServer(tmp_path / "valkey") as server:
        env = openai_env(upstream) | ({"AP_VALKEY_URL": server.url} if replicas > 1 else {})
        gateways = [await start(CONFIG, env) for _ in range(replicas)]
        gw = gateways[-1]
        upstream.script(Reply("Late.", wait=60))
        answer = asyncio.create_task(gateways[0].post("gpt-4o", headers=ANN))
        await eventually(lambda: upstream.requests)
        (id,) = await ids(gw, ANN, outcome="running")
        assert (await gw.http.get(f"/runs/{id}", headers=ANN)).json()["events"]
        assert (await gw.http.post(f"/runs/{id}/cancel", headers=BO)).status_code == 404
        assert (await gw.http.post(f"/runs/{id}/cancel", headers=ANN)).status_code == 200
        assert (await answer).json()["error"]["code"] == "run_aborted"
        assert await ids(gw, ANN, outcome="cancelled") == [id]
        again = await gw.http.post(f"/runs/{id}/cancel", headers=ANN)
        assert (again.status_code, again.json()["error"]["code"]) == (409, "run_ended")


async def test_a_bad_parameter_is_named(gw):
    for query in (
        "runs?limit=0", "runs?limit=1001", "runs?limit=x", "runs?outcome=fine", "runs?cursor=x",
        "runs?since=yesterday", "runs?until=nan", "runs?since=1e400", "runs?modle=gpt-4o",
        "usage?group_by=colour", "usage?until=x", "usage/balance?key=",
        "runs?since=20270101", "usage?until=2027", "runs?outcome=error&outcome=success",
        "usage?until=2027-01-02T10:00&since=2027-01-02T20:00",
        "events?type=agent.error", "events?types=agent.error&types=agent.tool.*", "events?after=x",
    ):  # fmt: skip
        response = await gw.http.get(f"/{query}")
        field = query.partition("?")[2].partition("=")[0]
        assert (response.status_code, response.json()["error"]["param"]) == (400, field)


async def test_odd_names_stay_text(gw):
    name = "a'\"\x00\x01%s{rows}\u2028"
    await gw.post(name, user=name)
    assert len(await ids(gw, model=name)) == 1
    assert (await gw.http.get("/usage?group_by=user")).json()["data"][0]["group"] == name
    assert (await gw.http.get("/runs/%00%27%ff")).status_code == 404


async def test_an_unwritable_disk_fails_no_completion_and_is_shown(start, upstream):
    upstream.script(Reply("Fine."))
    gw = await start(env=openai_env(upstream) | {"AP_DATA_DIR": "file/data"}, files={"file": ""})
    assert (await gw.chat("gpt-4o")).choices[0].message.content == "Fine."
    assert "AP_DATA_DIR" in (await gw.http.get("/runtime")).text
    assert await gw.samples("agentpier_state_up") == [({}, 0)]
    assert (await gw.http.get("/runs")).json()["error"]["code"] == "state_unavailable"
