"""OpenAI's SDK through the gateway to an Anthropic upstream."""

import base64
import json
from contextlib import aclosing

import openai
import pytest
from pydantic import BaseModel, Field

from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.transport import Transport
from agentpier.providers.vendors import Vendor
from agentpier.providers.wires.anthropic import AnthropicWire
from tests.support.anthropic_frames import block, call, stream, text
from tests.support.fake_anthropic import FakeAnthropic, event
from tests.support.ollama import real_ollama  # noqa: F401
from tests.support.upstream import KEY, Call, Failure, Raw, Reply

OLD, BOTH, NEW = "claude-haiku-4-5", "claude-sonnet-4-6", "claude-sonnet-5-5"
HI = {"role": "user", "content": "Hi"}
MARK = {"type": "ephemeral"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
LOOK = {"type": "function", "function": {"name": "look", "parameters": CITY}}
WEATHER = '''
import agentpier

@agentpier.tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"Sunny in {city}"
'''
PROFILES = {
    "agent": {"model": NEW, "tools": ["weather.*"], "system_prompt": "Be brief."},
    "optioned": {
        "model": OLD,
        "params": {
            "thinking": {"type": "enabled", "budget_tokens": 3000},
            "service_tier": "auto",
            "anthropic-beta": ["one", "two"],
        },
    },
}

both_ways = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture
async def claude():
    async with FakeAnthropic() as fake:
        fake.default = Reply("Fine.")
        yield fake


@pytest.fixture
async def gw(start, claude):
    provider = {"base_url": claude.base_url, "api_key": KEY, "retries": 1}
    config = {
        "providers": {"anthropic": provider},
        "python_tools": ["tools/weather.py"],
        "profiles": PROFILES,
    }
    return await start(config=config, files={"tools/weather.py": WEATHER})


async def ask(gw, messages=(HI,), model=OLD, streamed=False, **options):
    return await gw.chat(model, stream=streamed, messages=messages, **options)


async def dropped(gw, messages=(HI,), model=OLD, **options):
    response = await gw.post(model, messages=messages, **options)
    assert response.status_code == 200, response.text
    return set(response.headers.get("x-agentpier-dropped-params", "").replace(",", " ").split())


def calling(*ids, content=None):
    function = {"name": "look", "arguments": ""}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def result(id, content="done"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def answered(completion):
    """What a stock client sends back: the calls and their results, without any reasoning."""
    calls = completion.choices[0].message.tool_calls
    return [calling(*(call.id for call in calls)), *(result(call.id) for call in calls)]


def shape(body):
    return [(turn["role"], [b["type"] for b in turn["content"]]) for turn in body["messages"]]


@both_ways
async def test_text_reasoning_and_parallel_calls_come_back(gw, claude, streamed):
    calls = [Call("look", {"city": "Oslo"}), Call("look")]
    claude.script(Reply("Let me look.", calls, "Two places.", input_tokens=110, cached_tokens=100))
    completion = await ask(gw, streamed=streamed, tools=[LOOK], reasoning_effort="low")
    (choice,) = completion.choices
    message = choice.message
    assert (message.content, message.reasoning_content) == ("Let me look.", "Two places.")
    assert [json.loads(c.function.arguments) for c in message.tool_calls] == [{"city": "Oslo"}, {}]
    assert choice.finish_reason == "tool_calls"
    assert completion.usage.prompt_tokens == 110
    assert completion.usage.prompt_tokens_details.cached_tokens == 100


@both_ways
@pytest.mark.parametrize("model", [OLD, NEW])
async def test_signed_thinking_survives_a_client_that_drops_it(gw, claude, model, streamed):
    claude.script(Reply(calls=[Call("look")], reasoning="I should look."))
    options = {"model": model, "tools": [LOOK], "reasoning_effort": "low"}
    first = await ask(gw, streamed=streamed, **options)
    assert await dropped(gw, [HI, *answered(first)], **options) == set()
    assert shape(claude.last)[1] == ("assistant", ["thinking", "tool_use"])
    assert not claude.refusals


async def test_redacted_thinking_is_replayed_in_order(gw, claude):
    hidden = [{"type": "redacted_thinking", "data": data} for data in ("one", "two")]
    claude.script(Raw(stream(block(0, hidden[0]), block(1, hidden[1]), call(2), stop="tool_use")))
    options = {"tools": [LOOK], "reasoning_effort": "low"}
    first = await ask(gw, streamed=True, **options)
    await ask(gw, [HI, *answered(first)], **options)
    assert claude.last["messages"][1]["content"][:2] == hidden


async def test_thinking_is_visibly_off_when_the_turns_blocks_are_gone(gw, claude):
    history = [HI, calling("a"), result("a")]
    assert await dropped(gw, history, tools=[LOOK], reasoning_effort="low") == {"reasoning_effort"}
    assert "thinking" not in claude.last


async def test_thinking_stays_on_when_only_the_turns_first_message_has_it(gw, claude):
    claude.script(Reply(calls=[Call("look")], reasoning="First."), Reply(calls=[Call("look")]))
    options = {"tools": [LOOK], "reasoning_effort": "low"}
    history = [HI]
    for _ in range(2):
        history += answered(await ask(gw, history, **options))
    assert await dropped(gw, history, **options) == set()
    assert claude.last["thinking"]["type"] == "enabled"
    assert await dropped(gw, history, tools=[LOOK]) == {"thinking_blocks"}
    assert not claude.refusals


async def test_stale_thinking_is_removed_once_and_reported(gw, claude):
    claude.script(Reply(calls=[Call("look")], reasoning="Bound to this prompt."))
    first = await ask(gw, model=NEW, tools=[LOOK])
    edited = [{"role": "system", "content": "New rules."}, HI, *answered(first)]
    assert await dropped(gw, edited, NEW, tools=[LOOK]) == {"thinking_blocks"}
    assert len(claude.refusals) == 1
    assert shape(claude.last)[1] == ("assistant", ["tool_use"])


async def test_a_refusal_that_removing_thinking_cannot_cure_is_not_repeated(gw, claude):
    claude.script(Failure(400, "messages.1.content.0: Invalid `signature` in `thinking` block"))
    with pytest.raises(openai.BadRequestError, match="signature"):
        await ask(gw)
    assert len(claude.requests) == 1


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


def adaptive(effort):
    thinking = {"type": "adaptive", "display": "summarized"}
    return {"thinking": thinking, "output_config": {"effort": effort}}


async def test_parameters_are_fitted_to_each_model(gw, claude):
    forced = {"tools": [LOOK], "tool_choice": "required"}
    cases = [
        (OLD, {"reasoning_effort": "high"}, budget(16384) | {"max_tokens": 64000}, ""),
        (OLD, {"reasoning_effort": "high", "max_tokens": 4000}, budget(3000), ""),
        (OLD, {"reasoning_effort": "low", "max_tokens": 1025}, budget(1024), ""),
        (OLD, {"reasoning_effort": "low", "max_tokens": 1024}, {}, "reasoning_effort"),
        (OLD, {"reasoning_effort": "low", **forced}, {"thinking": None}, "reasoning_effort"),
        (OLD, {"reasoning_effort": "low", "temperature": 0.2}, budget(2048), "temperature"),
        (OLD, {"reasoning_effort": "low", "top_p": 0.5, "top_k": 3}, {}, "top_p top_k"),
        (OLD, {"reasoning_effort": "heroic"}, {"thinking": None}, "reasoning_effort"),
        (OLD, {"temperature": 0.2, "top_p": 0.9}, {"temperature": 0.2}, "top_p"),
        (OLD, {"temperature": 1.5, "top_p": 0.9}, {"top_p": 0.9}, "temperature"),
        (OLD, {"max_tokens": 100000}, {"max_tokens": 64000}, "max_tokens"),
        (OLD, {"stop": ["END", "\n"]}, {"stop_sequences": ["END"]}, "stop"),
        (OLD, {"seed": 1, "store": True, "n": 1}, {}, "seed store"),
        (OLD, {"user": "ada"}, {"metadata": {"user_id": "ada"}}, ""),
        (BOTH, {"reasoning_effort": "xhigh", **forced}, adaptive("high"), "reasoning_effort"),
        (NEW, {"reasoning_effort": "xhigh"}, adaptive("xhigh"), ""),
        (NEW, {"reasoning_effort": "minimal", "top_p": 1}, adaptive("low"), "top_p"),
        (NEW, {"reasoning_effort": "none"}, {"thinking": {"type": "between_tools"}}, ""),
        ("claude-haiku-5-5", {"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}, ""),
        ("claude-opus-5-5", {"reasoning_effort": "none"}, {"thinking": None}, "reasoning_effort"),
        ("claude-opus-9", {"reasoning_effort": "low", "top_k": 1}, adaptive("low"), "top_k"),
        ("optioned", {"temperature": 0}, budget(3000) | {"service_tier": "auto"}, "temperature"),
        ("optioned", {"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}, ""),
    ]
    for model, options, sent, names in cases:
        assert await dropped(gw, model=model, **options) == set(names.split()), (model, options)
        assert {name: claude.last.get(name) for name in sent} == sent, (model, options)
    assert claude.headers[-1]["anthropic-beta"] == "one,two"
    assert not claude.refusals


async def test_tool_choices(gw, claude):
    named = {"type": "function", "function": {"name": "look"}}
    serial = {"disable_parallel_tool_use": True}
    for options, sent in [
        ({"tool_choice": "required"}, {"type": "any"}),
        ({"tool_choice": named}, {"type": "tool", "name": "look"}),
        ({"parallel_tool_calls": False}, {"type": "auto", **serial}),
        ({"tool_choice": "none", "parallel_tool_calls": False}, {"type": "none"}),
    ]:
        await ask(gw, tools=[LOOK, {"type": "function", "function": {"name": "bare"}}], **options)
        assert claude.last["tool_choice"] == sent


async def test_a_missing_feature_is_refused_before_any_call(gw, claude):
    audio = {"type": "input_audio", "input_audio": {"data": "AA==", "format": "wav"}}
    archive = {"type": "file", "file": {"file_data": "data:application/zip;base64,AA=="}}
    for options, words in [
        ({"n": 2}, "one choice"),
        ({"model": NEW, "tools": [LOOK], "tool_choice": "required"}, "cannot be forced"),
        ({"messages": [{"role": "user", "content": [audio]}]}, "input_audio"),
        ({"messages": [{"role": "user", "content": [archive]}]}, "application/zip"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words) as caught:
            await ask(gw, **options)
        assert caught.value.code == "unsupported_feature"
    assert not claude.requests


async def test_images_and_files(gw, claude):
    notes = base64.b64encode("Tørt".encode()).decode()
    parts = [
        {"type": "image_url", "image_url": {"url": "data:image/jpg;base64,AAAA"}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,BBBB"}},
        {"type": "file", "file": {"file_data": f"data:text/markdown;base64,{notes}"}},
    ]
    await ask(gw, [{"role": "user", "content": parts}])
    assert [block["source"] for block in claude.last["messages"][0]["content"]] == [
        {"type": "base64", "media_type": "image/jpeg", "data": "AAAA"},
        {"type": "url", "url": "https://example.com/a.png"},
        {"type": "base64", "media_type": "application/pdf", "data": "BBBB"},
        {"type": "text", "media_type": "text/plain", "data": "Tørt"},
    ]


async def test_typed_output_has_its_constraints_moved_to_the_description(gw, claude):
    class Score(BaseModel):
        minimum: int = Field(ge=1)

    class Report(BaseModel):
        scores: list[Score] | None

    claude.script(Reply('{"scores": [{"minimum": 2}]}'))
    parsed = await gw.openai.chat.completions.parse(
        model=NEW, messages=[HI], response_format=Report
    )
    assert parsed.choices[0].message.parsed == Report(scores=[Score(minimum=2)])
    score = claude.last["output_config"]["format"]["schema"]["$defs"]["Score"]
    assert '{"minimum":1}' in score["properties"]["minimum"]["description"]
    await ask(gw, response_format={"type": "json_object"})
    assert "JSON object" in claude.last["system"][-1]["text"]


async def test_more_strict_tools_than_the_limit_are_visibly_relaxed(gw, claude):
    functions = [{"name": f"t{n}", "parameters": CITY, "strict": True} for n in range(21)]
    tools = [{"type": "function", "function": function} for function in functions]
    assert await dropped(gw, tools=tools[:20]) == set()
    assert claude.last["tools"][0]["strict"] is True
    assert await dropped(gw, tools=tools) == {"strict"}


async def test_untidy_histories_become_valid_turns(gw, claude):
    blank, said = {"role": "user", "content": " \n"}, {"role": "assistant", "content": "Yes. "}
    results = ("user", ["tool_result", "tool_result", "text"])
    one_text = ("user", ["text"])
    for history, expected in [
        (
            [HI, calling("a.b", "a:b", content=""), result("a.b"), result("a:b", ""), HI],
            [one_text, ("assistant", ["tool_use", "tool_use"]), results],
        ),
        (
            [HI, calling("functions.lookup:0"), HI],
            [one_text, ("assistant", ["tool_use"]), ("user", ["tool_result", "text"])],
        ),
        ([HI, said, blank, said], [one_text, ("assistant", ["text", "text"])]),
        ([HI, said, blank], [one_text, ("assistant", ["text"]), one_text]),
        ([{"role": "system", "content": "Say hi."}], [one_text]),
    ]:
        await ask(gw, history)
        assert shape(claude.last) == expected


async def test_only_leading_system_messages_are_hoisted(gw, claude):
    first, late = ({"role": "system", "content": "A"}, {"role": "developer", "content": "B"})
    said = {"role": "assistant", "content": "Yes."}
    for model, history, roles in [
        (NEW, [first, HI, said, late, HI], ["user", "assistant", "user"]),
        (NEW, [first, HI, late, said, HI], ["user", "system", "assistant", "user"]),
        (OLD, [first, HI, late, said, HI], ["user", "assistant", "user"]),
    ]:
        await ask(gw, history, model)
        assert claude.last["system"] == [{"type": "text", "text": "A"}]
        assert [turn["role"] for turn in claude.last["messages"]] == roles
        texts = [block["text"] for turn in claude.last["messages"] for block in turn["content"]]
        assert texts == [message["content"] for message in history[1:]]


def marked(words):
    return [{"type": "text", "text": words, "cache_control": MARK}]


async def test_the_clients_markers_are_kept_and_none_are_added(gw, claude):
    history = [
        {"role": "system", "content": marked("Rules")},
        HI,
        calling("a", content=marked("")),
        result("a", marked("done")),
    ]
    tools = [LOOK | {"cache_control": MARK}]
    assert await dropped(gw, history, tools=tools) == set()
    body = claude.last
    holders = [body["tools"][0], body["system"][0], *(t["content"][0] for t in body["messages"])]
    assert ["cache_control" in holder for holder in holders] == [True, True, False, True, True]
    fifth = {"role": "user", "content": marked("More")}
    assert await dropped(gw, [*history, fifth], tools=tools) == {"cache_control"}


async def test_a_request_without_tools_is_not_marked(gw, claude):
    await ask(gw)
    assert "cache_control" not in json.dumps(claude.last)


@both_ways
async def test_each_turn_of_a_tool_loop_reads_the_last_one_from_the_cache(gw, claude, streamed):
    many = [Call("get_weather", {"city": f"Town {n}"}) for n in range(15)]
    claude.script(Reply(calls=many[:1], reasoning="One."), Reply(calls=many, reasoning="More."))
    completion = await ask(gw, model="agent", streamed=streamed)
    assert completion.choices[0].message.content == "Fine."
    assert claude.cache_reads == [0, 3, 6]
    assert not claude.refusals


async def test_an_overload_before_any_text_is_retried_and_after_text_is_an_error(gw, claude):
    opening = event("message_start", message={"usage": {"input_tokens": 3}})
    overloaded = event("error", error={"type": "overloaded_error", "message": "Overloaded"})
    claude.script(Raw(opening + overloaded))
    assert (await ask(gw, streamed=True)).choices[0].message.content == "Fine."
    claude.script(Raw(opening + text(0, "Half") + overloaded))
    with pytest.raises(openai.APIError, match="Overloaded"):
        await ask(gw, streamed=True)
    assert len(claude.requests) == 3


async def test_the_upstreams_models_are_listed(claude):
    claude.models = [f"claude-{n}" for n in range(30)]
    endpoint = Endpoint(base_url=claude.base_url, api_key=KEY)
    spec = ProviderSpec(name="a", wire="anthropic", vendor=Vendor(), endpoints=(endpoint,))
    async with aclosing(Transport()) as transport:
        assert await AnthropicWire(spec, transport).list_models(endpoint) == claude.models


@both_ways
async def test_a_tool_loop_on_a_real_ollama(start, real_ollama, streamed):  # noqa: F811
    profile = {"provider": "local", "model": real_ollama.model, "tools": ["weather.*"]}
    config = {
        "providers": {"local": {"wire": "anthropic", "base_url": real_ollama.url}},
        "python_tools": ["tools/weather.py"],
        "profiles": {"agent": profile},
    }
    gw = await start(config=config, files={"tools/weather.py": WEATHER})
    question = {"role": "user", "content": "What is the weather in Paris?"}
    completion = await ask(gw, [question], "agent", streamed, temperature=0, max_tokens=60)
    assert [end["result"] for end in gw.events_of("agent.tool.end")] == ["Sunny in Paris"]
    assert completion.choices[0].message.content
    assert completion.usage.prompt_tokens > 0
    count = {"model": "agent", "messages": [question]}
    assert (await gw.http.post("/v1/messages/count_tokens", json=count)).json()["input_tokens"] > 0
