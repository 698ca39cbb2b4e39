import asyncio
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
from playwright.async_api import expect

from benchmarks.ports import free_port
from tests.support.gateway import eventually, user
from tests.support.outside import clean_environment
from tests.support.upstream import Reply

pytestmark = pytest.mark.asyncio(loop_scope="module")

ADMIN_KEY = "made-up-admin-key-0123456789"
TEAM_KEY = "made-up-team-key-0123456789"
MOUNTED = """
import sys, uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from agentpier import create_app

app = Starlette(routes=[Mount("/team/gateway", create_app())])
uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
"""


async def enter_key(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


async def test_it_asks_for_a_key_and_shows_a_client_only_its_own(shop, upstream, page, tolerated):
    tolerated += ["status of 401", "status of 403"]
    team = {"key": TEAM_KEY, "models": ["gpt-*"], "budget_usd": 50}
    gw = await shop({"AP_API_KEY": ADMIN_KEY}, keys={"team": team})
    upstream.default = Reply("Hello.")
    await gw.post("shop")
    await gw.post("gpt-4o", headers={"authorization": f"Bearer {TEAM_KEY}"})
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    await page.goto(gw.url)
    await enter_key(page, "wrong")
    await expect(page.get_by_role("alert")).to_contain_text("not valid")
    await enter_key(page, ADMIN_KEY)
    await expect(page.locator(".row-link")).to_have_text(["gpt-4o", "shop"])

    await page.get_by_role("button", name="Forget key").click()
    await enter_key(page, TEAM_KEY)
    await expect(page.locator(".row-link")).to_have_text(["gpt-4o"])
    await expect(page.get_by_text("$50.00 a month")).to_be_visible()
    await page.get_by_role("link", name="Approvals").click()
    await expect(page.get_by_text("This key cannot approve")).to_be_visible()
    assert [url for url in addresses if "made-up" in url or not url.startswith(gw.url)] == []


@asynccontextmanager
async def mounted(directory, port):
    """A process that serves the gateway under a prefix, and is killed without warning."""
    variables = clean_environment(directory, AP_RUNNER="mock")
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", MOUNTED, str(port), cwd=directory, env=variables
    )
    try:
        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}/team/gateway", timeout=60
        ) as http:

            async def is_up():
                try:
                    return await http.get("/healthz")
                except httpx.TransportError:
                    return False

            await eventually(is_up, timeout=60)
            yield http
    finally:
        process.kill()
        await process.wait()


async def test_under_a_prefix_it_recovers_from_a_restart(tmp_path, page, tolerated):
    tolerated.append("net::ERR_")
    port, runs = free_port(), page.locator(".row-link")
    lost = page.get_by_text("The server cannot be reached", exact=True)
    async with mounted(tmp_path, port) as http:
        await page.goto(f"http://127.0.0.1:{port}/team/gateway")
        await http.post("/v1/chat/completions", json={"model": "first", "messages": user("Hi")})
        await expect(runs).to_have_text(["first"])
        await http.get("/usage")  # Waits until history is written.
    await expect(lost).to_be_visible()

    async with mounted(tmp_path, port) as http:
        await http.post("/v1/chat/completions", json={"model": "second", "messages": user("Hi")})
        await expect(lost).to_be_hidden()
        await http.post("/v1/chat/completions", json={"model": "third", "messages": user("Hi")})
        await expect(runs).to_have_text(["third", "second", "first"])
        await page.get_by_role("link", name="API reference").click()
        await expect(page.get_by_text("/v1/chat/completions").first).to_be_visible()


async def test_every_page_fits_a_phone_and_the_reference_has_every_route(shop, upstream, page):
    gw = await shop()
    upstream.default = Reply("Hello.")
    run_id = (await gw.post("gpt-" + "long" * 40)).headers["x-agentpier-run-id"]
    await page.set_viewport_size({"width": 360, "height": 740})
    pages = {
        "#/": "tbody tr",
        "#/runs": "tbody tr",
        f"#/runs/{run_id}": ".step",
        "#/approvals": ".empty",
        "#/playground": ".composer",
        "#/models": ".tools",
        "#/nowhere": ".empty",
        "docs": ".route",
    }
    for path, content in pages.items():
        await page.goto(f"{gw.url}/{path}")
        await expect(page.locator(content).first).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, path

    paths = (await gw.http.get("/openapi.json")).json()["paths"]
    listed = await page.locator(".route > summary > code").all_inner_texts()
    assert sorted(listed) == sorted(path for path in paths for _ in paths[path])
    await page.locator("summary", has_text="/v1/chat/completions").click()
    await page.locator("summary", has_text="ChatMessage").first.click()
    await expect(page.locator(".nested[open]")).to_contain_text("tool_call_id")
