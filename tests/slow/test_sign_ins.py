"""Sign-ins under load, across replicas, in detached runs and from the command line."""

import asyncio
import itertools
import sys

import httpx
import pytest

from tests.support.gateway import eventually, openai_env
from tests.support.hosted_mcp import follow, hosted, link_in, obliging, say
from tests.support.mcp_caller import McpCaller
from tests.support.outside import clean_environment
from tests.support.process import serving
from tests.support.team import server
from tests.support.valkey import valkey

__all__ = ["server", "valkey"]

PEOPLE = {"key-a": "ada", "key-b": "bob"}
SECRET = {"AP_ENCRYPTION_KEY": "0123456789abcdef" * 2}


def config(host, **profile):
    return {
        "mcp_servers": {"hosted": {"url": host.url, "auth": "oauth"}},
        "profiles": {"helper": {"model": "gpt-4o", "tools": ["hosted"], **profile}},
        "keys": {"a": {"key": "key-a"}, "b": {"key": "key-b"}},
    }


@pytest.fixture
async def host():
    async with hosted() as host:
        yield host


@pytest.fixture
def replicas(host, server, start, upstream):
    """Two on Valkey, and one on SQLite. Links lead to the last, whichever made them."""

    async def replicas(**profile):
        upstream.default = obliging
        env = openai_env(upstream) | {"AP_API_KEY": "admin-key"}
        if server is None:
            return [await start(config(host, **profile), env)]
        env |= SECRET | {"AP_VALKEY_URL": server.url}
        public = await start(config(host, **profile), env)
        return [await start(config(host, **profile), env | {"AP_PUBLIC_URL": public.url}), public]

    return replicas


async def sign_in(gateways, key, person):
    """The link is opened at the first replica, and the provider sends the person to the last."""
    link = link_in(await say(gateways[0], "whoami", key))
    page = await follow(link.replace(gateways[-1].url, gateways[0].url), person)
    assert page.is_success and str(page.url).startswith(gateways[-1].url)


async def test_two_people_never_get_each_others_results(replicas, host, server):
    gateways, provider = await replicas(), host.provider
    provider.lifetime = 2
    for key, person in PEOPLE.items():
        await sign_in(gateways, key, person)
    numbers = itertools.count()

    async def keep_asking(gateway, key):
        while (number := next(numbers)) < 300 or min(
            map(provider.refreshes.count, PEOPLE.values())
        ) < 2:
            answer = await say(gateway, f'whoami {{"note": "{number}"}}', key)
            assert answer == f"{PEOPLE[key]} {number}"

    await asyncio.gather(*(keep_asking(g, k) for g in gateways for k in PEOPLE for _ in range(6)))
    assert None not in provider.refreshes, "a refresh token was sent twice"

    # The provider drops the access tokens early, so that every replica is refused at once.
    provider.lifetime = 3600
    provider.access.clear()
    asked = [(gateway, key) for gateway in gateways for key in PEOPLE] * 4
    answers = await asyncio.gather(*(say(gateway, "whoami", key) for gateway, key in asked))
    assert answers == [PEOPLE[key] for _, key in asked] and None not in provider.refreshes

    stored = str([await gateways[0].engine.state.records.all(c) for c in ("oauth", "sign_ins")])
    assert not any(token in stored for token in provider.issued)
    await gateways[0].http.delete("/sign-ins/hosted?key=a")
    assert "needs a sign-in" in await say(gateways[-1], "whoami", "key-a")
    assert await say(gateways[-1], "whoami", "key-b") == "bob"


async def test_a_stored_key_keeps_its_sign_in_when_rotated_and_loses_it_when_revoked(
    replicas, host
):
    gateways = await replicas()
    admin = gateways[0].http
    await sign_in(gateways, (await admin.post("/keys", json={"name": "c"})).json()["key"], "cy")
    rotated = (await admin.post("/keys/c/rotate")).json()["key"]
    assert await say(gateways[-1], "whoami", rotated) == "cy"
    await admin.delete("/keys/c")
    await eventually(lambda: not host.provider.refresh)
    again = (await admin.post("/keys", json={"name": "c"})).json()["key"]
    assert "needs a sign-in" in await say(gateways[-1], "whoami", again)


async def test_a_detached_run_waits_for_a_sign_in_and_then_for_more_access(replicas):
    gateways = await replicas()
    client = gateways[0].openai.with_options(api_key="key-a")
    response = await client.responses.create(model="helper", input="write", background=True)

    for need in ("a sign-in", "more access"):

        async def waiting(need=need):
            listed = (await gateways[-1].http.get("/approvals")).json()["data"]
            return [each for each in listed if need in each["message"]]

        (approval,) = await eventually(waiting)
        assert (approval["kind"], approval["key"]) == ("sign_in", "a")
        assert (await follow(approval["url"], "ada")).is_success

    async def finished():
        now = await client.responses.retrieve(response.id)
        return now if now.status not in ("queued", "in_progress") else None

    assert (await eventually(finished)).output_text == "written with read write"


async def test_a_detached_run_fails_when_its_sign_in_is_denied(replicas):
    (gateway, *_) = await replicas()
    response = await gateway.openai.responses.create(model="helper", input="x", background=True)
    (event,) = await eventually(lambda: gateway.events_of("agent.input.request"))
    await gateway.http.post(f"/approvals/{event['approval_id']}", json={"decision": "deny"})

    async def failure():
        return (await gateway.openai.responses.retrieve(response.id)).error

    assert "needs a sign-in" in (await eventually(failure)).message


async def test_replicas_need_a_secret_that_they_share(host, valkey, start, upstream):
    gateway = await start(config(host), openai_env(upstream) | {"AP_VALKEY_URL": valkey.url})
    assert "AP_ENCRYPTION_KEY" in await say(gateway, "whoami", "key-a")


async def test_sign_ins_outlast_new_secrets(host, server, start, upstream, tmp_path):
    upstream.default = obliging
    store = {"AP_VALKEY_URL": server.url} if server else {}

    async def whoami(admin, secret="", folder="data", person=None):
        env = {"AP_API_KEY": admin, "AP_DATA_DIR": str(tmp_path / folder)}
        env |= {"AP_ENCRYPTION_KEY": secret} if secret else {}
        gateway = await start(config(host), openai_env(upstream) | store | env)
        if person:
            await sign_in([gateway], admin, person)
        answer = await say(gateway, "whoami", admin)
        await gateway.engine.aclose()
        return answer

    one, two = "1" * 32, "2" * 32
    assert await whoami("first-admin-key", person="ada") == "ada"
    assert await whoami("second-admin-key") == "ada"
    if server:
        assert await whoami("second-admin-key", folder="of a new replica") == "ada"
        assert "needs a sign-in" in await whoami("first-admin-key", folder="of an old one")
    assert await whoami("second-admin-key", one) == "ada"
    assert "needs a sign-in" in await whoami("second-admin-key", two)
    assert await whoami("third-admin-key", f"{two},{one}") == "ada"
    assert await whoami("third-admin-key", two) == "ada"
    assert "needs a sign-in" in await whoami("third-admin-key", one)


async def test_a_sign_in_can_start_while_the_sdk_still_loads(host, tmp_path):
    async with serving(tmp_path, config(host), {"AP_API_KEY": "admin-key"}) as gateway:
        headers = {"authorization": "Bearer admin-key"}
        started = await gateway.http.post("/sign-ins", json={"server": "hosted"}, headers=headers)
        await follow(started.json()["url"], "ada")
        assert await McpCaller(gateway, key="admin-key").text("whoami") == "ada"


async def test_a_sign_in_outlasts_a_restart_but_not_its_key(
    host, start, upstream, tmp_path, monkeypatch
):
    monkeypatch.setattr("agentpier.tools.mcp.oauth.ended_keys.GRACE_SECONDS", 0)
    upstream.default = obliging
    env = openai_env(upstream) | {"AP_DATA_DIR": str(tmp_path / "data")}
    first = await start(config(host), env)
    for key, person in PEOPLE.items():
        await sign_in([first], key, person)
    await first.engine.aclose()
    second = await start(config(host) | {"keys": {"a": {"key": "key-a"}}}, env)
    assert await say(second, "whoami", "key-a") == "ada"
    await eventually(lambda: [each.subject for each in host.provider.refresh.values()] == ["ada"])


async def test_a_provider_without_registration_gets_the_gateways_own_document(host, start):
    issuer, public = host.provider.url, "https://gateway.example.com"
    host.documents["/.well-known/oauth-authorization-server"] = {
        "issuer": issuer,
        "authorization_endpoint": f"{issuer}/authorize",
        "token_endpoint": f"{issuer}/token",
        "code_challenge_methods_supported": ["S256"],
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
    }
    gateway = await start(config(host), {"AP_PUBLIC_URL": public, "AP_API_KEY": "admin-key"})
    link = (await gateway.http.post("/sign-ins", json={"server": "hosted"})).json()["url"]
    onward = await gateway.http.get(link.removeprefix(public))
    asked = httpx.URL(onward.headers["location"]).params
    document = (await gateway.http.get(asked["client_id"].removeprefix(public))).json()
    assert document["client_id"] == asked["client_id"]
    assert document["redirect_uris"] == [asked["redirect_uri"]]


async def test_a_clients_secret_stays_with_its_first_issuer(host, start):
    settings = config(host)
    settings["mcp_servers"]["hosted"]["oauth"] = {"client_id": "mine", "client_secret": "secret"}
    gateway = await start(settings, {"AP_API_KEY": "admin-key"})
    link = (await gateway.http.post("/sign-ins", json={"server": "hosted"})).json()["url"]
    assert (await gateway.http.get(link)).headers["location"].startswith(host.provider.url)
    async with hosted() as other:
        moved = {"resource": host.url, "authorization_servers": [other.provider.url]}
        host.documents["/.well-known/oauth-protected-resource/mcp"] = moved
        assert "oauth.issuer" in (await gateway.http.get(link)).text
        assert not any(other.requests)


async def test_login_and_logout_at_the_command_line(host, upstream, tmp_path):
    upstream.default = obliging
    env = openai_env(upstream) | {"AP_LOG_LEVEL": "debug"}

    def run(*arguments):
        return asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "agentpier", *arguments),
            cwd=tmp_path,
            env=clean_environment(tmp_path, AGENTPIER_URL=gateway.url, AGENTPIER_KEY="key-a"),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )

    async def output_of(*arguments):
        return (await (await run(*arguments)).communicate())[0]

    async with serving(tmp_path / "gateway", config(host), env) as gateway:
        login = await run("login", "hosted")
        await login.stdout.readline()
        await follow((await login.stdout.readline()).decode().strip(), "ada")
        assert (await login.communicate())[0] == b"Signed in to hosted.\n"
        assert await say(gateway, "leak", "key-a") == "Your token is ***."
        assert await output_of("logout", "hosted") == b"Signed out of hosted.\n"
        link = link_in(await say(gateway, "whoami", "key-a"))
        assert b"These do: hosted." in await output_of("login", "hoste")
    assert [secret for secret in (*host.provider.issued, link) if secret in gateway.log] == []
