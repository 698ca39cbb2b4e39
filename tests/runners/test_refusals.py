"""A full context, a limit that does not fit and an account in trouble, from provider to client."""

import json

import pytest

from tests.runners.test_failover import provider, spare, with_fallback
from tests.support.gateway import user
from tests.support.targets import ONE_PER_WIRE, TARGETS, fakes
from tests.support.upstream import KEY, Failure, Raw, Reply, sse

__all__ = ["fakes", "spare"]

FULL = "request (9000 tokens) exceeds the available context size (8192 tokens)"
WINDOW = 32768


def messages(gateway, model="p", prompt="Hi", **fields):
    body = {"model": model, "messages": user(prompt), "max_tokens": 32000, **fields}
    return gateway.http.post("/v1/messages", json=body)


def vllm(prompt_tokens, *, counts=True):
    def answer(body):
        asked = body.get("max_tokens", 0)
        if prompt_tokens + asked <= WINDOW:
            return Reply("Fits")
        seen = prompt_tokens if counts else f"at least {WINDOW - asked + 1}"
        return Failure(
            400,
            f"This model's maximum context length is {WINDOW} tokens. However, you requested "
            f"{asked} output tokens and your prompt contains {seen} input tokens.",
        )

    return answer


@pytest.mark.parametrize("name", ONE_PER_WIRE)
async def test_an_overflow_on_any_wire_is_worded_for_each_dialect(start, fakes, name):
    model, fake = TARGETS[name].model, await fakes.serve(TARGETS[name])
    gateway = await start({"providers": fakes.providers})
    fake.default = Failure(400, FULL)
    chat = (await gateway.post(model)).json()["error"]
    responses = await gateway.http.post("/v1/responses", json={"model": model, "input": "Hi"})
    claude = await messages(gateway, model, stream=True)
    assert chat["code"] == responses.json()["error"]["code"] == "context_length_exceeded"
    assert (claude.status_code, responses.status_code) == (400, 400)
    assert claude.json()["error"]["message"].startswith("prompt is too long: 9000 tokens > ")


@pytest.mark.parametrize(
    "frame",
    [
        sse({"error": {"message": FULL}}, "error"),
        sse({"object": "error", "message": FULL, "code": 400}),
        b'error: {"code":400,"message":"Full","type":"exceed_context_size_error",'
        b'"n_prompt_tokens":9000,"n_ctx":8192}\n\n',
    ],
)
async def test_an_overflow_inside_a_200_is_not_tried_again(start, upstream, spare, frame):
    gateway = await start(with_fallback(upstream, spare))
    upstream.script(Raw(frame))
    response = await messages(gateway, stream=True)
    assert (response.status_code, spare.requests) == (400, [])
    assert response.json()["error"]["message"] == "prompt is too long: 9000 tokens > 8192 maximum"


async def test_codex_gets_an_overflow_as_a_failed_response(start, upstream, spare):
    gateway = await start(with_fallback(upstream, spare))
    upstream.default = Failure(400, FULL)
    asked = {"url": "/v1/responses", "json": {"model": "p", "input": "Hi", "stream": True}}
    assert (await gateway.http.post(**asked)).status_code == 400
    response = await gateway.http.post(**asked, headers={"originator": "codex_exec"})
    last = json.loads(response.text.rpartition("data: ")[2])
    assert (response.status_code, last["type"]) == (200, "response.failed")
    assert last["response"]["error"]["code"] == "context_length_exceeded"


async def test_a_stream_that_has_begun_fails_with_the_code(start, upstream, spare):
    gateway = await start(with_fallback(upstream, spare))
    upstream.script(Raw(sse({"choices": [{"delta": {"content": "So"}}]}) + sse({"error": FULL})))
    body = {"model": "p", "input": "Hi", "stream": True}
    last = (await gateway.http.post("/v1/responses", json=body)).text.rpartition("data: ")[2]
    assert json.loads(last)["response"]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    "failure",
    [
        Failure(400, "Your credit balance is too low to access the API."),
        Failure(402, "Insufficient Balance"),
        Raw({"error": {"message": "No", "code": "insufficient_quota"}}, 429),
        Failure(400, "Incorrect API key provided: xa***yz."),
        Failure(401),
    ],
)
async def test_an_account_in_trouble_costs_one_call_an_endpoint(start, upstream, spare, failure):
    config = with_fallback(upstream, spare)
    config["providers"]["openai"] |= {"retries": 2, "endpoints": [{"api_key": KEY}] * 2}
    gateway = await start(config)
    upstream.default, spare.default = failure, Reply("Spare")
    for _ in range(2):
        assert (await gateway.chat("p")).choices[0].message.content == "Spare"
        assert len(upstream.requests) == 2
    assert (await gateway.post("gpt-4o")).status_code in (429, 502)
    upstream.default = Reply("Paid")
    assert (await gateway.post("gpt-4o")).status_code == 200


@pytest.mark.parametrize(
    ("tokens", "counts", "limits"),
    [
        (3000, True, [32000, 29768, 26504]),
        (3000, False, [32000, 26504, 26504]),
        (9000, False, [32000, 26504, None, 26504, None]),
    ],
)
async def test_a_limit_is_lowered_to_fit_and_the_window_kept(start, spare, tokens, counts, limits):
    gateway = await start({"providers": {"local": provider(spare)}})
    spare.default = vllm(tokens, counts=counts)
    for stream in (True, False):
        response = await messages(gateway, "local/m", "word" * 3000, stream=stream)
        assert "Fits" in response.text
        assert response.headers["x-agentpier-dropped-params"] == "max_tokens"
    assert [request.get("max_tokens") for request in spare.requests] == limits
    response = await messages(gateway, "local/m", max_tokens=500)
    assert spare.last["max_tokens"] == 500
    assert "x-agentpier-dropped-params" not in response.headers


async def test_a_prompt_that_leaves_no_room_is_an_overflow(start, spare):
    gateway = await start({"providers": {"local": provider(spare)}})
    spare.script(vllm(WINDOW - 10))
    said = (await messages(gateway, "local/m")).json()["error"]["message"]
    assert said == f"prompt is too long: {WINDOW - 10 + 32000} tokens > {WINDOW} maximum"


async def test_refusals_that_go_on_are_given_up_and_teach_nothing(start, spare):
    gateway = await start({"providers": {"local": provider(spare)}})
    said = "This model supports at most {} completion tokens"
    spare.default = lambda body: Failure(400, said.format(body["max_tokens"] - 1))
    assert [(await messages(gateway, "local/m")).status_code for _ in range(2)] == [400, 400]
    assert [request["max_tokens"] for request in spare.requests] == [32000, 31999, 31998] * 2


async def test_a_fallback_gets_the_limit_that_was_asked_for(start, upstream, spare):
    gateway = await start(with_fallback(upstream, spare))
    upstream.script(Failure(400, "It supports at most 100 completion tokens"), Failure(500))
    spare.script(Reply("Spare"))
    await messages(gateway, max_tokens=500)
    assert (upstream.last["max_tokens"], spare.last["max_tokens"]) == (100, 500)
