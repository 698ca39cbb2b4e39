import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from agentpier.providers import checks, faults
from agentpier.state.shared import peers
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually
from tests.support.upstream import KEY, Failure, Reply
from tests.support.valkey import valkey as valkey


@pytest.fixture(autouse=True)
def eager_checks(monkeypatch):
    monkeypatch.setattr(checks, "NEAR_SECONDS", 0)


@pytest.fixture
def held_port():
    """Nothing listens on it yet."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def address_of(held):
    return f"http://127.0.0.1:{held.getsockname()[1]}"


def config(url, **more):
    provider = {"base_url": url, "api_key": KEY, "retries": 0}
    profiles = {"desk": {"model": "fake/listed-model"}, **more.pop("profiles", {})}
    return {"providers": {"fake": provider}, "profiles": profiles, **more}


async def health(gw):
    return (await gw.http.get("/runtime/health")).json()


async def problems(gw):
    return (await health(gw))["problems"]


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (429, "rate_limit_exceeded"),
        (402, "insufficient_quota"),
        (403, "upstream_forbidden"),
        (404, "model_not_found"),
        (401, "upstream_auth_failed"),
        (500, "upstream_error"),
    ],
)
async def test_a_provider_that_refuses_is_a_problem_until_it_answers(start, upstream, status, code):
    gw = await start(config(upstream.base_url))
    assert (await health(gw))["status"] == "ready"
    upstream.default = Failure(status, f"No, {KEY}.")
    await gw.post("desk")
    (first,) = await problems(gw)
    for _ in range(2):
        await gw.post("desk")
    (problem,) = await problems(gw)
    assert (problem["level"], problem["code"], problem["profiles"]) == ("error", code, ["desk"])
    assert problem["since"] == first["since"]
    assert "No, " in problem["message"] and KEY not in problem["message"]
    (provider,) = (await gw.http.get("/runtime")).json()["providers"]
    assert provider["endpoints"][0]["status"] == "down"

    upstream.default = Reply("Mended.")
    await gw.chat("desk")
    assert await problems(gw) == []


async def test_a_callers_own_mistakes_are_no_problem_unless_every_call_fails(start, upstream):
    gw = await start(config(upstream.base_url))
    upstream.script(Failure(400), Failure(404), Reply("Fine."), *[Failure(404)] * 3)
    for model in ("desk", "fake/tpyo"):
        await gw.post(model)
        assert await problems(gw) == []
    await gw.chat("desk")
    for model in ("a", "b", "c"):
        await gw.post(f"fake/{model}")
    assert [problem["models"] for problem in await problems(gw)] == [["a", "b", "c"]]


async def test_mistyped_names_show_without_a_call(start, upstream):
    profiles = {"typo": {"model": "fake/lisetd-model"}, "lost": {"model": "gtp-4o"}}
    gw = await start(config(upstream.base_url, profiles=profiles))
    lost, typo = await problems(gw)
    assert (lost["name"], lost["level"], lost["code"]) == ("lost", "error", "model_not_found")
    assert (typo["name"], typo["profiles"]) == ("lisetd-model", ["typo"])

    upstream.script(Reply("I answer to any name."))
    await gw.chat("typo")
    await gw.engine.state.history.commit()
    assert await problems(gw) == [lost]


async def test_an_outage_begins_and_ends_without_traffic(start, held_port):
    gw = await start(config(f"{address_of(held_port)}/v1"), {"AP_MODEL": "desk"})
    (problem,) = await problems(gw)
    assert (problem["code"], problem["profiles"]) == ("upstream_unreachable", ["auto", "desk"])
    await gw.post("desk")
    app = web.Application()
    app.add_routes(FakeOpenAI().routes())
    async with TestServer(app, socket_factory=lambda *_: held_port):
        report = await health(gw)
    assert (report["status"], report["answering"]) == ("ready", ["fake"])


async def test_an_mcp_server_stays_down_while_it_is_tried_again(start, upstream, held_port):
    servers = {"docs": {"url": address_of(held_port)}}
    gw = await start(config(upstream.base_url, mcp_servers=servers))
    (problem,) = await eventually(lambda: problems(gw))
    assert (problem["kind"], problem["name"], problem["level"]) == ("mcp_server", "docs", "error")
    gw.engine.runtime.mcp_servers["docs"]._best_instance()._begin_attempt()
    assert await problems(gw) == [problem]


async def test_replicas_share_what_they_know(valkey, start, upstream, monkeypatch):
    env = {"AP_VALKEY_URL": valkey.url}
    one, other = [await start(config(upstream.base_url), env) for _ in range(2)]
    upstream.script(Failure(402), Reply("Topped up."))
    await one.post("desk")
    report = await health(other)
    (problem,) = report["problems"]
    assert (report["replicas"], problem["level"], len(problem["replicas"])) == (2, "error", 1)

    monkeypatch.setattr(faults, "QUIET_SECONDS", 0)
    (problem,) = await problems(other)
    assert (problem["level"], problem["last"]) == ("warning", problem["since"])
    await other.chat("desk")
    await other.engine.state.history.commit()
    assert await problems(other) == []

    monkeypatch.setattr(peers, "PATIENCE", 0.05)
    monkeypatch.setattr(one.engine.state.peers, "_receive", lambda message: None)
    assert await problems(other) == []
    assert [problem["kind"] for problem in await problems(other)] == ["replica"]
