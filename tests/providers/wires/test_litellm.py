"""The real litellm library, against fakes on loopback."""

import asyncio
import ssl
import subprocess
import sys

import openai
import pytest
import trustme

from benchmarks.ports import free_port
from tests.providers.wires.test_google import TOOLS, as_a_stock_client_answers, either_way
from tests.support.fake_anthropic import FakeAnthropic
from tests.support.fake_azure import FakeAzure
from tests.support.fake_bedrock import OPTIONS, FakeBedrock, event
from tests.support.fake_cohere import FakeCohere
from tests.support.fake_gemini import FakeGemini
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import user
from tests.support.outside import clean_environment
from tests.support.upstream import KEY, Call, Failure, Raw, Reply

CLAUDE = "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0"
PROVIDERS = {
    FakeAzure: ("azure/gpt-4o", {"api_key": KEY, "options": {"api_version": "2024-10-21"}}),
    FakeBedrock: (CLAUDE, {"options": OPTIONS}),
    FakeCohere: ("cohere/command-a-03-2025", {"api_key": KEY}),
}
CALLS = [Call("weather", {"city": "Oslo"}), Call("clock")]

# litellm silences these warnings about its own types, but pytest resets the filters for each test.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*`ReadOnly` qualifier", "ignore:Accessing the .* attribute on the instance"
)


def only(kind):
    return pytest.mark.parametrize("fake", [kind], indirect=True)


@pytest.fixture(autouse=True)
def _no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(params=PROVIDERS)
async def fake(request):
    async with request.param() as fake:
        fake.model = PROVIDERS[request.param][0]
        yield fake


def config(fake, profiles=None, **changes):
    model, section = PROVIDERS[type(fake)]
    section = {"wire": "litellm", "base_url": fake.base_url, "retries": 0, **section, **changes}
    return {"providers": {model.partition("/")[0]: section}, "profiles": profiles or {}}


def error_of(response):
    return response.status_code, response.json()["error"]["code"]


@either_way
@only(FakeBedrock)
async def test_signed_reasoning_survives_a_client_that_drops_it(start, fake, stream):
    gw, asked = await start(config(fake)), {"tools": TOOLS, "reasoning_effort": "low"}
    fake.script(Reply(calls=CALLS, reasoning="Let me look"), Reply("Snow"))
    message = (await gw.chat(CLAUDE, stream=stream, **asked)).choices[0].message
    assert message.reasoning_content == "Let me look"
    await gw.chat(CLAUDE, messages=as_a_stock_client_answers(message), **asked)
    assert [fake.last["messages"][1]["content"][0]] == list(fake.thoughts.values())
    assert "thinking" in fake.last["additionalModelRequestFields"]


@only(FakeBedrock)
async def test_thinking_is_dropped_visibly_in_a_turn_that_began_without_it(start, fake):
    gw = await start(config(fake))
    fake.script(Reply(calls=CALLS), Reply("Snow"))
    messages = as_a_stock_client_answers((await gw.chat(CLAUDE, tools=TOOLS)).choices[0].message)
    response = await gw.post(CLAUDE, messages=messages, tools=TOOLS, reasoning_effort="low")
    assert response.headers["x-agentpier-dropped-params"] == "reasoning_effort"
    assert response.status_code == 200


@either_way
@only(FakeAzure)
async def test_several_choices(start, fake, stream):
    fake.script(Reply("One two"))
    answer = await (await start(config(fake))).chat(fake.model, stream=stream, n=2)
    assert [(c.message.content, c.finish_reason) for c in answer.choices] == [
        ("One two", "stop")
    ] * 2


@only(FakeAzure)
async def test_half_a_character_is_replaced(start, fake):
    fake.script(Reply("cut \ud83d"))
    answer = await (await start(config(fake))).chat(fake.model)
    assert answer.choices[0].message.content == "cut \ufffd"


@only(FakeAzure)
async def test_a_missing_setting_is_named(start, fake):
    response = await (await start(config(fake, api_key=None))).post(fake.model)
    assert error_of(response) == (500, "config_error")
    assert "api_key" in response.text


@either_way
@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (Failure(400, "Rate limit reached: too many requests"), (400, "invalid_request")),
        (Failure(401, f"Bad key {KEY}"), (502, "upstream_auth_failed")),
        (Failure(429, "Invalid model", {"retry-after": "7"}), (429, "rate_limit_exceeded")),
        (Failure(503, "Prompt is too long"), (503, "upstream_error")),
    ],
)
async def test_errors_go_by_status_and_litellm_does_not_retry(
    start, fake, failure, expected, stream
):
    fake.script(failure)
    response = await (await start(config(fake))).post(fake.model, stream=stream)
    assert (error_of(response), len(fake.requests)) == (expected, 1)
    assert response.headers.get("retry-after") == failure.headers.get("retry-after")
    assert KEY not in response.text


async def test_a_redirect_is_not_followed(start, fake, upstream):
    fake.script(Failure(307, "Moved", {"location": f"{upstream.base_url}/chat/completions"}))
    assert (await (await start(config(fake))).post(fake.model)).status_code == 502
    assert not upstream.requests


async def test_a_closed_port_is_unreachable(start, fake):
    gw = await start(config(fake, base_url=f"http://127.0.0.1:{free_port()}"))
    assert error_of(await gw.post(fake.model)) == (502, "upstream_unreachable")


async def test_a_stream_that_is_cut_short_is_an_error(start, fake):
    fake.script(Reply("One two three four", cut_after=4))
    with pytest.raises(openai.APIError) as raised:
        await (await start(config(fake))).chat(fake.model, stream=True)
    assert raised.value.code == "upstream_incomplete"


@only(FakeBedrock)
async def test_an_error_inside_a_stream_keeps_its_status(start, fake):
    fake.script(Raw(event("throttlingException", {"message": "Slow down"}, "exception")))
    response = await (await start(config(fake))).post(CLAUDE, stream=True)
    assert error_of(response) == (429, "rate_limit_exceeded")


@either_way
@pytest.mark.parametrize(
    ("fake", "reason"),
    [(FakeCohere, "ERROR"), (FakeBedrock, "malformed_tool_use")],
    indirect=["fake"],
)
async def test_a_failed_generation_is_not_a_stop(start, fake, reason, stream):
    fake.script(Reply("One", finish=reason))
    with pytest.raises(openai.APIError, match="Generation stopped"):
        await (await start(config(fake))).chat(fake.model, stream=stream)


@either_way
async def test_an_answer_that_only_speaks_of_a_failure_is_none(start, fake, stream):
    fake.script(Reply('"finish_reason":"error"', calls=[Call("weather", {"stopReason": "error"})]))
    answer = await (await start(config(fake))).chat(fake.model, stream=stream, tools=TOOLS)
    assert answer.choices[0].finish_reason == "tool_calls"


async def test_a_long_stream_keeps_its_text_and_its_usage(start, fake, monkeypatch):
    gateway, text = await start(config(fake)), " ".join(map(str, range(40)))
    monkeypatch.setattr("agentpier.providers.litellm.answer._END_CHUNKS", 4)
    fake.script(Reply(text))
    answer = await gateway.chat(fake.model, stream=True)
    assert (answer.choices[0].message.content, answer.usage.total_tokens) == (text, 15)


@only(FakeCohere)
async def test_coheres_stream_as_bare_lines(start, fake):
    fake.sends_events = False
    fake.script(Reply("One two"))
    answer = await (await start(config(fake))).chat(fake.model, stream=True)
    assert (answer.choices[0].message.content, answer.usage.total_tokens) == ("One two", 15)


@either_way
async def test_a_client_that_leaves_closes_the_upstream(start, fake, stream):
    gw, arrived = await start(config(fake)), asyncio.Event()
    fake.script(lambda _: arrived.set() or Reply("word " * 999, pace=0.1, wait=0 if stream else 99))
    if stream:
        async with await gw.openai.chat.completions.create(
            model=fake.model, messages=user("Hi"), stream=True
        ) as chunks:
            await anext(chunks)
    else:
        asking = asyncio.create_task(gw.post(fake.model))
        await arrived.wait()
        asking.cancel()
    await asyncio.wait_for(fake.abandoned.wait(), 20)


async def test_a_request_cannot_steer_litellm(start, fake, upstream):
    steering = {
        "api_base": upstream.base_url,
        "aws_bedrock_runtime_endpoint": upstream.base_url,
        "mock_tool_calls": [],
        "metadata": {"a": "b"},
        "a_future_argument": 1,
    }
    fake.script(Reply("Real"))
    response = await (await start(config(fake))).post(fake.model, **steering)
    assert response.json()["choices"][0]["message"]["content"] == "Real"
    assert set(response.headers["x-agentpier-dropped-params"].replace(" ", "").split(",")) == set(
        steering
    )
    assert not upstream.requests


@pytest.mark.parametrize(
    ("fake", "model", "dropped"),
    [
        (FakeAzure, "azure/gpt-4o", {"top_k"}),
        (FakeAzure, "azure/gpt-5", {"top_k", "temperature", "top_p", "logit_bias"}),
        (FakeBedrock, CLAUDE, {"top_p", "logit_bias"}),
        (FakeCohere, "cohere/command-a-03-2025", {"top_k", "logit_bias"}),
    ],
    indirect=["fake"],
)
async def test_what_litellm_drops_is_reported(start, fake, model, dropped):
    fake.script(Reply("Hi"))
    params = {
        "temperature": 0.2,
        "top_p": 0.9,
        "top_k": 3,
        "logit_bias": {"1": 1},
        "max_tokens": 77,
    }
    response = await (await start(config(fake))).post(model, n=1, **params)
    assert (
        set(response.headers["x-agentpier-dropped-params"].replace(" ", "").split(",")) == dropped
    )
    assert "77" in str(fake.last)


@pytest.mark.parametrize("fake", [FakeBedrock, FakeCohere], indirect=True)
async def test_a_missing_feature_is_refused(start, fake):
    response = await (await start(config(fake))).post(fake.model, n=2)
    assert error_of(response) == (400, "unsupported_feature")


@only(FakeBedrock)
async def test_tool_choice_none_holds_where_the_provider_has_no_word_for_it(start, fake):
    fake.script(Reply("Hi"))
    await (await start(config(fake))).chat(CLAUDE, tools=TOOLS, tool_choice="none")
    assert "toolConfig" not in fake.last


@only(FakeBedrock)
async def test_images_go_inline_and_no_address_is_fetched(start, fake):
    gw = await start(config(fake))

    async def show(url):
        content = [
            {"type": "text", "text": "See"},
            {"type": "image_url", "image_url": {"url": url}},
        ]
        return await gw.post(CLAUDE, prompt=content)

    fake.default = Reply("A dot")
    assert (await show("data:image/png;base64,AAAA")).status_code == 200
    assert fake.last["messages"][0]["content"][1]["image"]["source"] == {"bytes": "AAAA"}
    assert (await show("data:image/jpg;base64,iVBORw0KGgoA")).status_code == 200
    assert fake.last["messages"][0]["content"][1]["image"]["format"] == "png"
    assert error_of(await show(f"{fake.url}/dot.png")) == (400, "unsupported_feature")
    assert (await show("data:nonsense")).status_code == 400


async def test_the_defaults_that_chat_clients_send_are_taken(start, fake):
    fake.script(Reply("Hi"))
    gw = await start(config(fake))
    answer = await gw.chat(fake.model, n=1, temperature=0.7, presence_penalty=0, logprobs=False)
    assert answer.choices[0].message.content == "Hi"


@only(FakeBedrock)
async def test_bedrock_gets_a_user_first_and_no_blank_stop_sequence(start, fake):
    fake.default = Reply("Hi")
    gw = await start(config(fake))
    system, greeting = ({"role": role, "content": "Hello"} for role in ("system", "assistant"))
    for messages in ([system], [system, greeting, *user("Hi")]):
        response = await gw.post(CLAUDE, messages=messages, stop=["\n", "END"])
        assert response.headers["x-agentpier-dropped-params"] == "stop"
        assert fake.last["messages"][0]["content"] == [{"text": "Begin."}]
        assert fake.last["inferenceConfig"]["stopSequences"] == ["END"]
    assert not fake.refusals


@pytest.mark.parametrize(
    ("fake", "marker"), [(FakeBedrock, True), (FakeAzure, False)], indirect=["fake"]
)
async def test_a_cache_marker_goes_where_it_means_something(start, fake, marker):
    fake.script(Reply("Hi"))
    marked = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]
    await (await start(config(fake))).chat(fake.model, prompt=marked)
    assert ("cache" in str(fake.last)) == marker


@only(FakeAzure)
@pytest.mark.parametrize("name", ["../../files", "http://127.0.0.1:1/x", "a?b"])
async def test_a_models_name_is_not_an_address(start, fake, name):
    assert error_of(await (await start(config(fake))).post(f"azure/{name}")) == (
        400,
        "invalid_request",
    )


@pytest.mark.parametrize(
    ("fake", "model", "path"),
    [
        (FakeAzure, "azure/text-embedding-3-small", ""),
        (FakeBedrock, "bedrock/amazon.titan-embed-text-v2:0", ""),
        (FakeCohere, "cohere/embed-v4.0", "/v2/embed"),
    ],
    indirect=["fake"],
)
@pytest.mark.parametrize("encoding", [openai.omit, "float"])
async def test_embeddings(start, fake, model, path, encoding):
    embed = (await start(config(fake, base_url=fake.url + path))).openai.embeddings.create
    answer = await embed(model=model, input=["a", "bcd"], encoding_format=encoding)
    assert [item.embedding for item in answer.data] == [[1, 0.5, -0.25], [3, 0.5, -0.25]]
    assert answer.usage.prompt_tokens > 0


@pytest.mark.parametrize(
    ("kind", "provider", "model"),
    [
        (FakeOpenAI, "openai", "gpt-4o"),
        (FakeAnthropic, "anthropic", "claude-haiku-4-5"),
        (FakeGemini, "google", "gemini-3.5-flash"),
    ],
)
async def test_a_profile_can_send_a_built_in_provider_through_litellm(start, kind, provider, model):
    async with kind() as fake:
        profile = {"provider": provider, "model": model, "wire": "litellm"}
        section = {"base_url": fake.base_url, "api_key": KEY}
        gw = await start({"providers": {provider: section}, "profiles": {"p": profile}})
        fake.script(Reply(calls=CALLS, reasoning="Hm"), Reply("Snow"))
        asked = {"tools": TOOLS, "reasoning_effort": "low", "stream": True}
        message = (await gw.chat("p", **asked)).choices[0].message
        answer = await gw.chat("p", messages=as_a_stock_client_answers(message), **asked)
    assert answer.choices[0].message.content == "Snow"
    assert "aiohttp" not in fake.headers[0]["user-agent"]
    assert "skip_thought" not in str(fake.last)


async def test_a_private_authority_and_extra_headers(start, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(str(pem := tmp_path / "ca.pem"))
    async with FakeAzure(ssl_context=context) as fake:
        fake.script(Reply("Hi"))
        assert (await (await start(config(fake))).post("azure/gpt-4o")).status_code == 502
        gw = await start(config(fake, ca_file=str(pem), headers={"X-Team": "a"}))
        assert (await gw.post("azure/gpt-4o")).status_code == 200
    assert fake.headers[0]["x-team"] == "a"


async def test_an_unknown_provider_is_told_the_nearest_names(start):
    response = await (await start({"providers": {"bedrok": {}}})).post("bedrok/model")
    assert "`bedrock`" in response.json()["error"]["message"]


FIRST_USE = """
import asyncio, os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(event, arguments)
        raise OSError("There is no network in this test.")

sys.addaudithook(watch)
from agentpier.providers.litellm.library import litellm
assert "FROM_DOTENV" not in os.environ
try:
    asyncio.run(litellm.acompletion(model="azure/x", messages=[]))
except Exception:
    print("failed")
"""


def test_litellm_loads_without_network_dotenv_or_noise(tmp_path):
    (tmp_path / ".env").write_text("FROM_DOTENV=1")
    environment = clean_environment(tmp_path, AWS_EC2_METADATA_DISABLED="true")
    command = [sys.executable, "-c", FIRST_USE]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("failed\n", "")
