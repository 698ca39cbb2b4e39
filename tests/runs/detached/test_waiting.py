"""Approvals that are stored, and the limits of detached runs."""

import asyncio

import pytest

from tests.support.detached import (
    BOB,
    calling,
    charges,
    decide,
    ended,
    events_of,
    on_sqlite,
    record_of,
    refusal,
    submit,
    waiting,
)
from tests.support.gateway import eventually
from tests.support.kitchen import results
from tests.support.upstream import Call, Reply


async def test_an_approval_holds_nothing_and_outlasts_a_restart(site, upstream):
    site.ann |= {"max_concurrent": 1, "budget_usd": 50}
    site.profile |= {"rate_limits": {"kit.risky": 2}, "show_tools": True}
    calls = [Call(name, {"what": what}) for name, what in (["risky", "a"], ["risky", "b"])]
    upstream.script(Reply("Asking.", calls=[*calls, Call("act", {"what": "c"})]))
    async with site.gateway() as gateway:
        response = await submit(gateway)
        first, second = await waiting(gateway, 2)
        assert first["expires_at"] - first["created_at"] == pytest.approx(24 * 3600)
        await eventually(lambda: not gateway.engine.detached._tasks)
        balance = (await gateway.http.get("/usage/balance", params={"key": "ann"})).json()
        assert (balance["reserved_usd"], len(gateway.engine.active)) == (0, 0)
        assert [value for _, value in await gateway.samples("agentpier_runs_in_flight")] == [0]
        upstream.script(Reply("There is room."), Reply("Done."))
        await submit(gateway, background=False)

    gateway = await site.start()
    (running,) = (await gateway.http.get("/runs", params={"outcome": "running"})).json()["data"]
    assert running["id"] == first["run_id"]
    assert await charges(gateway) == ({0.04}, 2)
    await decide(gateway, first, arguments={"what": "edited"})
    await eventually(lambda: len(site.starts) == 2)
    assert await waiting(gateway) == [second]
    await decide(gateway, second, "deny", reason="Not that.")
    final = await ended(gateway, response)
    assert [item.type for item in final.output] == ["message", *["mcp_call"] * 3, "message"]
    assert site.starts == ["act c", "risky edited"]
    assert results(upstream.last)[1:] == ["The call was not run. Not that.", "act did c"]
    assert await charges(gateway) == ({0.06}, 2)
    events = (await record_of(gateway, response))["events"]
    kinds = [event["type"].removeprefix("agent.") for event in events]
    counts = [kinds.count(k) for k in ("conversation.start", "tool.intent", "input.request")]
    assert counts == [1, 3, 2]
    assert [e["settled_by"] for e in events if "approval_id" in e and "gate" in e] == ["admin"] * 2
    added = [e for e in await events_of(gateway, response) if e["type"].endswith("item.added")]
    assert [event["item"]["id"] for event in added] == [item.id for item in final.output]


async def test_an_approval_expires(site, upstream):
    site.profile["approval_timeout"] = 0.05
    gateway = await site.start()
    upstream.script(calling("risky"), Reply("Pity."))
    assert (await ended(gateway, await submit(gateway))).output_text == "Pity."
    assert "Nobody approved it within 0.05 s" in results(upstream.last)[0]


@on_sqlite
@pytest.mark.parametrize("change", ["key", "budget", "models", "deny", "approve"])
async def test_waking_checks_again(site, upstream, change):
    upstream.script(calling("risky"))
    upstream.default = Reply("Refused.")
    async with site.gateway() as gateway:
        response = await submit(gateway)
        (approval,) = await waiting(gateway)
    site.ann |= {"key": {"key": "new"}, "budget": {"budget_usd": 0.02}}.get(change, {})
    site.ann |= {"models": ["other"]} if change == "models" else {}
    site.profile |= {"deny": {"deny": ["kit.risky"]}, "approve": {"approve": []}}.get(change, {})
    gateway = await site.start()
    await decide(gateway, approval, "deny" if change == "approve" else "approve")
    final = await ended(gateway, response, site.ann["key"])
    assert final.status == ("completed" if change in ("deny", "approve") else "failed")
    record = await record_of(gateway, response)
    codes = {"key": "run_aborted", "budget": "insufficient_quota", "models": "model_not_allowed"}
    assert (site.starts, record.get("error_code")) == ([], codes.get(change))
    assert change == "deny" or "admin" in [event.get("settled_by") for event in record["events"]]


async def test_limits_hold_for_running_waiting_and_woken_runs(site, upstream):
    site.ann |= {"max_concurrent": 1, "max_detached": 2}
    site.env["AP_MAX_DETACHED_RUNS"] = "3"
    first, second = await site.pair()
    upstream.script(*[calling("risky", "slow")] * 3, Reply("Done."), Reply("Done."))
    responses = []
    for count in (1, 2):
        responses.append(await submit(first))
        approvals = await waiting(second, count)
    assert await refusal(submit(second)) == (429, "too_many_detached_runs")
    await submit(second, BOB)
    await waiting(second, 3)
    assert await refusal(submit(second, "admin-secret")) == (503, "too_many_detached_runs")

    await asyncio.gather(*[decide(second, approval) for approval in approvals])
    await eventually(lambda: site.starts)
    assert await refusal(submit(second, background=False)) == (429, "rate_limit_exceeded")
    await asyncio.sleep(0.1)
    assert len(site.starts) == 1
    site.let_slow_tools_end()
    assert [(await ended(first, each)).status for each in responses] == ["completed"] * 2

    first.write_config(site.config | {"keys": {"ann": site.ann}})
    await first.engine.rebuild()
    await eventually(lambda: _is_empty(first))


async def _is_empty(gateway):
    return not await gateway.engine.state.detached.count()


async def test_a_shutdown_hands_back_a_model_call_and_a_tool(site, upstream):
    upstream.script(Reply("Half of this is lost for good", hold_after=5))
    async with site.gateway() as gateway:
        stream = await submit(gateway, stream=True)
        seen = [(await anext(stream)).to_dict() for _ in range(6)]
        await stream.close()
    response = type("Response", (), seen[0]["response"])
    upstream.script(Reply(calls=[Call(name, {"what": "slow"}) for name in ("act", "look")]))
    async with site.gateway():
        await eventually(lambda: len(site.starts) == 2)
    site.let_slow_tools_end()
    upstream.script(Reply("Whole."), Reply("Next."))
    gateway = await site.start()
    ann = gateway.openai.with_options(api_key=site.ann["key"]).responses
    async with ann.stream(response_id=response.id, starting_after=5) as stream:
        assert (await stream.get_final_response()).output_text == "Whole."
    assert (await events_of(gateway, response))[:6] == seen
    assert site.starts == ["act slow", "look slow", "look slow"]
    unknown, repeated = results(upstream.last)
    assert ("is unknown" in unknown, repeated) == (True, "look did slow")
    assert len((await charges(gateway))[0]) == 1
    await ann.create(model="helper", input="More", previous_response_id=response.id)
    assert "Half" not in str(upstream.last)
