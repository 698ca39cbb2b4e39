"""A budget covers the hosted tools that a conversation defines halfway, as it does those listed."""

import json

import anthropic
import pytest

from tests.support.fake_anthropic import FakeAnthropic
from tests.support.upstream import KEY, Reply

MODEL = "claude-haiku-4-5"
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
CODE = {"type": "code_execution_20250825", "name": "code_execution"}
LOOK = {"name": "look", "input_schema": {"type": "object"}}


def addition(tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


def reference(kind, tool):
    return {"type": kind, "tool": {"type": "tool_reference", "name": tool["name"]}}


def alone(*changes):
    return list(changes)


def compacted(*changes):
    return [{"type": "compaction", "content": "So far.", "tool_changes": list(changes)}]


in_each_place = pytest.mark.parametrize("place", [alone, compacted])


@pytest.fixture
async def fake():
    async with FakeAnthropic() as fake:
        fake.default = Reply("Hello.")
        yield fake


@pytest.fixture
def asking(start, fake):
    """Tokens are free here, so only a search's fee of one cent needs money."""

    async def asking(usd):
        gateway = await start({
            "providers": {"anthropic": {"base_url": fake.url, "api_key": KEY}},
            "keys": {"team": {"key": "team-key", "budget_usd": usd}},
            "prices": {MODEL: {"input": 0, "output": 0}},
        })  # fmt: skip

        async def ask(blocks, **fields):
            """The blocks as the provider got them, and what was reported as dropped."""
            messages = [{"role": "user", "content": [{"type": "text", "text": "Hi"}, *blocks]}]
            async with anthropic.AsyncAnthropic(
                base_url=gateway.url, api_key="team-key", max_retries=0
            ) as client:
                answer = await client.beta.messages.with_raw_response.create(
                    model=MODEL, max_tokens=100, messages=messages, **fields
                )
            sent = fake.last["messages"][0]["content"][1:]
            for block in sent:
                block.pop("cache_control", None)
            return sent, answer.headers.get("x-agentpier-dropped-params")

        return ask

    return asking


@in_each_place
async def test_its_searches_are_reserved(asking, fake, place):
    ask = await asking(0.035)
    with pytest.raises(anthropic.RateLimitError, match="budget"):
        await ask(place(addition(SEARCH | {"max_uses": 4})))
    assert not any("max_tokens" in body for body in fake.requests)  # It may count the prompt.
    # A tool that is defined again takes the place of the first.
    blocks = place(*[addition(SEARCH | {"max_uses": 3})] * 2)
    assert await ask(blocks) == (blocks, None)


@in_each_place
async def test_a_search_gets_a_limit_and_a_tool_without_a_price_is_left_out(asking, place):
    ask = await asking(1)
    changes = addition(CODE), addition(SEARCH), addition(LOOK), reference("tool_removal", CODE)
    kept = place(addition(SEARCH | {"max_uses": 5}), addition(LOOK))
    assert await ask(place(*changes)) == (kept, "tools.code_execution")


async def test_no_block_names_a_listed_tool_that_was_left_out(asking, fake):
    ask = await asking(1)
    await ask([reference("tool_addition", CODE)], tools=[LOOK, CODE])
    assert "code_execution" not in json.dumps(fake.last)


@pytest.mark.parametrize("uses", [0, -1, "9"])
async def test_a_limit_that_cannot_be_reserved_for_is_refused(asking, fake, uses):
    ask = await asking(1)
    with pytest.raises(anthropic.BadRequestError, match="max_uses"):
        await ask([addition(SEARCH | {"max_uses": uses})])
    assert not fake.requests


async def test_without_a_budget_nothing_changes(asking):
    blocks = [addition(CODE), addition(SEARCH)]
    assert await (await asking(None))(blocks) == (blocks, None)
