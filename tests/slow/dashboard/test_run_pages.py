import re
import time
from datetime import datetime

import pytest
from playwright.async_api import expect

from tests.support.fake_tasks import FakeTasks, wav
from tests.support.gateway import eventually, openai_env
from tests.support.long_job import Reader
from tests.support.mcp_caller import McpCaller
from tests.support.upstream import Call, Failure, Reply

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def show(page, gw, answer):
    await page.goto(f"{gw.url}/#/runs/{answer.headers['x-agentpier-run-id']}")


async def test_runs_are_found_by_id_user_served_model_and_time(shop, upstream, page):
    gw = await shop()
    upstream.default = Reply("Hello.")
    first = await gw.chat("shop", user="ann")
    await gw.chat("gpt-4.1")
    await gw.http.post("/v1/chat/completions", content=b"{oops")
    await page.goto(f"{gw.url}/#/runs")
    names, everything = page.locator("tbody a"), ["Malformed request", "gpt-4.1", "shop"]
    soon = datetime.fromtimestamp(time.time() + 120).strftime("%Y-%m-%dT%H:%M")
    for label, text, found in (
        *(("Id", first.id, ["shop"]), ("User", "ann", ["shop"]), ("Served by", "gpt-4o", ["shop"])),
        *(("From", soon, []), ("Before", soon, everything)),
    ):
        field = page.get_by_label(label, exact=True)
        await field.fill(text)
        await field.blur()
        await page.reload()
        await expect(field).to_have_value(text)
        await expect(page.locator("main .card")).to_be_visible()
        await expect(names).to_have_text(found)
        await field.clear()
    await page.get_by_role("link", name="Malformed request").click()
    await expect(page.get_by_text("object keys must be strings")).to_be_visible()


async def test_a_run_says_why_calls_failed_and_marks_an_estimated_cost(shop, upstream, page):
    profile = {"model": "gpt-4o", "fallbacks": ["gpt-4.1"]}
    gw = await shop(profiles={"desk": profile}, providers={"openai": {"retries": 0}})
    upstream.script(Failure(429, "Too many requests."), Reply("One two three four", cut_after=3))
    await show(page, gw, await gw.post("desk", stream=True))
    steps = page.locator(".step")
    await expect(steps.nth(1)).to_contain_text("Too many requests.")
    await expect(steps.nth(2)).to_contain_text("Rate limit reached, so openai / gpt-4.1 is next")
    await expect(steps.nth(3)).to_contain_text("The answer broke off")
    await expect(page.locator(".figures dd").last).to_have_text(re.compile(r"≈ \$0\.0+[1-9]"))
    await page.set_viewport_size({"width": 320, "height": 640})
    assert await page.locator(".figures dd").last.evaluate("n => n.scrollWidth <= n.clientWidth")
    await page.goto(gw.url)
    cost = page.get_by_role("region", name="Cost")
    await expect(cost).to_contain_text(re.compile(r"≈ \$0\.0+[1-9].*1 run estimated"))


async def test_a_detached_run_shows_what_it_waits_for_and_then_its_answer(shop, upstream, page):
    gw = await shop()
    asks = Reply("I will refund it.", calls=[Call("refund", {"order": 1, "amount": 5})])
    upstream.script(asks, Reply("It is <i>done</i>."))
    await gw.http.post("/v1/responses", json={"model": "shop", "input": "Go.", "background": True})
    await eventually(lambda: gw.events_of("agent.input.request"))
    await page.goto(f"{gw.url}/#/runs")
    await expect(page.locator("tbody tr")).to_contain_text(re.compile("waiting.*background"))
    await page.get_by_role("link", name="shop").click()
    await expect(page.get_by_text("Approval of shop.refund, until")).to_be_visible()
    await expect(page.locator(".heading .badge")).to_have_text("waiting")
    await expect(page.locator(".answer")).to_contain_text("I will refund it.")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".heading .badge")).to_have_text("success")
    await expect(page.locator(".heading .tag")).to_have_text(["background"])
    for _ in range(2):
        await expect(page.locator(".answer")).to_contain_text("It is <i>done</i>.")
        names = ["Turn 1", "gpt-4o", "shop.refund", "Approval", "Turn 2", "gpt-4o"]
        await expect(page.locator(".step b")).to_have_text(names)
        await expect(page.locator(".step").nth(3)).to_contain_text("allowed by admin")
        await expect(page.get_by_text("cut off")).to_have_count(0)
        await page.reload()


async def test_every_run_that_waits_is_marked(shop, upstream, page):
    gw = await shop()
    upstream.default = Reply(calls=[Call("refund", {"order": 1, "amount": 5})])
    await page.goto(gw.url)
    for order in range(3):
        body = {"model": "shop", "input": f"Refund {order}.", "background": True}
        await gw.http.post("/v1/responses", json=body)
    running = page.locator(".card", has_text="All running")
    await expect(running.locator(".badge")).to_have_text(["waiting"] * 3)


async def test_searches_programs_and_compaction_are_steps(start, upstream, page):
    reader = Reader(upstream, window=8000)
    gw = await reader.gateway(start, code_mode=True, tool_search="on")
    code = "await page(number=1, tokens=1)\nawait page(number=2, tokens=1)"
    calls = [Call("search_tools", {"query": "read a page"}), Call("run_code", {"code": code})]
    reader.replies += [Reply(calls=[call]) for call in calls]
    reader.read(4, 2000)
    reader.replies.append(Reply("Read."))
    await show(page, gw, await gw.post(next(iter(gw.engine.runtime.setup.config.profiles))))
    await expect(page.get_by_role("button", name="Tool search read a page")).to_be_visible()
    await page.get_by_role("button", name="Program 2 calls").click()
    await expect(page.locator("pre").first).to_have_text(code)
    await expect(page.locator('.step[style*="--depth: 2"] b')).to_have_text(["kit.page"] * 2)
    await page.get_by_role("button", name=re.compile("Compaction .* shortened to")).first.click()
    await expect(page.get_by_text("Results set aside")).to_be_visible()


async def test_other_operations_are_named_and_measured_in_their_own_units(shop, page):
    async with FakeTasks() as fake:
        gw = await shop(openai_env(fake))
        await gw.openai.audio.transcriptions.create(model="whisper-1", file=("a.wav", wav(3)))
        await gw.openai.images.generate(model="dall-e-3", prompt="A pier.")
        ranking = {"model": "openai/ranker", "query": "a", "documents": ["a", "b"]}
        await gw.http.post("/v1/rerank", json=ranking)
        await (await McpCaller(gw, "shop").connect()).call("echo", text="x")
    await page.goto(f"{gw.url}/#/runs")
    kinds = ["MCP call", "reranking", "image", "transcription"]
    await expect(page.locator("tbody .tag")).to_have_text(kinds)
    await expect(page.locator("tbody tr").nth(1)).to_contain_text("No price")
    await page.get_by_role("link", name="whisper-1").click()
    await expect(page.locator(".figures")).to_contain_text("3 seconds")
    await page.go_back()
    await page.get_by_role("link", name="shop").click()
    await expect(page.locator(".step b")).to_have_text(["shop.echo"])
    await expect(page.locator(".figures dt")).to_have_text(["Duration"])


async def test_a_profiles_deployments_show_their_shares_and_states(shop, upstream, page):
    models = [{"model": "gpt-4o", "weight": 3}, {"model": "gpt-4.1", "weight": 1}]
    gw = await shop(profiles={"both": {"models": models}})
    upstream.script(Failure(403))
    await gw.post("gpt-4.1")
    await page.goto(f"{gw.url}/#/models")
    rows = page.locator("table", has_text="Weight").locator("tbody tr")
    await expect(rows).to_have_text(["openai / gpt-4o375%ready", "openai / gpt-4.1125%failing"])
