"""The shapes that editors send on the chat route, and all that OpenAI's SDK defines for it."""

import json
import re
from copy import deepcopy

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

from tests.support.gateway import function, user
from tests.support.sdk_types import cases
from tests.support.targets import ONE_PER_WIRE, TARGETS
from tests.support.targets import fakes as fakes
from tests.support.upstream import Call, Reply

CHAT = "/v1/chat/completions"
DROPPED = "x-agentpier-dropped-params"
SCHEMA = {"type": "object", "properties": {}}
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "Seen"}


@pytest.fixture
async def groq(start, fakes):
    fake = await fakes.serve(TARGETS["groq"])
    fake.default = Reply("Fine.")
    return await start({"providers": fakes.providers}), fake


async def post(gateway, **body):
    response = await gateway.http.post(CHAT, json={"model": TARGETS["groq"].model} | body)
    assert response.status_code == 200, response.text
    return response


def deltas(response):
    chunks = [json.loads(line[6:]) for line in response.text.splitlines() if "{" in line]
    return [choice["delta"] for chunk in chunks for choice in chunk["choices"]]


@pytest.mark.parametrize(
    "turn",
    [
        [
            {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": "Seen"},
        ],
        [{"role": "assistant", "content": None, "tool_calls": [CALL]}, RESULT],
    ],
)
async def test_a_responses_body_is_answered_in_chat_chunks(groq, turn):
    gateway, fake = groq
    fake.script(Reply(calls=[Call("look")]))
    response = await post(
        gateway,
        input=[*user("Hi"), *turn],
        tools=[{"type": "function", "name": "look", "parameters": SCHEMA}],
        stream=True,
        stream_options={"include_usage": True},
    )
    assert deltas(response)[0]["tool_calls"][0]["function"]["name"] == "look"
    assert '"prompt_tokens":10' in response.text
    assert (fake.last["messages"][1]["tool_calls"], fake.last["messages"][2]) == ([CALL], RESULT)


async def test_anthropics_shapes_are_read_as_tools_calls_and_results(groq):
    gateway, fake = groq
    use = {"type": "tool_use", "id": "c1", "name": "look", "input": {}}
    seen = {"type": "tool_result", "tool_use_id": "c1", "content": "Seen"}
    await post(
        gateway,
        system=[{"type": "text", "text": "Be brief."}],
        messages=[
            *user("Hi"),
            {"role": "assistant", "content": [use]},
            *user([seen, {"type": "text", "text": "And?"}]),
        ],
        tools=[{"name": "look", "input_schema": SCHEMA}],
        tool_choice={"type": "any"},
    )
    system, _, turn, *rest = fake.last["messages"]
    assert (system["content"], turn["tool_calls"]) == ("Be brief.", [CALL])
    assert rest == [RESULT, *user("And?")]
    assert (fake.last["tools"], fake.last["tool_choice"]) == ([function("look")], "required")


async def test_a_tool_of_unknown_type_is_left_out_and_reported(groq):
    gateway, fake = groq
    response = await post(gateway, messages=user("Hi"), tools=[{"type": "novel"}, function("look")])
    assert (fake.last["tools"], response.headers[DROPPED]) == ([function("look")], "tools.novel")


async def test_a_custom_tools_call_comes_back_as_plain_text(groq):
    gateway, fake = groq

    def patch(body):
        [name] = body["tools"][0]["function"]["parameters"]["properties"]
        return Reply(calls=[Call("patch", {name: 'a "b" c'})])

    fake.default = patch
    asked = {"messages": user("Hi"), "tools": [{"type": "custom", "custom": {"name": "patch"}}]}
    message = (await post(gateway, **asked)).json()["choices"][0]["message"]
    assert message["tool_calls"][0]["custom"] == {"name": "patch", "input": 'a "b" c'}
    pieces = [d["tool_calls"][0] for d in deltas(await post(gateway, **asked, stream=True)) if d]
    assert "".join(piece["custom"]["input"] for piece in pieces) == 'a "b" c'
    result = RESULT | {"tool_call_id": message["tool_calls"][0]["id"]}
    await post(gateway, **asked | {"messages": [*user("Hi"), message, result]})
    arguments = fake.last["messages"][1]["tool_calls"][0]["function"]["arguments"]
    assert list(json.loads(arguments).values()) == ['a "b" c']


EXAMPLES = {
    "url": "data:image/png;base64,AAAA",
    "data": "AAAA",
    "file_data": "data:application/pdf;base64,JVBERg==",
    "arguments": "{}",
    "detail": "low",
    "n": 2,
    "max_tokens": 2000,
    "max_completion_tokens": 2000,
    "top_logprobs": 2,
    "logit_bias": {"1": 1},
    "parallel_tool_calls": False,
    "parameters": {"type": "object", "properties": {"a": {"type": "string"}}},
    "schema": {"type": "object", "properties": {}, "additionalProperties": False},
    "reasoning_effort": "high",
    "tools[]": {"type": "function", "function": {"name": "a_name"}},
}
NOT_FOR_THE_PROVIDER = re.compile(
    # These choose the model, or shape only the gateway's own stream.
    r"model|stream.*"
    # These restate a default, or hold nothing yet. Each schema is enforced, strict or not.
    r"|.*format\.<text>|.*\.user_location|.*json_schema\.strict"
)
APPLIED_BY_US = {("responses", "stop")}


def whole(body, case, model):
    """The smallest request lacks what gives some fields a meaning."""
    body = deepcopy(body) | {"model": model}
    body["messages"] = [{"content": "Yes."} | each for each in (*body["messages"], *user("Hi"))]
    if case.path[0] in ("tool_choice", "parallel_tool_calls"):
        body["tools"] = [function("a_name"), function("other")]
    if case.path[0] == "top_logprobs":
        body["logprobs"] = True
    for message in body["messages"]:
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            if part["type"] == "file" and "file_id" not in part["file"]:
                part["file"].setdefault("file_data", "data:application/pdf;base64,JVBERi0=")
    return body


@pytest.mark.parametrize("name", [*ONE_PER_WIRE, "mistral"])
async def test_nothing_that_the_sdk_defines_is_dropped_without_a_word(start, name):
    target = TARGETS[name]
    async with target.fake() as fake:
        fake.default = Reply("{}")
        section = {"base_url": fake.base_url, "retries": 0, **target.section}
        gateway = await start({"providers": {target.provider: section}})
        seen = {}

        async def outcome(body):
            if (key := json.dumps(body)) not in seen:
                fake.requests.clear()
                response = await gateway.http.post(CHAT, json=body)
                assert response.status_code != 500, body
                seen[key] = response.status_code, fake.requests[-1:], response.headers.get(DROPPED)
            return seen[key]

        silent = []
        for case in cases(CompletionCreateParamsNonStreaming, EXAMPLES):
            if not (
                NOT_FOR_THE_PROVIDER.fullmatch(str(case)) or (name, str(case)) in APPLIED_BY_US
            ):
                given = await outcome(whole(case.value, case, target.model))
                without = await outcome(whole(case.without, case, target.model))
                reported = [
                    each.rpartition(".")[2] for each in (given[2] or "").split(", ") if each
                ]
                if given[0] == 200 and given == without and not any(map(str(case).count, reported)):
                    silent.append(str(case))
    assert not silent, silent
