"""Each route through OpenAI's SDK, and what it costs."""

import base64
import json

import openai
import pytest
from pytest import approx

from tests.support.fake_tasks import AUDIO, HEARD, PICTURE, PNG, SUBTITLES, FakeTasks, wav
from tests.support.gateway import openai_env
from tests.support.upstream import KEY, Raw

# The SDK calls completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

VOICE = ("voice.wav", wav(2), "audio/wav")
DOCUMENTS = ["a dog barks", "the cat sleeps", "a cat"]


def last_call(gateway):
    return gateway.events_of("agent.llm.end")[-1]


async def test_speech_to_text_in_every_format(gateway, upstream):
    audio = gateway.openai.audio
    for route in (audio.transcriptions, audio.translations):
        assert (await route.create(model="whisper-1", file=VOICE)).text == HEARD
        assert upstream.last["file"].holds(VOICE[1])
        assert last_call(gateway)["units"] == {"seconds": 3}
        assert last_call(gateway)["cost_usd"] == approx(0.0003)
        for format, text in SUBTITLES.items():
            assert await route.create(model="whisper-1", file=VOICE, response_format=format) == text
            # These formats report nothing, so the file's own length counts.
            assert last_call(gateway)["cost_usd"] == approx(0.0002)

    verbose = await audio.transcriptions.create(
        model="whisper-1",
        file=VOICE,
        response_format="verbose_json",
        timestamp_granularities=["word", "segment"],
        prompt="Zoë\r\n--",
        temperature=0.2,
    )
    assert verbose.segments[0].end == 1.5
    assert upstream.last["timestamp_granularities[]"] == ["word", "segment"]
    assert (upstream.last["prompt"], upstream.last["temperature"]) == ("Zoë\r\n--", "0.2")
    assert not any(event.get("partial") for event in gateway.events)


async def test_a_transcript_is_streamed_whether_or_not_the_model_can(gateway):
    costs = {"gpt-4o-transcribe": 10 * 2.5e-6 + 50 * 6e-6 + 4 * 1e-5, "whisper-1": 0.0003}
    for model, cost in costs.items():
        stream = gateway.openai.audio.transcriptions.create(model=model, file=VOICE, stream=True)
        *deltas, done = [event async for event in await stream]
        assert "".join(event.delta for event in deltas) == done.text == HEARD
        assert last_call(gateway)["cost_usd"] == approx(cost)


async def test_text_to_speech(gateway):
    speech = gateway.openai.audio.speech
    for format, kind in (("mp3", "audio/mpeg"), ("pcm", "audio/pcm")):
        said = await speech.create(model="tts-1", input="Zoë", voice="ash", response_format=format)
        assert (said.content, said.response.headers["content-type"]) == (AUDIO, kind)
        assert said.response.headers["x-agentpier-model"] == "tts-1"
        assert last_call(gateway)["cost_usd"] == approx(3 * 1.5e-5)
        assert last_call(gateway)["input_tokens"] == 0

    for model, cost in (("gpt-4o-mini-tts", 5 * 6e-7 + 100 * 1.2e-5), ("tts-1", 2 * 1.5e-5)):
        said = await speech.create(model=model, input="Hi", voice="ash", stream_format="sse")
        lines = [line for line in said.text.splitlines() if line.startswith("data: ")]
        *deltas, done = [json.loads(line[6:]) for line in lines]
        assert b"".join(base64.b64decode(event["audio"]) for event in deltas) == AUDIO
        assert done["type"] == "speech.audio.done"
        assert last_call(gateway)["cost_usd"] == approx(cost)

    await speech.create(model="gpt-4o-mini-tts", input="Hi there", voice="ash")
    assert last_call(gateway)["cost_usd"] > 0
    assert gateway.events_of("agent.message.complete")[-1]["partial"]


async def test_images(gateway, upstream):
    images, cost = gateway.openai.images, 10 * 5e-6 + 40 * 1e-5 + 200 * 4e-5
    made = await images.generate(model="gpt-image-1", prompt="A pier")
    assert (made.data[0].b64_json, last_call(gateway)["cost_usd"]) == (PICTURE, approx(cost))
    assert (await images.generate(prompt="A pier")).data[0].b64_json == PICTURE
    assert (await images.generate(model="dall-e-3", prompt="A pier")).data[0].url

    files = [("a.png", PNG, "image/png"), ("b.png", PNG * 2, "image/png")]
    await images.edit(model="gpt-image-1", prompt="Join", image=files, mask=("m.png", PNG * 3), n=2)
    first, second = upstream.last["image[]"]
    assert first.holds(PNG) and second.holds(PNG * 2) and upstream.last["mask"].holds(PNG * 3)
    assert last_call(gateway)["units"] == {"images": 2}
    inline = [{"image_url": f"data:image/png;base64,{PICTURE}"}]
    await images.edit(model="gpt-image-1", prompt="Blue", images=inline)
    assert upstream.last["images"] == inline

    asked = {"model": "gpt-image-1", "prompt": "A pier", "stream": True, "partial_images": 1}
    kinds = [event.type async for event in await images.edit(image=files[0], **asked)]
    assert kinds == ["image_edit.partial_image", "image_edit.completed"]
    assert len([event async for event in await images.generate(n=2, **asked)]) == 3
    assert last_call(gateway)["cost_usd"] == approx(2 * cost)
    stream = await images.generate(
        model="openai/flux", prompt="A pier", stream=True, response_format="b64_json"
    )
    assert [(e.type, e.b64_json) async for e in stream] == [("image_generation.completed", PICTURE)]


async def test_moderation(gateway, upstream):
    judged = await gateway.openai.moderations.create(input=["Hello", "I will kill it"])
    assert [result.flagged for result in judged.results] == [False, True]
    assert upstream.last["model"] == "omni-moderation-latest"
    assert last_call(gateway)["cost_usd"] == 0


@pytest.mark.parametrize(
    ("vendor", "path"),
    [
        ("openai", "/v1/completions"),
        ("mistral", "/v1/fim/completions"),
        ("deepseek", "/beta/completions"),
    ],
)
async def test_completions(start, vendor, path):
    async with FakeTasks(vendor) as fake:
        providers = {vendor: {"base_url": fake.base_url, "api_key": KEY}}
        gateway = await start({"providers": providers, "prices": {"m": {"input": 1, "output": 2}}})
        create = gateway.openai.completions.create
        asked = {
            "model": f"{vendor}/m",
            "prompt": "return ",
            "suffix": "\n",
            "seed": 1,
            "user": "u",
        }
        assert (await create(**asked)).choices[0].text == "a + b"
        assert (fake.paths, fake.last["suffix"]) == ([path], "\n")
        assert last_call(gateway)["cost_usd"] == approx(12e-6)

        chunks = [chunk async for chunk in await create(**asked, stream=True)]
        assert [chunk.choices[0].text for chunk in chunks] == ["a +", " b"]
        if vendor != "mistral":
            assert last_call(gateway)["cost_usd"] == approx(12e-6)
            stream = await create(**asked, stream=True, stream_options={"include_usage": True})
            assert [chunk async for chunk in stream][-1].usage.total_tokens == 10


@pytest.mark.parametrize("vendor", ["cohere", "vllm", "llama.cpp"])
async def test_rerank_has_one_shape_for_all_servers(start, vendor):
    async with FakeTasks(vendor) as fake:
        providers = {"own": {"base_url": fake.base_url, "api_key": KEY}}
        gateway = await start({"providers": providers, "prices": {"r": {"per_search": 0.002}}})

        async def rank(path="/v1/rerank", documents=DOCUMENTS, **fields):
            body = {"model": "own/r", "query": "cat sleeps", "documents": documents, **fields}
            return (await gateway.http.post(path, json=body)).raise_for_status().json()

        for path in ("/v1/rerank", "/v2/rerank", "/rerank"):
            answer = await rank(path, top_n=2, return_documents=False)
            best = [{"index": 1, "relevance_score": 1}, {"index": 2, "relevance_score": 0.5}]
            assert answer["results"] == best
        assert answer["id"] and "total_tokens" in answer["usage"]
        assert answer["meta"]["billed_units"]["search_units"] == 1
        assert last_call(gateway)["cost_usd"] == 0.002

        objects = [{"text": text, "id": n} for n, text in enumerate(DOCUMENTS)]
        answer = await rank(documents=objects, return_documents=True, top_n=0)
        assert [result["document"]["id"] for result in answer["results"]] == [1, 2, 0]
        assert ("document" in (await rank())["results"][0]) == (vendor == "vllm")


async def test_azure_needs_no_litellm_and_prices_each_size(start):
    async with FakeTasks("azure") as fake:
        azure = {"wire": "litellm", "base_url": fake.url, "api_key": KEY}
        gateway = await start({"providers": {"azure": azure | {"options": {"api_version": "1"}}}})
        await gateway.openai.audio.transcriptions.create(model="azure/whisper-1", file=VOICE)
        assert fake.paths == ["/openai/deployments/whisper-1/audio/transcriptions?api-version=1"]
        for quality, cost in (("standard", 0.044), ("hd", 0.088)):
            await gateway.openai.images.generate(
                model="azure/dall-e-3", prompt="A", quality=quality
            )
            assert last_call(gateway)["cost_usd"] == approx(cost, rel=1e-3)
        assert "litellm" not in gateway.engine.runtime.providers["azure"].wires


async def test_another_vendor_has_its_own_price_and_a_profile_gives_defaults(start, upstream):
    groq = {"base_url": upstream.base_url, "api_key": KEY}
    profiles = {"tts-1": {"model": "groq/playai", "params": {"voice": "Fritz", "top_p": 1}}}
    gateway = await start({"providers": {"groq": groq}, "profiles": profiles})
    await gateway.openai.audio.transcriptions.create(model="groq/whisper-large-v3", file=VOICE)
    assert last_call(gateway)["cost_usd"] == approx(3 * 3.083e-5)
    await gateway.http.post("/v1/audio/speech", json={"model": "tts-1", "input": "Hi"})
    assert upstream.last == {"model": "playai", "input": "Hi", "voice": "Fritz"}


async def test_fields_that_choose_a_model_or_an_address_are_dropped(gateway, upstream):
    extras = {"api_base": "http://127.0.0.1:1", "N": 9, "Model": "x", "svg": {"model": "gpt-6"}}
    body = {"model": "dall-e-3", "prompt": "A pier", **extras}
    response = await gateway.http.post("/v1/images/generations", json=body)
    assert response.headers["x-agentpier-dropped-params"] == "Model, N, api_base, svg"
    assert upstream.last == {"model": "dall-e-3", "prompt": "A pier"}


async def test_an_answer_that_is_none_is_an_error(start, upstream):
    providers = {"openai": {"retries": 0}}
    gateway = await start({"providers": providers}, env=openai_env(upstream))
    answers = {
        "HTML": Raw("<html>", content_type="text/html"),
        "Out of voices": {"error": {"message": "Out of voices"}},
        "not audio": {"ok": True},
        "before it was finished": Raw(b"", content_type="audio/mpeg"),
        "no route for speech": Raw("Not Found", 404, "text/plain"),
    }
    for number, (cause, answer) in enumerate(answers.items()):
        upstream.script(answer)
        with pytest.raises(openai.APIStatusError, match=cause):
            await gateway.openai.audio.speech.create(model=f"tts-1-{number}", input="A", voice="b")


async def test_an_unknown_route_blames_the_base_url_only_if_that_is_wrong(gateway):
    async def refusal(path, method="POST"):
        response = await gateway.http.request(method, path)
        return response.status_code, "base URL" in response.json()["error"]["message"]

    for path in (
        "/chat/completions", "/audio/speech", "/v1/v1/messages", "/api/v1/embeddings", "/models",
        "/v1//chat/completions", "/v1/chat/completions/chat/completions",
        "/v1/v1beta/models/m:generateContent",
    ):  # fmt: skip
        assert await refusal(path) == (404, True), path
    for path in ("/v1/files", "/v1/images/variations", "/v1/threads/t/messages", "/v1/batches"):
        assert await refusal(path) == (404, False), path
    assert await refusal("/static/none.js", "GET") == (404, False)
    assert await refusal("/v1/rerank", "GET") == await refusal("/v1/models") == (405, False)
