import json
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field

from agentpier import InvalidOutput, MockRunner, create_runner
from tests.support.upstream import KEY, Call, Failure, Reply
from tests.support.wires import WIRES


class City(BaseModel):
    name: str
    people: int = Field(gt=0)


@dataclass
class Tree:
    branches: list["Tree"]


OSLO = Reply('{"name": "Oslo", "people": 7}')
NOBODY = Reply('{"name": "Oslo", "people": 0}')
COUNT = Reply("Let me count.", calls=[Call("count")])


@pytest.fixture
def count():
    def count() -> int:
        count.calls += 1
        return 7

    count.calls = 0
    return count


@pytest.mark.parametrize("wire", WIRES)
async def test_on_each_wire_beside_a_tool_and_after_a_wrong_answer(wire, count):
    kind, model = WIRES[wire]
    async with kind() as fake:
        # Under its grammar, Ollama writes either a call or text.
        fake.script(Reply(calls=COUNT.calls) if wire == "ollama" else COUNT, NOBODY, OSLO)
        address = {"wire": wire, "base_url": fake.base_url, "api_key": KEY, "model": model}
        async with create_runner(**address, tools=count).runner as runner:
            result = await runner.run("Where?", output=City)
        assert "people: Input should be greater than 0" in json.dumps(fake.last)
    assert result.output == City(name="Oslo", people=7) and result.text == OSLO.text
    assert (result.turns, result.input_tokens, count.calls) == (3, 30, 1)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (list[int], '{"value": [1]}', [1]),
        (int | None, '{"value": null}', None),
        (Tree, '{"value": {"branches": [{"branches": []}]}}', Tree([Tree([])])),
        (dict[str, int], 'Here:\n```json\n{"a": 1}\n```', {"a": 1}),
    ],
)
async def test_other_types(openai, kind, text, value):
    openai.script(Reply(text))
    async with create_runner().runner as runner, runner.stream("Go", output=kind) as stream:
        assert [event async for event in stream] and stream.result.output == value
    assert openai.last["response_format"]["json_schema"]["schema"]["type"] == "object"


@pytest.mark.parametrize(
    ("reply", "given", "words", "calls"),
    [
        (NOBODY, {}, "not a valid `City`: people", 3),
        (Reply("Oslo"), {"output_retries": 0}, "Invalid JSON", 1),
        (NOBODY, {"max_turns": 2}, "people", 2),
        (NOBODY, {"token_budget": 1}, "people", 1),
        (Reply('{"na', finish="length"), {}, "cut off", 1),
    ],
)
async def test_an_answer_that_stays_invalid_is_an_error(openai, reply, given, words, calls):
    openai.default, seen = reply, []
    async with create_runner().runner as runner:
        with pytest.raises(InvalidOutput, match=words) as raised:
            await runner.run("Go", output=City, on_event=seen.append, **given)
    assert (raised.value.text, len(openai.requests)) == (reply.text, calls)
    assert seen[-2].code == "invalid_output"


async def test_a_provider_that_refuses_the_schema_is_asked_in_words(openai, count):
    openai.script(Failure(400, "json mode cannot be combined with tool calling"), COUNT, OSLO)
    async with create_runner(tools=count).runner as runner:
        result = await runner.run("Go", output=City)
    assert (result.output.people, result.turns, count.calls) == (7, 2, 1)
    assert (
        "response_format" not in openai.last and "people" in openai.last["messages"][0]["content"]
    )


async def test_so_is_a_vendor_that_has_no_schemas(upstream):
    upstream.script(OSLO)
    runner = create_runner(provider="deepseek", base_url=upstream.base_url, api_key=KEY).runner
    async with runner:
        assert (await runner.run("Go", output=City)).output.name == "Oslo"


async def test_the_mock_repeats_its_answer_and_not_its_calls(count):
    mock = MockRunner().add_response("where", "Oslo", tool_calls=[{"name": "count"}])
    async with create_runner(runner=mock, tools=count).runner as runner:
        with pytest.raises(InvalidOutput):
            await runner.run("Where?", output=City)
    assert count.calls == 1
