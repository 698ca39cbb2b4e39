"""What clients send and a strict local server refuses, on a real llama.cpp."""

import re

import httpx
import pytest

from tests.support.gateway import function, user
from tests.support.llama_cpp import WINDOW, llama_cpp  # noqa: F401

TOO_LONG = "word " * 2 * WINDOW


def say(role, text):
    return {"role": role, "content": text}


def past_call(arguments):
    call = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": arguments}}
    return [
        say("user", "apple"),
        {"role": "assistant", "tool_calls": [call]},
        say("tool", "pear") | {"tool_call_id": "c1"},
    ]


REFUSED = {
    "two system messages": [say("system", "apple"), say("system", "pear"), say("user", "Hi")],
    "a late system message": [say("system", "apple"), say("user", "Hi"), say("system", "pear")],
    "two user messages": [say("user", "apple"), say("user", "pear")],
    "two answers": [*user("Hi"), say("assistant", "apple"), say("assistant", "pear"), *user("So?")],
    "an answer first": [say("assistant", "apple"), say("user", "pear")],
    "the user after a result": [*past_call("{}"), say("user", "So?")],
    "broken arguments": past_call('{"key": "a"b"}'),
    "empty arguments": past_call(""),
}


@pytest.fixture
async def gateway(start, llama_cpp):  # noqa: F811
    profile = {"provider": "llama", "model": "smol"}
    return await start(
        {
            "providers": {"llama": {"base_url": llama_cpp}},
            "profiles": {"it": profile, "briefed": profile | {"system_prompt": "pear"}},
        }
    )


@pytest.fixture
async def server(llama_cpp):  # noqa: F811
    async with httpx.AsyncClient(base_url=llama_cpp, timeout=60) as client:
        yield client


async def last_prompt(server):
    """What the template made of the latest request."""
    [slot] = (await server.get(server.base_url.join("/slots"))).json()
    return slot["prompt"]


@pytest.mark.parametrize("case", REFUSED)
async def test_a_history_that_the_server_refuses_is_answered(gateway, server, case):
    body = {"messages": REFUSED[case], "tools": [function("look")], "max_tokens": 2}
    direct = await server.post("/chat/completions", json=body)
    assert re.search("Jinja Exception|Failed to parse tool call arguments", direct.text)
    response = await gateway.post("it", **body)
    assert response.status_code == 200, response.text
    assert re.search("apple.*pear", await last_prompt(server), re.DOTALL)


async def test_a_profile_and_its_client_both_have_a_system_prompt(gateway, server):
    messages = [say("system", "apple"), *user("Hi")]
    response = await gateway.post("briefed", messages=messages, max_tokens=2)
    assert response.status_code == 200, response.text
    assert re.match(r"<\|im_start\|>system\npear\s+apple<", await last_prompt(server))


async def test_claude_codes_late_system_message_and_large_limit_are_answered(gateway, server):
    body = {
        "model": "it",
        "system": "apple",
        "messages": [*user("Say hello."), say("system", "pear")],
        "max_tokens": 32_000,
        "stop_sequences": list("aeiou"),
    }
    response = await gateway.http.post("/v1/messages", json=body)
    assert response.status_code == 200, response.text
    assert re.search("apple.*pear", await last_prompt(server), re.DOTALL)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body", "wording"),
    [
        ("/v1/chat/completions", {"messages": user(TOO_LONG)}, '"context_length_exceeded"'),
        ("/v1/responses", {"input": TOO_LONG}, '"context_length_exceeded"'),
        (
            "/v1/messages",
            {"messages": user(TOO_LONG), "max_tokens": 32_000},
            rf"prompt is too long: 2\d\d\d tokens > {WINDOW} maximum",
        ),
    ],
    ids=["chat", "responses", "messages"],
)
async def test_an_overflow_is_worded_as_the_clients_own(gateway, path, body, wording, stream):
    response = await gateway.http.post(path, json={"model": "it", "stream": stream, **body})
    assert response.status_code == 400 and re.search(wording, response.text), response.text


@pytest.mark.parametrize("method", ["generateContent", "streamGenerateContent?alt=sse"])
async def test_an_overflow_is_worded_as_geminis(gateway, method):
    body = {"contents": [{"parts": [{"text": TOO_LONG}]}]}
    response = await gateway.http.post(f"/v1beta/models/it:{method}", json=body)
    wording = rf"input token count \(2\d\d\d\) exceeds the maximum .* \({WINDOW}\)"
    assert response.status_code == 400 and re.search(wording, response.text), response.text
