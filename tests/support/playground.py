"""Driving the dashboard's Playground and its approval cards."""

from playwright.async_api import expect

from tests.support.upstream import Call, Reply


def refund(order, amount=5):
    return Reply(calls=[Call("refund", {"order": order, "amount": amount})])


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def say(page, text):
    await expect(button(page, "Send")).to_be_visible()
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


def said(request):
    """The messages of a request to the provider, as pairs of role and text."""
    return [(message["role"], message["content"]) for message in request["messages"]]
