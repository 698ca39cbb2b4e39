import json

import openai
import pydantic
import pytest

from agentpier.core.errors import StateUnavailable
from tests.support.fake_anthropic import FakeAnthropic
from tests.support.fake_gemini import FakeGemini
from tests.support.fake_ollama import FakeOllama
from tests.support.fake_openai import FakeOpenAI
from tests.support.fake_responses import FakeResponses
from tests.support.gateway import eventually, function, openai_env, user
from tests.support.openai_spec import assert_valid
from tests.support.upstream import KEY, Call, Failure, Reply

WIRES = {
    "openai": (lambda: FakeOpenAI("compatible"), "some-model"),
    "openai-responses": (FakeResponses, "gpt-5"),
    "anthropic": (FakeAnthropic, "claude-sonnet-5-5"),
    "google": (FakeGemini, "gemini-3.8-flash"),
    "ollama": (FakeOllama, "qwen3:14b"),
}
ADDER = '''
from agentpier import tool

@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''
LOOKUP = {"type": "function", "name": "lookup", "parameters": {"type": "object", "properties": {}}}
streamed_and_not = pytest.mark.parametrize("stream", [True, False])


class Sum(pydantic.BaseModel):
    total: int


@pytest.fixture
async def gw(start, upstream):
    return await start(env=openai_env(upstream))


@pytest.fixture(params=WIRES)
async def wired(request, start):
    """A gateway whose profile `helper` has a server tool, and the fake behind it."""
    kind, model = WIRES[request.param]
    async with kind() as fake:
        provider = {"wire": request.param, "base_url": fake.base_url, "api_key": KEY}
        config = {
            "providers": {"up": provider},
            "python_tools": ["adder.py"],
            "profiles": {"helper": {"provider": "up", "model": model, "tools": ["adder.*"]}},
        }
        yield await start(config, files={"adder.py": ADDER}), fake


async def respond(gw, input, stream=False, model="gpt-4o", **fields):
    if not stream:
        return await gw.openai.responses.parse(model=model, input=input, **fields)
    async with gw.openai.responses.stream(model=model, input=input, **fields) as events:
        return await events.get_final_response()


def texts(upstream):
    return [message["content"] for message in upstream.last["messages"]]


@streamed_and_not
@pytest.mark.parametrize("history", ["resent", "previous_response_id", "item_reference"])
async def test_client_tools_server_tools_and_typed_output_work_on_every_wire(
    wired, stream, history
):
    gw, fake = wired
    fake.script(
        Reply(calls=[Call("add", {"a": 17, "b": 25})], reasoning="Add first"),
        Reply("One moment", [Call("lookup", {"q": "a b"})], reasoning="Then ask"),
        Reply('{"total": 42}'),
    )
    common = {"model": "helper", "tools": [LOOKUP], "reasoning": {"effort": "low"}}
    first = await respond(gw, "Add 17 and 25.", stream, **common)
    assert [item.type for item in first.output][-2:] == ["message", "function_call"]
    thought = first.output[0]
    is_in_the_clear = first.model in ("some-model", "qwen3:14b")
    assert (thought.content if is_in_the_clear else thought.summary)[0].text.startswith("Add first")
    call = first.output[-1]
    assert (call.name, json.loads(call.arguments)) == ("lookup", {"q": "a b"})
    assert first.usage.input_tokens == 20

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Found it"}
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    follow_up = {
        "resent": {"input": [*user("Add 17 and 25."), *first.output, result]},
        "previous_response_id": {"input": [result], "previous_response_id": first.id},
        "item_reference": {"input": [*user("Add 17 and 25."), *references, result]},
    }[history]
    second = await respond(gw, stream=stream, text_format=Sum, **follow_up, **common)
    assert second.output_parsed == Sum(total=42)
    sent = json.dumps(fake.last)
    assert [sent.count(text) for text in ("Add 17 and 25.", "One moment", "Found it")] == [1, 1, 1]
    assert len(gw.events_of("agent.tool.end")) == 1


async def test_the_newest_models_get_their_tools_through_responses(start):
    async with FakeResponses() as fake:
        gw = await start(env=openai_env(fake))
        fake.script(Reply("Hi"), Reply(calls=[Call("f")], reasoning="Hm"), Reply("Done"))
        await gw.chat("gpt-6-luna")
        asked = {"tools": [function("f")], "reasoning_effort": "low"}
        turn = (await gw.chat("gpt-6-luna", stream=True, **asked)).choices[0].message
        assert turn.reasoning_content == "Hm"
        call = {"id": turn.tool_calls[0].id, "function": {"name": "f", "arguments": "{}"}}
        history = [
            *user("Hi"),
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "42"},
        ]
        await gw.chat("gpt-6-luna", messages=history, **asked)
        assert fake.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
        assert fake.last["input"][1]["encrypted_content"]


async def test_encrypted_reasoning_goes_back_only_to_the_provider_that_made_it(start):
    async with FakeResponses() as one, FakeResponses() as two:
        providers = {
            name: {"wire": "openai-responses", "base_url": fake.base_url, "api_key": KEY}
            for name, fake in {"one": one, "two": two}.items()
        }
        gw = await start({"providers": providers})
        one.default = two.default = Reply("Hi", reasoning="Hm")
        first = await respond(gw, "Hi", model="one/gpt-5", store=False)
        history = [*user("Hi"), *first.output, *user("Go on")]
        for name in providers:
            await respond(gw, history, model=f"{name}/gpt-5", store=False)
        assert ["encrypted-" in str(fake.last) for fake in (one, two)] == [True, False]


async def test_what_a_client_gets_is_valid_by_the_spec(gw, upstream):
    upstream.default = Reply("Hi there", [Call("lookup")], reasoning="Hm")
    body = {"model": "gpt-4o", "input": "Hi", "tools": [LOOKUP]}
    assert_valid((await gw.http.post("/v1/responses", json=body)).json(), "Response")
    stream = await gw.http.post("/v1/responses", json=body | {"stream": True})
    for frame in stream.text.strip().split("\n\n"):
        assert_valid(json.loads(frame.partition("data: ")[2]), "ResponseStreamEvent")


@streamed_and_not
async def test_a_response_can_be_read_until_it_is_deleted(gw, upstream, stream):
    upstream.script(Reply("Hello you"))
    made = await respond(gw, "Hi", stream, metadata={"a": "b"})
    read = await gw.openai.responses.retrieve(made.id)
    assert (read.output_text, read.metadata, read.usage) == ("Hello you", {"a": "b"}, made.usage)
    with pytest.raises(openai.BadRequestError):
        await gw.openai.responses.retrieve(made.id, stream=True)
    await gw.openai.responses.delete(made.id)
    for use in (gw.openai.responses.retrieve, gw.openai.responses.delete):
        with pytest.raises(openai.NotFoundError, match="kept for 24 hours"):
            await use(made.id)


async def test_a_chain_carries_its_turns_but_not_its_instructions(gw, upstream):
    upstream.script(Reply("A"), Reply("B"), Reply("C"), Reply("D"))
    first = await respond(gw, "1", instructions="Old")
    second = await respond(gw, "2", previous_response_id=first.id)
    await respond(gw, "3", previous_response_id=second.id, instructions="New")
    assert texts(upstream) == ["New", "1", "A", "2", "B", "3"]
    await respond(gw, "Again", previous_response_id=first.id)
    assert texts(upstream) == ["1", "A", "Again"]


async def test_store_false_stores_nothing(gw, upstream):
    upstream.script(Reply("A"))
    made = await respond(gw, "1", store=False)
    with pytest.raises(openai.BadRequestError) as caught:
        await respond(gw, "2", previous_response_id=made.id)
    assert caught.value.code == "previous_response_not_found"


async def test_another_key_cannot_reach_a_response(start, upstream):
    keys = {name: {"key": f"made-up-key-of-team-{name}"} for name in "ab"}
    gw = await start({"keys": keys}, openai_env(upstream))
    owner, other = (gw.openai.with_options(api_key=k["key"]).responses for k in keys.values())
    upstream.script(Reply("Private"))
    made = await owner.create(model="gpt-4o", input="Hi")
    for attempt in (
        other.retrieve(made.id),
        other.delete(made.id),
        other.create(model="gpt-4o", input="Hi", previous_response_id=made.id),
        other.create(model="gpt-4o", input=[{"id": made.output[0].id}]),
    ):
        with pytest.raises(openai.APIStatusError, match="was not found"):
            await attempt
    assert (await owner.retrieve(made.id)).output_text == "Private"


@streamed_and_not
async def test_a_store_that_is_down_does_not_fail_a_plain_request(
    gw, upstream, monkeypatch, stream
):
    async def down(*_):
        raise StateUnavailable("The store is down.")

    for name in ("get", "put"):
        monkeypatch.setattr(gw.engine.state.values, name, down)
    upstream.script(Reply("Hello"))
    made = await respond(gw, "Hi", stream)
    assert made.output_text == "Hello"
    with pytest.raises(openai.InternalServerError, match="store is down"):
        await respond(gw, "Hi", previous_response_id=made.id)


@streamed_and_not
async def test_an_upstreams_refusal_keeps_its_status(gw, upstream, stream):
    upstream.script(Failure(400, "Too long."))
    with pytest.raises(openai.BadRequestError, match="Too long"):
        await respond(gw, "Hi", stream)


async def test_the_sdk_raises_when_a_stream_breaks(gw, upstream):
    upstream.script(Reply("one two three", cut_after=3))
    with pytest.raises(openai.APIError, match="before it was finished") as caught:
        await respond(gw, "Hi", stream=True)
    assert caught.value.code == "upstream_incomplete"


@pytest.mark.parametrize("store", [True, False])
async def test_what_a_stopped_stream_gave_can_be_referred_to(gw, upstream, store):
    upstream.script(Reply("word " * 500, pace=0.05), Reply("Fine"))
    asked = {"model": "gpt-4o", "input": "Hi", "stream": True, "store": store}
    async with await gw.openai.responses.create(**asked) as events:
        id = (await anext(events)).response.id
        async for event in events:
            if event.type == "response.output_text.delta":
                break
    await eventually(lambda: gw.events_of("agent.conversation.end"))
    read = await gw.http.get(f"/v1/responses/{id}")
    assert read.status_code == (200 if store else 404)
    if store:
        assert_valid(read.json(), "Response")
        assert read.json()["output"][0]["status"] == "incomplete"
        await respond(gw, [*user("Hi"), {"id": event.item_id}, *user("Shorter")])
        assert texts(upstream)[1].startswith("word")


async def test_a_chain_goes_on_from_a_broken_stream_without_its_half_call(gw, upstream):
    upstream.script(Reply("Looking", [Call("lookup", {"q": "a b c d"})], cut_after=4), Reply("Ok"))
    body = {"model": "gpt-4o", "input": "Hi", "tools": [LOOKUP], "stream": True}
    frames = (await gw.http.post("/v1/responses", json=body)).text
    assert "response.function_call_arguments.delta" in frames
    failed = json.loads(frames.rpartition("data: ")[2])["response"]
    await respond(gw, "Again", previous_response_id=failed["id"])
    assert upstream.last["messages"][1:] == [
        {"role": "assistant", "content": "Looking"},
        *user("Again"),
    ]


async def test_input_items_are_listed_in_pages_for_their_owner(start, upstream):
    gw = await start(
        {"keys": {"a": {"key": "a-key"}}}, openai_env(upstream) | {"AP_API_KEY": "k" * 20}
    )
    upstream.default = Reply("Yes.")
    first = await respond(gw, "One")
    second = await respond(gw, user("Two") + user("Three"), previous_response_id=first.id)
    listed = [item async for item in gw.openai.responses.input_items.list(second.id, limit=3)]
    assert [item.content[0].text for item in listed] == ["Three", "Two", "Yes.", "One"]
    path = f"/v1/responses/{second.id}/input_items"
    assert (await gw.http.get(path, headers={"authorization": "Bearer a-key"})).status_code == 404
    assert (await gw.http.get(path, params={"after": "msg_none"})).status_code == 404
    assert (await gw.http.get(path, params={"limit": 101})).status_code == 400


async def test_input_tokens_are_the_providers_count_or_an_estimate(wired):
    gw, fake = wired
    count = gw.openai.responses.input_tokens.count
    short, long = [await count(model="helper", input="word " * n) for n in (1, 1000)]
    assert 0 < short.input_tokens <= long.input_tokens > 1000
    if isinstance(fake, FakeResponses):
        assert long.input_tokens == len(json.dumps(fake.counted))


@streamed_and_not
async def test_a_trigger_gets_a_summary_that_any_gateway_reads(gw, start, upstream, stream):
    upstream.script(Reply("Long talk."), Reply("It was about owls."), Reply("Yes."), Reply("Yes."))
    first = await respond(gw, "Owls?")
    trigger = [{"type": "compaction_trigger"}]
    compacted = await respond(gw, trigger, stream, previous_response_id=first.id, tools=[LOOKUP])
    assert upstream.last["tool_choice"] == "none"
    (item,) = compacted.output
    await respond(gw, "And?", previous_response_id=compacted.id)
    continued = texts(upstream)
    await respond(await start(env=openai_env(upstream)), [item.to_dict(), *user("And?")])
    assert texts(upstream) == continued
    assert "It was about owls." in continued[0] and "Long talk." not in str(continued)


async def test_no_summary_is_an_error_and_not_an_empty_past(gw, upstream):
    upstream.default = Reply(calls=[Call("lookup")])
    with pytest.raises(openai.InternalServerError, match="no summary"):
        await gw.openai.responses.compact(model="gpt-4o", input="Hi")
