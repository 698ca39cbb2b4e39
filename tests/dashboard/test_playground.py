from playwright.async_api import expect

from tests.support.gateway import eventually
from tests.support.upstream import Call, Failure, Reply

MARKUP = '<img src=x onerror="document.title=1"><b id=injected>bold</b>'
ORDER = 2**63 - 1


async def say(page, text):
    await expect(page.get_by_role("button", name="Send")).to_be_visible()
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def test_chat_edit_and_approve_a_call_then_open_the_run(shop, upstream, page):
    gw = await shop()
    refund = Call("refund", {"order": ORDER, "amount": 90})
    upstream.script(
        Failure(503), Reply(reasoning="It is owed.", calls=[refund]), Reply("All done.")
    )
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await say(page, "Refund it")

    await expect(page.get_by_text("It is owed.")).to_be_visible()
    await page.get_by_role("button", name="Edit").click()
    editor = page.get_by_label("Arguments")
    await editor.fill((await editor.input_value()).replace("90", "12.5"))
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".answer")).to_have_text("All done.")
    assert f"Refunded 12.5 on {ORDER}" in str(upstream.last["messages"][-1])

    await page.get_by_role("link", name="Open run").click()
    names = ["Turn 1", "gpt-4o", "Retry", "gpt-4o", "shop.refund", "Approval", "Turn 2", "gpt-4o"]
    await expect(page.locator(".step-name b")).to_have_text(names)
    await expect(page.get_by_role("button", name="Approval edited by admin")).to_be_visible()
    await page.get_by_role("button", name="reasoning").click()
    await expect(page.get_by_text("It is owed.")).to_be_visible()

    upstream.script(Reply("Welcome."))
    await page.get_by_role("link", name="Playground").click()
    await say(page, "Thanks")
    await expect(page.locator(".answer")).to_have_text(["All done.", "Welcome."])
    assert [m["content"] for m in upstream.last["messages"]] == ["Refund it", "All done.", "Thanks"]


async def test_markup_from_models_tools_and_callers_stays_text(shop, upstream, page):
    gw = await shop(history={"content": True})
    calls = [Call("echo", {"text": MARKUP})]
    upstream.script(Reply(reasoning=MARKUP, calls=calls), Reply(MARKUP))
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await say(page, MARKUP)
    await page.get_by_text("shop.echo").click()

    result = page.get_by_role("figure", name="Result").locator("pre")
    injected = page.locator("main img, #injected")
    for shown in (*map(page.locator, (".question", ".reasoning", ".answer")), result):
        await expect(shown).to_have_text(MARKUP)
    await expect(injected).to_have_count(0)

    await page.get_by_role("link", name="Open run").click()
    await page.get_by_role("button", name="shop.echo").click()
    await expect(result).to_have_text([MARKUP, MARKUP])
    await expect(injected).to_have_count(0)

    await gw.post(MARKUP)
    await page.get_by_role("navigation").get_by_role("link", name="Runs").click()
    await page.get_by_role("link", name=MARKUP).click()
    await expect(page.locator(".notice")).to_contain_text("model_not_found")
    await expect(injected).to_have_count(0)


async def test_an_answer_streams_can_be_stopped_and_shows_its_failure(shop, upstream, page):
    gw = await shop()
    upstream.script(Reply("word " * 2000, pace=0.05), Reply("Half an answer", cut_after=2))
    await page.goto(f"{gw.url}/#/playground?model=gpt-4o")
    await say(page, "Go on")
    await expect(page.locator(".answer")).to_contain_text("word word")
    await page.get_by_role("button", name="Stop").click()

    await eventually(upstream.abandoned.is_set)
    await expect(page.locator(".reply footer")).to_contain_text("Stopped")
    await say(page, "Again")
    await expect(page.get_by_text("The request failed")).to_be_visible()
    await page.get_by_role("button", name="New chat").click()
    await expect(page.get_by_text("Ask anything")).to_be_visible()
