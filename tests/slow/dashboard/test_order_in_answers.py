"""The Playground shows text and tool calls in the order that the model wrote them."""

import pytest
from playwright.async_api import expect

from tests.support.playground import button, said, say
from tests.support.upstream import Call, Reply

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_text_stays_above_the_call_that_follows_it(shop, upstream, page):
    gw = await shop()
    upstream.script(
        Reply("First 🙂 a **test**.", calls=[Call("echo", {"text": "a"})]),
        Reply(calls=[Call("echo", {"text": "b"})]),
        Reply("Now the money.", calls=[Call("refund", {"order": 7, "amount": 5})]),
        Reply("All done."),
        Reply("Welcome."),
    )
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await say(page, "Refund it")
    shown = page.locator(".reply :is(.answer, .fold .named code)")
    order = ["First 🙂 a test.", "shop.echo", "shop.echo", "Now the money.", "shop.refund"]
    await expect(shown).to_have_text(order)

    await button(page, "Approve").click()
    await expect(shown).to_have_text([*order, "All done."])
    await expect(button(page, "Send")).to_be_visible()
    await page.reload()
    await expect(shown).to_have_text([*order, "All done."])

    await say(page, "Thanks")
    await expect(page.locator(".answer").last).to_have_text("Welcome.")
    assert said(upstream.last)[-2:] == [("assistant", "All done."), ("user", "Thanks")]
