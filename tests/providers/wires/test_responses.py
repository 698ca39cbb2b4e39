import pytest
from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Message, Text, ToolResult
from agentpier.core.models import ModelInfo
from agentpier.core.request import EmbeddingRequest, Request, Tool
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.transport import Transport
from agentpier.providers.vendors import COMPATIBLE
from agentpier.providers.wires.responses import ResponsesWire
from tests.support.fake_responses import FakeResponses
from tests.support.ollama import real_ollama  # noqa: F401
from tests.support.upstream import KEY, Call, Raw, Reply, sse

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
QUESTION = Request(
    messages=[Message("user", [Text("What is the weather in Paris?")])],
    tools=[Tool("get_weather", "Get the current weather in a city.", CITY)],
)
THINKING = replace(QUESTION, params={"reasoning_effort": "low"})
streamed_and_not = pytest.mark.parametrize("stream", [True, False])


@pytest.fixture
async def fake():
    async with FakeResponses() as fake:
        yield fake


@pytest.fixture
async def wire():
    transport = Transport()
    spec = ProviderSpec(name="p", wire="openai-responses", vendor=COMPATIBLE, endpoints=())
    yield ResponsesWire(spec, transport)
    await transport.aclose()


async def ask(wire, base_url, request, model="gpt-6"):
    answer, dropped, info = Answer(), set(), ModelInfo(model)

    async def write(parts):
        answer.add(parts)

    endpoint = Endpoint(base_url=base_url, api_key=KEY)
    await wire.send(wire.encode(request, info, dropped), request, info, endpoint, write, dropped)
    return answer, dropped


def with_results(request, answer):
    turn = answer.first.message()
    results = Message("tool", [ToolResult(call.id, [Text("Sunny")]) for call in turn.calls])
    return replace(request, messages=[*request.messages, turn, results])


def refusal(**error):
    return Raw({"error": {"message": "No.", **error}}, 400)


@streamed_and_not
async def test_encrypted_reasoning_goes_back_before_its_calls(wire, fake, stream):
    calls = [Call("get_weather", {"city": "Paris"}), Call("get_weather")]
    fake.script(Reply("One moment", calls, reasoning="Look it up"), Reply("It is sunny"))
    request = replace(THINKING, stream=stream)
    first, _ = await ask(wire, fake.base_url, request)
    second, _ = await ask(wire, fake.base_url, with_results(request, first))
    assert first.first.message().content[0].text == "Look it up"
    assert second.first.message().text == "It is sunny"
    assert [item["id"].partition("_")[0] for item in fake.last["input"][1:5]] == [
        "rs", "msg", "fc", "fc",
    ]  # fmt: skip


@streamed_and_not
async def test_stop_sequences_are_applied_here(wire, fake, stream):
    fake.script(Reply("one two three"))
    request = replace(QUESTION, stream=stream, params={"stop": ["o t"]})
    answer, dropped = await ask(wire, fake.base_url, request)
    assert (answer.first.message().text, dropped) == ("one tw", set())


@pytest.mark.parametrize(
    ("param", "extra"),
    [("reasoning.summary", "reasoning.summary"), ("include", "reasoning.encrypted_content")],
)
async def test_an_extra_that_is_refused_is_withdrawn_once(wire, fake, param, extra):
    fake.script(refusal(param=param), Reply("Hi"), refusal(param=param), refusal(param=param))
    answer, dropped = await ask(wire, fake.base_url, THINKING)
    assert (answer.first.message().text, dropped) == ("Hi", {extra})
    with pytest.raises(UpstreamError):
        await ask(wire, fake.base_url, THINKING)


async def test_reasoning_that_the_upstream_cannot_decrypt_is_left_out(wire, fake):
    fake.script(Reply("Hi", reasoning="Hm"), refusal(code="invalid_encrypted_content"), Reply("Ok"))
    first, _ = await ask(wire, fake.base_url, THINKING)
    _, dropped = await ask(wire, fake.base_url, with_results(THINKING, first))
    assert dropped == {"reasoning_history"}
    assert fake.last["input"][1:] == [{"type": "message", "role": "assistant", "content": "Hi"}]


async def test_nothing_is_sent_again_once_output_has_gone_out(wire, fake):
    text = sse({"type": "response.output_text.delta", "delta": "Hi"})
    fake.script(Raw(text + sse({"type": "error", "param": "include", "message": "No."})))
    with pytest.raises(UpstreamError):
        await ask(wire, fake.base_url, replace(THINKING, stream=True))
    assert len(fake.requests) == 1


async def test_embeddings_and_the_model_list_still_work(wire, fake):
    endpoint = Endpoint(base_url=fake.base_url)
    request = EmbeddingRequest(model="e", inputs=["a", "b"])
    assert len((await wire.embed(request, ModelInfo("e"), endpoint)).vectors) == 2
    assert await wire.list_models(endpoint) == ["listed-model"]


@streamed_and_not
async def test_a_tool_loop_completes_on_a_real_ollama(wire, real_ollama, stream):  # noqa: F811
    base_url, model = f"{real_ollama.url}/v1", real_ollama.model
    request = replace(QUESTION, stream=stream, params={"temperature": 0, "max_tokens": 60})
    first, _ = await ask(wire, base_url, request, model)
    [call] = first.first.message().calls
    assert (call.name, first.first.finish.reason) == ("get_weather", "tool_calls")
    assert "Paris" in call.arguments
    second, _ = await ask(wire, base_url, with_results(request, first), model)
    assert second.first.message().content
    assert second.usage.input_tokens > first.usage.input_tokens
