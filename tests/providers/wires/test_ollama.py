import json
import struct

import pytest

from agentpier.core.answer import Answer
from agentpier.core.errors import AgentpierError, InvalidRequest, Unsupported
from agentpier.core.messages import File, Image, Message, Reasoning, Text, ToolCall, ToolResult
from agentpier.core.models import ModelInfo
from agentpier.core.request import EmbeddingRequest, ForcedTool, JsonFormat, Request, Tool
from agentpier.formats.fitting import fit
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.transport import Transport
from agentpier.providers.vendors import VENDORS
from agentpier.providers.wires import ollama as wire_module
from tests.support.fake_ollama import FakeOllama
from tests.support.ollama import real_ollama  # noqa: F401
from tests.support.upstream import Call, Failure, Reply

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = Tool("get_weather", "The weather in a city.", CITY)
PNG = "data:image/png;base64,aGk="


class Client:
    def __init__(self, url, model):
        self.endpoint = Endpoint(base_url=url)
        spec = ProviderSpec(
            name="ollama", wire="ollama", vendor=VENDORS["ollama"], endpoints=(self.endpoint,)
        )
        self.wire = wire_module.OllamaWire(spec, Transport())
        self.model = ModelInfo(model)
        self.dropped = set()

    async def ask(self, *messages, **fields):
        messages = [Message("user", [Text(m)]) if isinstance(m, str) else m for m in messages]
        answer = Answer()

        async def write(parts):
            answer.add(parts)

        request = Request(messages=messages, **fields)
        info = await self.wire.inspect(self.model, self.endpoint)
        request = fit(request, info, "ollama", "ollama", self.dropped)
        body = self.wire.encode(request, info, self.dropped)
        await self.wire.send(body, request, info, self.endpoint, write, self.dropped)
        return answer

    async def embed(self, *inputs, **fields):
        request = EmbeddingRequest(model="", inputs=list(inputs), **fields)
        return await self.wire.embed(request, self.model, self.endpoint)


@pytest.fixture
async def fake():
    async with FakeOllama() as fake:
        fake.default = Reply("Fine.")
        yield fake


@pytest.fixture
async def client(fake):
    client = Client(fake.base_url, "qwen3:14b")
    yield client
    await client.wire.transport.aclose()


@pytest.fixture
async def real(real_ollama):  # noqa: F811
    client = Client(real_ollama.url, real_ollama.model)
    yield client
    await client.wire.transport.aclose()


def windows(fake):
    return [body["options"]["num_ctx"] for body in fake.requests]


def calls_of(answer):
    return [(call.name, json.loads(call.arguments)) for call in answer.first.message().calls]


async def failure(awaitable):
    with pytest.raises(AgentpierError) as error:
        await awaitable
    return error.value


@pytest.mark.parametrize("stream", [False, True])
async def test_text_reasoning_calls_and_usage_arrive(fake, client, stream):
    fake.script(Reply("Let me see.", [Call("get_weather", {"city": "Oslo"})], "A tool, then."))
    answer = await client.ask("Weather?", tools=[WEATHER], stream=stream)
    assert answer.first.message().content[:2] == [Reasoning("A tool, then."), Text("Let me see.")]
    assert calls_of(answer) == [("get_weather", {"city": "Oslo"})]
    assert (answer.first.finish.reason, answer.usage.total_tokens) == ("tool_calls", 15)
    assert fake.last["stream"] is stream


async def test_a_long_prompt_gets_a_window_that_holds_it(fake, client):
    await client.ask("word" * 10_000, options={"truncate": True})
    assert windows(fake) == [16384]
    assert (fake.last["truncate"], fake.last["shift"]) == (False, False)


async def test_the_window_does_not_shrink_until_it_has_been_unneeded_for_a_while(
    fake, client, monkeypatch
):
    for prompt in ("Hi", "word" * 10_000, "Hi"):
        await client.ask(prompt)
    monkeypatch.setattr(wire_module, "_KEEP_WINDOW_SECONDS", -1)
    for prompt in ("word" * 10_000, "Hi"):
        await client.ask(prompt)
    assert windows(fake) == [8192, 16384, 16384, 16384, 8192]


@pytest.mark.parametrize("stream", [False, True])
async def test_the_window_steps_up_when_the_estimate_was_too_low(fake, client, stream):
    fake.chars_per_token = 0.5
    for _ in range(2):
        assert (await client.ask("7" * 10_000, stream=stream)).first.message().text == "Fine."
    assert windows(fake) == [8192, 16384, 32768, 32768]


async def test_a_prompt_past_the_models_limit_is_a_400_that_leaves_the_window_small(fake, client):
    error = await failure(client.ask("word" * 50_000))
    assert (error.status, error.code) == (400, "context_length_exceeded")
    assert "40960" in error.message
    await client.ask("Hi")
    assert windows(fake) == [40960, 8192]


@pytest.mark.parametrize("options", [{"num_ctx": 2048}, {"options": {"num_ctx": 2048}}])
async def test_a_profiles_num_ctx_is_kept_to(fake, client, options):
    await client.ask("Hi", options=options)
    error = await failure(client.ask("word" * 3000, options=options))
    assert error.code == "context_length_exceeded" and "`num_ctx` of 2048" in error.message
    assert windows(fake) == [2048, 2048]


async def test_parameters_are_renamed_or_reported(fake, client):
    params = {"max_tokens": 9, "temperature": 0, "stop": ["x"], "logit_bias": {"1": 1}}
    await client.ask("Hi", params=params, options={"keep_alive": "1h", "min_p": 0.1})
    sampling = {"num_predict": 9, "temperature": 0, "stop": ["x"], "min_p": 0.1, "num_ctx": 8192}
    assert (fake.last["options"], fake.last["keep_alive"]) == (sampling, "1h")
    assert client.dropped == {"logit_bias"}


@pytest.mark.parametrize(
    ("capabilities", "template", "effort", "think", "dropped"),
    [
        (["thinking"], "{{ if $.Think }}<think>{{ end }}", "high", True, set()),
        (["thinking"], "{{ if $.Think }}<think>{{ end }}", "none", False, set()),
        (["thinking"], "{{ .Thinking }}<think>", "none", None, {"reasoning_effort"}),
        (["thinking"], "{{ .ThinkLevel }}", "xhigh", "high", set()),
        (["thinking"], "{%- if enable_thinking %}<think>{% endif %}", "none", False, set()),
        (["thinking"], "{% set e = reasoning_effort %}", "low", "low", set()),
        ([], "", "high", None, {"reasoning_effort"}),
    ],
)
async def test_reasoning_effort_follows_the_model(
    fake, client, capabilities, template, effort, think, dropped
):
    fake.capabilities, fake.template = capabilities, template
    await client.ask("Hi", params={"reasoning_effort": effort})
    assert (fake.last.get("think"), client.dropped) == (think, dropped)


async def test_history_has_string_content_object_arguments_and_bare_base64(fake, client):
    await client.ask(
        Message("developer", [Text("Be brief.")]),
        Message("user", [Text("What is"), Image(PNG), Text("this?")]),
        Message("assistant", [Reasoning("Look."), ToolCall("c1", "zoom", "")]),
        Message("tool", [ToolResult("c1", [Text("Zoomed."), Image(PNG)])]),
    )
    call = {"id": "c1", "function": {"name": "zoom", "arguments": {}}}
    assert fake.last["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "What is\nthis?", "images": ["aGk="]},
        {"role": "assistant", "content": "", "thinking": "Look.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "tool_name": "zoom", "content": "Zoomed."},
        {"role": "user", "content": "Attached to the tool result above:", "images": ["aGk="]},
    ]


async def test_a_remote_image_is_refused_and_not_fetched(fake, client):
    with pytest.raises(InvalidRequest, match="data URL"):
        await client.ask(Message("user", [Image(f"{fake.url}/api/chat")]))
    assert fake.requests == []


async def test_what_ollama_lacks_is_refused(client):
    with pytest.raises(Unsupported, match="files"):
        await client.ask(Message("user", [File(PNG)]))
    with pytest.raises(Unsupported, match="`n`"):
        await client.ask("Hi", params={"n": 2})


async def test_tool_choice_none_offers_no_tools(fake, client):
    await client.ask("Hi", tools=[WEATHER], tool_choice="none", response_format=JsonFormat())
    assert "tools" not in fake.last and fake.last["format"] == "json"


async def test_a_forced_tool_is_the_only_one_on_offer(fake, client):
    fake.script(Reply(calls=[Call("wait")]))
    answer = await client.ask("Hi", tools=[WEATHER, Tool("wait")], tool_choice=ForcedTool("wait"))
    assert calls_of(answer) == [("wait", {})]
    assert len(fake.last["tools"]) == len(fake.last["format"]["anyOf"]) == 1


async def test_the_model_is_inspected_once_and_the_config_has_the_last_word(fake, client):
    fake.capabilities = ["completion", "tools"]
    plain = await client.wire.inspect(client.model, client.endpoint)
    told = ModelInfo(client.model.name, {"supports_vision": True})
    assert (await client.wire.inspect(told, client.endpoint)).supports("vision") is True
    assert (plain.supports("vision"), plain.supports("function_calling")) == (False, True)
    assert plain.facts["max_input_tokens"] == 40960
    assert fake.shown == ["qwen3:14b"]


async def test_a_model_that_is_not_pulled_gives_the_command_and_works_once_it_is(fake, client):
    fake.models = []
    error = await failure(client.ask("Hi"))
    assert error.status == 404 and "`ollama pull qwen3:14b`" in error.message
    fake.models = ["qwen3:14b"]
    assert (await client.ask("Hi")).first.message().text == "Fine."


async def test_a_base_url_with_v1_is_explained(fake, client):
    client.endpoint = Endpoint(base_url=f"{fake.url}/v1")
    assert "has no `/v1`" in (await failure(client.ask("Hi"))).message


async def test_a_schema_that_ollama_cannot_follow_is_the_callers_mistake(fake, client):
    fake.script(Failure(500, "invalid JSON schema in format"))
    assert (await failure(client.ask("Hi", response_format=JsonFormat({})))).status == 400


async def test_embeddings_are_never_of_a_cut_text(fake, client):
    embeddings = await client.embed("ab", "x" * 40_000, dimensions=2)
    assert [struct.unpack("<2f", v) for v in embeddings.vectors] == [(2, 0.5), (40_000, 0.5)]
    assert (embeddings.input_tokens, windows(fake)) == (7, [8192, 16384])
    assert (await failure(client.embed("x" * 200_000))).code == "context_length_exceeded"


@pytest.mark.parametrize("item", [[1, 2], ""])
async def test_an_input_that_ollama_cannot_embed_is_a_400(client, item):
    assert (await failure(client.embed(item))).param == "input"


async def test_more_dimensions_than_the_model_has_is_a_400(client):
    assert (await failure(client.embed("ab", dimensions=4))).param == "dimensions"


async def test_options_that_came_from_variables_get_their_types(fake, client):
    options = {"num_ctx": "2048", "keep_alive": "-1", "options": {"min_p": "0.1"}}
    await client.ask("Hi", options=options | {"think": "false", "format": "json"})
    assert fake.last["options"] == {"num_ctx": 2048, "min_p": 0.1}
    assert [fake.last[name] for name in ("keep_alive", "think", "format")] == [-1, False, "json"]


async def test_a_real_ollama_is_not_blamed_for_a_bad_option(real):
    error = await failure(real.ask("Hi", options={"num_ctx": "8k"}))
    assert (error.status, error.retryable, "num_ctx" in error.message) == (400, False, True)


async def test_a_real_model_is_not_silenced_by_an_empty_stop_sequence(real):
    answer = await real.ask("Say hi.", params={"stop": [""], "max_tokens": 3})
    assert answer.first.message().text


async def test_a_real_ollama_takes_a_property_of_any_type(real):
    schema = {"type": "object", "properties": {"value": True}, "required": ["value"]}
    answer = await real.ask("Hi", response_format=JsonFormat(schema), params={"max_tokens": 3})
    assert answer.first.message().text.startswith("{")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_real_model_calls_a_tool_and_uses_the_result(real, stream):
    question = "What is the weather in Paris?"
    first = await real.ask(question, tools=[WEATHER], stream=stream)
    assert calls_of(first) == [("get_weather", {"city": "Paris"})]
    turn = first.first.message()
    result = Message("tool", [ToolResult(turn.calls[0].id, [Text("18 degrees and sunny")])])
    second = await real.ask(question, turn, result, tools=[WEATHER], stream=stream)
    assert "18" in second.first.message().text


async def test_a_real_model_is_made_to_call_the_required_tool(real):
    code = {"type": "string", "pattern": r"^\d+$", "enum": ["7"]}
    schema = {"properties": {"code": {"$ref": "#/$defs/Code"}}, "$defs": {"Code": code}}
    tool = Tool("final_result", parameters=schema | {"type": "object", "required": ["code"]})
    answer = await real.ask("Say hello.", tools=[tool], tool_choice="required", stream=True)
    assert calls_of(answer) == [("final_result", {"code": "7"})]
    assert answer.first.message().text == ""


async def test_a_real_model_follows_a_schema_and_can_still_call_a_tool(real):
    question, shape = "What is the weather in Paris?", JsonFormat(CITY)
    answer = await real.ask(question, response_format=shape)
    assert json.loads(answer.first.message().text).keys() == {"city"}
    answer = await real.ask(question, response_format=shape, tools=[WEATHER])
    assert calls_of(answer) == [("get_weather", {"city": "Paris"})]


async def test_a_real_ollama_cuts_nothing(real):
    for attempt in (real.ask("word " * 9000, stream=True), real.embed("word " * 9000)):
        error = await failure(attempt)
        assert error.code == "context_length_exceeded" and "8192" in error.message


async def test_a_real_ollama_lists_describes_and_embeds(real):
    assert real.model.name in await real.wire.list_models(real.endpoint)
    assert (await real.wire.inspect(real.model, real.endpoint)).supports("vision") is False
    assert [len(vector) for vector in (await real.embed("a", "b", dimensions=8)).vectors] == [
        32,
        32,
    ]
    real.model = ModelInfo("absent:1b")
    assert "`ollama pull absent:1b`" in (await failure(real.ask("Hi"))).message
