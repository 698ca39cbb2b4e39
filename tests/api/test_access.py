import asyncio
import hashlib

import httpx
import pytest

from agentpier.api.reference.entries import read_terms
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError
from agentpier.runs.engine import Engine
from tests.support.gateway import eventually, openai_env
from tests.support.outside import clean_environment
from tests.support.upstream import Reply

ADMIN = {"AP_API_KEY": "a-long-admin-key-0123456789", "AP_RUNNER": "mock"}
KEYS = {
    "team": {"key": "team-key", "models": ["gpt-4*", "helper"]},
    "scraper": {"sha256": hashlib.sha256(b"scraper-key").hexdigest(), "can_scrape": True},
}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


async def test_without_a_key_only_probes_and_static_pages_answer(start):
    gateway = await start(env=ADMIN)
    paths = (await gateway.http.get("/openapi.json")).json()["paths"]
    opened = set()
    async with httpx.AsyncClient(base_url=gateway.url, timeout=60) as stranger:
        for path, methods in paths.items():
            for method in methods:
                if (await stranger.request(method, path)).status_code != 401:
                    opened.add(path)
    signing_in = {"/oauth/start/{secret}", "/oauth/callback/{server}", "/oauth/client.json"}
    assert opened == {"/healthz", "/readyz", *signing_in}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"x-api-key": ADMIN["AP_API_KEY"]}, 200),
        ({"authorization": f"bearer {ADMIN['AP_API_KEY']}"}, 200),
        (bearer(ADMIN["AP_API_KEY"][:20] + "-other"), 401),
        (bearer("' OR '1'='1"), 401),
        ({"host": "localhost/healthz?"}, 401),
    ],
)
async def test_only_the_whole_key_opens_a_route(start, headers, status):
    gateway = await start(env=ADMIN)
    async with httpx.AsyncClient(base_url=gateway.url, headers=headers, timeout=60) as client:
        assert (await client.get("/runtime")).status_code == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"host": "Gateway.Test:8000"}, 200),
        ({"host": "evil.test"}, 403),
        ({"host": "127.0.0.1.evil.test"}, 403),
        ({"origin": "https://evil.test"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"origin": "https://app.test"}, 200),
    ],
)
async def test_a_keyless_server_checks_host_and_origin(start, headers, status):
    env = {"AP_ALLOWED_HOSTS": "gateway.test", "AP_CORS_ORIGINS": "https://App.test/"}
    response = await (await start(env=env)).http.get("/runtime", headers=headers)
    assert response.status_code == status
    is_listed = headers.get("origin") == "https://app.test"
    exposed = response.headers.get("access-control-expose-headers", "")
    assert not is_listed or ("x-should-retry" in exposed and "x-ratelimit-reset-tokens" in exposed)
    assert ("access-control-allow-origin" in response.headers) == is_listed


async def test_a_page_may_read_each_of_the_gateways_own_response_headers(start):
    gateway = await start(env={"AP_CORS_ORIGINS": "https://app.test"})
    response = await gateway.http.get("/runtime", headers={"origin": "https://app.test"})
    documented = {name for group in read_terms().headers.values() for name in group.answer}
    own = {name for name in documented if name.startswith("x-agentpier-")}
    assert "x-agentpier-compactions" in own
    assert own <= {*response.headers["access-control-expose-headers"].split(", ")}


async def test_listening_beyond_loopback_needs_a_key_and_no_reload_undoes_that(tmp_path):
    engine = Engine(Sources(tmp_path, clean_environment(tmp_path)), listening=("0.0.0.0", 1))
    with pytest.raises(ConfigError, match="AP_ALLOW_ANONYMOUS"):
        await engine.start()

    (tmp_path / ".env").write_text("AP_API_KEY=secret\n")
    await engine.start()
    (tmp_path / ".env").write_text("")
    await engine.rebuild()
    assert (engine.runtimes.status, engine.runtime.keys.is_open) == ("error", False)
    await engine.aclose()


async def test_a_base_url_that_is_this_server_is_caught_at_start(tmp_path):
    env = {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "http://localhost:1/v1"}
    engine = Engine(
        Sources(tmp_path, clean_environment(tmp_path, **env)), listening=("127.0.0.1", 1)
    )
    with pytest.raises(ConfigError, match="OPENAI_BASE_URL points at this server"):
        await engine.start()


async def test_a_client_key_has_only_its_own_rights(start):
    http = (await start({"keys": KEYS}, ADMIN)).http
    for method, path in [
        *[("GET", "/runtime"), ("POST", "/runtime/rebuild"), ("PUT", "/runtime/model")],
        *[("GET", "/approvals"), ("GET", "/metrics")],
    ]:
        assert (await http.request(method, path, headers=bearer("team-key"))).status_code == 403
    assert (await http.get("/metrics", headers=bearer("scraper-key"))).status_code == 200


async def test_allowed_models_are_checked_after_resolving(start, upstream):
    config = {"keys": KEYS, "profiles": {"helper": {"model": "o3"}}}
    config["tiers"] = {"openai": {"haiku": "gpt-4o-mini"}}
    gateway = await start(config, openai_env(upstream))
    upstream.default, team = Reply("ok"), bearer("team-key")
    statuses = {
        model: (await gateway.post(model, headers=team)).status_code
        for model in ("gpt-4o", "haiku", "helper", "helper:no-tools", "auto", "o3", "openai/o3")
    }
    assert [model for model, status in statuses.items() if status == 403] == [
        "auto",
        "o3",
        "openai/o3",
    ]
    assert set(statuses.values()) == {200, 403}
    upstream.models = ["gpt-4o", "o3"]
    listed = (await gateway.http.get("/v1/models", headers=team)).json()["data"]
    assert {"helper", "haiku", "gpt-4o"} <= {model["id"] for model in listed}
    assert {"auto", "o3"}.isdisjoint(model["id"] for model in listed)


async def test_revoking_a_key_stops_its_running_request(start, upstream):
    gateway = await start({"keys": KEYS}, openai_env(upstream))
    upstream.script(Reply("late", wait=30))
    request = asyncio.create_task(gateway.post("gpt-4o", headers=bearer("team-key")))
    await eventually(lambda: upstream.requests)
    gateway.write_config({"keys": {"scraper": KEYS["scraper"]}})
    assert (await request).status_code == 401
    assert (await gateway.post("gpt-4o", headers=bearer("team-key"))).status_code == 401


async def test_a_ticket_opens_events_and_nothing_else(start):
    gateway = await start(env=ADMIN)
    ticket = (await gateway.http.post("/events/ticket")).json()["ticket"]
    async with httpx.AsyncClient(base_url=gateway.url, timeout=60) as browser:
        async with browser.stream("GET", "/events", params={"ticket": ticket}) as response:
            assert response.status_code == 200
        assert (await browser.get("/events", params={"ticket": "guess"})).status_code == 401
        assert (await browser.get("/runs", params={"ticket": ticket})).status_code == 401
        assert (await browser.get("/runs", headers=bearer(ticket))).status_code == 401


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_a_body_over_the_limit_is_a_413(start, is_chunked):
    gateway = await start(env={"AP_MAX_BODY_MB": "0.1"})

    async def pieces():
        for _ in range(20):
            yield b" " * 10_000

    body = pieces() if is_chunked else b" " * 200_000
    response = await gateway.http.post("/v1/chat/completions", content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")
