import asyncio
import re
import time

import pytest
from playwright.async_api import expect

from agentpier import MockRunner
from agentpier.core.request import ADMIN, Request
from agentpier.core.run import Run
from agentpier.runs import lifecycle
from tests.support.upstream import Call, Failure, Reply

pytestmark = pytest.mark.asyncio(loop_scope="module")

WATCH_FOR_STALLS = """() => {
    window.longestStall = 0;
    let last = performance.now();
    setInterval(() => {
        window.longestStall = Math.max(window.longestStall, performance.now() - last);
        last = performance.now();
    }, 10);
}"""


def figure(page, name):
    return page.get_by_role("region", name=name).locator(".figure")


async def test_figures_count_each_run_once_and_survive_a_reload(shop, upstream, page):
    gw = await shop(prices={"openai/gpt-4o": {"input": 1000, "output": 2000}})
    asks = Reply(calls=[Call("refund", {"order": 1, "amount": 5})])
    echoes = Reply(calls=[Call("echo", {"text": "x"})])
    upstream.script(Reply("Before."), asks, Reply("Across."), echoes, Failure(400), Reply("After."))
    await gw.chat("shop")
    across = asyncio.create_task(gw.chat("shop"))
    await page.goto(gw.url)
    await expect(page.get_by_text("The default model is openai / ")).to_be_visible()
    await expect(page.get_by_text("1 running now")).to_be_visible()

    await expect(page).to_have_title("(1) Overview · Agentpier")
    (asked,) = gw.events_of("agent.input.request")
    await gw.http.post(f"/approvals/{asked['approval_id']}", json={"decision": "approve"})
    await across
    await gw.post("shop")
    await gw.chat("shop")
    for _ in range(2):
        for name, value in {"Runs": "4", "Errors": "1", "Tokens": "75", "Cost": "$0.10"}.items():
            await expect(figure(page, name)).to_have_text(value)
        await expect(page.get_by_text("started in the last 15 minutes")).to_be_visible()
        await page.reload()

    await page.get_by_role("img", name="Runs over time").press("Home")
    await expect(page.get_by_role("region", name="Runs").locator(".readout b").first).to_have_text(
        "0"
    )


async def test_with_no_provider_it_says_how_to_add_one(start, page):
    gw = await start()
    await page.goto(gw.url)
    await expect(page.get_by_role("heading", name="Add a provider")).to_be_visible()
    await expect(page.get_by_text("OPENAI_API_KEY")).to_be_visible()

    (gw.directory / ".env").write_text("AP_FALLBACK_TO_MOCK=true")
    await gw.engine.rebuild()
    await expect(page.get_by_text("The default model is the built-in mock")).to_be_visible()
    await expect(page.get_by_text("Nothing has run lately")).to_be_visible()


def finish_a_run(engine):
    """Publishes four events."""
    run = Run(Request(model="flood", messages=[]), ADMIN, engine.bus.publish)
    lifecycle.begin(engine, run)
    lifecycle.end(engine, run, None)


async def test_it_keeps_up_with_thousands_of_events_a_second(start, page):
    gw = await start(runner=MockRunner())
    await page.goto(gw.url)
    await expect(figure(page, "Runs")).to_have_text("0")
    await page.evaluate(WATCH_FOR_STALLS)
    made, is_flooding = 0, True

    async def flood():
        nonlocal made
        began = time.monotonic()
        while is_flooding and made < 9000:
            while made < (time.monotonic() - began) * 500:
                finish_a_run(gw.engine)
                made += 1
            await asyncio.sleep(0.02)

    flooding = asyncio.create_task(flood())
    await page.get_by_role("navigation").get_by_role("link", name="Runs").click()
    await page.get_by_role("link", name="flood").first.focus()
    focused = page.locator(":focus")
    link = await focused.get_attribute("href")
    await expect(page.get_by_role("link", name="flood").last).to_be_focused()
    await expect(focused).to_have_attribute("href", link)
    await page.get_by_role("link", name="Overview").click()
    await expect(figure(page, "Runs")).to_have_text(re.compile(r"[2-9],\d{3}"))
    is_flooding = False
    await flooding

    await expect(figure(page, "Runs")).to_have_text(f"{made:,}")
    assert await page.evaluate("longestStall") < 2000


async def test_it_says_so_when_the_window_holds_too_many_runs(start, page):
    gw = await start(runner=MockRunner())
    for _ in range(10_050):
        finish_a_run(gw.engine)
    await page.goto(gw.url)
    await expect(figure(page, "Runs")).to_have_text("10,000")
    await expect(page.get_by_text("had too many to load")).to_be_visible()
