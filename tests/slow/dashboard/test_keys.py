import httpx
import pytest
from playwright.async_api import expect

from tests.support.gateway import user

pytestmark = pytest.mark.asyncio(loop_scope="module")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def take_secret(page):
    await button(page, "Copy").click()
    await expect(button(page, "Copied")).to_be_visible()
    secret = await page.evaluate("navigator.clipboard.readText()")
    await button(page, "Done").click()
    return secret


async def status_with(gateway, key):
    body = {"model": "auto", "messages": user("Hi")}
    headers = {"authorization": f"Bearer {key}"}
    async with httpx.AsyncClient(base_url=gateway.url, headers=headers, timeout=60) as client:
        return (await client.post("/v1/chat/completions", json=body)).status_code


async def test_a_key_from_an_open_server_to_its_revocation(start, page, tolerated):
    tolerated += ["status of 400", "status of 401", "status of 404"]
    gw = await start(env={"AP_RUNNER": "mock"})
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.goto(f"{gw.url}/#/keys")
    await expect(page.get_by_text("This server is open")).to_be_visible()
    await button(page, "New key").click()
    await button(page, "Make admin key").click()
    admin = await take_secret(page)
    assert f"AP_API_KEY={admin}" in (gw.directory / ".env").read_text()
    assert (await status_with(gw, admin), await status_with(gw, "other")) == (200, 401)

    await page.get_by_label("Name", exact=True).fill("ann smith")
    await page.get_by_label("Requests a minute").fill("60")
    await button(page, "Make key").click()
    await expect(page.get_by_role("alert")).to_contain_text("ASCII letters")
    await page.keyboard.press("Control+a")  # The field at fault has the focus.
    await page.keyboard.type("ann@example.com\n")
    await expect(page.get_by_text("It is not shown again")).to_be_visible()
    await page.keyboard.press("Escape")
    first = await take_secret(page)
    assert await status_with(gw, first) == 200

    await page.get_by_role("link", name="ann@example.com").click()
    await button(page, "Rotate").click()
    await page.get_by_label("The old secret stops working").select_option("At once")
    await button(page, "Rotate key").click()
    await button(page, "Done").dispatch_event("click", {"detail": 2})  # A double click.
    second = await take_secret(page)
    assert (await status_with(gw, first), await status_with(gw, second)) == (401, 200)
    await expect(page.locator(".changes")).to_contain_text("Requests a minute: 60")
    kept = await page.content() + await page.evaluate(
        "JSON.stringify([sessionStorage, localStorage])"
    )
    assert first not in kept and second not in kept

    await button(page, "Revoke").click()
    await button(page, "Revoke key").click()
    await expect(page.get_by_text("There is no such key")).to_be_visible()
    await expect(page.locator(".changes li").first).to_contain_text("was revoked by admin")
    assert await status_with(gw, second) == 401
