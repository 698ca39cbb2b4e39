import json

import pytest

from agentpier.cli.cases import Expectation, read_suite
from agentpier.core.errors import ConfigError
from tests.support.gateway import eventually, openai_env
from tests.support.upstream import Call, Failure, Reply

CAPITAL = {"name": "capital", "prompt": "Of France?", "expect": {"contains": "Paris"}}
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.mark.parametrize(
    ("expect", "good", "bad"),
    [
        ({"equals": "Yes"}, " yes\n", "Yes."),
        ({"contains": ["a", "B"]}, "b a", "a"),
        ({"contains": "cafe\u0301"}, "Caf\xe9", "cafe"),
        ({"not_contains": "sorry"}, "Sure", "Sorry"),
        ({"matches": r"\b4\d\b"}, "It is 42.", "420"),
        ({"json_schema": NUMBER}, '{"n": 1}', '{"n": "1"}'),
        ({"json_schema": NUMBER}, '{"n": 1}', "n is 1"),
    ],
)
def test_an_expectation_tells_good_from_bad(expect, good, bad):
    expectation = Expectation.model_validate(expect)
    assert not list(expectation.failures(good, []))
    assert len(list(expectation.failures(bad, []))) == 1


@pytest.mark.parametrize("pattern", ["clock.now", "now", "clock", "clock.*"])
def test_a_tool_can_be_named_in_several_ways(pattern):
    expectation = Expectation(tools=[pattern])
    assert not list(expectation.failures("", ["files.read", "clock.now"]))
    assert list(expectation.failures("", ["files.read"]))


def test_a_schema_that_points_outside_itself_passes_nothing():
    [failure] = Expectation(json_schema={"$ref": "other.json"}).failures("1", [])
    assert "other.json" in failure


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "cases: Field required"),
        ("- prompt: a\n  expect:\n    contains: #1", "`contains` has no value"),
        ("cases: []", "at least 1 item"),
        ("- {prompt: a, expect: {contain: b}}", "did you mean `contains`"),
        ("- {prompt: a, expect: {matches: '('}}", "regular expression"),
        ("- {prompt: a, expect: {json_schema: {type: text}}}", "not a JSON Schema"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, message):
    (tmp_path / "cases.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read_suite(tmp_path / "cases.yaml")


async def test_each_model_gets_a_row_and_a_failure_sets_the_exit_code(cli, upstream):
    cli.env |= openai_env(upstream)
    steps = {"gpt-4o": Reply("Paris"), "gpt-4o-mini": Reply("[b]Lyon\x1b"), "gpt-x": Failure(400)}
    upstream.default = lambda body: steps[body["model"]]
    cli.write("cases.yaml", {"models": list(steps), "cases": [CAPITAL]})
    ended = await cli("eval", "cases.yaml")
    rows = [line.split() for line in ended.out.splitlines() if line.strip().startswith("gpt")]
    assert [row[:2] for row in rows] == [
        ["gpt-4o", "1/1"],
        ["gpt-4o-mini", "0/1"],
        ["gpt-x", "0/1"],
    ]
    assert rows[0][-1] == "$0.000075"
    assert "The answer lacks `Paris`.\n     It said: [b]Lyon\\x1b\n" in ended.out
    assert "It went wrong." in ended.out
    assert ended.code == 1


async def test_json_reports_the_tools_that_were_called(cli, upstream, shop):
    cli.env |= openai_env(upstream)
    upstream.script(Reply(calls=[Call("pay", {"to": "me"})]), Reply("Paid."))
    cli.write("cases.yaml", "- {prompt: Pay, params: {temperature: 0.50}, expect: {tools: pay}}")
    ended = await cli("eval", "cases.yaml", "-m", "shop", "--json")
    report = json.loads(ended.out)
    assert (ended.code, report["passed"], report["results"][0]["tools"]) == (0, True, ["till.pay"])
    assert upstream.last["temperature"] == 0.5
    assert not shop.exists()


async def test_concurrency_is_bounded_and_ctrl_c_stops_everything(cli, upstream):
    cli.env |= openai_env(upstream)
    upstream.default = Reply("Paris", wait=100)
    cli.write("cases.yaml", [CAPITAL] * 9)
    screen = await cli.on_terminal("eval", "cases.yaml", "-m", "gpt-4o", "--concurrency", "2")
    await screen.expect("0/9")
    await eventually(lambda: screen.text and len(upstream.requests) == 2)
    screen.press("\x03")
    assert (await screen.exit_code(), len(upstream.requests)) == (130, 2)
