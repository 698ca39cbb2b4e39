"""OAuth, through a gateway. More is in tests/slow."""

import asyncio
import logging
import re
import socket
import ssl
import stat
from functools import partial

import httpx
import pytest
from mcp.client.oauth import OAuthError

from agentpier.config.mcp_server import McpServerConfig
from agentpier.tools.mcp.connection import McpConnection
from agentpier.tools.mcp.oauth import ended_keys, network
from agentpier.tools.mcp.oauth.vault import seal, unseal
from tests.support.gateway import eventually, openai_env
from tests.support.hosted_mcp import follow, hosted, link_in, obliging, say

KEYS = {"a": {"key": "key-a"}, "b": {"key": "key-b"}}
A, B = ({"authorization": f"Bearer key-{name}"} for name in "ab")


def config(host, keys=KEYS, **settings):
    return {
        "mcp_servers": {"hosted": {"url": host.url, "auth": "oauth", **settings}},
        "profiles": {"helper": {"model": "gpt-4o", "tools": ["hosted"]}},
        "keys": keys,
    }


@pytest.fixture
async def host():
    async with hosted() as host:
        yield host


@pytest.fixture
def gateway_with(host, start, upstream):
    upstream.default = obliging
    env = openai_env(upstream) | {"AP_API_KEY": "admin-key"}
    return lambda **settings: start(config(host, **settings), env)


async def test_the_life_of_a_sign_in(gateway_with, host, upstream, caplog):
    caplog.set_level(logging.DEBUG, "agentpier")
    gateway = await gateway_with()
    refused = await gateway.post("helper", "whoami", A)
    assert (refused.status_code, refused.json()["error"]["code"]) == (403, "sign_in_required")
    link = link_in(refused.json()["error"]["message"])
    assert link == refused.headers["x-agentpier-sign-in-url"] and not upstream.requests

    assert (await follow(link, None)).status_code == 400
    assert "Signed in" in (await follow(link, "ada")).text
    assert (await follow(link, "eve")).status_code == 404
    assert await say(gateway, "whoami", "key-a") == "ada"
    assert "needs a sign-in for the key `b`" in await say(gateway, "whoami", "key-b")
    assert await say(gateway, "leak", "key-a") == "Your token is ***."

    more = await say(gateway, "write", "key-a")
    assert "needs more access" in more
    await follow(link_in(more), "ada")
    assert await say(gateway, "write", "key-a") == "written with read write"

    listed = (await gateway.http.get("/sign-ins")).json()
    assert [(row["key"], row["state"]) for row in listed["data"]] == [("a", "active")]
    assert (await gateway.http.get("/sign-ins", headers=B)).json()["data"] == []
    assert (await gateway.http.delete("/sign-ins/hosted?key=a", headers=B)).status_code == 403

    data = gateway.directory / ".agentpier"
    kept = b"".join(path.read_bytes() for path in data.iterdir() if path.is_file())
    seen = f"{kept} {gateway.events} {upstream.requests} {caplog.text} {listed}"
    assert [token for token in host.provider.issued if token in seen] == []
    assert stat.S_IMODE((data / "encryption.key").stat().st_mode) == 0o600

    assert (await gateway.http.delete("/sign-ins/hosted", headers=A)).json()["revoked_at_provider"]
    assert not host.provider.refresh
    assert "needs a sign-in" in await say(gateway, "whoami", "key-a")


async def test_a_browser_is_shown_whom_it_lets_in_and_finishes_only_its_own(gateway_with):
    gateway = await gateway_with(scope="user")
    assert "say who this is" in await say(gateway, "whoami", "key-a")
    link = link_in(await say(gateway, "whoami", "key-a", user="<b>"))
    headers = {"user-agent": "Mozilla/5.0", "x-person": "ada"}
    async with httpx.AsyncClient(
        headers=headers, follow_redirects=True, verify=False, timeout=60
    ) as browser:
        begun_elsewhere = (await gateway.http.get(link)).headers["location"]
        assert "different browser" in (await browser.get(begun_elsewhere)).text
        page = (await browser.get(link)).text
        assert "&lt;b&gt;" in page and "<b>" not in page
        onward = re.search('href="(.*?)"', page)[1].replace("&amp;", "&")
        assert "Signed in" in (await browser.get(onward)).text
    assert await say(gateway, "whoami", "key-a", user="<b>") == "ada"
    assert "needs a sign-in" in await say(gateway, "whoami", "key-a", user="other")
    assert "needs a sign-in" in await say(gateway, "whoami", "key-b", user="<b>")


async def test_only_the_admin_signs_in_for_everyone(gateway_with):
    gateway = await gateway_with(scope="shared")
    assert "http" not in (message := await say(gateway, "whoami", "key-a"))
    assert "agentpier login hosted" in message
    asked = {"server": "hosted"}
    assert (await gateway.http.post("/sign-ins", json=asked, headers=A)).status_code == 403
    await follow((await gateway.http.post("/sign-ins", json=asked)).json()["url"], "team")
    assert await say(gateway, "whoami", "key-b") == "team"
    assert "needs more access" in await say(gateway, "write", "key-b")
    await follow((await gateway.http.post("/sign-ins", json=asked)).json()["url"], "team")
    assert await say(gateway, "write", "key-b") == "written with read write"


async def test_tokens_follow_neither_a_new_address_nor_a_new_key(gateway_with, host):
    gateway = await gateway_with()
    await follow(link_in(await say(gateway, "whoami", "key-a")), "ada")
    unused = link_in(await say(gateway, "whoami", "key-b"))
    async with hosted() as other:
        gateway.write_config(config(other))
        await gateway.engine.rebuild()
        assert "needs a sign-in" in await say(gateway, "whoami", "key-a")
        assert other.requests and not any("authorization" in each for each in other.requests)
        assert (await follow(unused, "bob")).status_code == 404
        assert (await gateway.http.get("/sign-ins/hosted?key=a")).json()["state"] == "unused"

    gateway.write_config(config(host, KEYS | {"a": {"key": "key-new"}}))
    await gateway.engine.rebuild()
    assert "needs a sign-in" in await say(gateway, "whoami", "key-new")
    assert (await gateway.http.delete("/sign-ins/hosted?key=a")).json()["deleted"]
    assert not host.provider.refresh and not await gateway.engine.state.records.all("sign_ins")


async def test_a_key_that_leaves_the_config_keeps_its_sign_ins_for_a_while(
    gateway_with, host, monkeypatch
):
    monkeypatch.setattr(ended_keys, "CHECK_SECONDS", 0.01)
    gateway = await gateway_with()
    await follow(link_in(await say(gateway, "whoami", "key-a")), "ada")

    async def save(keys, is_noted):
        async def has_noticed():
            return bool(await gateway.engine.state.records.all("sign_ins_ended")) == is_noted

        gateway.write_config(config(host, keys))
        await gateway.engine.rebuild()
        await eventually(has_noticed)

    await save({"b": KEYS["b"]}, is_noted=True)
    await save(KEYS, is_noted=False)
    assert await say(gateway, "whoami", "key-a") == "ada"
    await save({"b": KEYS["b"]}, is_noted=True)
    monkeypatch.setattr(ended_keys, "GRACE_SECONDS", 0)
    await eventually(lambda: not host.provider.refresh)


async def test_more_scopes_keep_the_session_and_another_sign_in_ends_it(start, upstream):
    upstream.default = obliging
    async with hosted(transport="legacy") as host:
        gateway = await start(config(host), openai_env(upstream) | {"AP_API_KEY": "admin-key"})
        await follow(link_in(await say(gateway, "whoami", "key-a")), "ada")
        session = partial(say, gateway, 'header {"name": "mcp-session-id"}', "key-a")
        first = await session()
        host.scope_for_all_calls = "write"
        await follow(link_in(await session()), "ada")
        assert await session() == first
        host.scope_for_all_calls = "more"
        await follow(link_in(await session()), "eve")  # The server refuses her Ada's session.
        host.scope_for_all_calls = None
        assert (second := await session()) != first and len(second) == len(first)
        link = (await gateway.http.post("/sign-ins", json={"server": "hosted"}, headers=A)).json()
        await follow(link["url"], "eve")
        assert await session() not in (first, second)


@pytest.mark.parametrize("transport", ["http", "legacy"])
async def test_a_refresh_outlasts_the_caller_that_began_it(start, upstream, transport, monkeypatch):
    """The refresh token is spent by then, so dropping the answer would end the sign-in."""
    upstream.default = obliging
    async with hosted(transport=transport) as host:
        gateway = await start(config(host), openai_env(upstream) | {"AP_API_KEY": "admin-key"})
        await follow(link_in(await say(gateway, "whoami", "key-a")), "ada")
        assert await say(gateway, "whoami", "key-a") == "ada"
        call, callers = McpConnection.call, []
        exchange, has_left = host.provider.exchange_refresh_token, asyncio.Event()

        async def held(*arguments):
            await has_left.wait()
            return await exchange(*arguments)

        async def call_with_expired_token(*arguments):
            callers.append(asyncio.current_task())
            host.provider.access.clear()
            return await call(*arguments)

        host.provider.exchange_refresh_token = held
        with monkeypatch.context() as patch:
            patch.setattr(McpConnection, "call", call_with_expired_token)
            leaving = asyncio.create_task(say(gateway, "whoami", "key-a"))
            await eventually(lambda: host.provider.refreshes)
        leaving.cancel()
        await eventually(lambda: callers[0].done() or callers[0].cancelling())
        has_left.set()
        assert await say(gateway, "whoami", "key-a") == "ada"
        assert host.provider.refreshes == ["ada"]


@pytest.mark.parametrize("seems_public", [False, True], ids=["at once", "at the second look"])
async def test_a_name_in_metadata_cannot_lead_into_the_network(seems_public, monkeypatch):
    async def nothing_private(host):
        return []

    if seems_public:
        monkeypatch.setattr(network, "_addresses_of", nothing_private)
    guard = network.AddressGuard(["https://mcp.example.com/mcp"], ssl.create_default_context())
    with socket.create_server(("127.0.0.1", 0)) as inside:
        inside.setblocking(False)
        async with guard.client() as client:
            with pytest.raises(OAuthError, match="private address"):
                await client.get(f"http://localhost:{inside.getsockname()[1]}/")
        if seems_public:
            with inside.accept()[0] as connection:
                assert connection.recv(1) == b""
        else:
            with pytest.raises(BlockingIOError):
                inside.accept()


def test_a_value_opens_only_under_its_name_and_with_its_key():
    old, new = b"o" * 32, b"n" * 32
    assert unseal([new, old], "a", seal(old, "a", b"token")) == b"token"
    assert unseal([new, old], "b", seal(old, "a", b"token")) is None
    assert unseal([new], "a", seal(old, "a", b"token")) is None


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"command": "x", "auth": "oauth"}, "need a `url`"),
        ({"url": "http://x", "auth": "oauth", "headers": {"authorization": "x"}}, "either"),
        ({"url": "http://x", "oauth": {"grant": "client_credentials"}}, "need a `client_id`"),
        ({"url": "http://x", "scope": "shared", "headers_by_key": {"a": {}}}, "cannot apply"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, problem):
    with pytest.raises(ValueError, match=problem):
        McpServerConfig.model_validate(settings)
