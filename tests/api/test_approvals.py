"""Deciding other people's calls."""

import asyncio

import pytest

from agentpier.config.profile import Profile
from agentpier.core.approvals import ApprovalQuery
from agentpier.tools.approver import Approver
from tests.support import kitchen
from tests.support.gateway import eventually, openai_env
from tests.support.receiver import Receiver
from tests.support.state import new_run
from tests.support.team import server
from tests.support.upstream import Call, Reply

__all__ = ["server"]

KEYS = {
    "ann": {"key": "ann-key"},
    "boss": {"key": "boss-key", "approves": ["help*"], "models": []},
    "self": {"key": "self-key", "can_approve": True},
}
ANN, BOSS, SELF = ({"authorization": f"Bearer {name}-key"} for name in KEYS)


def config(**more):
    settings = kitchen.config(approve=["kit.write"])
    settings["profiles"]["private"] = settings["profiles"]["helper"]
    return settings | {"keys": KEYS, **more}


@pytest.fixture
def serve(start, upstream):
    def reply(body):
        is_first = body["messages"][-1]["role"] == "user"
        return Reply(calls=[Call("write", {"path": "a"})]) if is_first else Reply("ok")

    upstream.default = reply

    def serve(env=None, **more):
        variables = openai_env(upstream) | {"AP_API_KEY": "admin-key", **(env or {})}
        return start(config(**more), variables, {"kit.py": kitchen.TOOLS})

    return serve


async def ask(gateway, model="helper", headers=ANN):
    """A request whose call waits, and the event that says so."""
    before = len(gateway.events_of("agent.input.request"))
    request = asyncio.create_task(gateway.post(model, headers=headers))
    (event,) = await eventually(lambda: gateway.events_of("agent.input.request")[before:])
    return request, event


def decide(gateway, event, headers=None, decision="approve", **fields):
    body = {"decision": decision, **fields}
    return gateway.http.post(f"/approvals/{event['approval_id']}", json=body, headers=headers)


async def test_an_approver_decides_its_profiles_and_sees_nothing_else(serve, server):
    env = {"AP_VALKEY_URL": server.url} if server else {}
    gateway = await serve(env)
    other = await serve(env) if server else gateway
    async with other.subscribe(BOSS) as heard:
        secret_request, secret = await ask(gateway, "private")
        request, shared = await ask(gateway)
        page = (await other.http.get("/approvals", headers=BOSS)).json()
        assert ([call["id"] for call in page["data"]], page["total"]) == (
            [shared["approval_id"]],
            1,
        )
        for headers, event, status in (
            (BOSS, secret, 404),
            (SELF, shared, 404),
            (ANN, shared, 403),
        ):
            read = await other.http.get(f"/approvals/{event['approval_id']}", headers=headers)
            assert read.status_code == (await decide(other, event, headers)).status_code == status
        run = f"/runs/{shared['run_id']}"
        assert (await other.http.get(run, headers=BOSS)).status_code == 404
        assert (await other.http.post(f"{run}/cancel", headers=BOSS)).status_code == 404
        assert (await other.http.get("/runs", headers=BOSS)).json()["data"] == []

        await decide(other, secret, decision="deny")
        await secret_request
        assert (await decide(other, shared, BOSS, arguments={"path": "b"})).is_success
        await request
        await eventually(lambda: len(heard) >= 2)
    assert kitchen.started(gateway) == [("write", {"path": "b"})]
    assert [(event["type"], event["approval_id"]) for event in heard] == [
        (kind, shared["approval_id"]) for kind in ("agent.input.request", "agent.gate.decision")
    ]
    kept = (await other.http.get(run, headers=ANN)).json()["events"]
    (decision,) = [event for event in kept if event["type"] == "agent.gate.decision"]
    assert (decision["settled_by"], decision["outcome"]) == ("boss", "edited")


async def test_a_right_that_is_taken_away_ends_at_once(serve):
    gateway = await serve()
    made = await gateway.http.post("/keys", json={"name": "temp", "approves": ["helper"]})
    temp = {"authorization": f"Bearer {made.json()['key']}"}
    async with gateway.subscribe(temp) as heard, gateway.subscribe(BOSS) as heard_by_boss:
        request, event = await ask(gateway)
        await eventually(lambda: heard)
        await gateway.http.patch("/keys/temp", json={"approves": ["private"]})
        assert (await decide(gateway, event, temp)).status_code == 404
        await decide(gateway, event)
        await request
        await eventually(lambda: len(heard_by_boss) == 2)
    assert len(heard) == 1


def test_a_link_is_for_the_key_that_asked_and_not_for_approvers():
    approver = Approver(new_run("ann"), None, None, "helper", Profile())
    link = approver.draft("1", "look", "kit.look", {}, url="https://sign.in.test")
    assert ApprovalQuery("ann").matches(link) and not ApprovalQuery("", ["helper"]).matches(link)


async def test_the_list_is_paged(serve):
    gateway = await serve()
    asked = [await ask(gateway) for _ in range(3)]
    first = (await gateway.http.get("/approvals?limit=2")).json()
    await decide(gateway, asked[0][1])
    rest = (await gateway.http.get(f"/approvals?limit=2&cursor={first['next_cursor']}")).json()
    assert [call["id"] for call in first["data"] + rest["data"]] == [
        event["approval_id"] for _, event in asked
    ]
    assert (first["total"], rest["total"], rest["next_cursor"]) == (3, 2, None)
    of_run = await gateway.http.get("/approvals", params={"run_id": asked[2][1]["run_id"]})
    assert of_run.json()["data"] == rest["data"]
    assert (await gateway.http.get("/approvals?cursor=x")).status_code == 400
    for request, event in asked:
        await decide(gateway, event)
        await request


async def test_a_webhook_links_to_the_call_and_stops_once_it_is_decided(serve, monkeypatch):
    monkeypatch.setattr("agentpier.telemetry.webhooks.FIRST_WAIT", 0.02)
    async with Receiver(status=500) as receiver:
        address = receiver.config()["url"]
        gateway = await serve({"AP_PUBLIC_URL": "https://ai.test/pier/"}, approval_webhook=address)
        request, event = await ask(gateway)
        first, second, *_ = await receiver.got(2)
        assert (await gateway.http.get("/webhooks", headers=BOSS)).status_code == 403
        listed = await gateway.http.get("/webhooks")
        notice = second.verified(listed.json()["data"][0]["generated_secret"])
        assert first.id == second.id and "hush" not in listed.text
        path = f"/approvals/{event['approval_id']}"
        assert notice["url"] == f"https://ai.test/pier/#{path}"
        assert notice["approval"] == (await gateway.http.get(path)).json()
        await decide(gateway, event)
        await request

        async def is_over():
            return not (await gateway.http.get("/webhooks")).json()["data"][0]["pending"]

        await eventually(is_over)
