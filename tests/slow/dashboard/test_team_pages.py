"""Keys, Usage, Connections, the reference and the shell around them."""

import asyncio
import csv
import time
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from tests.slow.dashboard.test_keys import button
from tests.support.gateway import openai_env
from tests.support.hosted_mcp import follow, hosted, obliging, say
from tests.support.state import finished_run
from tests.support.upstream import Reply

pytestmark = pytest.mark.asyncio(loop_scope="module")

ADMIN = {"AP_API_KEY": "made-up-admin-key"}
TEAM = "made-up-team-key"
DAY = 86_400
MARKUP = "<img src=x onerror=alert(1)>"


async def visit(page, gateway, path, key=ADMIN["AP_API_KEY"]):
    await page.add_init_script(f"sessionStorage.setItem('agentpier.key:/', '{key}')")
    await page.goto(f"{gateway.url}/#/{path}")


def cells(page, column):
    return page.locator(f"tbody td:nth-child({column})")


async def test_an_edit_changes_only_what_was_edited(shop, upstream, page):
    gw = await shop(ADMIN, prices={"openai/gpt-4o": {"input": 1, "output": 1}})
    settings = {"name": "ann", "budget_usd": 1, "tpm": 5_000_000, "expires_at": 4e9 + 17}
    secret = (await gw.http.post("/keys", json=settings)).json()["key"]
    upstream.default = Reply("Hello.", input_tokens=850_000, output_tokens=0)
    await gw.post("gpt-4o", headers={"authorization": f"Bearer {secret}"})
    await visit(page, gw, "keys")
    await expect(page.locator(".spend")).to_have_text("$0.85 of $1.00 a month")
    await expect(page.get_by_role("progressbar")).to_have_attribute("data-tone", "warn")

    await page.get_by_role("link", name="ann").click()
    await button(page, "Edit").click()
    await gw.http.patch("/keys/ann", json={"rpm": 7}, params={"actor": MARKUP})
    await page.get_by_label("Models").fill("gpt-*, shop")
    await page.get_by_label("Tokens a minute").fill("")
    await button(page, "Save").click()
    await expect(page.locator(".changes li").first).to_contain_text("5,000,000 → default")
    await expect(page.locator(".changes")).to_contain_text(MARKUP)
    key = (await gw.http.get("/keys/ann")).json()
    edited = [key[name] for name in ("models", "tpm", "rpm", "expires_at")]
    assert edited == [["gpt-*", "shop"], None, 7, 4e9 + 17]

    await button(page, "Edit").click()
    await page.get_by_label("Expires").fill("2021-03-04T05:06")
    await button(page, "Save").click()
    await expect(page.locator(".heading .badge")).to_have_text("expired")
    await gw.http.patch("/keys/ann", json={"expires_at": None, "budget_usd": 0.5})
    await expect(page.locator(".heading .badge")).to_have_text("spent")


async def test_a_secret_is_copied_where_the_page_has_no_clipboard(shop, page):
    """As on plain HTTP to another machine."""
    gw = await shop(ADMIN)
    await page.add_init_script("delete Navigator.prototype.clipboard")
    await visit(page, gw, "keys")
    await button(page, "New key").click()
    await page.keyboard.type("ann\n")
    await button(page, "Copy").click()
    secret = await page.locator(".copyable code").inner_text()
    await button(page, "Done").click()
    await page.get_by_label("Find a key").press("Control+v")
    await expect(page.get_by_label("Find a key")).to_have_value(secret)


async def test_10000_keys_are_paged_and_found_and_the_configs_are_read_only(start, page):
    keys = {f"user-{n:05}": {"sha256": f"{n:064x}"} for n in range(10_000)}
    gw = await start({"keys": keys}, ADMIN | {"AP_RUNNER": "mock"})
    await visit(page, gw, "keys")
    await expect(page.get_by_text("10,000 keys")).to_be_visible()
    await button(page, "Next").click()
    await expect(page.locator(".row-link").first).to_have_text("user-00025")
    await page.get_by_label("Find a key").fill("R-0999")
    await expect(page.locator(".row-link")).to_have_count(10)
    await page.get_by_role("link", name="user-09999").click()
    await expect(page.get_by_text("It can only be changed under")).to_be_visible()
    await expect(page.locator(".heading button")).to_have_count(0)
    await page.go_back()
    await expect(page.locator(".row-link")).to_have_count(10)


async def test_pages_follow_a_keys_rights_and_new_profiles(shop, page, tolerated):
    tolerated.append("status of 403")
    gw = await shop(ADMIN, keys={"team": {"key": TEAM}})
    await visit(page, gw, "keys", TEAM)
    await expect(page.get_by_text("This needs the admin key")).to_be_visible()
    await expect(page.get_by_role("link", name="Keys")).to_have_count(0)
    await page.get_by_role("link", name="Approvals").click()
    await expect(page.get_by_text("This key cannot approve")).to_be_visible()

    team = {"key": TEAM, "can_approve": True}
    gw.write_config({"keys": {"team": team}, "profiles": {"brand-new": {"model": "gpt-4o"}}})
    await gw.http.post("/runtime/rebuild")
    await expect(page.get_by_text("This key cannot approve")).to_be_hidden()
    await page.get_by_role("link", name="Playground").click()
    await expect(page.locator("option[value='brand-new']")).to_be_attached()
    gw.write_config({"keys": {"team": team}, "profiles": {"newer": {"model": "gpt-4o"}}})
    await gw.http.post("/runtime/rebuild")
    await expect(page.locator("option[value='newer']")).to_be_attached()


async def test_a_server_that_does_not_answer_is_not_live(start, page):
    gw = await start(env={"AP_RUNNER": "mock"})
    await page.goto(gw.url)
    await expect(page.locator(".pulse")).to_have_text("Live")
    await page.route("**/whoami", lambda route: None)
    await expect(page.locator(".pulse")).to_have_text("No answer")
    await page.unroute("**/whoami")
    await expect(page.locator(".pulse")).to_have_text("Live")


async def test_usage_over_months_marks_its_costs_and_exports_them(start, page, tolerated):
    tolerated.append("status of 503")
    gw = await start(env=ADMIN | {"AP_RUNNER": "mock"})
    old = time.time() - 200 * DAY
    estimated = finished_run(key="bob", cost=1.0, started=time.time())
    free = finished_run(key="di", cost=0.0, started=time.time())
    estimated.partial = free.partial = True
    for run in (
        finished_run(key="ann", cost=4.0, started=old, user=MARKUP),
        finished_run(key="ann", cost=2.0, started=time.time()),
        finished_run(key="ann", cost=None, started=time.time()),
        finished_run(key="cy", cost=None, started=time.time()),
        estimated,
        free,
    ):
        gw.engine.state.history.add(run)
    await visit(page, gw, "usage")
    await expect(cells(page, 6)).to_have_text(["$2.00+", "≈ $1.00", "No price", "Free"])
    await page.get_by_label("Period").select_option("Last 12 months")
    await expect(page.locator(".figure")).to_have_text(["≈ $7.00+", "6"])

    await page.get_by_label("Group by").select_option("User")
    await page.get_by_label("Then by").select_option("Month")
    await page.reload()
    await expect(cells(page, 1)).to_have_text([MARKUP, "None"])
    async with page.expect_download() as download:
        await button(page, "Download CSV").click()
    head, first, _ = csv.reader((await (await download.value).path()).read_text().splitlines())
    assert head[:2] == ["user", "month"]
    assert first[:2] == [MARKUP, f"{datetime.fromtimestamp(old, UTC):%Y-%m}"]

    await page.get_by_label("To", exact=True).fill("2020-01-01")
    await expect(page.get_by_text("These dates make no period")).to_be_visible()
    await expect(page.locator("table")).to_be_hidden()
    await page.get_by_label("Period").select_option("This month")
    await expect(cells(page, 1)).to_have_text(["None"])

    await page.route("**/usage?*", lambda route: route.fulfill(status=503))
    await page.get_by_label("Group by").select_option("Model")
    await expect(page.get_by_text("Usage cannot be read")).to_be_visible()
    await expect(page.locator("table")).to_have_count(0)


@pytest.mark.parametrize("is_admin", [True, False])
async def test_a_sign_in_is_started_seen_and_revoked(start, upstream, page, is_admin):
    async with hosted() as host:
        server = {"url": host.url, "auth": "oauth"}
        config = {
            "mcp_servers": {"own": server, "common": server | {"scope": "shared"}},
            "profiles": {"helper": {"model": "gpt-4o", "tools": ["own"]}},
            "keys": {"team": {"key": TEAM}},
        }
        upstream.default = obliging
        gw = await start(config, openai_env(upstream) | ADMIN)
        await page.context.set_extra_http_headers({"x-person": "ada"})
        await visit(page, gw, "connections", ADMIN["AP_API_KEY"] if is_admin else TEAM)
        await button(page, "Sign in to own").click()
        await expect(page.locator("[aria-label='Sign in to common']")).to_have_count(int(is_admin))
        if is_admin:
            await page.get_by_label("For the key").fill("team")
        await button(page, "Get the link").click()
        async with page.context.expect_page() as opened:
            await page.get_by_role("link", name="Open the sign-in page").click()
        tab = await opened.value
        await tab.get_by_role("link").click()
        await expect(tab.get_by_role("heading")).to_have_text("Signed in")
        await tab.close()
        await button(page, "Done").click()
        await expect(page.locator("tbody .badge")).to_have_text("signed in")
        assert await say(gw, "whoami", TEAM) == "ada"

        link = await gw.http.post("/sign-ins", json={"server": "own"})
        await follow(link.json()["url"], "the admin")
        await expect(cells(page, 2)).to_have_count(2 if is_admin else 1)
        await button(page, "Revoke own for team").click()
        await button(page, "Revoke sign-in").click()
        await expect(cells(page, 2)).to_have_text(["admin"] if is_admin else [])
        assert "needs a sign-in" in await say(gw, "whoami", TEAM)


async def test_the_references_example_runs_and_the_conversation_stays(shop, upstream, page):
    gw = await shop(ADMIN)
    upstream.default = Reply("Hello.")
    await visit(page, gw, "playground")
    await page.get_by_label("Message").fill("Remember me")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Hello.")).to_be_visible()
    await page.get_by_role("link", name="API reference").click()
    await page.get_by_label("Find a route").fill("post /keys make")
    await page.locator(".route:visible > summary").click()
    route = page.locator(".route[open]")
    for text in ("Needs: The admin key.", "The secret. No other answer", "cache-control"):
        await expect(route).to_contain_text(text)
    command = await route.locator(".payload pre").first.inner_text()
    variables = {"AGENTPIER_KEY": ADMIN["AP_API_KEY"], "PATH": "/usr/bin:/bin"}
    await (await asyncio.create_subprocess_shell(command, env=variables)).wait()
    assert (await gw.http.get("/keys/ann")).json()["budget_usd"] == 50
    await page.get_by_role("link", name="Playground").click()
    await expect(page.get_by_text("Remember me")).to_be_visible()


async def test_a_phone_reaches_every_page(shop, page):
    gw = await shop(ADMIN)
    await gw.http.post("/keys", json={"name": "n" * 64, "budget_usd": 1e6})
    gw.engine.state.history.add(finished_run(key="k" * 64, cost=1234.5, started=time.time()))
    await page.set_viewport_size({"width": 320, "height": 640})
    await visit(page, gw, "")
    pages = {"Usage": "td", "Keys": "td", "Connections": ".empty", "API reference": ".route"}
    for name, content in pages.items():
        await expect(page.get_by_role("link", name=name)).to_be_hidden()
        await button(page, "More").click()
        await page.get_by_role("link", name=name).click()
        await expect(page.get_by_role("heading", level=1)).to_have_text(name)
        await expect(page.locator(content).last).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") == 320, name
        for table in await page.locator("table").all():
            assert await table.evaluate("table => table.getBoundingClientRect().right") <= 320
