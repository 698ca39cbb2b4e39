"""OpenAI's and Anthropic's own SDKs, with their stream helpers and parsers."""

import anthropic
import openai
import pytest
from pydantic import BaseModel

from tests.support.gateway import openai_env, user
from tests.support.upstream import Reply


class Place(BaseModel):
    city: str


WEATHER = openai.pydantic_function_tool(Place, name="weather")


# The SDK warns of its own `parsed` field whenever a parsed message is serialised.
@pytest.mark.filterwarnings("ignore:(?s)Pydantic serializer warnings.*field_name='parsed'")
async def test_openai_chat(scene):
    completions, history, reports = scene.gateway.openai.chat.completions, [], []
    asked = {"model": scene.model, "tools": [WEATHER], "response_format": scene.Report}

    async def send():
        async with completions.stream(messages=history, **asked) as events:
            message = (await events.get_final_completion()).choices[0].message
        history.append(message)
        return message

    for question in scene.questions:
        history += user(question)
        while (message := await send()).tool_calls:
            for call in message.tool_calls:
                text = scene.weather(call.function.parsed_arguments.city)
                history.append({"role": "tool", "tool_call_id": call.id, "content": text})
        reports.append(message.parsed)
    scene.check(reports)


@pytest.mark.parametrize("is_chained", [False, True], ids=["resent", "chained"])
async def test_openai_responses(scene, is_chained):
    responses, items, reports = scene.gateway.openai.responses, [], []
    asked = {"model": scene.model, "tools": [WEATHER], "text_format": scene.Report}

    async def send():
        async with responses.stream(input=items, store=is_chained, **asked) as events:
            response = await events.get_final_response()
        if is_chained:
            asked["previous_response_id"] = response.id
        items[:] = [] if is_chained else [*items, *response.output]
        return response

    for question in scene.questions:
        items += user(question)
        while (call := (response := await send()).output[-1]).type == "function_call":
            text = scene.weather(call.parsed_arguments.city)
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": text})
        reports.append(response.output_parsed)
    scene.check(reports)


async def test_openais_parse_helpers(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.default = Reply('{"city": "Oslo"}')
    client, model = gateway.openai, "gpt-4o"
    chat = await client.chat.completions.parse(
        model=model, messages=user("?"), response_format=Place
    )
    response = await client.responses.parse(model=model, input="?", text_format=Place)
    assert chat.choices[0].message.parsed == response.output_parsed == Place(city="Oslo")


async def test_anthropics_parse_helper(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply('{"city": "Oslo"}'))
    async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key="any") as client:
        message = await client.messages.parse(
            model="gpt-4o", max_tokens=99, messages=user("?"), output_format=Place
        )
    assert message.parsed_output == Place(city="Oslo")


async def test_anthropic(scene):
    history, reports = [], []
    tools = [{"name": "weather", "input_schema": Place.model_json_schema()}]
    asked = {"model": scene.model, "max_tokens": 999, "tools": tools, "output_format": scene.Report}

    async def send():
        async with client.messages.stream(messages=history, **asked) as events:
            message = await events.get_final_message()
        history.append({"role": "assistant", "content": message.content})
        return message

    async with anthropic.AsyncAnthropic(base_url=scene.gateway.url, api_key="any") as client:
        for question in scene.questions:
            history += user(question)
            while (message := await send()).stop_reason == "tool_use":
                call = message.content[-1]
                text = scene.weather(**call.input)
                history += user([{"type": "tool_result", "tool_use_id": call.id, "content": text}])
            reports.append(message.parsed_output)
    scene.check(reports)
