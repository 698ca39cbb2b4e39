import asyncio
import json

import pytest

from agentpier import InvalidArgument, UpstreamError, create_runner
from tests.support.kitchen import results
from tests.support.upstream import KEY, Call, Failure, Reply
from tests.support.wires import WIRES

LOOK = Reply(calls=[Call("look")])


def look() -> str:
    return "the-result"


@pytest.mark.parametrize("wire", WIRES)
async def test_tool_turns_are_kept_once_and_survive_a_file(wire, tmp_path):
    kind, model = WIRES[wire]
    async with kind() as fake:
        fake.script(Reply(calls=[Call("look")], reasoning="Hm"), Reply("Seen"))
        fake.default = Reply("ok")
        given = {"wire": wire, "base_url": fake.base_url, "api_key": KEY, "model": model}
        async with create_runner(**given, tools=look).runner as runner:
            chat = runner.conversation(system_prompt="Be brief.", context="s3cret")
            await chat.run("First")
            assert [event async for event in chat.stream("Second")]
            assert json.dumps(fake.last).count("the-result") == 1
            chat.save("chat.json")
        async with create_runner(**given, tools=look).runner as runner:
            loaded = runner.conversation().load("chat.json")
            assert (loaded.id, loaded.messages) == (chat.id, chat.messages)
            await loaded.run("Third")
        assert json.dumps(fake.last).count("the-result") == 1
    assert len(loaded.messages) == 8 and "s3cret" not in (tmp_path / "chat.json").read_text()


async def test_a_failed_run_is_kept_only_if_a_tool_ran(openai):
    openai.script(Failure(400, "No."), LOOK, Failure(400, "No."))
    async with create_runner(tools=look).runner as runner:
        chat = runner.conversation()
        for roles in [], ["user", "assistant", "tool"]:
            with pytest.raises(UpstreamError):
                await chat.run("Go")
            assert [message.role for message in chat.messages] == roles
        await chat.run("Go on")
    assert results(openai.last) == ["the-result"]


async def test_the_callers_own_tools_are_answered_in_the_next_run(openai):
    own = {"type": "function", "function": {"name": "ask"}}
    openai.script(Reply(calls=[Call("look"), Call("ask")]), Reply("ok"))
    async with create_runner(tools=[look, own]).runner as runner:
        chat = runner.conversation()
        (call,) = (await chat.run("Go")).tool_calls
        await chat.run([{"role": "tool", "tool_call_id": call.id, "content": "mine"}])
    assert results(openai.last) == ["the-result", "mine"]


async def test_runs_that_start_together_take_turns(openai):
    async with create_runner().runner as runner:
        chat = runner.conversation()
        await asyncio.gather(chat.run("One"), chat.run("Two"))
        with pytest.raises(InvalidArgument, match="not a saved conversation"):
            chat.load_json("[]")
    assert [m["role"] for m in openai.last["messages"]] == ["user", "assistant", "user"]
