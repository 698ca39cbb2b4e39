import pytest

from tests.support.claude import results, tool_names
from tests.support.gateway import openai_env
from tests.support.kitchen import results as chat_results
from tests.support.kitchen import started
from tests.support.upstream import Call, Failure, Reply

NO_RETRIES = {"providers": {"anthropic": {"retries": 0}}}
ADD = Call("add", {"a": 1, "b": 2})


async def test_another_claude_takes_over_and_no_tool_runs_again(serve, claude):
    gateway = await serve(config=NO_RETRIES, tools=["kit.add"], fallbacks=["claude-sonnet-4-5"])
    claude.script(Reply(calls=[ADD]), Failure(500), Reply("Three."))
    completion = await gateway.chat("c")
    assert (completion.choices[0].message.content, completion.model) == (
        "Three.",
        "claude-sonnet-4-5",
    )
    assert claude.last["model"] == "claude-sonnet-4-5" and "add" in tool_names(claude.last)
    assert "claude-cli" in claude.headers[-1]["user-agent"]
    assert len(started(gateway)) == len(results(claude.last)) == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_another_provider_goes_on_with_our_tools(serve, claude, upstream, stream):
    gateway = await serve(
        "claude-code",
        config=NO_RETRIES,
        env=openai_env(upstream),
        tools=["kit.add", "claude.Read"],
        fallbacks=["gpt-4o"],
    )
    claude.script(Failure(500))
    upstream.script(Reply(calls=[ADD]), Reply("Three."))
    response = await gateway.post("c", stream=stream)
    assert "Three." in response.text and chat_results(upstream.last) == ["3"]
    assert [tool["function"]["name"] for tool in upstream.last["tools"]] == ["add"]
    assert "claude.Read" in response.headers["x-agentpier-dropped-params"]
