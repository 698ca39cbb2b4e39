import base64
import json

import pytest

from tests.support.clock import LIMIT, skipping
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import function, openai_env, user
from tests.support.openai_spec import assert_valid
from tests.support.upstream import KEY, Call, Raw, Reply, sse

both = pytest.mark.parametrize("stream", [False, True])
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}


@pytest.fixture
async def gateway(start, upstream):
    return await start(env=openai_env(upstream))


def chunks_of(response):
    return [
        json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")
    ]


@both
async def test_a_request_reaches_the_upstream_as_it_was_sent(gateway, upstream, stream):
    sent = {
        "model": "gpt-4o",
        "messages": [
            {"role": "developer", "content": "Be brief.", "name": "rules"},
            {"role": "user", "content": [{"type": "text", "text": "What is it?"}, IMAGE]},
        ],
        "tools": [function("look", where={"type": "string"})],
        "tool_choice": {"type": "function", "function": {"name": "look"}},
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "a", "schema": {"type": "object"}, "strict": True},
        },
        "temperature": 0.2,
        "max_tokens": 50,
        "stop": ["END"],
        "a_future_field": {"x": 1},
    }
    upstream.script(Reply("{}"))
    response = await gateway.post(stream=stream, **sent)
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    assert upstream.last == sent | streaming
    names = ("runner-source", "provider", "model", "dropped-params")
    assert [response.headers.get(f"x-agentpier-{name}") for name in names] == [
        *("env-openai", "openai", "gpt-4o", None)
    ]
    assert response.headers["x-agentpier-run-id"] == gateway.events[-1]["run_id"]


@both
async def test_several_choices(gateway, upstream, stream):
    upstream.script(Reply("one two", [Call("look")]))
    completion = await gateway.chat("gpt-4o", stream=stream, n=3, tools=[function("look")])
    assert [(c.index, c.message.content, c.finish_reason) for c in completion.choices] == [
        (index, "one two", "tool_calls") for index in range(3)
    ]


async def test_logprobs_and_refusals_come_through(gateway, upstream):
    score = {"token": "No", "logprob": -0.5, "bytes": [78, 111], "top_logprobs": []}
    choice = {"delta": {"refusal": "No"}, "logprobs": {"refusal": [score]}, "finish_reason": "stop"}
    whole = {
        "message": {"content": "No"},
        "logprobs": {"content": [score]},
        "finish_reason": "stop",
    }
    upstream.script(Raw(sse({"choices": [choice]})), Raw({"choices": [whole]}))
    refused = (await gateway.chat("gpt-4o", stream=True, logprobs=True)).choices[0]
    assert (refused.message.refusal, refused.logprobs.refusal[0].logprob) == ("No", -0.5)
    assert (await gateway.chat("gpt-4o", logprobs=True)).choices[0].logprobs.content[
        0
    ].token == "No"


@pytest.mark.parametrize("is_asked", [False, True])
async def test_usage_is_always_recorded_and_sent_last_only_when_asked(gateway, upstream, is_asked):
    upstream.script(Reply("Hi", cached_tokens=4))
    response = await gateway.post("gpt-4o", stream=True, stream_options={"include_usage": is_asked})
    chunks = chunks_of(response)
    assert response.text.endswith("data: [DONE]\n\n") and len({c["id"] for c in chunks}) == 1
    assert [bool(chunk.get("usage")) for chunk in chunks] == [False, False] + [True] * is_asked
    if is_asked:
        assert chunks[-1]["choices"] == []
        assert chunks[-1]["usage"]["prompt_tokens_details"]["cached_tokens"] == 4
    assert gateway.events_of("agent.message.complete")[0]["input_tokens"] == 10


async def test_output_fits_openais_spec(gateway, upstream):
    upstream.default = Reply("Some text", [Call("look", {"a": 1})], reasoning="Hm")
    assert_valid((await gateway.post("gpt-4o")).json(), "CreateChatCompletionResponse")
    streamed = await gateway.post("gpt-4o", stream=True, stream_options={"include_usage": True})
    for chunk in chunks_of(streamed):
        assert_valid(chunk, "CreateChatCompletionStreamResponse")
    assert_valid((await gateway.post("nothing")).json(), "ErrorResponse")
    assert_valid((await gateway.http.get("/v1/models")).json(), "ListModelsResponse")


async def test_line_separators_leave_escaped(gateway, upstream):
    upstream.script(Reply("a\u2028b\x85c😀"))
    response = await gateway.post("gpt-4o", stream=True)
    assert "a\\u2028b\\u0085c😀" in response.text


async def test_silence_is_filled_with_pings_and_a_later_error_is_a_frame(start, upstream):
    config = {"profiles": {"p": {"model": "gpt-4o", "turn_timeout": LIMIT}}}
    gateway = await start(config, openai_env(upstream) | {"AP_PING_INTERVAL": "0.1"})
    upstream.script(Reply(wait=30))
    begun = []

    async def note(response):
        begun.append(response)

    gateway.http.event_hooks["response"].append(note)
    response = await skipping(gateway.post("p", stream=True), once=lambda: begun)
    assert response.status_code == 200 and response.text.startswith(": ping\n\n")
    assert chunks_of(response)[-1]["error"]["code"] == "turn_timeout"


async def test_refused_parameters_are_dropped_and_named(start, upstream):
    gateway = await start({"profiles": {"p": {"model": "gpt-5"}}}, openai_env(upstream))
    upstream.script(Reply("ok"), Reply("ok"))
    response = await gateway.post("p", temperature=0.2, max_tokens=9)
    assert response.headers["x-agentpier-dropped-params"] == "temperature"
    assert upstream.last["max_completion_tokens"] == 9
    response = await gateway.post("gpt-4o", max_tokens=32_000)
    assert response.headers["x-agentpier-dropped-params"] == "max_tokens"
    assert upstream.last["max_tokens"] == 16_384


async def test_a_request_cannot_choose_an_address_a_key_or_a_command(gateway, upstream):
    async with FakeOpenAI() as other:
        upstream.script(Reply("ok"))
        fields = {"api_base": other.base_url, "api_key": "x", "mcp_servers": [{"command": "true"}]}
        response = await gateway.post("gpt-4o", **fields)
    assert response.headers["x-agentpier-dropped-params"] == "api_base, api_key, mcp_servers"
    assert not other.requests and upstream.last.keys().isdisjoint(fields)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages[0].role"),
        ({"messages": [{"content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        (
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "messages[0].content[0].text",
        ),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].tool_call_id"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"model": 3}, "model"),
        ({"tools": [{"type": "function"}]}, "tools[0].function"),
        ({"tool_choice": {"type": "function", "function": {"name": "x"}}}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        (
            {"model": "gpt-3.5-turbo", "messages": [{"role": "user", "content": [IMAGE]}]},
            "messages",
        ),
    ],
)
async def test_bad_input_names_its_field(gateway, fields, param):
    response = await gateway.post(**fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"a": "\xff"}', b'{"a": "\\ud83d"}', b'{"a":' + b"[" * 100_000]
)
async def test_an_unreadable_body_is_a_400(gateway, body):
    response = await gateway.http.post("/v1/chat/completions", content=body)
    assert (response.status_code, response.json()["error"]["type"]) == (
        400,
        "invalid_request_error",
    )


async def test_a_hostile_model_name_stays_inside_its_header(gateway, upstream):
    upstream.script(Reply("ok"))
    response = await gateway.post("openai/é\r\nx-evil: 1")
    assert response.headers["x-agentpier-model"] == "%C3%A9%0D%0Ax-evil: 1"


@pytest.mark.parametrize(
    ("auth", "header"),
    [
        ({"AP_GATEWAY_API_KEY": KEY}, f"Bearer {KEY}"),
        (
            {"AP_GATEWAY_BASIC_USER": "me", "AP_GATEWAY_BASIC_PASS": "p:é"},
            "Basic " + base64.b64encode("me:p:é".encode()).decode(),
        ),
    ],
)
async def test_a_gateway_gets_the_prefixed_id_and_its_own_credential(start, auth, header):
    async with FakeOpenAI(key=None) as fake:
        env = {"AP_GATEWAY_BASE_URL": fake.base_url, "AP_GATEWAY_MODEL_PREFIX": "auto", **auth}
        gateway = await start(env=env)
        fake.script(Reply("ok"))
        response = await gateway.post("gpt-4o")
        assert (fake.last["model"], fake.headers[0]["authorization"]) == ("openai/gpt-4o", header)
        assert response.headers["x-agentpier-runner-source"] == "gateway"


async def test_a_request_that_comes_back_is_refused_as_a_loop(start, upstream):
    first = await start({"providers": {"next": {"base_url": upstream.base_url}}})
    second = await start({"providers": {"next": {"base_url": f"{first.url}/v1"}}})
    first.write_config({"providers": {"next": {"base_url": f"{second.url}/v1"}}})
    await first.engine.rebuild()
    response = await first.post("next/next/next/m")
    assert (response.status_code, response.json()["error"]["code"]) == (400, "request_loop")


async def test_with_no_provider_the_answer_is_a_503_that_says_what_to_do(start):
    gateway = await start()
    response = await gateway.post()
    assert (response.status_code, response.json()["error"]["code"]) == (503, "no_providers")
    assert "OPENAI_API_KEY" in response.text
    assert (await gateway.http.get("/readyz")).json() == {"status": "no-providers"}
    assert (await gateway.http.get("/healthz")).status_code == 200


async def test_the_demo_says_what_it_is_and_calls_a_real_tool(start):
    gateway = await start(env={"AP_DEMO": "true"})
    response = await gateway.post()
    (end,) = gateway.events_of("agent.tool.end")
    text = response.json()["choices"][0]["message"]["content"]
    assert "not a model" in text and end["result"] in text
    assert response.headers["x-agentpier-runner-source"] == "mock-fallback"


@pytest.mark.parametrize("format", ["float", "base64", None])
async def test_embeddings_keep_their_order_in_either_format(gateway, upstream, format):
    options = {"encoding_format": format} if format else {}
    answer = await gateway.openai.embeddings.create(
        model="text-embedding-3-small", input=["a", "bcd"], **options
    )
    vectors = [item.embedding for item in answer.data]
    if format == "base64":
        vectors = [list(memoryview(base64.b64decode(vector)).cast("f")) for vector in vectors]
    assert (vectors, answer.usage.prompt_tokens) == ([[1, 0.5, -0.25], [3, 0.5, -0.25]], 7)
    assert upstream.last == {"model": "text-embedding-3-small", "input": ["a", "bcd"]}
    assert gateway.events_of("agent.message.complete")[0]["cost_usd"] == pytest.approx(7 * 2e-8)


async def test_the_openapi_document_has_real_schemas(gateway):
    spec = (await gateway.http.get("/openapi.json")).json()
    body = spec["paths"]["/v1/chat/completions"]["post"]["requestBody"]
    name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
    assert spec["components"]["schemas"][name]["required"] == ["messages"]
    assert {"/events", "/approvals/{id}", "/v1/responses", "/v1/messages"} <= spec["paths"].keys()


async def test_a_wrong_path_says_where_the_routes_are(gateway):
    response = await gateway.http.post("/chat/completions", json={"messages": user("Hi")})
    assert response.status_code == 404 and "ends in /v1" in response.json()["error"]["message"]
