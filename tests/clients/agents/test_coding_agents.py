"""Each real agent, with its default tools, on providers that speak another dialect than it does."""

import random
import re

import pytest

from tests.support.coding_agents import (
    AFTER,
    BEFORE,
    ClaudeCode,
    Codex,
    CodexInCodeMode,
    CodexOnWebSocket,
    CodexWithPatchTool,
    GeminiCli,
    Opencode,
)
from tests.support.upstream import Call, Reply
from tests.support.windowed_model import WINDOW

# Nothing in it repeats, or Gemini CLI would take it for a loop and break it off.
STORY = random.Random(0).randbytes(2 * WINDOW).hex(" ", 200)


def on(kind, *upstreams):
    return [pytest.param(kind, each, id=f"{kind.__name__}-on-{each}") for each in upstreams]


def story(share, **fields):
    """An answer that fills the window up to a share of it."""
    return lambda tokens: Reply(STORY[: 4 * int(share * WINDOW - tokens)].strip(), **fields)


async def turn(agent, model, prompt, *replies):
    model.replies.extend(replies)
    resumes = agent.has_session
    ended = await agent.ask(prompt)
    # Claude's thinking is signed with all that came before it, which an agent may rewrite as it
    # resumes or compacts. The gateway learns that from the refusal, and leaves the thinking out.
    if resumes:
        model.fake.refusals[:] = [r for r in model.fake.refusals if "Invalid `signature`" not in r]
    assert model.fake.refusals == []
    assert not model.replies, (model.events, ended.err[-2000:])
    return ended


async def edit(agent, model):
    calls = [
        Reply(calls=[agent.read()], reasoning="First a look."),
        Reply(calls=[agent.edit()], reasoning="One letter is missing."),
    ]
    ended = await turn(agent, model, "Correct the greeting.", *calls, Reply("I added a letter."))
    assert ended.code == 0 and "I added a letter." in ended.out
    assert agent.file.read_text() == f"{AFTER}\n"
    assert BEFORE in str(model.fake.requests[-2]), "the model never got what it read"


async def follow_up(agent, model, *replies):
    seen = len(model.fake.requests)
    ended = await turn(agent, model, "Now tell a story.", *replies)
    prompt = str(model.fake.requests[seen])
    assert ended.code == 0 and "I added a letter." in prompt and "Now tell a story." in prompt


async def go_on(agent, model, prompt="What did you do?"):
    """The session takes another turn, with the summary in place of the story."""
    ended = await turn(agent, model, prompt, Reply("I told a story."))
    assert "I told a story." in ended.out
    assert (
        "a long story was told" in model.last_prompt and STORY[4000:4400] not in model.last_prompt
    )


@pytest.mark.parametrize(
    ("kind", "upstream"),
    [
        *on(Codex, "anthropic"),
        *on(CodexWithPatchTool, "google"),
        *on(CodexInCodeMode, "responses", "deepseek"),
        *on(ClaudeCode, "mistral"),
        *on(GeminiCli, "openai", "anthropic"),
        *on(Opencode, "google"),
    ],
)
async def test_an_agent_that_is_told_the_window_compacts_ahead(connected, kind, upstream):
    agent, model = await connected(kind, upstream)
    await edit(agent, model)
    await follow_up(agent, model, story(0.91, calls=[agent.read()]), Reply("The end."))
    await go_on(agent, model)
    assert "overflow" not in model.events


@pytest.mark.parametrize(
    ("kind", "upstream"),
    [*on(ClaudeCode, "responses", "google"), *on(Opencode, "anthropic", "responses")],
)
async def test_an_agent_that_runs_into_the_window_compacts_and_goes_on(connected, kind, upstream):
    agent, model = await connected(kind, upstream, "--context-window", str(10 * WINDOW))
    await edit(agent, model)
    await follow_up(agent, model, story(0.6))
    await turn(agent, model, "Is that the end?", Reply("It is."))
    assert "summary" not in model.events
    await go_on(agent, model, "Read this too: " + "and-so-on " * (WINDOW // 6))
    assert model.events.index("overflow") < model.events.index("summary")


@pytest.mark.parametrize(
    ("kind", "upstream"),
    [
        *on(Codex, "mistral"),
        *on(CodexOnWebSocket, "google"),
        *on(CodexWithPatchTool, "anthropic"),
    ],
)
async def test_codex_drops_old_items_when_even_its_summary_overflows(connected, kind, upstream):
    """Codex compacts by its own count. This is the one overflow from which it recovers unasked."""
    agent, model = await connected(kind, upstream)
    await edit(agent, model)
    long_output = Call("exec_command", {"cmd": "seq 10000 11500"})
    await follow_up(agent, model, story(0.99, calls=[long_output] * 4), Reply("The end."))
    assert model.events[-3:] == ["overflow", "summary", "reply"]
    await go_on(agent, model)


@pytest.mark.parametrize("upstream", ["anthropic", "deepseek"])
async def test_codex_names_an_overflow_and_recovers_when_it_is_told_to_compact(connected, upstream):
    agent, model = await connected(Codex, upstream, "--context-window", str(4 * WINDOW))
    await edit(agent, model)
    await follow_up(agent, model, story(1.01))
    ended = await turn(agent, model, "Is that the end?")
    assert "Codex ran out of room" in ended.err
    await agent.compact(re.search(r"session id: (\S+)", ended.err)[1])
    await go_on(agent, model)


@pytest.mark.parametrize(("kind", "name"), [(GeminiCli, "auto"), (ClaudeCode, "sonnet")])
async def test_a_name_that_the_agent_also_has_reaches_the_gateway(connected, kind, name):
    agent, model = await connected(kind, "openai", name=name)
    await edit(agent, model)


async def test_claude_codes_subagent_stays_on_the_model(connected):
    agent, model = await connected(ClaudeCode, "openai")
    errand = {"subagent_type": "Explore", "description": "Look", "prompt": "Look around."}
    call = Call("Agent", errand | {"model": "haiku", "run_in_background": False})
    await turn(agent, model, "Go.", Reply(calls=[call]), Reply("One file."), Reply("Done."))
    assert "One file." in model.last_prompt
    assert {request["model"] for request in model.fake.requests} == {"gpt-5.2"}


async def test_gemini_clis_subagent_stays_on_the_model(connected):
    agent, model = await connected(GeminiCli, "anthropic")
    call = Call("invoke_agent", {"agent_name": "cli_help", "prompt": "What can you do?"})
    report = Call("complete_task", {"report": {"answer": "Edit files.", "sources": []}})
    await turn(agent, model, "Go.", Reply(calls=[call]), Reply(calls=[report]), Reply("Done."))
    assert "Edit files." in model.last_prompt


@pytest.mark.parametrize("upstream", ["anthropic", "google"])
async def test_codex_runs_a_tool_from_a_namespace(connected, upstream):
    agent, model = await connected(Codex, upstream)
    await turn(agent, model, "Go.", Reply(calls=[Call("goals__get_goal")]), Reply("No goal."))
    assert "remainingTokens" not in str(model.fake.requests[0])
    assert "remainingTokens" in model.last_prompt
