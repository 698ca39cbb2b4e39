"""The thread on screen is what the model gets."""

import asyncio

import pytest
from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from tests.support.gateway import eventually
from tests.support.ollama import real_ollama
from tests.support.playground import button, refund, said, say
from tests.support.upstream import Call, Failure, Reply

__all__ = ["real_ollama"]

pytestmark = pytest.mark.asyncio(loop_scope="module")

SECTION = "## {0}\n\n1. **{0}**\n\n2. 😀\n\n```py\na = {0}\n\nb = 2\n```\n\n[Far][far] text.\n\n"


@pytest.mark.parametrize("during", ["reasoning", "a hang", "an approval"])
async def test_a_stopped_question_is_in_the_next_request(shop, upstream, page, during):
    gw = await shop(profiles={"shop": {"model": "gpt-4o", "tools": ["shop"], "approve": ["shop"]}})
    reply, sign = {
        "reasoning": (Reply(reasoning="hmm " * 900, pace=0.05), "hmm hmm"),
        "a hang": (Reply(after=asyncio.Event()), "Nothing has come from openai / gpt-4o"),
        "an approval": (refund(1), "Expires in"),
    }[during]
    upstream.script(reply, Reply("Fine."))
    await page.clock.install()
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await say(page, "First")
    if during == "a hang":
        await eventually(lambda: upstream.requests)
        await expect(page.get_by_text("Waiting for openai / gpt-4o")).to_be_visible()
        await page.clock.set_system_time(await page.evaluate("Date.now() / 1000 + 20"))
    await expect(page.get_by_text(sign)).to_be_visible()
    await page.get_by_role("heading", name="Playground").click()
    await page.keyboard.press("Escape")
    await expect(page.locator(".reply footer")).to_contain_text("Stopped")
    await expect(button(page, "Approve")).to_have_count(0)

    await say(page, "Second")
    await expect(page.locator(".answer").last).to_have_text("Fine.")
    first, *between, last = said(upstream.last)
    assert (first, last) == (("user", "First"), ("user", "Second"))
    assert ("was not run" in str(between)) == (during == "an approval")


async def test_stop_ends_a_run_that_would_go_on_without_its_client(shop, upstream, page):
    profile = {"model": "gpt-4o", "tools": ["shop"], "approve": ["shop"]}
    gw = await shop(profiles={"shop": profile | {"on_disconnect": "continue"}})
    upstream.script(refund(1))
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await say(page, "Refund it")
    await expect(button(page, "Approve")).to_be_visible()
    await button(page, "Stop").click()
    await eventually(lambda: gw.events_of("agent.conversation.end"))
    assert (await gw.http.get("/approvals")).json()["total"] == 0


async def test_a_broken_off_answer_is_left_out_and_its_question_returns(shop, upstream, page):
    gw = await shop()
    upstream.script(Reply("Half an answer", cut_after=2), Reply("Whole."))
    await page.goto(f"{gw.url}/#/playground?model=gpt-4o")
    await say(page, "Tell me")
    await expect(page.get_by_label("Message")).to_have_value("Tell me")
    await expect(page.get_by_text("left out of the conversation")).to_be_visible()
    await button(page, "Send").click()
    await expect(page.locator(".answer")).to_have_text(["Whole."])
    assert said(upstream.last) == [("user", "Tell me")]


async def test_a_failure_after_a_tool_is_not_offered_again(shop, upstream, page, tolerated):
    tolerated.append("status of 4")
    gw = await shop()
    upstream.script(Reply(calls=[Call("echo", {"text": "done"})]), Failure(400), Reply("Fine."))
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await say(page, "Do it")
    await expect(page.get_by_text("The request failed")).to_be_visible()
    await expect(button(page, "Send")).to_be_visible()
    await expect(page.get_by_label("Message")).to_have_value("")
    await page.reload()
    await say(page, "Well?")
    await expect(page.locator(".answer")).to_have_text("Fine.")
    asked, (_, note), _ = said(upstream.last)
    assert asked == ("user", "Do it") and 'echo({"text":"done"}) was run, and gave: done' in note


async def test_an_empty_or_filtered_answer_is_explained(shop, upstream, page):
    gw = await shop()
    upstream.script(Reply(), Reply(finish="content_filter"), Reply(reasoning="Hm", finish="length"))
    await page.goto(f"{gw.url}/#/playground?model=gpt-4o")
    for why in ("without writing any", "content filter", "reached its token limit"):
        await say(page, "Well?")
        await expect(page.locator(".notice").last).to_contain_text(why)


async def test_the_conversation_and_the_model_outlast_a_run_and_a_reload(shop, upstream, page):
    gw = await shop()
    upstream.script(Reply("One."), Reply("word " * 900, pace=0.05), Reply("Three."))
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await page.get_by_label("Model").fill("gpt-4o-mini")
    await say(page, "First")
    await expect(page.locator(".answer")).to_have_text("One.")
    await page.get_by_role("link", name="Open run").click()
    await page.go_back()
    await expect(page.get_by_label("Model")).to_have_value("gpt-4o-mini")
    await say(page, "Second")
    await expect(page.locator(".answer").last).to_contain_text("word word")

    await page.reload()
    await say(page, "Third")
    await expect(page.locator(".answer")).to_contain_text(["One.", "word word", "Three."])
    texts = [text for _, text in said(upstream.last)]
    assert texts[::2] == ["First", "Second", "Third"] and "stopped this answer" in texts[3]
    assert upstream.last["model"] == "gpt-4o-mini"


async def test_another_key_does_not_get_the_conversation(shop, upstream, page, tolerated):
    tolerated.append("status of 401")
    gw = await shop({"AP_API_KEY": "admin-key"})
    upstream.script(Reply("A secret."))
    await page.goto(f"{gw.url}/#/playground?model=shop")
    await page.get_by_label("API key").fill("admin-key")
    async with page.expect_navigation():
        await page.keyboard.press("Enter")
    await say(page, "Tell me")
    await expect(page.locator(".answer")).to_have_text("A secret.")
    await button(page, "Forget key").click()
    await expect(page.get_by_label("API key")).to_be_visible()
    assert "secret" not in await page.evaluate("JSON.stringify(sessionStorage)")


async def test_the_picker_has_new_profiles_and_only_what_can_chat(shop, page):
    gw = await shop()
    await page.goto(f"{gw.url}/#/playground")
    await expect(page.locator("option[value=shop]")).to_be_attached()
    models = {"fresh": "gpt-4o", "vectors": "text-embedding-3-small", "voice": "tts-1"}
    gw.write_config({"profiles": {name: {"model": model} for name, model in models.items()}})
    await expect(page.locator("option[value=fresh]")).to_be_attached()
    await expect(page.locator("option[value=vectors], option[value=voice]")).to_have_count(0)


async def test_a_streamed_answer_is_formatted_as_if_it_had_come_whole(shop, upstream, page):
    gw = await shop()
    text = "".join(map(SECTION.format, range(60))) + "[far]: https://example.com/\n"
    upstream.script(Reply(text, pace=0.001))
    await page.goto(f"{gw.url}/#/playground?model=gpt-4o")
    await say(page, "Write")
    answer = page.locator(".answer")
    await expect(answer.get_by_role("link", name="Far")).to_have_count(60)
    await expect(answer.locator("ol")).to_have_count(60)
    await expect(answer.locator("pre")).to_have_text([f"a = {n} b = 2" for n in range(60)])


async def test_an_answer_longer_than_one_piece_is_all_formatted(shop, upstream, page):
    gw = await shop()
    upstream.script(Reply("".join(f"**{n}**😀{'x' * 500}\r\n\r\n" for n in range(500))))
    await page.goto(f"{gw.url}/#/playground?model=gpt-4o")
    await say(page, "Write")
    await expect(page.locator(".answer strong")).to_have_text([str(n) for n in range(500)])


async def test_stop_break_off_and_approval_with_a_real_model(start, real_ollama, page):
    tools = "from agentpier import tool\n\n@tool\ndef add(a: int, b: int) -> int:\n"
    tools += '    """Add two numbers."""\n    return a + b\n'
    async with Line(real_ollama.url) as line:
        adder = {"model": real_ollama.model, "tools": ["sums"], "approve": ["sums"]}
        config = {"python_tools": ["sums.py"], "profiles": {"adder": adder}}
        gw = await start(config, {"OLLAMA_HOST": line.url}, {"sums.py": tools})
        await page.goto(f"{gw.url}/#/playground?model=adder")
        await say(page, "Add 17 and 25.")
        await button(page, "Edit").click()
        await page.get_by_label("Arguments").fill('{"a": 100, "b": 25}')
        await button(page, "Approve").click()
        assert (await eventually(lambda: gw.events_of("agent.tool.end")))[0]["result"] == "125"
        await button(page, "New chat").click()

        await page.get_by_label("Model").fill(real_ollama.model)
        line.holds_after = 4
        await say(page, "Tell a long story about a fox.")
        await expect(page.locator(".answer")).not_to_be_empty()
        await page.keyboard.press("Escape")
        await say(page, "Tell a long story about a hen.")
        await expect(page.locator(".answer").nth(1)).not_to_be_empty()
        assert b"about a fox" in line.asked and b"stopped this answer" in line.asked

        line.cut()
        await expect(page.get_by_label("Message")).to_have_value("Tell a long story about a hen.")
        await button(page, "Send").click()
        await expect(page.locator(".left-out")).to_have_count(0)
        await expect(page.locator(".answer").nth(1)).not_to_be_empty()
        assert line.asked.count(b"about a hen") == 1
        await button(page, "Stop").click()


class Line:
    """A line to Ollama that can hold an answer after so many pieces, and be cut."""

    asked = b""
    holds_after = None

    def __init__(self, far_url):
        self._far_url = far_url
        self._cut = asyncio.Event()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._carry)
        self._server, self._http = TestServer(app), ClientSession(self._far_url)
        await self._server.start_server()
        self.url = str(self._server.make_url(""))
        return self

    async def __aexit__(self, *_):
        await self._server.close()
        await self._http.close()

    def cut(self):
        self._cut.set()
        self._cut = asyncio.Event()

    async def _carry(self, request):
        cut = self._cut  # It may come before the answer has got as far as where it is held.
        body = await request.read()
        self.asked = body if request.path == "/api/chat" else self.asked
        async with self._http.request(request.method, request.path, data=body) as far:
            response = web.StreamResponse(status=far.status)
            await response.prepare(request)
            pieces = 0
            async for piece in far.content:
                await response.write(piece)
                if (pieces := pieces + 1) == self.holds_after:
                    far.close()
                    await cut.wait()
                    request.transport.abort()
                    break
        return response
