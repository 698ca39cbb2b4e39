"""Gemini's dialect, through Google's SDK and by hand, against every wire."""

# ruff: noqa: F811

import asyncio
import base64
import json
import logging
from itertools import permutations

import pytest
from google.genai import errors, types

from tests.support import kitchen
from tests.support.fake_gemini import UNSIGNED
from tests.support.gateway import openai_env
from tests.support.google_sdk import dropped, sdk, serve  # noqa: F401
from tests.support.targets import ONE_PER_WIRE, TARGETS, fakes  # noqa: F401
from tests.support.upstream import Call, Failure, Raw, Reply, sse

CITY = {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}, "required": ["city"]}
WEATHER = {"function_declarations": [{"name": "weather", "parameters": CITY}]}
CONFIG = {
    "tools": [WEATHER],
    "thinking_config": {"include_thoughts": True, "thinking_level": "LOW"},
}
ADD = Call("add", {"a": 1700, "b": 2543})
OSLO, ROME = Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Rome"})
HI = {"contents": [{"parts": [{"text": "Hi"}]}]}
PNG = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe\xfb\xff"


@pytest.fixture
async def gateway(serve, fakes):
    """Each wire is a profile without server tools, and `wire+` is one with them."""
    targets = {wire: TARGETS[wire] for wire in ONE_PER_WIRE}
    running = {wire: await fakes.serve(target) for wire, target in targets.items()}
    profiles = {wire: {"model": target.model} for wire, target in targets.items()}
    profiles |= {f"{wire}+": each | {"tools": ["kit.add"]} for wire, each in profiles.items()}
    config = {"providers": fakes.providers, "python_tools": ["kit.py"], "profiles": profiles}
    gateway = await serve(config, files={"kit.py": kitchen.TOOLS})
    gateway.fakes = running
    return gateway


@pytest.fixture
async def plain(serve, upstream):
    return await serve(env=openai_env(upstream))


async def say(chat, message, stream):
    """The parts of the answer, and its last chunk."""
    if stream:
        chunks = [chunk async for chunk in await chat.send_message_stream(message)]
    else:
        chunks = [await chat.send_message(message)]
    return [part for chunk in chunks for part in chunk.parts or ()], chunks[-1]


def text_of(parts, thought=None):
    return "".join(part.text or "" for part in parts if part.thought == thought)


def snow_for(parts):
    calls = [part.function_call for part in parts if part.function_call]
    return [
        types.Part.from_function_response(name=c.name, response={"sky": f"in {c.args['city']}"})
        for c in calls
    ]


def missing_from(fake, *texts):
    return [text for text in texts if text not in json.dumps(fake.last)]


async def post(gateway, model, body=HI, action="generateContent"):
    return await gateway.http.post(f"/v1beta/models/{model}:{action}", json=body)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_chat_with_both_kinds_of_tool(gateway, stream, subtests):
    for wire, fake in gateway.fakes.items():
        with subtests.test(wire):
            chat = gateway.google.chats.create(model=f"{wire}+", config=CONFIG)
            fake.script(
                Reply("Adding.", [ADD], "First a sum."),
                Reply("Looking.", [OSLO, ADD, ROME], "Then the sky."),
                Reply(calls=[Call("add", {"a": 9000, "b": 123})]),
                Reply("Very cold 🙂", reasoning="That is all."),
                Reply("Welcome."),
            )
            parts, last = await say(chat, "Sum and sky?", stream)
            assert text_of(parts) == "Adding.\n\nLooking."
            assert text_of(parts, True) == "First a sum.\n\nThen the sky."
            assert [call.args for call in last.function_calls] == [OSLO.arguments, ROME.arguments]
            assert last.candidates[0].finish_reason == "STOP"
            assert last.usage_metadata.total_token_count == 30
            assert text_of((await say(chat, snow_for(parts), stream))[0]) == "Very cold 🙂"
            await say(chat, "Thanks.", stream)
            assert not missing_from(fake, "4243", "in Oslo", "in Rome", "9123", "Very cold")
    assert len(kitchen.started(gateway)) == 3 * len(ONE_PER_WIRE)


async def test_a_history_goes_on_with_any_other_provider(gateway, subtests):
    for first, second in permutations(ONE_PER_WIRE, 2):
        with subtests.test(f"{first} to {second}"):
            gateway.fakes[first].script(Reply("Looking.", [OSLO, ROME], "The sky."))
            chat = gateway.google.chats.create(model=first, config=CONFIG)
            parts, _ = await say(chat, "Sky?", first < second)
            gateway.fakes[second].script(Reply("Cold."))
            history = chat.get_history()
            chat = gateway.google.chats.create(model=second, config=CONFIG, history=history)
            await say(chat, snow_for(parts), False)
            assert not missing_from(gateway.fakes[second], "Looking.", "in Oslo", "in Rome")


@pytest.mark.parametrize("ids", ["dropped", "invented", "invented for responses only"])
@pytest.mark.parametrize("signed", [1, 2])
async def test_a_continuation_is_found_whatever_becomes_of_the_ids(gateway, ids, signed):
    fake, body = gateway.fakes["anthropic"], {"tools": [WEATHER], **HI}
    body["generationConfig"] = {"thinkingConfig": {"thinkingBudget": 2048}}
    fake.script(Reply(calls=[OSLO, ADD, ROME], reasoning="Signed words."), Reply("Cold."))
    turn = (await post(gateway, "anthropic+", body)).json()["candidates"][0]["content"]
    assert len(turn["parts"]) == 2  # Thoughts were not asked for.
    responses = []
    for number, part in enumerate(turn["parts"]):
        call, id = part["functionCall"], {} if ids == "dropped" else {"id": f"mine-{number}"}
        del call["id"]
        call |= id if ids == "invented" else {}
        if number >= signed:
            del part["thoughtSignature"]
        response = {"name": "weather", "response": {"output": f"in {call['args']['city']}"}, **id}
        responses.append({"functionResponse": response})
    responses = responses[::-1] if ids == "invented" else responses
    body["contents"] = [*HI["contents"], turn, {"role": "user", "parts": responses}]
    assert not dropped(await post(gateway, "anthropic+", body))
    thinking = fake.last["messages"][1]["content"][0]
    assert (thinking["thinking"], bool(thinking["signature"])) == ("Signed words.", True)
    results = [block["content"][0]["text"] for block in fake.last["messages"][2]["content"]]
    assert results == ["in Oslo", "4243", "in Rome"]


@pytest.mark.parametrize("stream", [False, True])
async def test_geminis_own_signature_goes_to_the_client_and_back(gateway, stream):
    fake = gateway.fakes["google"]
    fake.script(Reply(calls=[OSLO, ROME]), Reply("Cold."))
    chat = gateway.google.chats.create(model="google", config=CONFIG)
    parts, _ = await say(chat, "Sky?", stream)
    (signature,) = fake.signed
    assert [part.thought_signature for part in parts] == [base64.b64decode(signature), None]
    await say(chat, snow_for(parts), stream)
    assert fake.last["contents"][1]["parts"][0]["thoughtSignature"] == signature


async def test_the_sdk_calls_a_python_function_by_itself(plain, upstream):
    def weather(city: str, days: int | None = None) -> str:
        """The sky above a city."""
        return f"Snow in {city}"

    upstream.script(Reply(calls=[OSLO]), Reply("Cold."))
    chat = plain.google.chats.create(model="gpt-4o", config={"tools": [weather]})
    assert (await chat.send_message("Sky?")).text == "Cold."
    assert kitchen.results(upstream.last) == ["Snow in Oslo"]
    parameters = upstream.last["tools"][0]["function"]["parameters"]
    assert parameters["properties"]["city"]["type"] == "string"


async def test_images_arrive_from_the_user_and_from_a_tool(gateway, subtests):
    blob = {"inline_data": {"mime_type": "image/png", "data": PNG}}
    contents = [
        {"role": "user", "parts": [blob]},
        {"role": "model", "parts": [{"function_call": {"name": "weather", "args": {}}}]},
        {"parts": [{"function_response": {"name": "weather", "response": {}, "parts": [blob]}}]},
    ]
    for wire in ("openai", "responses", "anthropic"):
        with subtests.test(wire):
            gateway.fakes[wire].script(Reply("A map."))
            await gateway.google.models.generate_content(model=wire, contents=contents)
            assert json.dumps(gateway.fakes[wire].last).count(base64.b64encode(PNG).decode()) == 2


async def test_json_candidates_usage_and_a_forced_call(plain, upstream):
    upstream.script(Reply('{"city": "Oslo"}', finish="length", cached_tokens=4))
    config = {
        "system_instruction": "Be brief.",
        "response_mime_type": "application/json",
        "response_schema": CITY,
        "candidate_count": 2,
        "max_output_tokens": 50,
        "tools": [WEATHER],
        "tool_config": {
            "function_calling_config": {"mode": "ANY", "allowed_function_names": ["weather"]}
        },
    }
    answer = await plain.google.models.generate_content(model="gpt-4o", contents="?", config=config)
    assert answer.parsed == {"city": "Oslo"}
    endings = [(each.index, each.finish_reason) for each in answer.candidates]
    assert endings == [(0, "MAX_TOKENS"), (1, "MAX_TOKENS")]
    usage = answer.usage_metadata
    assert (usage.prompt_token_count, usage.cached_content_token_count) == (10, 4)
    assert upstream.last["messages"][0] == {"role": "system", "content": "Be brief."}
    assert upstream.last["response_format"]["json_schema"]["schema"]["type"] == "object"
    assert upstream.last["tool_choice"]["function"] == {"name": "weather"}


@pytest.mark.parametrize("version", ["v1", "v1beta", "v1alpha"])
async def test_models_are_named_listed_and_counted_in_each_version(gateway, version):
    models, name = sdk(gateway, api_version=version).models, "ollama/qwen3:4b"
    gateway.fakes["ollama"].default = Reply("Hello.")
    assert (await models.generate_content(model=name, contents="Hi")).text == "Hello."
    path = f"/{version}/models/ollama%2Fqwen3%3A4b%3AgenerateContent"
    assert (await gateway.http.post(path, json=HI)).json()["modelVersion"] == "qwen3:4b"
    assert "models/anthropic+" in [model.name async for model in await models.list()]
    assert (await models.get(model=name)).name == f"models/{name}"
    assert (await models.get(model="openai")).input_token_limit > 100_000
    assert 100 < (await models.count_tokens(model=name, contents="word " * 100)).total_tokens < 200


async def test_a_whole_request_can_be_counted(plain):
    whole = {"generate_content_request": HI | {"systemInstruction": {"parts": {"text": "a" * 400}}}}
    assert (await post(plain, "gpt-4o", whole, "countTokens")).json()["totalTokens"] > 100


async def test_embeddings(gateway):
    model, config = "google/gemini-embedding-001", {"output_dimensionality": 1, "title": "T"}
    answer = await gateway.google.models.embed_content(
        model=model, contents=["a", "bcd"], config=config
    )
    assert [each.values for each in answer.embeddings] == [[1.0], [1.0]]
    assert gateway.fakes["google"].last["requests"][1]["title"] == "T"
    body = {"content": HI["contents"][0], "task_type": "CLUSTERING"}
    response = await post(gateway, "openai/text-embedding-3-small", body, "embedContent")
    assert response.json()["embedding"]["values"]
    assert (gateway.fakes["openai"].last["input"], dropped(response)) == (["Hi"], {"taskType"})


async def test_the_key_comes_in_a_header_or_the_query_but_only_here(serve, upstream, caplog):
    caplog.set_level(logging.DEBUG, "agentpier")
    key = "made-up-gateway-key-0123456789"
    gateway = await serve(env=openai_env(upstream) | {"AP_API_KEY": key})
    upstream.default, http = Reply("Hello."), gateway.anonymous
    await sdk(gateway, key).models.generate_content(model="gpt-4o", contents="Hi")
    response = await http.post(f"/v1beta/models/gpt-4o:generateContent?key={key}", json=HI)
    assert response.status_code == 200
    assert "models" in (await http.get(f"/v1/models?key={key}")).json()
    with pytest.raises(errors.ClientError, match="401 UNAUTHENTICATED"):
        await gateway.google.models.generate_content(model="gpt-4o", contents="Hi")
    for path in ("/v1/chat/completions", "/v1/messages", "/events/ticket"):
        response = await http.post(f"{path}?key={key}", headers={"x-goog-api-key": key})
        assert response.status_code == 401
    unknown = await http.post(f"/v1beta/cachedContents?key={key}")
    assert unknown.json()["error"]["status"] == "NOT_FOUND"
    logged = [record.getMessage() for record in caplog.records if "httpx" not in record.name]
    assert key not in f"{logged}{gateway.events}{unknown.text}{upstream.headers}"


async def test_errors_are_worded_as_googles(gateway):
    fake = gateway.fakes["anthropic"]
    fake.script(Failure(400, "prompt is too long: 210000 tokens > 200000 maximum"))
    error = (await post(gateway, "anthropic")).json()["error"]
    assert (error["code"], error["status"]) == (400, "INVALID_ARGUMENT")
    assert error["message"].startswith(
        "The input token count (210000) exceeds the maximum number of tokens allowed (200000)."
    )
    fake.script(Failure(429, headers={"retry-after": "40"}))
    error = (await post(gateway, "anthropic")).json()["error"]
    assert (error["status"], error["details"][1]["retryDelay"]) == ("RESOURCE_EXHAUSTED", "40s")


async def test_a_stream_that_breaks_raises_in_the_sdk_and_ends_the_array(plain, upstream):
    upstream.default = Reply("One two three four five", cut_after=4)
    with pytest.raises(errors.ServerError, match="ended before"):
        await say(plain.google.chats.create(model="gpt-4o"), "Hi", True)
    first, *_, last = (await post(plain, "gpt-4o", action="streamGenerateContent")).json()
    assert "candidates" in first
    assert last["error"]["code"] == 502
    path = "/v1beta/models/gpt-4o:streamGenerateContent?alt=sse"
    for agent, events in [("GeminiCLI/0.72.0", 0), ("google-genai-sdk/2.32.0", 1)]:
        text = (await plain.http.post(path, json=HI, headers={"user-agent": agent})).text
        assert text.count('data: {"error"') == events
        assert json.loads(text.splitlines()[-1]) == last


async def test_a_quiet_stream_is_kept_open_with_white_space(serve, upstream):
    gateway = await serve(env=openai_env(upstream) | {"AP_PING_INTERVAL": "0.02"})
    upstream.default = Reply("One two", wait=0.12)
    parts, _ = await say(gateway.google.chats.create(model="gpt-4o"), "Hi", True)
    assert text_of(parts) == "One two"
    upstream.default = Reply("One two", after=(has_waited := asyncio.Event()))
    path, text = "/v1beta/models/gpt-4o:streamGenerateContent", ""
    async with gateway.http.stream("POST", path, json=HI) as response:
        async for piece in response.aiter_text():
            if (text := text + piece).startswith("\n\n"):
                has_waited.set()
    assert text.startswith("\n\n")
    assert response.headers["content-type"] == "application/json"
    assert json.loads(text)[-1]["candidates"][0]["finishReason"] == "STOP"


@pytest.mark.parametrize(
    ("body", "culprit"),
    [
        ({}, "contents"),
        ({"contents": [{"parts": []}]}, "contents"),
        ({"contents": [{"role": "boss", "parts": [{"text": "Hi"}]}]}, "contents[0].role"),
        ({"contents": {"parts": [{"text": 1}]}}, "contents[0].parts[0].text"),
        ({"contents": {"parts": {"functionCall": {"name": "f"}}}}, "contents[0].parts[0]"),
        ({"contents": {"parts": {"inlineData": {}}}}, "contents[0].parts[0].inlineData.mimeType"),
        (HI | {"generation_config": {"top_p": 7}}, "generationConfig.topP"),
        (HI | {"tools": {"functionDeclarations": [{}]}}, "tools[0].functionDeclarations[0].name"),
    ],
)
async def test_a_bad_request_names_its_field(plain, body, culprit):
    response = await post(plain, "gpt-4o", body)
    assert response.status_code == 400
    assert f"`{culprit}`" in response.json()["error"]["message"]


OWN = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "contents": [
        {
            "role": "user",
            "parts": [
                {"text": "Look.", "partMetadata": {"from": "me"}},
                {"fileData": {"fileUri": "https://youtu.be/x"}, "videoMetadata": {"fps": 2}},
                {"inlineData": {"mimeType": "audio/L16;rate=24000", "data": "AAAA"}},
            ],
        },
        {
            "role": "model",
            "parts": [
                {"executableCode": {"language": "PYTHON", "code": "1"}},
                {"text": "Hm.", "thoughtSignature": "c2lnbmVk"},
                {
                    "functionCall": {"id": "a", "name": "weather", "args": {}},
                    "thoughtSignature": UNSIGNED,
                },
            ],
        },
        {
            "role": "user",
            "parts": [
                {
                    "functionResponse": {
                        "id": "a",
                        "name": "weather",
                        "response": {"degrees": -3},
                        "parts": [{"inlineData": {"mimeType": "image/png", "data": "AAAA"}}],
                    }
                }
            ],
        },
    ],
    "tools": [
        {"functionDeclarations": [{"name": "weather", "parameters": CITY, "behavior": "BLOCKING"}]},
        {"codeExecution": {}},
    ],
    "toolConfig": {
        "functionCallingConfig": {"mode": "VALIDATED"},
        "retrievalConfig": {"languageCode": "no"},
        "includeServerSideToolInvocations": True,
    },
    "generationConfig": {
        "thinkingConfig": {"thinkingBudget": 3000},
        "mediaResolution": "MEDIA_RESOLUTION_LOW",
    },
    "safetySettings": [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}],
    "cachedContent": "cachedContents/abc",
}


async def test_what_only_gemini_takes_reaches_it_unchanged(gateway):
    gateway.fakes["google"].script(Reply("Cold."))
    assert not dropped(await post(gateway, "google", OWN))
    assert gateway.fakes["google"].last == OWN


async def test_what_only_gemini_takes_is_reported_elsewhere(gateway, subtests):
    for wire in set(ONE_PER_WIRE) - {"google"}:
        with subtests.test(wire):
            gateway.fakes[wire].script(Reply("Cold."))
            response = await post(gateway, wire, OWN)
            assert response.status_code == 200, response.text
            assert dropped(response) >= {
                *("safetySettings", "cachedContent", "generationConfig.mediaResolution"),
                *("parts.videoMetadata", "parts.executableCode", "tools.codeExecution"),
                *("toolConfig.functionCallingConfig.mode", "functionDeclarations.behavior"),
            }


async def test_a_request_chooses_no_address_and_slips_past_no_limit(gateway):
    fake = gateway.fakes["google"]
    fake.script(Reply("Hello."))
    server = {"name": "mine", "streamable_http_transport": {"url": "https://mcp.example"}}
    smuggled = {"api_base": "https://other.example", "generationConfig.candidateCount": 8}
    body = HI | smuggled | {"tools": [{"mcp_servers": [server]}], "model": "models/other"}
    assert dropped(await post(gateway, "google", body)) == {*smuggled, "tools.mcpServers"}
    assert fake.last.keys() == {"contents"}


@pytest.mark.parametrize("kind", ["codeExecution", "fileSearch", "googleMaps"])
async def test_a_budget_leaves_out_a_tool_whose_fees_are_not_known(start, fakes, kind):
    target = TARGETS["google"]
    fake = await fakes.serve(target)
    fake.script(Reply("Hello."))
    keys = {"team": {"key": "team-key", "budget_usd": 5}}
    gateway = await start({"providers": fakes.providers, "keys": keys})
    response = await gateway.http.post(
        f"/v1beta/models/{target.model}:generateContent",
        json=HI | {"tools": [{kind: {}}]},
        headers={"authorization": "Bearer team-key"},
    )
    assert "tools" not in fake.last
    assert dropped(response) == {f"tools.{kind}"}


async def test_a_level_meant_for_a_newer_gemini_becomes_a_budget(gateway):
    gateway.fakes["google"].script(Reply("Hello."))
    body = HI | {"generationConfig": {"thinkingConfig": {"thinkingLevel": "HIGH"}}}
    await post(gateway, "google/gemini-2.5-flash", body)
    assert gateway.fakes["google"].last["generationConfig"]["thinkingConfig"]["thinkingBudget"]


@pytest.mark.parametrize("stream", [False, True])
async def test_geminis_sources_and_reasons_reach_the_client(gateway, stream):
    sources = {"webSearchQueries": ["sky"], "groundingChunks": [{"web": {"title": "Met"}}]}
    content = {"role": "model", "parts": [{"text": "Snow."}]}
    candidate = {"content": content, "groundingMetadata": sources, "finishReason": "RECITATION"}
    answers = [{"candidates": [candidate]}, {"promptFeedback": {"blockReason": "BLOCKLIST"}}]
    gateway.fakes["google"].script(*(Raw(sse(each) if stream else each) for each in answers))
    chat = gateway.google.chats.create(model="google", config={"tools": [{"google_search": {}}]})
    (ending,) = (await say(chat, "Sky?", stream))[1].candidates
    assert gateway.fakes["google"].last["tools"] == [{"googleSearch": {}}]
    assert ending.grounding_metadata.grounding_chunks[0].web.title == "Met"
    assert ending.finish_reason == "RECITATION"
    _, blocked = await say(chat, "Again?", stream)
    assert (blocked.prompt_feedback.block_reason, blocked.candidates) == ("BLOCKLIST", None)


async def test_another_providers_search_stands_in_for_googles(gateway):
    gateway.fakes["anthropic"].script(Reply("Snow."))
    await post(gateway, "anthropic", HI | {"tools": [{"googleSearch": {}}]})
    assert gateway.fakes["anthropic"].last["tools"][0]["type"].startswith("web_search")
