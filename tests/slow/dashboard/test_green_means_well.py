import asyncio
import re
import signal
import time

import pytest
from playwright.async_api import expect

from agentpier.core.request import ADMIN, Request
from agentpier.core.run import Run
from agentpier.tools.mcp import toolset
from tests.support.gateway import eventually, openai_env
from tests.support.mcp_server import ScriptedServer
from tests.support.process import serving
from tests.support.upstream import KEY, Failure, Reply
from tests.support.valkey import ValkeyServer

pytestmark = pytest.mark.asyncio(loop_scope="module")


def light(page):
    return page.locator(".heading .badge")


async def test_what_is_wrong_comes_first_with_its_reason_and_goes_once_mended(
    start, upstream, page, unused_tcp_port
):
    statuses = {"busy": 429, "broke": 402, "barred": 403, "empty": 404}
    working = {"base_url": upstream.base_url, "api_key": KEY, "retries": 0}
    nowhere = f"http://127.0.0.1:{unused_tcp_port}"
    profiles = {name: {"model": f"{name}/listed-model"} for name in statuses}
    config = {"providers": dict.fromkeys(statuses, working), "profiles": profiles}
    mistakes = {
        "providers": config["providers"] | {"gone": {"base_url": nowhere}},
        "profiles": profiles | {"typo": {"model": "busy/lisetd"}, "main": {"model": "gone/m"}},
        "mcp_servers": {"docs": {"url": nowhere}},
    }
    gw = await start(mistakes, {"AP_MODEL": "main"})
    for name, status in statuses.items():
        upstream.script(Failure(status, f"<b>{name}</b> says no."))
        await gw.post(name)
    await page.goto(gw.url)
    problems = page.get_by_role("region", name="Problems")
    for text in (
        *("busy is over its rate limit", "broke is out of credit", "<b>broke</b> says no."),
        *("barred refuses access", "empty does not know the model", "busy does not list lisetd"),
        *("gone cannot be reached", "Used by auto, main", "The MCP server docs is down"),
    ):
        await expect(problems).to_contain_text(text)
    await expect(problems.locator("time")).to_contain_text(["since"] * 7)
    await expect(light(page)).to_have_text("failing")
    await expect(page.locator(".list").get_by_text("ready")).to_have_count(0)

    gw.write_config(config | {"profiles": profiles | {"main": profiles["busy"]}})
    await gw.engine.rebuild()
    upstream.default = Reply("Mended.")
    for name in statuses:
        await gw.chat(name)
    await expect(light(page)).to_have_text("ready")
    await expect(problems).to_have_count(0)


async def test_an_mcp_server_goes_and_comes_back_without_traffic(shop, page, tmp_path, monkeypatch):
    monkeypatch.setattr(toolset, "CHECK_SECONDS", 0)
    server = ScriptedServer(tmp_path)
    try:
        gw = await shop(mcp_servers={"docs": await server.http()})
        await page.goto(gw.url)
        state = page.locator(".list li", has_text="docs").locator(".badge")
        await expect(state).to_have_text("ready")
        await server.stop()
        await expect(state).to_have_text("down")
        await server.http()
        await expect(state).to_have_text("ready")
    finally:
        await server.stop()


async def test_running_now_has_runs_that_are_older_than_the_charts(shop, page):
    gw = await shop()
    run = Run(Request(model="ancient", messages=[]), ADMIN, gw.engine.bus.publish)
    run.started = time.time() - 7200
    gw.engine.active.add(run)
    try:
        await page.goto(gw.url)
        await expect(page.get_by_text("1 running now")).to_be_visible()
        await expect(page.locator(".card", has_text="All running")).to_contain_text("2 h 0 min")
    finally:
        gw.engine.active.remove(run)


async def test_a_run_is_cancelled_and_read_from_another_replica_and_a_frozen_one_shows(
    upstream, page, tolerated, tmp_path
):
    tolerated += ["net::ERR_", "WebSocket"]
    async with ValkeyServer(tmp_path) as valkey:
        env = openai_env(upstream) | {"AP_VALKEY_URL": valkey.url}
        async with serving(tmp_path / "a", env=env) as a, serving(tmp_path / "b", env=env) as b:
            upstream.script(Reply("Done."), *[Reply("Never.", after=asyncio.Event())] * 2)
            await a.chat("gpt-4o", user="ann")
            hanging = asyncio.create_task(a.post("gpt-4.1"))
            await page.goto(f"{b.url}/#/runs")
            await expect(page.locator("tbody .badge")).to_have_text(["running", "success"])
            await page.get_by_role("link", name="gpt-4.1").click()
            await page.get_by_role("button", name="Cancel run").click()
            await expect(page.get_by_text("cancelled on request by the admin")).to_be_visible()
            assert (await hanging).json()["error"]["code"] == "run_aborted"

            hanging = asyncio.create_task(a.post("gpt-4.1-mini"))
            await eventually(lambda: valkey.call("KEYS", '*runs:*"interrupted"*'))
            a.process.send_signal(signal.SIGSTOP)
            await page.goto(b.url)
            await expect(page.get_by_text("A replica does not answer")).to_be_visible()
            a.process.kill()
            await asyncio.gather(hanging, return_exceptions=True)
            await page.goto(f"{b.url}/#/runs")
            outcomes = ["interrupted", "cancelled", "success"]
            await expect(page.locator("tbody .badge")).to_have_text(outcomes)
            await page.get_by_role("link", name="gpt-4.1-mini").click()
            await expect(page.get_by_text(re.compile("The server died while"))).to_be_visible()
            await page.goto(f"{b.url}/#/runs?user=ann")
            await expect(page.locator("tbody .badge")).to_have_text(["success"])

            await page.goto(b.url)
            await expect(page.locator(".list .badge")).to_have_text("ready")
            b.process.send_signal(signal.SIGSTOP)
            await expect(light(page)).to_have_text("not answering")
            await expect(page.locator(".list .badge")).to_have_text("unknown")


async def test_requests_that_a_proxy_never_answers_are_a_problem(shop, page):
    """One replica is frozen, and the page's other requests happen to reach the rest."""
    gw = await shop()
    await page.goto(gw.url)
    await expect(page.get_by_text("Latest runs")).to_be_visible()
    await page.route(re.compile(r"/runtime/health|/runs\?"), lambda route: None)
    await expect(page.get_by_text("The health report cannot be read")).to_be_visible()
    await expect(light(page)).to_have_text("failing")
    await expect(page.get_by_text("The runs cannot be shown")).to_be_visible()
    await page.unroute_all()
    await expect(page.get_by_text("The health report cannot be read")).to_be_hidden()
