"""What a client can rely on, whichever provider answers.

With AGENTPIER_LIVE=1 the real providers answer, where their keys are set. Scripts, and checks of
what was sent, then do nothing, so each prompt leads a real model to what its script says.
`AGENTPIER_LIVE_<NAME>_MODEL` and `AGENTPIER_LIVE_<NAME>_URL` replace a target's model and address.
"""

import base64
import json
import os
import struct
import zlib

import openai
import pytest
from pydantic import BaseModel

from agentpier.providers.vendors import VENDORS
from tests.support import kitchen
from tests.support.gateway import function, user
from tests.support.targets import TARGETS, fakes  # noqa: F401
from tests.support.upstream import Call, Reply

IS_LIVE = os.environ.get("AGENTPIER_LIVE") == "1"
# Read now, because the variables are gone by the time that a test runs.
VARIABLES = dict(os.environ) if IS_LIVE else {}
LITELLM_KEYS = {
    "azure": "AZURE_API_KEY",
    "bedrock": "AWS_BEARER_TOKEN_BEDROCK",
    "cohere": "COHERE_API_KEY",
}

REFUSES = {
    "image": {"groq", "cohere"},
    "pdf": {"ollama"},
    "schema": {"deepseek"},
}
DROPS = {
    "stop": {"openai", "xai"},
    "reasoning_effort": {"azure", "cohere"},
}
TOOLS = [function("weather", city={"type": "string"}), function("clock")]
BOTH_CITIES = "Get the weather in Oslo and in Rome, with two calls at once."
PUZZLE = "Which is the smallest prime above 200? Think it over, then give only the number."


def live_section(name, target):
    """The real provider's config. Ollama has no key, so it counts once it has an address."""
    vendor = VENDORS.get(target.provider)
    names = vendor.key_variables if vendor else [LITELLM_KEYS[name]]
    key = next(filter(None, map(VARIABLES.get, names)), None)
    url = VARIABLES.get(f"AGENTPIER_LIVE_{name.upper()}_URL")
    if names and not key:
        pytest.skip(f"{names[0]} is not set")
    if not url and name in ("ollama", "azure"):
        pytest.skip(f"AGENTPIER_LIVE_{name.upper()}_URL is not set")
    options = {"aws_region_name": VARIABLES.get("AWS_REGION", "us-east-1")}
    section = {"wire": target.section.get("wire"), "api_key": key, "base_url": url}
    return section | {"options": options if name == "bedrock" else None}


def holds(value, fragment):
    """Whether some object within `value` has all the fields of `fragment`."""
    if isinstance(value, dict) and all(value.get(k) == v for k, v in fragment.items()):
        return True
    inner = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    return any(holds(item, fragment) for item in inner)


class Model:
    def __init__(self, name, fake, gateway, stream):
        self.name = name
        self.api = TARGETS[name].api
        self.fake = fake
        self.gateway = gateway
        self.stream = stream

    def script(self, *steps):
        if self.fake:
            self.fake.script(*steps)

    def assert_sent(self, **fragments):
        """The last request holds the fragment under this target's name, or else under its API's."""
        if self.fake:
            fragment = fragments.get(self.name) or fragments[self.api]
            assert holds(self.fake.last, fragment), self.fake.last

    async def ask(self, prompt, profile="plain", **fields):
        return await self.gateway.chat(profile, prompt, stream=self.stream, **fields)

    async def say(self, prompt, **fields):
        return (await self.ask(prompt, **fields)).choices[0].message.content

    async def refuses(self, feature, prompt, **fields):
        """True, once the refusal has been seen, if this model lacks the feature."""
        if self.name not in REFUSES[feature]:
            return False
        with pytest.raises(openai.BadRequestError) as raised:
            await self.ask(prompt, **fields)
        assert raised.value.code == "unsupported_feature"
        return True

    async def drops(self, name, value):
        """True, once the report has been seen, if this model does not take the parameter."""
        if self.name not in DROPS[name]:
            return False
        self.script(Reply("Hello."))
        response = await self.gateway.post("plain", stream=self.stream, **{name: value})
        assert (response.status_code, response.headers["x-agentpier-dropped-params"]) == (200, name)
        return True


# For each API, a profile's `params` and how they arrive.
OPTIONS = {
    "chat": ({"prompt_cache_key": "a"}, {"prompt_cache_key": "a"}),
    "responses": ({"truncation": "auto"}, {"truncation": "auto"}),
    "messages": ({"service_tier": "auto"}, {"service_tier": "auto"}),
    "gemini": (
        {"media_resolution": "MEDIA_RESOLUTION_LOW"},
        {"mediaResolution": "MEDIA_RESOLUTION_LOW"},
    ),
    "ollama": ({"num_ctx": 2048}, {"num_ctx": 2048}),
    "converse": ({"requestMetadata": {"team": "a"}}, {"requestMetadata": {"team": "a"}}),
    "cohere": ({"safety_mode": "STRICT"}, {"safety_mode": "STRICT"}),
    "mistral": ({"random_seed": 7}, {"random_seed": 7}),
    "groq": ({"include_reasoning": False}, {"include_reasoning": False}),
    "deepseek": ({"thinking": {"type": "disabled"}}, {"thinking": {"type": "disabled"}}),
}


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=TARGETS)
def name(request):
    return request.param


@pytest.fixture
async def model(name, stream, start, fakes):  # noqa: F811
    target = TARGETS[name]
    fake = None if IS_LIVE else await fakes.serve(target)
    providers = {target.provider: live_section(name, target)} if IS_LIVE else fakes.providers
    other = VARIABLES.get(f"AGENTPIER_LIVE_{name.upper()}_MODEL")
    plain = {"model": f"{target.provider}/{other}" if other else target.model}
    profiles = {
        "plain": plain,
        "adder": plain | {"tools": ["kit.add"]},
        "optioned": plain | {"params": OPTIONS.get(name, OPTIONS[target.api])[0]},
    }
    config = {"providers": providers, "python_tools": ["kit.py"], "profiles": profiles}
    return Model(name, fake, await start(config, files={"kit.py": kitchen.TOOLS}), stream)


def effort_for(model):
    return "high" if model.name == "mistral" else "low"


def calls_of(completion):
    calls = completion.choices[0].message.tool_calls or ()
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


async def test_text_with_its_usage_and_cost(model):
    model.script(Reply("Hello 日本 🙂", input_tokens=1200, output_tokens=34))
    completion = await model.ask("Repeat exactly: Hello 日本 🙂")
    (choice,), usage = completion.choices, completion.usage
    assert "Hello 日本 🙂" in choice.message.content
    assert choice.finish_reason == "stop"
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens > 0
    assert IS_LIVE or (usage.prompt_tokens, usage.completion_tokens) == (1200, 34)
    assert IS_LIVE or "agentpier" in model.fake.headers[0]["via"]
    (end,) = model.gateway.events_of("agent.llm.end")
    assert (end["input_tokens"], end["cost_usd"] > 0) == (
        usage.prompt_tokens,
        model.api != "ollama",
    )

    model.script(Reply("Once upon", finish="length"))
    cut = await model.gateway.post("plain", "Tell a long tale.", stream=model.stream, max_tokens=16)
    assert '"finish_reason":"length"' in cut.text


async def test_parallel_calls_and_their_reasoning_survive_a_stock_client(model):
    calls = [Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Rome"})]
    model.script(Reply(calls=calls, reasoning="Two places."), Reply("It is 17 in both."))
    asked = {"tools": TOOLS, "reasoning_effort": effort_for(model)}
    first = await model.ask(BOTH_CITIES, **asked)
    assert first.choices[0].finish_reason == "tool_calls"
    assert calls_of(first) == [(call.name, call.arguments) for call in calls]
    history = [*user(BOTH_CITIES), *kitchen.answer_calls(first, "17 degrees")]
    assert "17" in await model.say("", messages=history, **asked)
    if model.fake and model.name not in ("openai", "groq", "xai", "azure", "cohere"):
        # Gemini takes back only its signature. For the rest, the fake has checked theirs.
        kept = next(iter(model.fake.signed)) if model.api == "gemini" else "Two places."
        assert kept in json.dumps(model.fake.last)


async def test_a_server_tool_runs_between_two_turns(model):
    add = Call("add", {"a": 1700, "b": 2543})
    model.script(Reply(calls=[add], reasoning="A sum."), Reply("4243"))
    prompt = "Add 1700 and 2543 with the tool. Give the result as bare digits."
    assert "4243" in await model.say(prompt, profile="adder", reasoning_effort=effort_for(model))
    assert kitchen.started(model.gateway) == [(add.name, add.arguments)]
    assert IS_LIVE or "4243" in json.dumps(model.fake.last)


async def test_tool_choice(model):
    model.script(Reply("I cannot say."))
    assert not calls_of(await model.ask(BOTH_CITIES, tools=TOOLS, tool_choice="none"))
    if model.fake and holds(model.fake.last, {"name": "weather"}):
        model.assert_sent(
            chat={"tool_choice": "none"},
            responses={"tool_choice": "none"},
            messages={"tool_choice": {"type": "none"}},
            gemini={"mode": "NONE"},
            cohere={"tool_choice": "NONE"},
        )

    clock = {"type": "function", "function": {"name": "clock"}}
    model.script(Reply(calls=[Call("clock")]), Reply(calls=[Call("clock")]))
    assert calls_of(await model.ask("Hello.", tools=TOOLS, tool_choice="required"))
    model.assert_sent(
        chat={"tool_choice": "required"},
        responses={"tool_choice": "required"},
        messages={"tool_choice": {"type": "any"}},
        gemini={"mode": "ANY"},
        ollama={"name": {"const": "weather"}},
        converse={"toolChoice": {"any": {}}},
        cohere={"tool_choice": "REQUIRED"},
    )
    assert calls_of(await model.ask("Hello.", tools=TOOLS, tool_choice=clock)) == [("clock", {})]
    model.assert_sent(
        chat={"tool_choice": clock},
        responses={"tool_choice": {"type": "function", "name": "clock"}},
        messages={"tool_choice": {"type": "tool", "name": "clock"}},
        gemini={"mode": "ANY", "allowedFunctionNames": ["clock"]},
        ollama={"name": {"const": "clock"}},
        converse={"toolChoice": {"tool": {"name": "clock"}}},
        cohere={"tool_choice": "REQUIRED", "tools": TOOLS[1:]},
    )


def red_png(side=64):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\xff\0\0" * side) * side)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")


def pdf_saying(word):
    text = f"BT /F 24 Tf 20 40 Td ({word}) Tj ET"
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]/Contents 4 0 R/Resources{font}>>",
        f"<</Length {len(text)}>>\nstream\n{text}\nendstream",
    ]
    body, index = "%PDF-1.4\n", "xref\n0 5\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        index += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    return f"{body}{index}trailer\n<</Size 5/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n".encode()


async def test_an_image(model):
    data = base64.b64encode(red_png()).decode()
    url = f"data:image/png;base64,{data}"
    prompt = [
        {"type": "text", "text": "Which colour is this? One word."},
        {"type": "image_url", "image_url": {"url": url}},
    ]
    if await model.refuses("image", prompt):
        return
    model.script(Reply("Red"))
    assert "red" in (await model.say(prompt)).lower()
    model.assert_sent(
        chat={"image_url": {"url": url}},
        responses={"type": "input_image", "image_url": url},
        messages={"type": "base64", "media_type": "image/png", "data": data},
        gemini={"inlineData": {"mimeType": "image/png", "data": data}},
        ollama={"images": [data]},
        converse={"format": "png", "source": {"bytes": data}},
    )


# The others get the file in OpenAI's shape, and are not known to take it.
@pytest.mark.parametrize(
    "name", [name for name in TARGETS if name not in ("groq", "xai", "deepseek", "cohere")]
)
async def test_a_pdf(model):
    data = base64.b64encode(pdf_saying("pelican")).decode()
    url = f"data:application/pdf;base64,{data}"
    prompt = [
        {"type": "text", "text": "Which word is in this file?"},
        {"type": "file", "file": {"filename": "word.pdf", "file_data": url}},
    ]
    if await model.refuses("pdf", prompt):
        return
    model.script(Reply("pelican"))
    assert "pelican" in (await model.say(prompt)).lower()
    model.assert_sent(
        chat={"file": {"filename": "word.pdf", "file_data": url}},
        mistral={"type": "document_url", "document_url": url},
        responses={"type": "input_file", "file_data": url},
        messages={"type": "base64", "media_type": "application/pdf", "data": data},
        gemini={"inlineData": {"mimeType": "application/pdf", "data": data}},
        converse={"format": "pdf", "source": {"bytes": data}},
    )


class Capital(BaseModel):
    city: str


async def test_a_json_schema(model):
    schema = Capital.model_json_schema() | {"additionalProperties": False}
    named = {"name": "capital", "schema": schema, "strict": True}
    asked = {"response_format": {"type": "json_schema", "json_schema": named}}
    if await model.refuses("schema", "Norway's capital?", **asked):
        return
    model.script(Reply('{"city": "Oslo"}'))
    assert Capital.model_validate_json(await model.say("Norway's capital?", **asked)).city == "Oslo"
    model.assert_sent(
        chat={"json_schema": named},
        responses={"format": {"type": "json_schema", **named}},
        messages={"format": {"type": "json_schema", "schema": schema}},
        gemini={"responseMimeType": "application/json", "responseJsonSchema": schema},
        ollama={"required": ["city"]},
        converse={"type": "json_schema"},
        cohere={"required": ["city"]},
    )


async def test_stop_sequences(model):
    if await model.drops("stop", ["four"]):
        return
    # Responses has no such parameter, so there the gateway does the cutting.
    model.script(Reply("one two three four five" if model.api == "responses" else "one two three "))
    text = await model.say("Repeat exactly: one two three four five", stop=["four"])
    assert text.strip().endswith("three")
    model.assert_sent(
        chat={"stop": ["four"]},
        responses={"stop": None},
        messages={"stop_sequences": ["four"]},
        gemini={"stopSequences": ["four"]},
        ollama={"stop": ["four"]},
        converse={"stopSequences": ["four"]},
        cohere={"stop_sequences": ["four"]},
    )


async def test_reasoning_is_asked_for_and_shown(model):
    if await model.drops("reasoning_effort", "high"):
        return
    model.script(Reply("211", reasoning="Not 209."))
    message = (await model.ask(PUZZLE, reasoning_effort="high")).choices[0].message
    assert "211" in message.content
    reasoning = getattr(message, "reasoning_content", "")
    # Whether a real model thinks, and whether it shows that, is up to the model.
    assert IS_LIVE or reasoning == "Not 209."
    assert "".join(e["delta"] for e in model.gateway.events_of("agent.reasoning")) == reasoning
    model.assert_sent(
        chat={"reasoning_effort": "high"},
        responses={"reasoning": {"effort": "high", "summary": "auto"}},
        messages={"output_config": {"effort": "high"}},
        gemini={"thinkingLevel": "high", "includeThoughts": True},
        ollama={"think": True},
        converse={"type": "enabled"},
    )


async def test_a_profiles_provider_options(model):
    model.script(Reply("Hello."))
    assert await model.say("Say hello.", profile="optioned")
    model.assert_sent(**{name: sent for name, (_, sent) in OPTIONS.items()})
