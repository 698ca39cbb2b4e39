"""Sign-ins under load, across replicas, in detached runs and from the command line."""

import asyncio
import itertools
import sys

import pytest

from tests.support.gateway import eventually, openai_env
from tests.support.hosted_mcp import follow, hosted, link_in, obliging, say
from tests.support.outside import clean_environment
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


async def test_replicas_need_a_secret_that_they_share(host, valkey, start, upstream):
    gateway = await start(config(host), openai_env(upstream) | {"AP_VALKEY_URL": valkey.url})
    assert "AP_ENCRYPTION_KEY" in await say(gateway, "whoami", "key-a")


async def test_a_sign_in_outlasts_a_restart_but_not_its_key(host, start, upstream, tmp_path):
    upstream.default = obliging
    env = openai_env(upstream) | {"AP_DATA_DIR": str(tmp_path / "data")}
    first = await start(config(host), env)
    for key, person in PEOPLE.items():
        await sign_in([first], key, person)
    await first.engine.aclose()
    second = await start(config(host) | {"keys": {"a": {"key": "key-a"}}}, env)
    assert await say(second, "whoami", "key-a") == "ada"
    await eventually(lambda: [each.subject for each in host.provider.refresh.values()] == ["ada"])


async def test_login_and_logout_at_the_command_line(host, start, upstream, tmp_path):
    upstream.default = obliging
    gateway = await start(config(host), openai_env(upstream))

    def run(*arguments):
        return asyncio.create_subprocess_exec(
            *(
                sys.executable,
                "-m",
                "agentpier",
                *arguments,
                "--url",
                gateway.url,
                "--key",
                "key-a",
            ),
            cwd=tmp_path,
            env=clean_environment(tmp_path),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )

    login = await run("login", "hosted")
    await login.stdout.readline()
    await follow((await login.stdout.readline()).decode().strip(), "ada")
    assert (await login.communicate())[0] == b"Signed in to hosted.\n"
    assert await say(gateway, "whoami", "key-a") == "ada"
    assert (await (await run("logout", "hosted")).communicate())[0] == b"Signed out of hosted.\n"
    assert "needs a sign-in" in await say(gateway, "whoami", "key-a")
    unknown = await run("login", "hoste")
    assert b"These do: hosted." in (await unknown.communicate())[0] and unknown.returncode == 1
