"""Keys that are made through the API, on one process and on two replicas."""

import asyncio
import shutil
import time

import pytest

from agentpier.runs import live_keys
from agentpier.runtime import doubt
from agentpier.state import durable
from tests.support.file_agent import results_of, write
from tests.support.gateway import eventually, running
from tests.support.mcp_notes import notes_server
from tests.support.responses_client import socket_to
from tests.support.team import PRICES, env, server
from tests.support.upstream import Call, Reply

__all__ = ["env", "server"]

ADMIN = {"AP_API_KEY": "admin-key"}
CONFIG = {"prices": PRICES, "keys": {"filed": {"key": "filed-key"}}}
only_local = pytest.mark.parametrize("server", ["local"], indirect=True)
only_valkey = pytest.mark.parametrize("server", ["valkey"], indirect=True)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch, short_waits):
    monkeypatch.setattr(doubt, "WAITS", dict.fromkeys(doubt.WAITS, doubt.Wait(0, 0, 0)))
    monkeypatch.setattr(durable, "POLL_SECONDS", 0.05)


@pytest.fixture
async def pair(start, env, server):
    """Where keys are managed, and where they are used."""
    first = await start(CONFIG, env | ADMIN)
    return first, await start(CONFIG, env | ADMIN) if server else first


def bearer(secret):
    return {"authorization": f"Bearer {secret}"}


async def make(gateway, name="ann", **fields):
    response = await gateway.http.post("/keys", json={"name": name, **fields})
    assert response.status_code == 201, response.text
    return response.json()["key"]


async def status(gateway, secret, model="gpt-4o"):
    return (await gateway.post(model, headers=bearer(secret))).status_code


async def held_run(gateway, upstream, secret, *replies):
    """A run that waits for its provider, and the event that lets it go on."""
    go_on, asked = asyncio.Event(), len(upstream.requests)
    upstream.script(Reply("Late.", after=go_on), *replies)
    run = asyncio.create_task(status(gateway, secret))
    await eventually(lambda: len(upstream.requests) > asked)
    return run, go_on


async def test_a_key_is_made_changed_rotated_and_revoked_at_once_everywhere(pair, upstream):
    admin, other = pair
    first = await make(admin, models=["gpt-*"], rpm=100, expires_at="9999-12-31T23:59Z")
    assert [await status(other, first, model) for model in ("gpt-4o", "openai/own")] == [200, 403]

    changes = {"models": "own", "rpm": None, "budgetUsd": 5}
    changed = (await admin.http.patch("/keys/ann?actor=Jo", json=changes)).json()
    assert (changed["models"], changed["rpm"], changed["budget_usd"]) == (["own"], None, 5)
    assert [await status(other, first, model) for model in ("gpt-4o", "openai/own")] == [403, 200]
    await admin.http.patch("/keys/ann", json={"models": None})

    second = (await admin.http.post("/keys/ann/rotate")).json()["key"]
    assert [await status(other, secret) for secret in (first, second)] == [200, 200]
    run, go_on = await held_run(other, upstream, first)
    third = (await admin.http.post("/keys/ann/rotate", json={"overlap_seconds": 0})).json()["key"]
    go_on.set()
    assert await run == 200
    assert [await status(other, secret) for secret in (first, second, third)] == [401, 401, 200]
    assert (await other.http.get("/keys/ann")).json()["spent_usd"] == pytest.approx(0.03)

    listing = await other.http.get("/keys")
    found = [(key["name"], key["source"], key["status"]) for key in listing.json()["data"]]
    assert found == [("ann", "api", "active"), ("filed", "config", "active")]
    assert "sk-ap" not in listing.text and "filed-key" not in listing.text
    assert (await admin.http.delete("/keys/ann")).status_code == 200
    assert await status(other, third) == 401
    assert (await other.http.get("/keys/ann")).status_code == 404

    page = (await other.http.get("/key-changes?name=ann&limit=4")).json()
    assert [c["action"] for c in page["data"]] == ["revoked", "rotated", "rotated", "updated"]
    rest = (await other.http.get("/key-changes", params={"cursor": page["next_cursor"]})).json()
    update, creation = rest["data"]
    assert (update["by"], update["actor"], update["address"]) == ("admin", "Jo", "127.0.0.1")
    assert update["before"] == {"models": ["gpt-*"], "rpm": 100}
    assert creation["after"] == update["before"] | {"expires_at": 253_402_214_400}
    assert rest["next_cursor"] is None and len(admin.events_of("key.changed")) == 6


@pytest.mark.parametrize(
    ("server", "ending"), [("valkey", "revoked"), ("local", "expired")], indirect=["server"]
)
async def test_a_key_that_ends_takes_its_runs_events_and_sockets_with_it(pair, upstream, ending):
    admin, other = pair
    secret = await make(admin)
    async with (
        socket_to(other, secret) as socket,
        other.http.stream("GET", "/events?types=none", headers=bearer(secret)) as events,
    ):
        run, go_on = await held_run(other, upstream, secret)
        if ending == "revoked":
            await admin.http.delete("/keys/ann")
        else:
            await admin.http.patch("/keys/ann", json={"expires_at": time.time() + 0.1})
        async with asyncio.timeout(20):
            assert await run == (await socket.events())[0]["status"] == 401
            await events.aread()
    go_on.set()
    assert await status(other, secret) == 401


@only_local
async def test_a_key_in_the_config_expires_too_even_if_the_clock_jumps(
    start, env, upstream, monkeypatch
):
    monkeypatch.setattr(live_keys, "_LONGEST_SLEEP", 0.01)
    gateway = await start({"keys": {"ann": {"key": "k", "expires_at": "2200-01-01"}}}, env)
    run, go_on = await held_run(gateway, upstream, "k")
    monkeypatch.setattr(time, "time", lambda: 7_258_118_400.0)
    assert await run == 401
    go_on.set()
    assert "expired" in (await gateway.post(headers=bearer("k"))).text
    assert (await gateway.post(headers=bearer("none"))).status_code == 401


@only_local
async def test_new_limits_reach_a_run_that_is_under_way(start, env, upstream):
    profiles = {"gpt-4o": {"model": "openai/own", "tools": ["clock.*"]}}
    gateway = await start(CONFIG | {"profiles": profiles}, env | ADMIN)
    secret = await make(gateway)
    upstream.script(Reply(calls=[Call("now")], after=(go_on := asyncio.Event())))
    run = asyncio.create_task(gateway.post("gpt-4o", headers=bearer(secret)))
    await eventually(lambda: upstream.requests)
    await gateway.http.patch("/keys/ann", json={"budget_usd": 0.001})
    go_on.set()
    assert "budget of $0.001" in (await run).text

    await gateway.http.patch("/keys/ann", json={"budget_usd": None})
    run, go_on = await held_run(gateway, upstream, secret)
    await gateway.http.patch("/keys/ann", json={"models": ["other"]})
    assert await run == 403
    go_on.set()


@only_local
@pytest.mark.parametrize("origins", ["api api", "config api", "api config"])
async def test_a_name_that_is_used_again_inherits_nothing(start, env, origins):
    gateway, ids, stored = await start({}, env | ADMIN), [], []
    for number, origin in enumerate(origins.split()):
        if origin == "api":
            secret = await make(gateway)
        else:
            gateway.write_config({"keys": {"ann": {"key": (secret := f"key-{number}")}}})
            await gateway.engine.rebuild()
        headers = bearer(secret)
        assert (await gateway.http.get("/runs", headers=headers)).json()["data"] == []
        for id in stored:
            found = await gateway.http.get(f"/v1/responses/{id}", headers=headers)
            assert found.status_code == 404
        body = {"model": "openai/free", "input": "Hi"}
        stored += [
            (await gateway.http.post("/v1/responses", json=body, headers=headers)).json()["id"]
        ]
        assert len((await gateway.http.get("/runs?key=ann", headers=headers)).json()["data"]) == 1
        ids.append((await gateway.http.get("/keys/ann")).json()["id"])
        gateway.write_config({"keys": {}})
        await gateway.engine.rebuild()
        await gateway.http.delete("/keys/ann")
    assert ids == ["ann", "ann~config" if origin == "config" else "ann~2"]


@only_local
async def test_the_config_is_read_only_and_displaces_a_stored_key_of_its_name(pair):
    gateway, _ = pair
    secret = await make(gateway)
    for method, path, name in [
        *(("POST", "/keys", name) for name in ("filed", "admin", "ann")),
        *((method, "/keys/filed", "filed") for method in ("PATCH", "DELETE")),
        ("POST", "/keys/filed/rotate", None),
    ]:
        response = await gateway.http.request(method, path, json={"name": name} if name else {})
        assert response.status_code == 409
    gateway.write_config({"keys": {"ann": {"key": "filed-ann"}}})
    await gateway.engine.rebuild()
    assert [await status(gateway, key) for key in (secret, "filed-ann")] == [401, 200]
    assert "displaces" in (await gateway.http.get("/runtime")).json()["warnings"][0]
    listing = (await gateway.http.get("/keys")).json()["data"]
    assert [key["status"] for key in listing] == ["active", "displaced"]
    assert (await gateway.http.delete("/keys/ann")).status_code == 200
    assert await status(gateway, "filed-ann") == 200


@only_local
async def test_only_the_admin_manages_keys_and_bad_input_makes_none(pair):
    gateway, _ = pair
    routes = ["GET /keys", "POST /keys", "GET /key-changes", "POST /keys/a/rotate"]
    for route in routes + [f"{method} /keys/filed" for method in ("GET", "PATCH", "DELETE")]:
        response = await gateway.http.request(*route.split(), headers=bearer("filed-key"), json={})
        assert response.status_code == 403
    for fields, cause in [
        *(({"name": name}, "`name`") for name in (None, 7, "", "../a", "a~2", "a\n", "a" * 65)),
        ({"rmp": 1}, "did you mean `rpm`"),
        ({"budget_usd": -1}, "budget_usd"),
        ({"key": "mine"}, "makes the secret"),
        ({"expires_at": "2020-01-01"}, "in the past"),
        *(({"expires_at": end}, "Unix seconds") for end in ("soon", 3600, 1e300, True, [])),
        ({"user_header": "Authorization"}, "holds a secret"),
        ({"models": ["m" * 100] * 200}, "16 KB"),
    ]:
        response = await gateway.http.post("/keys", json={"name": "ann"} | fields)
        assert response.status_code == 400 and cause in response.text, fields
    assert (await gateway.http.get("/key-changes")).json()["data"] == []


@only_valkey
async def test_of_several_changes_at_once_none_is_lost(pair):
    made = await asyncio.gather(*(g.http.post("/keys", json={"name": "ann"}) for g in pair * 2))
    assert sorted(response.status_code for response in made) == [201, 409, 409, 409]
    changes = [{"rpm": 1}, {"tpm": 2}, {"max_concurrent": 3}, {"budget_usd": 4}]
    patches = [g.http.patch("/keys/ann", json=c) for g, c in zip(pair * 2, changes, strict=True)]
    await asyncio.gather(*patches)
    key = (await pair[0].http.get("/keys/ann")).json()
    assert [key[field] for (field,) in changes] == [1, 2, 3, 4]


@only_local
async def test_the_first_key_needs_an_admin_key_and_then_no_restart_opens_the_server(tmp_path, env):
    home = tmp_path / "home"
    async with running(home, env=env) as gateway:
        refusal = await gateway.http.post("/keys", json={"name": "ann"})
        assert refusal.status_code == 409 and "AP_API_KEY" in refusal.text
    async with running(home, env=env | ADMIN) as gateway:
        secret = await make(gateway)
        assert all(secret.encode() not in f.read_bytes() for f in home.glob(".agentpier/*"))
    async with running(home, env=env) as gateway:
        await gateway.engine.rebuild()
        assert not gateway.engine.runtimes.has_failed
        assert [await status(gateway, key) for key in (secret, "none")] == [200, 401]
    shutil.move(home / ".agentpier/state.db", tmp_path)
    async with running(home, env=env) as gateway:
        assert await status(gateway, "none") == 401
    (home / ".agentpier/state.db").write_text("This is no database." * 100)
    async with running(home, env=env) as gateway:
        assert await status(gateway, secret) == 503
    shutil.copy(tmp_path / "state.db", home / ".agentpier")
    async with running(home, env=env | ADMIN) as gateway:
        await gateway.http.delete("/keys/ann")
    async with running(home, env=env) as gateway:
        assert await status(gateway, "none") == 200


async def test_a_stored_key_ends_the_use_of_a_claude_login(start):
    gateway = await start(env=ADMIN | {"CLAUDE_CODE_OAUTH_TOKEN": "made-up"})
    assert (await gateway.http.get("/resolve")).status_code == 200
    await make(gateway)
    assert (await gateway.http.get("/resolve")).status_code == 503
    await gateway.engine.rebuild()
    assert (await gateway.http.get("/resolve")).status_code == 503


@only_valkey
async def test_a_replica_that_was_cut_off_catches_up_and_revives_no_key(
    start, env, server, upstream
):
    admin = await start(CONFIG, env | ADMIN)
    kept, revoked = await make(admin, "kept"), await make(admin)
    await server.call("ACL", "SETUSER", "far", "on", ">made-up", "~*", "&*", "+@all")
    far = await start(
        CONFIG, env | ADMIN | {"AP_VALKEY_URL": server.url.replace("//", "//far:made-up@")}
    )
    run, go_on = await held_run(far, upstream, revoked)
    await server.call("ACL", "SETUSER", "far", "off")
    await server.call("CLIENT", "KILL", "USER", "far")
    await admin.http.delete("/keys/ann")
    await server.call("FLUSHALL")
    assert await status(far, kept) == 200 and not run.done()
    await server.call("ACL", "SETUSER", "far", "on")
    assert await run == 401
    go_on.set()
    await eventually(lambda: admin.engine.state.records.get("keys", "kept"))
    fresh = await start(CONFIG, env | ADMIN)
    assert [await status(fresh, key) for key in (kept, revoked, "none")] == [200, 401, 401]


@only_local
async def test_a_header_names_the_user_of_a_key_that_asks_for_it(pair, upstream):
    gateway, _ = pair
    front = await make(gateway, "front", user_header="X-OpenWebUI-User-Name")
    names = [b"Jos%C3%A9 Li", "José Li".encode(), b"100%25%", b""]
    for secret, name in [*((front, name) for name in names), ("filed-key", b"ignored")]:
        headers = bearer(secret) | {"x-openwebui-user-name": name}
        await gateway.post("gpt-4o", headers=headers, user="body")
        assert upstream.last["user"] == "body"
    users = [run["user"] for run in (await gateway.http.get("/runs")).json()["data"]]
    assert users[::-1] == ["José Li", "José Li", "100%25%", "body", "body"]


@only_local
async def test_that_header_decides_who_shares_an_mcp_server(start, env, upstream, tmp_path):
    profiles = {"gpt-4o": {"model": "openai/own", "tools": ["kit.note"]}}
    servers = {"kit": notes_server(tmp_path, scope="user")}
    gateway = await start({"mcp_servers": servers, "profiles": profiles}, env | ADMIN)
    secret, notes = await make(gateway, user_header="x-user"), []
    for name, text in (("jo", "one"), ("al", "two"), ("jo", "three")):
        upstream.script(Reply(calls=[Call("note", {"text": text})]))
        await gateway.post("gpt-4o", headers=bearer(secret) | {"x-user": name}, user="jo")
        notes.append(upstream.last["messages"][-1]["content"])
    assert notes == ["one", "two", "one three"]


@only_local
async def test_the_code_of_a_stored_keys_own_server_cannot_be_written(start, env, upstream):
    own = {"command": "python", "args": ["${caller}/main.py"], "disabled": True}
    profiles = {"helper": {"model": "gpt-4o", "tools": ["files.*"]}}
    config = {"workspace": ".", "mcp_servers": {"own": own}, "profiles": profiles}
    gateway = await start(config, env | ADMIN)
    await make(gateway)
    told = await results_of(gateway, upstream, write("ann/json.py"), write("ann/notes.txt"))
    assert ["cannot be written" in text for text in told] == [True, False]
