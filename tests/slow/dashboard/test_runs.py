import pytest
from playwright.async_api import expect

from agentpier.core import events
from agentpier.core.parts import Finish
from tests.support.upstream import Failure, Reply

pytestmark = pytest.mark.asyncio(loop_scope="module")


class Harness:
    """A runner that, like Claude Code's, infers some events and passes others on."""

    async def run(self, request, context):
        run = context.run
        span = run.span.child()
        run.emit(events.LlmStart("anthropic", "inferred", meta=events.SYNTHETIC), span)
        run.emit(events.LlmEnd("anthropic", "inferred"), span)
        run.emit(events.HarnessNative("claude-code", "compact_boundary", {"path": "a\u202eb"}))
        for number in range(250):
            run.emit(events.HarnessNative("claude-code", f"status {number}", None))
        await context.write([Finish("stop")])


async def test_synthetic_and_native_events_are_marked_and_a_long_run_comes_in_parts(start, page):
    gw = await start(runner=Harness())
    run_id = (await gw.post()).headers["x-agentpier-run-id"]
    await page.goto(f"{gw.url}/#/runs/{run_id}")
    await expect(page.get_by_role("button", name="inferred synthetic")).to_be_visible()
    await page.get_by_role("button", name="compact_boundary claude-code, native").click()
    await expect(page.locator("pre")).to_contain_text(r'"path": "a\u202eb"')
    await expect(page.locator(".step")).to_have_count(200)
    await page.get_by_role("button", name="Show more of 252 steps").click()
    await expect(page.locator(".step")).to_have_count(252)


async def test_runs_page_and_filter_and_names_resolve(shop, upstream, page, tolerated):
    gw = await shop()
    upstream.default = Reply("Hello.")
    await gw.post("nonesuch")
    for _ in range(50):
        await gw.post("gpt-4o")
    await page.goto(f"{gw.url}/#/runs")
    rows = page.locator("tbody tr")
    await expect(rows).to_have_count(50)
    await page.get_by_role("button", name="Older").click()
    await expect(rows).to_have_count(1)
    await page.get_by_role("link", name="nonesuch").click()
    await page.go_back()
    await expect(rows).to_have_count(1)
    await page.get_by_role("button", name="Newer").click()
    await expect(rows).to_have_count(50)

    tolerated.append("net::ERR_FAILED")
    await page.route("**/runs?outcome=*", lambda route: route.abort())
    await page.get_by_label("Outcome").select_option("error")
    await expect(page.get_by_text("The runs cannot be shown")).to_be_visible()
    await expect(rows).to_have_count(0)
    await page.unroute_all()
    await page.reload()
    await expect(rows).to_contain_text(["No such model"])
    await gw.post("another")
    await expect(rows).to_contain_text(["another", "nonesuch"])

    tolerated.append("status of 404")
    await page.get_by_role("link", name="Models").click()
    await expect(rows.first).to_contain_text("openai / gpt-4o")
    await expect(page.locator(".tools li", has_text="shop.refund")).to_contain_text(
        "needs approval"
    )
    for name, answer in (("gpt-4.1", "openai / gpt-4.1"), ("nonesuch", "It cannot be used")):
        await page.get_by_label("Model name").fill(name)
        await page.keyboard.press("Enter")
        await expect(page.get_by_text(answer)).to_be_visible()


async def test_a_long_name_hides_no_cause_and_the_way_back_keeps_the_filter(shop, upstream, page):
    gw = await shop()
    name = "gpt-" + "very-long-" * 12
    upstream.script(Failure(400))
    await gw.post(name)
    cause = "Invalid request"
    await page.set_viewport_size({"width": 390, "height": 1400})
    await page.goto(f"{gw.url}/#/runs")
    await page.get_by_label("Model").fill(f" {name} ")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text(cause)).to_be_in_viewport(ratio=0.99)
    await page.get_by_role("link", name=name).click()
    await expect(page.locator(".step").get_by_text(cause)).to_be_in_viewport(ratio=0.99)
    await page.get_by_role("main").get_by_role("link", name="Runs").click()
    await expect(page.get_by_label("Model")).to_have_value(name)
