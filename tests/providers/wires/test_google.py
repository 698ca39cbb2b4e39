import math

import openai
import pytest

from agentpier.formats.framing import sse
from tests.support.fake_gemini import FakeGemini
from tests.support.gateway import function, user
from tests.support.upstream import KEY, Call, Raw, Reply

MODEL = "gemini-3.5-flash"
TOOLS = [function("weather", city={"type": "string"}), function("clock")]
CALLS = [Call("weather", {"city": "Oslo"}, id="from-google"), Call("clock")]
WEATHER = """
from agentpier import tool

@tool
def weather(city: str) -> str:
    "The weather in a city."
    return f"Snow in {city}"
"""
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
async def gemini():
    async with FakeGemini() as fake:
        yield fake


def config(gemini, key=KEY, **rest):
    return {"providers": {"google": {"base_url": gemini.base_url, "api_key": key}}, **rest}


def as_a_stock_client_answers(message):
    calls = [
        {
            "id": c.id,
            "type": "function",
            "function": {"name": c.function.name, "arguments": c.function.arguments},
        }
        for c in message.tool_calls
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Done"} for call in calls]
    return [*user("Hi"), {"role": "assistant", "tool_calls": calls}, *results]


@either_way
async def test_a_signature_survives_a_client_that_drops_it(start, gemini, stream):
    gw = await start(config(gemini))
    gemini.script(Reply(calls=CALLS), Reply("Snow"))
    [choice] = (await gw.chat(MODEL, stream=stream, tools=TOOLS)).choices
    assert choice.finish_reason == "tool_calls"
    assert all(len(call.id) <= 40 for call in choice.message.tool_calls)

    await gw.chat(MODEL, messages=as_a_stock_client_answers(choice.message), tools=TOOLS)
    first, second = gemini.last["contents"][1]["parts"]
    assert gemini.signed[first["thoughtSignature"]] == "weather"
    assert first["functionCall"] == {
        "id": "from-google",
        "name": "weather",
        "args": {"city": "Oslo"},
    }
    assert second == {"functionCall": {"name": "clock", "args": {}}}


@either_way
async def test_a_signature_survives_our_own_tool_turn(start, gemini, stream):
    profiles = {"helper": {"model": MODEL, "tools": ["sky.*"]}}
    gw = await start(
        config(gemini, python_tools=["sky.py"], profiles=profiles), files={"sky.py": WEATHER}
    )
    gemini.script(Reply(calls=CALLS[:1]), Reply("Snow"))
    assert (await gw.chat("helper", stream=stream)).choices[0].message.content == "Snow"
    _, call, response = (content["parts"][0] for content in gemini.last["contents"])
    assert call["thoughtSignature"] in gemini.signed
    assert response["functionResponse"]["response"] == {"output": "Snow in Oslo"}


@either_way
async def test_several_choices_and_a_safety_block(start, gemini, stream):
    gw = await start(config(gemini))
    gemini.script(Reply("One two"), Reply(finish="content_filter"))
    choices = (await gw.chat(MODEL, stream=stream, n=2)).choices
    assert [choice.message.content for choice in choices] == ["One two"] * 2
    assert '"finish_reason":"content_filter"' in (await gw.post(MODEL, stream=stream)).text


async def test_profile_options_arrive_and_dropped_parameters_are_named(start, gemini):
    safety = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}]
    gw = await start(
        config(gemini, profiles={"p": {"model": MODEL, "params": {"safetySettings": safety}}})
    )
    gemini.script(Reply("Hi"))
    response = await gw.post("p", presence_penalty=1, stop="END")
    assert response.headers["x-agentpier-dropped-params"] == "presence_penalty"
    assert gemini.last["safetySettings"] == safety
    assert gemini.last["generationConfig"] == {"stopSequences": ["END"]}


async def test_a_bad_key_is_the_servers_fault_and_is_not_shown(start, gemini):
    gw = await start(config(gemini, key="a-wrong-key-0123456789"))
    embedding = await gw.http.post(
        "/v1/embeddings", json={"model": "gemini-embedding-001", "input": "a"}
    )
    for response in (await gw.post(MODEL), embedding):
        assert (response.status_code, response.json()["error"]["code"]) == (
            502,
            "upstream_auth_failed",
        )
        assert "a-wrong-key" not in response.text + str(gw.events)


async def test_retry_info_becomes_retry_after(start, gemini):
    gw = await start(config(gemini))
    gemini.default = Raw(
        {"error": {"message": "Quota", "details": [{"retryDelay": "480s"}]}}, status=429
    )
    response = await gw.post(MODEL)
    assert (response.status_code, response.headers["retry-after"]) == (429, "480")


async def test_a_malformed_call_is_tried_again(start, gemini):
    gw = await start(config(gemini))
    usage = {"usageMetadata": {"promptTokenCount": 3}}
    gemini.script(
        Raw({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}], **usage}), Reply("Hi")
    )
    assert (await gw.chat(MODEL)).choices[0].message.content == "Hi"


async def test_a_stream_that_is_cut_short_is_an_error(start, gemini):
    gw = await start(config(gemini))
    gemini.script(Reply("One two three", cut_after=2))
    with pytest.raises(openai.APIError, match="ended before"):
        await gw.chat(MODEL, stream=True)


async def test_a_stream_that_fails_halfway_is_charged_its_latest_usage(start, gemini):
    def frame(thoughts, **more):
        usage = {"promptTokenCount": 700, "thoughtsTokenCount": thoughts}
        words = {"content": {"parts": [{"text": "Hm"}]}}
        return sse({"candidates": [words | more], "usageMetadata": usage})

    gw = await start(config(gemini))
    gemini.script(Raw(frame(100) + frame(900, finishReason="OTHER")))
    with pytest.raises(openai.APIError, match="OTHER"):
        await gw.chat(MODEL, stream=True)
    [run] = (await gw.http.get("/runs")).json()["data"]
    assert (run["input_tokens"], run["output_tokens"]) == (700, 900)


async def test_a_models_name_stays_one_step_of_the_path(start, gemini):
    gw = await start(config(gemini))
    gemini.script(Reply("Hi"))
    await gw.chat("google/../files?x=1")
    assert gemini.paths == ["/v1beta/models/..%2Ffiles%3Fx%3D1:generateContent"]


async def test_embeddings_go_in_batches_and_keep_their_order(start, gemini):
    gw = await start(config(gemini))
    texts = ["x" * size for size in range(1, 151)]
    answer = await gw.openai.embeddings.create(model="gemini-embedding-001", input=texts)
    assert [item.embedding for item in answer.data] == [[len(text), 0.5, -0.25] for text in texts]


async def test_a_shortened_embedding_has_length_one_and_token_ids_are_refused(start, gemini):
    embed = (await start(config(gemini))).openai.embeddings.create
    [item] = (await embed(model="gemini-embedding-001", input="abc", dimensions=2)).data
    assert (len(item.embedding), math.hypot(*item.embedding)) == (2, pytest.approx(1))
    with pytest.raises(openai.BadRequestError, match="token ids"):
        await embed(model="gemini-embedding-001", input=[[1, 2]])


async def test_only_models_that_can_answer_are_listed(start, gemini):
    gw = await start(config(gemini))
    listed = " ".join([model.id async for model in gw.openai.models.list()])
    assert "gemini-listed" in listed
    assert "veo" not in listed
