"""No click approves what its user has not seen."""

import asyncio
import time

import pytest
from playwright.async_api import expect

from agentpier.core.approvals import Approval
from tests.support.gateway import eventually, openai_env
from tests.support.hosted_mcp import follow, hosted, obliging
from tests.support.playground import button, refund, say
from tests.support.upstream import Call, Reply

pytestmark = pytest.mark.asyncio(loop_scope="module")

PHONE = {"width": 390, "height": 800}
SHOP = {"model": "gpt-4o", "tools": ["shop.*"], "approve": ["shop.refund"]}
WRITER = {"model": "gpt-4o", "tools": ["files"], "approve": ["files.write_file", "files.edit_file"]}
LINES = [f'line {number} says "hello"\r\n' for number in range(300)]
ROUND_TRIPS = """async () => {
    const { diff } = await import("./static/js/diff.js");
    const { takeApart, putTogether } = await import("./static/js/parts/call-arguments.js");
    let seed = 1;
    const pick = (items) => items[(seed = (seed * 48271) % 2147483647) % items.length];
    const scraps = ["a", "b", "\\n", "\\r\\n", "\\u202e", "\\u2039a, below\\u203a", ""];
    const text = () => Array.from({ length: pick([1, 3, 30]) }, () => pick(scraps)).join("");
    const side = (rows, other) => rows.map(([sign, line]) => (sign === other ? "" : line)).join("");
    return Array.from({ length: 500 }, () => [text(), text()]).filter(([old, next]) => {
        const values = { a: { b: old }, "a.b": next, list: [old, { [next]: old }, 1, null] };
        const [rows, again] = [diff(old, next), putTogether(takeApart({ arguments: values }))];
        const isSame = JSON.stringify(again) === JSON.stringify(values);
        return !isSame || side(rows, "+") !== old || side(rows, "-") !== next;
    });
}"""


async def waiting(gw, count):
    await eventually(lambda: len(gw.events_of("agent.input.request")) == count)
    return gw.events_of("agent.input.request")[-1]


async def enter_key(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


@pytest.mark.parametrize("size", [PHONE, {"width": 1280, "height": 800}], ids=["phone", "desk"])
async def test_a_click_aimed_at_a_call_that_has_left_approves_nothing(shop, upstream, page, size):
    gw = await shop()
    upstream.script(refund(1), refund(2), Reply("Paid."))
    await page.set_viewport_size(size)
    await page.goto(f"{gw.url}/#/approvals")
    upper = asyncio.create_task(gw.post("shop"))
    await waiting(gw, 1)
    lower = asyncio.create_task(gw.post("shop"))
    await expect(button(page, "Approve")).to_have_count(2)
    aim, other = [await each.bounding_box() for each in await button(page, "Approve").all()]

    upper.cancel()
    await expect(button(page, "Approve")).to_have_count(1)
    await expect(button(page, "Approve")).to_be_enabled()
    await page.mouse.click(aim["x"] + 20, aim["y"] + 15)
    assert await button(page, "Approve").bounding_box() == other
    await expect(page.locator(".approval").first).to_contain_text('"order": 1')
    await expect(page.locator(".approval").first.get_by_role("button")).to_have_count(0)

    await button(page, "Clear settled").click()
    await page.mouse.click(aim["x"] + 20, aim["y"] + 15)
    await expect(button(page, "Approve")).to_be_enabled()
    assert (await gw.http.get("/approvals")).json()["total"] == 1
    await button(page, "Approve").click()
    assert (await lower).is_success


async def test_eight_windows_each_get_their_card(shop, upstream, page):
    gw = await shop()
    upstream.default = lambda body: Reply("Paid.") if len(body["messages"]) > 1 else refund(1)
    windows = [page, *[await page.context.new_page() for _ in range(7)]]
    for window in windows:
        await window.goto(f"{gw.url}/#/playground?model=shop")
        await say(window, "Refund it")
        await expect(button(window, "Approve")).to_be_visible()
    for window in reversed(windows):
        await button(window, "Approve").click()
        await expect(window.locator(".answer")).to_have_text("Paid.")


async def test_without_websockets_it_all_goes_over_http(shop, upstream, page, tolerated):
    tolerated.append("WebSocket connection")
    gw = await shop()
    upstream.script(refund(1), Reply("Paid."))
    await page.add_init_script(
        "WebSocket = class extends WebSocket { constructor(url) { super(`${url}/nowhere`) } }"
    )
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await say(page, "Refund it")
    await button(page, "Approve").click()
    await expect(page.locator(".answer")).to_have_text("Paid.")


@pytest.mark.parametrize("where", ["page", "window"])
async def test_an_edit_on_approvals_holds_in_the_playground(shop, upstream, page, where):
    gw = await shop()
    upstream.script(refund(1, 90), Reply("Paid."))
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await say(page, "Refund it")
    await expect(button(page, "Approve")).to_be_visible()
    other = page if where == "page" else await page.context.new_page()
    await other.goto(f"{gw.url}/#/approvals")
    await expect(other.get_by_role("heading", name="Approvals")).to_be_visible()
    await button(other, "Edit").click()
    await other.get_by_label("Arguments").fill('{"order": 1, "amount": 7}')

    await page.get_by_role("link", name="Playground").click()
    await button(page, "Approve").click()
    await expect(page.locator(".answer")).to_have_text("Paid.")
    assert "Refunded 7 on 1" in str(upstream.last["messages"][-1])
    await expect(other.locator(".approval pre")).to_contain_text('"amount": 7')


async def test_an_approver_on_a_phone_follows_a_link_and_sees_its_edit_refused(
    shop, upstream, page, tolerated
):
    tolerated += ["status of 401", "status of 404"]
    deny = [{"tool": "shop.refund", "argument": "amount", "matches": "999"}]
    gw = await shop(
        {"AP_API_KEY": "admin-key"},
        profiles={"shop": SHOP | {"deny": deny}},
        keys={"finance": {"key": "finance-key", "models": [], "approves": ["shop"]}},
    )
    upstream.script(refund(1), Reply("Refused."))
    answer = asyncio.create_task(gw.chat("shop"))
    await page.set_viewport_size(PHONE)
    await page.goto(f"{gw.url}/#/approvals/{(await waiting(gw, 1))['approval_id']}")
    await enter_key(page, "finance-key")
    await button(page, "Edit").click()
    await page.get_by_label("Arguments").fill('{"order": 1, "amount": 999}')
    await expect(button(page, "Approve")).to_be_in_viewport()
    await button(page, "Approve").click()
    await answer

    card = page.locator(".approval")
    await expect(card.locator(".badge")).to_have_text("refused")
    await expect(card).to_contain_text("not allowed with these arguments")
    await expect(card.get_by_role("link")).to_have_count(0)
    await page.reload()
    await expect(page.get_by_text("already been decided")).to_be_visible()


async def test_a_long_write_is_a_diff_and_is_edited_as_text(start, upstream, page):
    config = {"workspace": "work", "profiles": {"writer": WRITER}}
    gw = await start(config, openai_env(upstream), {"work/a.txt": "".join(LINES)})
    content = "".join([*LINES[:150], "new\u202e\r\n", *LINES[151:]])
    edit = {"path": "a.txt", "old_text": "one\ntwo\n", "new_text": "one\n2\n"}
    upstream.script(
        Reply(calls=[Call("write_file", {"path": "a.txt", "content": content})]),
        Reply(calls=[Call("edit_file", edit)]),
        Reply("Done."),
    )
    answer = asyncio.create_task(gw.chat("writer"))
    await page.goto(f"{gw.url}/#/approvals")
    await expect(page.locator(".diff del")).to_have_text('- line 150 says "hello"')
    await expect(page.locator(".diff ins")).to_have_text(r"+ new\u202e")
    await expect(page.locator(".diff summary")).to_have_count(2)

    await button(page, "Edit").click()
    editor = page.get_by_label("content", exact=True)
    await editor.fill((await editor.input_value()).replace("new\u202e", "mine"))
    await button(page, "Approve").click()
    await expect(page.locator(".approval").last.locator(".diff > *")).to_have_text(
        ["one", "- two", "+ 2"]
    )
    written = (gw.directory / "work/a.txt").read_bytes().decode()
    assert written == content.replace("new\u202e", "mine")
    await button(page, "Deny").click()
    await answer


async def test_a_diff_and_the_editor_lose_nothing(shop, page):
    await page.goto((await shop()).url)
    assert await page.evaluate(ROUND_TRIPS) == []


async def test_ten_thousand_calls_come_a_page_at_a_time(shop, page):
    gw = await shop()
    now, names = time.time(), dict.fromkeys(("tool_call_id", "tool_name", "tool"), "refund")
    asking = [
        asyncio.create_task(gw.engine.state.approvals.ask(approval, lambda: None))
        for order in range(10_000)
        for approval in [
            Approval(
                id=f"apr_{order}", run_id="run_1", key="admin", arguments={"order": order},
                created_at=now + order / 1e4, expires_at=now + 600, **names,
            )
        ]
    ]  # fmt: skip
    await page.goto(f"{gw.url}/#/approvals")
    await expect(page.get_by_text("25 of 10,000 waiting")).to_be_visible()
    await page.get_by_role("link", name="Next").click()
    await expect(page.locator(".approval").first).to_contain_text('"order": 25')
    await button(page, "Approve").first.click()
    assert (await asking[25]).decision == "approve"
    await expect(page.get_by_text("25 of 9,999 waiting")).to_be_visible()
    for task in asking:
        task.cancel()


def helper(host, **server):
    return {
        "mcp_servers": {"hosted": {"url": host.url, **server}},
        "profiles": {"helper": {"model": "gpt-4o", "tools": ["hosted"]}},
    }


async def test_a_servers_question_is_a_form(start, upstream, page):
    upstream.default = obliging
    async with hosted(has_oauth=False) as host:
        gw = await start(helper(host), openai_env(upstream))
        await page.goto(f"{gw.url}/#/playground?model=helper")
        await say(page, "book_in_rounds")
        await expect(page.locator(".approval")).to_contain_text("Where to?")
        await expect(page.get_by_label("seats")).to_have_value("2")
        await button(page, "Answer").click()
        await expect(page.get_by_label("city")).to_be_focused()
        await page.keyboard.type("Oslo")
        await page.get_by_label("seats").fill("3")
        await button(page, "Answer").click()
        await expect(page.locator(".answer")).to_have_text("accept {'seats': 3, 'city': 'Oslo'}")


async def test_a_sign_in_is_a_link(start, upstream, page):
    upstream.default = obliging
    async with hosted() as host:
        gw = await start(helper(host, auth="oauth"), openai_env(upstream))
        await page.goto(f"{gw.url}/#/playground?model=helper")
        await say(page, "whoami")
        link = page.get_by_role("link", name="/oauth/start/")
        await expect(link).to_have_attribute("target", "_blank")
        await expect(page.get_by_label("Message")).to_have_value("whoami")

        await gw.openai.responses.create(model="helper", input="whoami", background=True)
        await page.get_by_role("link", name="Approvals").click()
        await expect(page.locator(".approval").get_by_role("button")).to_have_text(["Deny"])
        await follow(await link.get_attribute("href"), "ada")
        await eventually(lambda: len(upstream.requests) == 2)
        await expect(page.locator(".approval .badge")).to_have_text("no longer waiting")
