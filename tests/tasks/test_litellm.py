"""Tasks on providers that only litellm knows, each against its own API's rules."""

import base64

import pytest
from aiohttp import web
from pytest import approx

from tests.support.fake_anthropic import FakeAnthropic
from tests.support.fake_tasks import AUDIO, HEARD, PICTURE, PNG, FakeTasks, wav
from tests.support.upstream import KEY, Failure, Reply

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

VOICE = ("voice.wav", wav(2), "audio/wav")


class OtherApis(FakeTasks):
    def routes(self):
        return [
            web.post("/v1/listen", self._deepgram),
            web.post("/v1/text-to-speech/{voice}", self._elevenlabs),
            web.post("/v1beta/models/{model}:generateContent", self._gemini),
            *super().routes(),
        ]

    async def _deepgram(self, request):
        assert request.headers["authorization"] == f"Token {KEY}"
        assert (request.query["model"], await request.read()) == ("nova-3", VOICE[1])
        words = [
            {"word": "Hello", "start": 0, "end": 0.5},
            {"word": "there", "start": 1, "end": 61.5},
        ]
        channel = {"alternatives": [{"transcript": HEARD, "words": words}]}
        return web.json_response({"metadata": {"duration": 62}, "results": {"channels": [channel]}})

    async def _elevenlabs(self, request):
        assert request.headers["xi-api-key"] == KEY
        self.requests.append(await request.json() | dict(request.match_info))
        return web.Response(body=AUDIO, content_type="audio/mpeg")

    async def _gemini(self, request):
        assert KEY in (request.headers.get("x-goog-api-key"), request.query.get("key"))
        self.requests.append(await request.json())
        parts = [{"inlineData": {"mimeType": "image/png", "data": PICTURE}}]
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 1290, "totalTokenCount": 1300}
        return web.json_response(
            {"candidates": [{"content": {"parts": parts}}], "usageMetadata": usage}
        )


@pytest.fixture
async def upstream():
    async with OtherApis("cohere") as fake:
        yield fake


@pytest.fixture
async def gateway(start, upstream):
    bases = {"deepgram": "/v1", "elevenlabs": "", "cohere": "/v2/rerank", "openai": "/v1"}
    providers = {
        name: {"wire": "litellm", "base_url": upstream.url + base, "api_key": KEY, "retries": 0}
        for name, base in bases.items()
    }
    return await start(
        {"providers": providers | {"google": {"base_url": upstream.url, "api_key": KEY}}}
    )


def cost(gateway):
    return gateway.events_of("agent.llm.end")[-1]["cost_usd"]


async def test_audio(gateway, upstream):
    transcribe = gateway.openai.audio.transcriptions.create
    assert (await transcribe(model="deepgram/nova-3", file=VOICE)).text == HEARD
    assert cost(gateway) == approx(62 * 7.167e-5)
    subtitles = await transcribe(model="deepgram/nova-3", file=VOICE, response_format="srt")
    assert subtitles == "1\n00:00:00,000 --> 00:01:01,500\nHello there\n\n"

    body = {"model": "elevenlabs/eleven_multilingual_v2", "input": "Hi", "voice": "abc"}
    said = await gateway.http.post("/v1/audio/speech", json=body | {"timeout": 0, "client": "x"})
    assert (said.content, said.headers["x-agentpier-dropped-params"]) == (AUDIO, "client, timeout")
    assert (upstream.last["voice"], upstream.last["text"]) == ("abc", "Hi") and cost(gateway) > 0
    refused = await gateway.http.post("/v1/audio/speech", json=body | {"voice": "../../user"})
    assert refused.json()["error"]["param"] == "voice"


async def test_images(gateway, upstream):
    asked = {"model": "gemini-2.5-flash-image", "prompt": "A pier"}
    assert (await gateway.openai.images.generate(**asked)).data[0].b64_json == PICTURE
    assert cost(gateway) == approx(10 * 3e-7 + 1290 * 3e-5)
    edited = await gateway.openai.images.edit(**asked, image=("a.png", PNG, "image/png"), n=1)
    assert base64.b64decode(edited.data[0].b64_json) == PNG and PICTURE in str(upstream.last)


async def test_rerank_and_moderation(gateway, upstream):
    body = {"model": "rerank-v3.5", "query": "cat", "documents": ["dog", "cat"], "top_n": 1}
    answer = (await gateway.http.post("/v2/rerank", json=body | {"return_documents": True})).json()
    assert answer["results"] == [{"index": 1, "relevance_score": 1, "document": {"text": "cat"}}]
    assert cost(gateway) == 0.002
    upstream.script(Failure(429, headers={"retry-after": "30"}))
    refused = await gateway.http.post("/v2/rerank", json=body)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "30")

    assert (await gateway.openai.moderations.create(input="kill")).results[0].flagged
    refused = await gateway.http.post(
        "/v1/moderations", json={"model": "deepgram/nova-3", "input": "a"}
    )
    assert refused.json()["error"]["code"] == "unsupported_feature"


async def test_a_chat_model_completes_a_text_but_does_not_speak(start):
    async with FakeAnthropic() as fake:
        gateway = await start(env={"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": fake.base_url})
        fake.default = Reply("a + b")
        asked = {"model": "haiku", "prompt": "return ", "max_tokens": 9}
        assert (await gateway.openai.completions.create(**asked)).choices[0].text == "a + b"
        whole = cost(gateway)
        stream = await gateway.openai.completions.create(**asked, stream=True)
        assert "".join([chunk.choices[0].text or "" async for chunk in stream]) == "a + b"
        assert cost(gateway) == whole > 0
        for path, body in {
            "audio/speech": {"input": "A", "voice": "b"},
            "images/generations": {"prompt": "A"},
        }.items():
            refused = await gateway.http.post(f"/v1/{path}", json=body | {"model": "haiku"})
            assert refused.json()["error"]["code"] == "unsupported_feature", refused.text
