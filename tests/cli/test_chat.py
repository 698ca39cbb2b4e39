import json

import pytest

from tests.support.gateway import eventually, openai_env
from tests.support.upstream import Call, Failure, Reply

PAY = Reply(calls=[Call("pay", {"to": "the baker"})])


@pytest.fixture(autouse=True)
def _provider(cli, upstream):
    cli.env |= openai_env(upstream) | {"AP_MODEL": "gpt-4o"}


async def test_the_answer_goes_to_stdout_and_tool_calls_to_stderr(cli, upstream, shop):
    upstream.script(PAY, Reply("All paid."))
    ended = await cli("run", "-m", "shop", "--approve", "till.*", "Pay")
    assert (ended.code, ended.out) == (0, "All paid.\n")
    assert '-> till.pay {"to": "the baker"}\n<- till.pay paid the baker\n' in ended.err


async def test_with_nobody_to_ask_a_call_is_denied_at_once(cli, upstream, shop):
    upstream.script(PAY, Reply("I could not."))
    ended = await cli("run", "-m", "shop", "--json", "Pay")
    result = json.loads(ended.out)
    assert result["text"] == "I could not."
    assert result["tool_calls"] == [{"tool": "till.pay", "arguments": {"to": "the baker"}}]
    assert "--approve till.pay" in ended.err
    assert not shop.exists()


async def test_a_piped_prompt_is_sent_whole(cli, upstream):
    upstream.script(Reply("Yes."))
    await cli("run", "--system", "Be brief.", input="one\ntwo")
    assert [message["content"] for message in upstream.last["messages"]] == [
        "Be brief.",
        "one\ntwo",
    ]


async def test_no_text_reaches_the_terminal_as_a_control_code(cli, upstream, shop):
    text = "[red]a\x1b[2J\x9b\r\u202eb"
    upstream.script(Reply(calls=[Call("pay", {"to": text})]), Reply(text), Failure(400, text))
    answered = await cli("run", "-m", "shop", "--approve", "*", "Pay")
    failed = await cli("run", "Hi")
    assert answered.out == "[red]a\\x1b[2J\\x9b\\r\\u202eb\n"
    assert (failed.code, "[red]a" in failed.err) == (1, True)
    assert (answered.err + failed.err).replace("\n", "").isprintable()


@pytest.mark.parametrize(("keys", "is_paid"), [("y", True), ("", False)])
async def test_an_approval_is_asked_for_at_the_terminal(cli, upstream, shop, keys, is_paid):
    upstream.script(PAY, Reply("Done."))
    screen = await cli.on_terminal("run", "-m", "shop", "Pay")
    await screen.expect('"to": "the baker"')
    await screen.answer("Run it? [y/N]", keys)
    assert await screen.exit_code() == 0
    assert shop.exists() == is_paid


async def test_ctrl_c_at_an_approval_runs_nothing(cli, upstream, shop):
    upstream.script(PAY)
    screen = await cli.on_terminal("run", "-m", "shop", "Pay")
    await screen.expect("Run it?")
    screen.press("\x03")
    assert (await screen.exit_code(), shop.exists()) == (130, False)


async def test_a_chat_remembers_and_outlives_an_error_and_ctrl_c(cli, upstream):
    slow = Reply("Slowly " * 1000, pace=0.1)
    upstream.script(Reply("Hello."), Failure(400, "Not that."), slow, Reply("Ada."))
    screen = await cli.on_terminal("run")
    await screen.answer("> ", "I am Ada")
    await screen.answer("> ", "Bad")
    await screen.expect("Not that.")
    await screen.answer("> ", "Long")
    await screen.expect("Slowly")
    screen.press("\x03")
    await eventually(upstream.abandoned.is_set)
    await screen.answer("> ", "Who am I?")
    await screen.expect("> ")
    screen.press("\x04")
    assert await screen.exit_code() == 0
    said = [message["content"] for message in upstream.last["messages"]]
    assert said == ["I am Ada", "Hello.", "Who am I?"]
