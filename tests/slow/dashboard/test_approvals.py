import asyncio

import pytest
from playwright.async_api import expect

from tests.support.gateway import eventually
from tests.support.playground import refund
from tests.support.upstream import Call, Reply

pytestmark = pytest.mark.asyncio(loop_scope="module")

HIDE = """(value) => {
    Object.defineProperty(document, "hidden", {value, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


async def hide(page, socket):
    async with socket.expect_event("close"):
        await page.evaluate(HIDE, True)


async def test_updates_leave_a_half_edited_call_alone(shop, upstream, page):
    gw = await shop()
    upstream.script(refund(1), refund(2), Reply("Refused."), Reply("Paid."))
    await page.goto(f"{gw.url}/#/approvals")
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    first = asyncio.create_task(gw.chat("shop"))
    cards, editor = page.locator(".approval"), page.get_by_label("Arguments")
    await expect(cards).to_have_count(1)
    second = asyncio.create_task(gw.chat("shop"))
    await expect(page).to_have_title("(2) Approvals · Agentpier")
    await cards.last.get_by_role("button", name="Edit").click()
    await editor.fill('{"order": 2, "amo')

    earlier = gw.events_of("agent.input.request")[0]["approval_id"]
    await gw.http.post(f"/approvals/{earlier}", json={"decision": "deny"})
    await first
    await expect(cards.first).to_contain_text("Denied by admin")
    await expect(editor).to_be_focused()
    await page.keyboard.type('unt": 7')
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_role("alert").last).to_contain_text("not valid JSON")

    await cards.last.get_by_role("link", name="Run by admin").click()
    await expect(page.get_by_role("button", name="Cancel run")).to_be_visible()
    await expect(editor).to_have_value('{"order": 2, "amount": 7')
    await editor.press("End")
    await page.keyboard.type("}")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await second
    assert "Refunded 7 on 2" in str(upstream.last["messages"][-1])


async def test_a_call_is_denied_with_a_reason_and_a_run_is_cancelled(shop, upstream, page):
    gw = await shop()
    upstream.script(refund(1), refund(2))
    answer = asyncio.create_task(gw.post("shop"))
    await page.goto(f"{gw.url}/#/approvals")
    await page.get_by_label("Reason").fill("Too much")
    await page.get_by_role("button", name="Deny").click()
    await eventually(lambda: len(upstream.requests) == 2)
    assert "Too much" in str(upstream.last["messages"][-1])

    await page.get_by_role("navigation").get_by_role("link", name="Runs").click()
    await page.get_by_role("link", name="shop").click()
    await page.get_by_role("button", name="Cancel run").click()
    await expect(page.locator(".heading .badge")).to_have_text("cancelled")
    await expect(page.locator(".approval button")).to_have_count(0)
    assert (await answer).json()["error"]["code"] == "run_aborted"


async def test_a_hidden_tab_holds_no_stream_and_still_counts_waiting_calls(shop, upstream, page):
    gw = await shop()
    upstream.script(refund(1), Reply("Paid."))
    async with page.expect_websocket() as opened:
        await page.goto(f"{gw.url}/#/approvals")
    await expect(page.get_by_text("Live")).to_be_visible()
    await hide(page, await opened.value)
    answer = asyncio.create_task(gw.chat("shop"))
    await expect(page).to_have_title("(1) Approvals · Agentpier")
    await page.get_by_role("button", name="Approve").click()
    assert (await answer).choices[0].message.content == "Paid."


async def test_a_run_in_a_hidden_tab_holds_no_stream_and_catches_up(shop, upstream, page):
    gw = await shop()
    upstream.script(refund(1), Reply("Paid."))
    answer = asyncio.create_task(gw.chat("shop"))
    (asked,) = await eventually(lambda: gw.events_of("agent.input.request"))
    sockets = []
    page.on("websocket", lambda socket: sockets.append(socket))
    await page.goto(f"{gw.url}/#/runs/{asked['run_id']}")
    await page.get_by_role("button", name="shop.refund").click()
    await expect(page.locator(".step pre")).to_contain_text("amount")
    await page.evaluate(HIDE, True)
    await eventually(lambda: len(sockets) == 2 and all(each.is_closed() for each in sockets))
    await gw.http.post(f"/approvals/{asked['approval_id']}", json={"decision": "approve"})
    await answer
    await page.evaluate(HIDE, False)
    await expect(page.get_by_text("Refunded 5 on 1")).to_be_visible()


async def test_odd_arguments_are_readable_and_can_be_edited(shop, upstream, page, tolerated):
    tolerated.append("status of 400")
    profile = {"model": "gpt-4o", "tools": ["shop.*"], "approve": ["shop.*"]}
    gw = await shop(profiles={"shop": profile})
    upstream.script(Reply(calls=[Call("echo", {"text": "a\nb\\nc\u3164\U000e0100"})]), Reply("."))
    answer = asyncio.create_task(gw.chat("shop"))
    await page.goto(f"{gw.url}/#/approvals")
    shown = await page.get_by_role("figure", name="text").locator("pre").text_content()
    assert shown.split("\n") == ["a", r"b\nc\u3164\udb40\udd00"]

    await page.get_by_role("button", name="Edit").click()
    await page.get_by_label("Arguments").fill('{"text": "x", "constructor": "y"}')
    async with page.expect_request("**/approvals/*") as sent:
        await page.get_by_role("button", name="Approve").click()
    assert (await sent.value).post_data_json["arguments"] == {"text": "x", "constructor": "y"}
    await expect(page.locator(".approval")).to_contain_text("The call still waits")
    await page.get_by_label("Arguments").fill('{"text": "x"}')
    await page.get_by_role("button", name="Approve").click()
    await answer


async def test_a_webhooks_link_opens_its_call(shop, upstream, page, tolerated):
    tolerated.append("404")
    gw = await shop()
    upstream.script(refund(1), Reply("Paid."))
    request = asyncio.create_task(gw.chat("shop"))
    (event,) = await eventually(lambda: gw.events_of("agent.input.request"))
    await page.goto(f"{gw.url}/#/approvals/{event['approval_id']}")
    await page.get_by_role("button", name="Approve").click()
    await request
    await page.reload()
    await expect(page.get_by_text("It is not waiting")).to_be_visible()
