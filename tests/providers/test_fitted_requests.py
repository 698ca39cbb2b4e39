"""What real clients send, through a gateway, to servers that are strict about it."""

from base64 import b64encode

import pytest

from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import function, user
from tests.support.targets import ONE_PER_WIRE, TARGETS
from tests.support.targets import fakes as fakes
from tests.support.upstream import KEY, Call, Failure, Reply

CHAT = "/v1/chat/completions"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
ANSWER = {"role": "assistant", "content": "Yes."}
TOOLS = """
from agentpier import tool

@tool
def clock(key: str) -> str:
    "The time."
    return "Noon"
"""
CLOCK = {"tools": [function("clock"), function("other")]}
FORCED = CLOCK | {"tool_choice": {"type": "function", "function": {"name": "clock"}}}


def dropped(response):
    assert response.status_code == 200, response.text
    return set(filter(None, response.headers.get("x-agentpier-dropped-params", "").split(", ")))


@pytest.fixture
async def local(start):
    async with FakeOpenAI("local") as fake:
        fake.default = Reply("Fine.")
        profile = {"provider": "lab", "model": "qwen", "system_prompt": "Be kind."}
        providers = {"lab": {"base_url": fake.base_url, "api_key": KEY}}
        profiles = {
            "kind": profile,
            "agent": {"provider": "lab", "model": "qwen", "tools": ["clock"]},
        }
        config = {"providers": providers, "profiles": profiles, "python_tools": "tools.py"}
        yield await start(config, files={"tools.py": TOOLS}), fake


@pytest.fixture
def ask(start, fakes):
    """Post to one of `TARGETS`. Gives the body that its fake received, and what was reported."""

    async def ask(name, path=CHAT, **body):
        fake = await fakes.serve(TARGETS[name])
        fake.default = Reply("{}")
        gateway = await start({"providers": fakes.providers})
        body = {"model": TARGETS[name].model, "messages": user("Hi")} | body
        lost = dropped(await gateway.http.post(path, json=body))
        return fake.last, lost

    return ask


async def test_claude_codes_request_suits_a_local_server(local):
    gateway, fake = local
    system = [
        {"type": "text", "text": "x-anthropic-billing-header: v=2; cch=0a1b2;"},
        {"type": "text", "text": "Write code.", "cache_control": {"type": "ephemeral"}},
    ]
    messages = [*user("Hi"), {"role": "system", "content": "It is May."}]
    body = {"model": "kind", "max_tokens": 9, "system": system, "messages": messages}
    response = await gateway.http.post("/v1/messages", json=body)
    assert dropped(response) == {"cache_control", "x-anthropic-billing-header"}
    assert [message["content"] for message in fake.last["messages"]] == [
        "Be kind.\n\nWrite code.",
        "Hi\n\n<system-reminder>\nIt is May.\n</system-reminder>",
    ]


async def test_a_server_that_turns_out_not_to_see_gets_a_note_for_an_old_image(local):
    gateway, fake = local
    response = await gateway.post("lab/qwen", messages=[*user([IMAGE]), ANSWER, *user("And?")])
    assert dropped(response) == {"messages.image"}
    assert "cannot view" in fake.last["messages"][0]["content"]
    assert len(fake.requests) == 2
    refused = await gateway.post("lab/qwen", [IMAGE])
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "unsupported_feature")


async def test_a_template_behind_a_hosted_models_name_is_found_out(local):
    gateway, fake = local
    assert not dropped(await gateway.post("lab/gpt-4o", messages=[*user("One"), *user("Two")]))
    assert [len(body["messages"]) for body in fake.requests] == [2, 1]


async def test_our_own_loop_goes_on_after_broken_arguments(local):
    gateway, fake = local
    fake.script(Reply(calls=[Call("clock", '{"key": "a"b"}')]))
    assert (await gateway.chat("agent")).choices[0].message.content == "Fine."
    assert len(fake.requests) == 2
    assert "invalid_arguments" in str(fake.last["messages"][1]["tool_calls"])


async def test_openais_chat_gets_the_fields_that_it_shares_with_responses(ask):
    fields = {"service_tier": "flex", "prompt_cache_key": "k", "store": False}
    body, lost = await ask("openai", "/v1/responses", input="Hi", messages=None, **fields)
    assert fields.items() <= body.items()
    assert "messages" in body and not lost


async def test_a_harmless_field_that_a_server_refuses_is_taken_back(local):
    gateway, fake = local
    refusal = Failure(400, "Extra inputs are not permitted, field: 'prompt_cache_key'")
    fake.script(refusal)
    assert dropped(await gateway.post("lab/qwen", prompt_cache_key="k")) == {"prompt_cache_key"}
    assert ["prompt_cache_key" in body for body in fake.requests] == [True, False]
    fake.script(refusal)
    assert (await gateway.post("lab/qwen")).status_code == 400
    assert len(fake.requests) == 3


async def test_a_local_server_gets_reasoning_in_both_fields_and_a_forced_tool_alone(local):
    gateway, fake = local
    fake.script(Reply(calls=[Call("clock")], reasoning="Now"))
    messages = [*user("Hi"), ANSWER | {"reasoning": "Hm"}, *user("Time?")]
    answer = (await gateway.post("lab/qwen", messages=messages, **FORCED)).json()
    assert fake.last["messages"][1] == ANSWER | {"reasoning": "Hm", "reasoning_content": "Hm"}
    assert (fake.last["tools"], fake.last["tool_choice"]) == ([function("clock")], "required")
    assert answer["choices"][0]["message"]["reasoning"] == "Now"


@pytest.mark.parametrize("name", [name for name in ONE_PER_WIRE if name != "anthropic"])
async def test_a_block_that_only_claude_knows_never_ends_a_session(ask, name):
    call = {"type": "tool_use", "id": "a", "name": "find", "input": {}}
    found = [{"type": "tool_reference", "tool_name": "mcp__notes__find"}]
    messages = [
        *user("Hi"),
        {"role": "assistant", "content": [{"type": "compaction", "content": "So far"}, call]},
        *user([{"type": "tool_result", "tool_use_id": "a", "content": found}, {"type": "novel"}]),
    ]
    tools = [{"name": "find", "input_schema": {"type": "object"}}]
    body, lost = await ask(name, "/v1/messages", messages=messages, tools=tools, max_tokens=99)
    assert {"messages.novel", "messages.compaction"} <= lost
    assert all(words in str(body) for words in ("mcp__notes__find", "So far", "`novel`"))


@pytest.mark.parametrize("name", ["anthropic", "google", "ollama", "openai", "groq"])
async def test_bare_base64_is_data_and_any_model_reads_a_text_file(ask, name):
    data = b64encode(b"Dear diary").decode()
    file = {"type": "file", "file": {"file_data": data, "filename": "a.txt"}}
    body, _ = await ask(name, messages=user([file]))
    assert ("Dear diary" if name != "google" else f"'data': '{data}'") in str(body)


@pytest.mark.parametrize(
    ("name", "asked", "given"),
    [
        ("groq", "none", "low"),
        ("groq", "max", "high"),
        ("xai", "minimal", "low"),
        ("xai", "none", "none"),
        ("mistral", "low", "high"),
        ("openai", "minimal", "low"),
    ],
)
async def test_an_effort_becomes_the_nearest_that_the_model_has(ask, name, asked, given):
    body, lost = await ask(name, reasoning_effort=asked)
    assert (body["reasoning_effort"], "reasoning_effort" in lost) == (given, asked != given)


@pytest.mark.parametrize("name", ["groq", "mistral"])
async def test_a_strict_vendor_gets_none_of_openais_own_fields(ask, name):
    fields = {"prompt_cache_key": "k", "store": False, "service_tier": "default", "novel": 1}
    body, lost = await ask(name, **fields)
    # Mistral caches nothing without that key.
    kept = {"prompt_cache_key"} if name == "mistral" else set()
    assert (body.keys() & fields.keys(), lost) == (kept, fields.keys() - kept)


async def test_openai_gets_its_cache_breakpoint_and_no_n_of_one(ask):
    parts = [{"type": "text", "text": "Hi", "prompt_cache_breakpoint": {"mode": "explicit"}}]
    body, lost = await ask("openai", messages=user(parts), n=1)
    assert (body["messages"], lost) == (user(parts), set())
    assert (await ask("groq", messages=user(parts)))[1] == {"prompt_cache_breakpoint"}


async def test_deepseek_does_not_think_when_it_is_forced_to_call(ask):
    assert (await ask("deepseek", **FORCED))[1] == {"thinking"}
    assert "thinking" not in (await ask("deepseek", **CLOCK))[0]


async def test_an_agents_schema_reaches_deepseek_in_words(ask):
    config = {"format": {"type": "json_schema", "schema": {"type": "object", "title": "Topic"}}}
    body, lost = await ask("deepseek", "/v1/messages", max_tokens=9, output_config=config)
    assert (body["response_format"], lost) == ({"type": "json_object"}, {"response_format"})
    assert "Topic" in body["messages"][0]["content"]


async def test_mistral_embeds_in_batches_with_its_own_field(start, fakes):
    fake = await fakes.serve(TARGETS["mistral"])
    gateway = await start({"providers": fakes.providers})
    texts = ["x" * size for size in range(1, 601)]
    answer = await gateway.openai.embeddings.create(
        model="mistral/codestral-embed", input=texts, dimensions=3, user="jo"
    )
    assert [item.embedding[0] for item in answer.data] == list(range(1, 601))
    assert [body["output_dimension"] for body in fake.requests] == [3, 3, 3]
    assert answer.usage.prompt_tokens == 21


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("own", "said", "shown"),
    [
        ({}, "The sky is blue", " blue"),
        ({}, "The sky it is", "The sky it is"),
        ({}, "The", "The"),
        ({"prefix": True}, "The sky is blue", "The sky is blue"),
    ],
)
async def test_mistrals_echo_of_a_prefill_is_taken_out(start, fakes, stream, own, said, shown):
    (await fakes.serve(TARGETS["mistral"])).script(Reply(said))
    gateway = await start({"providers": fakes.providers})
    messages = [*user("Hi"), {"role": "assistant", "content": "The sky is", **own}]
    answer = await gateway.openai.chat.completions.create(
        model=TARGETS["mistral"].model, messages=messages, stream=stream
    )
    if stream:
        assert "".join([chunk.choices[0].delta.content or "" async for chunk in answer]) == shown
    else:
        assert answer.choices[0].message.content == shown


@pytest.mark.parametrize(
    ("name", "model", "lost"),
    [
        ("openai", "text-embedding-3-small", set()),
        ("mistral", "mistral-embed", {"user", "novel"}),
        ("google", "gemini-embedding-001", {"user", "novel"}),
    ],
)
async def test_embeddings_report_what_they_leave_out(start, fakes, name, model, lost):
    await fakes.serve(TARGETS[name])
    gateway = await start({"providers": fakes.providers})
    body = {"model": f"{name}/{model}", "input": "Hi", "user": "jo", "novel": 1, "api_key": "k"}
    assert dropped(await gateway.http.post("/v1/embeddings", json=body)) == lost | {"api_key"}


async def test_an_image_in_bare_base64_is_sent_as_data(ask):
    image = {"type": "image_url", "image_url": {"url": "iVBORw0KGgoA"}}
    body, _ = await ask("anthropic", messages=user([image]))
    source = {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgoA"}
    assert body["messages"][0]["content"][0]["source"] == source


async def test_a_limit_of_no_tokens_is_one_where_zero_is_not_taken(ask):
    body, lost = await ask("groq", "/v1/messages", max_tokens=0)
    assert (body["max_tokens"], lost) == (1, {"max_tokens"})
