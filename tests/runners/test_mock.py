import pytest

from agentpier import MockRunner
from tests.support.gateway import function


async def test_the_demo_calls_its_tool_only_where_it_may(start):
    gateway = await start(env={"AP_DEMO": "true"})
    assert "`clock.now`" in (await gateway.chat()).choices[0].message.content
    for fields in ({"model": "auto:no-tools"}, {"tools": [function("f")], "tool_choice": "none"}):
        [choice] = (await gateway.chat(**fields)).choices
        assert choice.finish_reason == "stop" and "clock.now" not in choice.message.content


@pytest.mark.parametrize("stream", [False, True])
async def test_the_mock_gives_as_many_choices_as_were_asked_for(start, stream):
    gateway = await start(runner=MockRunner().add_response("*", "Hello there"))
    answer = await gateway.chat(n=2, stream=stream)
    assert [choice.message.content for choice in answer.choices] == ["Hello there"] * 2


async def test_a_scripted_call_may_have_json_text_and_obeys_tool_choice_none(start):
    calls = [{"name": "f", "arguments": '{"a": 1}'}]
    gateway = await start(runner=MockRunner().add_response("*", "Done", tool_calls=calls))
    [call] = (await gateway.chat(tools=[function("f")])).choices[0].message.tool_calls
    assert call.function.arguments == '{"a": 1}'
    answer = await gateway.chat(tools=[function("f")], tool_choice="none")
    assert answer.choices[0].message.content == "Done"
