import asyncio
import json

import pytest
from aiohttp import web

from tests.support.gateway import eventually, user
from tests.support.kitchen import config, results, start_kitchen, started
from tests.support.upstream import Call, FakeUpstream, Reply

WRITE = Call("write", {"path": "notes.txt"})
NO_SECRETS = {"tool": "kit.write", "argument": "path", "matches": "secret"}
GATES = """
from agentpier import Verdict, gate

@gate
async def house_rules(call):
    match call.arguments.get("path"):
        case "no": return Verdict.deny("Not that one.")
        case "short": return Verdict.edit({"path": "longer"})
        case "sneaky": return Verdict.edit({"path": "secret"})
        case "wrong": return Verdict.edit({"path": 3})
        case "crash": raise RuntimeError
        case "falsy": return False
        case "mutate": call.arguments["path"] = "secret"
"""


def decisions(gateway):
    found = gateway.events_of("agent.gate.decision")
    return [(event["gate"], event["outcome"], event["settled_by"]) for event in found]


async def held(gateway, upstream, **fields):
    """Start a request whose call waits, and return it with the approval's address."""
    upstream.script(Reply(calls=[WRITE]), Reply("ok"))
    request = asyncio.create_task(gateway.post("helper", **fields))
    (event,) = await eventually(lambda: gateway.events_of("agent.input.request"))
    return request, f"/approvals/{event['approval_id']}"


async def test_a_denied_tool_is_neither_offered_nor_run(start, upstream):
    gateway = await start_kitchen(start, upstream, deny=["kit.WR*"])
    upstream.script(Reply(calls=[WRITE]), Reply("ok"))
    await gateway.chat("helper")
    assert "write" not in [tool["function"]["name"] for tool in upstream.last["tools"]]
    assert "not allowed" in results(upstream.last)[0] and not started(gateway)
    assert gateway.events_of("agent.tool.rejected")[0]["gate"] == "safety"


async def test_deny_by_argument_and_rate_limits_decide_each_call(start, upstream):
    gateway = await start_kitchen(start, upstream, deny=[NO_SECRETS], rate_limits={"kit.write": 2})
    upstream.script(
        Reply(calls=[Call("write", {"path": "a/secret"}), WRITE, WRITE, WRITE]), Reply()
    )
    await gateway.chat("helper")
    assert len(started(gateway)) == 2
    assert sorted(d[:2] for d in decisions(gateway)) == [
        *[("audit", "allowed")] * 2,
        *[("rate_limit", "denied"), ("safety", "denied")],
    ]


@pytest.mark.parametrize(
    ("path", "ran_with"),
    [
        *[("fine", "fine"), ("short", "longer"), ("mutate", "mutate")],
        *[(path, None) for path in ("no", "sneaky", "wrong", "crash", "falsy")],
    ],
)
async def test_a_users_gate_fails_closed_and_its_edits_are_checked(start, upstream, path, ran_with):
    own = {"extra": {"python_gates": ["gates.py"]}, "files": {"gates.py": GATES}}
    gateway = await start_kitchen(start, upstream, deny=[NO_SECRETS], **own)
    upstream.script(Reply(calls=[Call("write", {"path": path})]), Reply("ok"))
    await gateway.chat("helper")
    assert started(gateway) == ([("write", {"path": ran_with})] if ran_with else [])


async def test_a_call_waits_and_exactly_one_decision_wins(start, upstream):
    gateway = await start_kitchen(start, upstream, approve=["kit.write"])
    request, address = await held(gateway, upstream)
    (waiting,) = (await gateway.http.get("/approvals")).json()["data"]
    assert (waiting["tool"], waiting["arguments"], started(gateway)) == (
        "kit.write",
        WRITE.arguments,
        [],
    )

    votes = [gateway.http.post(address, json={"decision": "approve"}) for _ in range(5)]
    assert [vote.status_code for vote in await asyncio.gather(*votes)].count(200) == 1
    assert (await request).status_code == 200
    assert (len(started(gateway)), decisions(gateway)) == (1, [("approval", "allowed", "admin")])


async def test_only_the_calls_that_need_approval_wait(start, upstream):
    gateway = await start_kitchen(start, upstream, approve=["kit.write"], approval_timeout=0.2)
    upstream.script(Reply(calls=[Call("add", {"a": 1, "b": 1}), WRITE]), Reply("ok"))
    await gateway.chat("helper")
    assert [name for name, _ in started(gateway)] == ["add"]
    assert decisions(gateway)[-1] == ("approval", "denied", "timeout")


@pytest.mark.parametrize(
    ("answer", "told", "runs"),
    [
        ({"decision": "deny", "reason": "Not today."}, "Not today.", False),
        ({"decision": "approve", "arguments": {"path": "other"}}, "wrote other", True),
        ({"decision": "approve", "arguments": {"path": "secret"}}, "not allowed", False),
    ],
)
async def test_an_approver_can_deny_or_edit(start, upstream, answer, told, runs):
    gateway = await start_kitchen(start, upstream, approve=["kit"], deny=[NO_SECRETS])
    request, address = await held(gateway, upstream)
    await gateway.http.post(address, json=answer)
    await request
    assert told in results(upstream.last)[0] and bool(started(gateway)) == runs


@pytest.mark.parametrize("field", ["args", "arguments"])
async def test_a_misspelt_decision_or_an_invalid_edit_settles_nothing(start, upstream, field):
    gateway = await start_kitchen(start, upstream, approve=["kit.*"])
    request, address = await held(gateway, upstream)
    response = await gateway.http.post(address, json={"decision": "approve", field: {}})
    assert (response.status_code, response.json()["error"]["param"]) == (400, field)
    assert (await gateway.http.get("/approvals")).json()["data"]
    request.cancel()


async def test_a_disconnect_denies(start, upstream):
    gateway = await start_kitchen(start, upstream, approve=["kit.*"])
    request, address = await held(gateway, upstream, stream=True)
    request.cancel()
    await eventually(lambda: gateway.events_of("agent.message.cancel"))
    assert (await gateway.http.post(address, json={"decision": "approve"})).status_code == 404
    assert (started(gateway), decisions(gateway)) == ([], [("approval", "denied", "disconnect")])


async def test_a_new_deny_rule_stops_a_call_that_is_already_waiting(start, upstream):
    gateway = await start_kitchen(start, upstream, approve=["kit.*"])
    request, address = await held(gateway, upstream)
    gateway.write_config(config(deny=["kit.write"]))
    await gateway.engine.rebuild()
    await gateway.http.post(address, json={"decision": "approve"})
    await request
    assert not started(gateway)


async def test_a_key_approves_only_with_the_right_and_only_its_own_runs(start, upstream):
    keys = {
        name: {"key": name, "can_approve": name != "plain"} for name in ("own", "other", "plain")
    }
    gateway = await start_kitchen(start, upstream, extra={"keys": keys}, approve=["kit.*"])
    request, address = await held(gateway, upstream, headers={"authorization": "Bearer own"})
    statuses = {}
    for name in ("plain", "other", "own"):
        headers = {"authorization": f"Bearer {name}"}
        response = await gateway.http.post(address, json={"decision": "approve"}, headers=headers)
        statuses[name] = response.status_code
    await request
    assert statuses == {"plain": 403, "other": 404, "own": 200}


async def test_the_stream_stays_alive_and_shows_status_while_it_waits(start, upstream):
    gateway = await start_kitchen(
        start, upstream, env={"AP_PING_INTERVAL": "0.05"}, approve=["kit.*"], status_updates=True
    )
    upstream.script(Reply(calls=[Call("nap", {"seconds": 0})]), Reply("ok"))
    statuses, is_decided = [], False
    body = {"model": "helper", "messages": user("Hi"), "stream": True}
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body) as response:
        async for line in response.aiter_lines():
            if line == ": ping" and statuses and not is_decided:
                id = gateway.events_of("agent.input.request")[0]["approval_id"]
                is_decided = await gateway.http.post(
                    f"/approvals/{id}", json={"decision": "approve"}
                )
            elif '"event"' in line:
                statuses.append(json.loads(line[6:])["event"]["data"]["description"])
    assert statuses == [
        "Waiting for approval to run nap",
        "Running nap",
        "nap: napping",
        "nap finished",
    ]


class Inbox(FakeUpstream):
    def routes(self):
        return [web.post("/hook", self.receive)]

    async def receive(self, request):
        self.requests.append((request.headers["x-token"], await request.json()))
        return web.Response()


async def test_a_webhook_tells_an_absent_approver(start, upstream):
    async with Inbox() as inbox:
        extra = {"approval_webhook": {"url": f"{inbox.url}/hook", "headers": {"x-token": "t"}}}
        gateway = await start_kitchen(start, upstream, extra=extra, approve=["kit.*"])
        request, address = await held(gateway, upstream)
        ((token, notice),) = await eventually(lambda: inbox.requests)
        assert (token, f"/approvals/{notice['approval']['id']}") == ("t", address)
        await gateway.http.post(address, json={"decision": "deny"})
        await request
