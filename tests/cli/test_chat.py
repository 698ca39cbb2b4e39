import asyncio
import json
import signal

import psutil
import pytest

from tests.support.claude import Claude, is_running, linux_only
from tests.support.gateway import eventually, openai_env
from tests.support.upstream import KEY, Call, Failure, Reply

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


async def test_what_is_piped_in_follows_the_prompt(cli, upstream):
    upstream.script(Reply("Fine."))
    await cli("run", "Review", "this.", input="+ a line\n")
    assert upstream.last["messages"][0]["content"] == "Review this.\n\n+ a line\n"


async def test_a_pipe_that_stays_silent_does_not_hold_up_a_prompt(cli, upstream):
    upstream.script(Reply("Hello."))
    process = await cli.spawn("run", "Hi")
    assert await process.stdout.readline() == b"Hello.\n"
    assert b"is left out" in await process.stderr.readline()


async def test_a_yes_typed_before_the_question_approves_nothing(cli, upstream, shop):
    def type_ahead(_):
        screen.press("y\n")
        return Reply(calls=PAY.calls, wait=0.1)

    upstream.script(type_ahead, Reply("Done."))
    screen = await cli.on_terminal("run", "-m", "shop", "Pay")
    await screen.answer("Run it? [y/N]", "n")
    assert (await screen.exit_code(), shop.exists()) == (0, False)


@pytest.mark.parametrize("ending", [Reply("Paid."), Failure(400)])
async def test_a_chat_remembers_what_its_tools_did(cli, upstream, shop, ending):
    upstream.script(PAY, ending, Reply("The baker."), Reply("Nobody."))
    screen = await cli.on_terminal("run", "-m", "shop", "--approve", "*")
    await screen.answer("> ", "Pay")
    await screen.expect("<- till.pay")
    await screen.answer("> ", "Whom?")
    await screen.expect("The baker.")
    asked, call, result, *rest = upstream.last["messages"]
    assert (asked["content"], result["content"]) == ("Pay", "paid the baker")
    assert call["tool_calls"][0]["id"] == result["tool_call_id"]
    answers = ["Paid."] if isinstance(ending, Reply) else []
    assert [message["content"] for message in rest] == [*answers, "Whom?"]
    await screen.answer("> ", "/new")
    await screen.answer("Starting over.", "Whom?")
    await screen.expect("Nobody.")
    assert len(upstream.last["messages"]) == 1


async def test_a_chat_sends_a_paste_whole_and_no_slip_at_all(cli, upstream):
    upstream.script(Reply("Seen."))
    screen = await cli.on_terminal("run")
    await screen.answer("> ", "/help")
    await screen.expect("> ")
    screen.press("half a line")
    await screen.expect("half a line")
    # Readline sees a signal only while it waits for a key.
    await asyncio.sleep(0.2)
    await eventually(lambda: psutil.Process(screen.process.pid).status() == psutil.STATUS_SLEEPING)
    screen.press("\x03")
    await screen.answer("> ", "def f():\n    pass")
    await screen.expect("Seen.")
    assert [m["content"] for m in upstream.last["messages"]] == ["def f():\n    pass"]


@linux_only
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
async def test_a_signal_leaves_nothing_of_claude_code(cli, ending):
    work, scratch = cli.directory / "work", cli.directory / "scratch"
    scratch.mkdir()
    coder = {"runner": "claude-code", "model": "claude-haiku-4-5", "tools": ["claude.Bash"]}
    cli.write("agentpier.yaml", {"workspace": "work", "profiles": {"coder": coder}})
    async with Claude() as claude:
        command = "echo $$ > writing && mv writing pid; exec sleep 30"
        claude.script(Reply(calls=[Call("Bash", {"command": command})]))
        cli.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": claude.url, "TMPDIR": scratch}
        screen = await cli.on_terminal("run", "-m", "coder", "Wait")
        await eventually((work / "pid").exists, 60)
        screen.process.send_signal(ending)
        assert await screen.exit_code() == 128 + ending
    assert not is_running((work / "pid").read_text().strip())
    assert not list(scratch.iterdir())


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
