import pytest
from playwright.async_api import expect

from tests.support.gateway import eventually
from tests.support.playground import button, say
from tests.support.upstream import Call, Failure, Reply

pytestmark = pytest.mark.asyncio(loop_scope="module")

MARKUP = '<img src=x onerror="document.title=1"><b id=injected>bold</b>'
ORDER = 2**63 - 1
GROW_BEFORE_A_SCROLL_EVENT = """async (scroller) => {
    const {style, offsetHeight} = scroller.querySelector(".thread");
    style.minHeight = `${offsetHeight + 600}px`;
    scroller.dispatchEvent(new Event("scroll"));
    for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
}"""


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
    asked, _, result, *rest = [message["content"] for message in upstream.last["messages"]]
    assert [asked, *rest] == ["Refund it", "All done.", "Thanks"] and "Refunded" in result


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
    await expect(page.locator(".notice")).to_contain_text("No such model")
    await expect(injected).to_have_count(0)


async def test_an_answer_is_formatted_and_loads_nothing(shop, upstream, page):
    gw = await shop()
    links = "[good](https://example.com/) [bad](javascript:alert(1)) ![cat](https://example.com/c)"
    upstream.script(Reply(f"**Bold** {links} [own](/keys)\n\n```py\nif a < b:\n    go()\n```"))
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.goto(f"{gw.url}/#/playground?model=gpt-4o")
    await say(page, "Show me")
    await expect(page.locator(".answer code")).to_contain_text("go()")
    await expect(page.locator(".answer strong")).to_have_text("Bold")
    await expect(page.locator(".answer :is(a, img)")).to_have_text(["good", "Image: cat"])
    await button(page, "Copy").click()
    await expect(button(page, "Copied")).to_be_visible()
    assert await page.evaluate("navigator.clipboard.readText()") == "if a < b:\n    go()"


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


async def test_a_question_that_fails_is_handed_back(shop, page, tolerated):
    tolerated.append("status of 404")
    await page.goto(f"{(await shop()).url}/#/playground?model=nonesuch")
    await say(page, "A long question")
    await expect(page.get_by_text("The request failed")).to_be_visible()
    await expect(page.get_by_label("Message")).to_have_value("A long question")


async def test_the_thread_stays_at_its_end_until_the_reader_goes_up(shop, upstream, page):
    gw = await shop()
    calls = [*[Call("echo", {"text": "x"})] * 12, Call("refund", {"order": 1, "amount": 5})]
    upstream.script(Reply(calls=calls), Reply("Paid."))
    await page.set_viewport_size({"width": 390, "height": 700})
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await say(page, "Refund it")
    approve, scroller = page.get_by_role("button", name="Approve"), page.locator(".scroller")
    await expect(approve).to_be_in_viewport()

    await scroller.evaluate(GROW_BEFORE_A_SCROLL_EVENT)
    await expect(approve).to_be_in_viewport()
    await page.get_by_role("link", name="Overview").click()
    await page.get_by_role("link", name="Playground").click()
    await expect(approve).to_be_in_viewport()

    await scroller.evaluate("(scroller) => scroller.scrollTo(0, 0)")
    await scroller.evaluate(GROW_BEFORE_A_SCROLL_EVENT)
    await expect(page.locator(".question")).to_be_in_viewport()
    await approve.click()
    await expect(page.locator(".answer")).to_have_text("Paid.")
