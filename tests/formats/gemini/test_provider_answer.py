import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentpier.core.errors import UpstreamAuthError, UpstreamError
from agentpier.core.messages import Message, Reasoning, Text, fields_of
from agentpier.core.parts import Usage
from agentpier.formats.gemini.contents import encode_contents
from agentpier.formats.gemini.provider_answer import GeminiDecoder
from tests.support.as_sent import as_sent
from tests.support.decoding import decode
from tests.support.garbage import damaged
from tests.support.outside import recording, recordings
from tests.support.upstream import sse

# The finish reason, and tokens in, out, cached and spent on thoughts.
RECORDED = {
    "cache_read.sse": ("stop", 4612, 3, 3765, 0),
    "cache_read_nonstream.json": ("stop", 3520, 44, 3512, 42),
    "max_tokens.sse": ("length", 15, 24, 0, 0),
    "max_tokens_empty_nonstream.json": ("length", 15, 2, 0, 2),
    "parallel_tool_calls.sse": ("tool_calls", 170, 26, 0, 0),
    "parallel_tool_calls_nonstream.json": ("tool_calls", 83, 220, 0, 190),
    "safety_block_nonstream.json": ("content_filter", 14, 0, 0, 0),
    "text.sse": ("stop", 13, 8, 0, 0),
    "text_after_tool_result.sse": ("stop", 257, 8, 0, 0),
    "text_trailing_signature.sse": ("stop", 323, 95, 0, 74),
    "thinking_signature.sse": ("stop", 34, 1256, 0, 787),
    "thinking_tool_call_json_array_stream.json": ("tool_calls", 32, 54, 0, 42),
    "thinking_usage.sse": ("stop", 13, 208, 0, 137),
    "tool_call.sse": ("tool_calls", 52, 5, 0, 0),
    "tool_call_signature_gemini25.sse": ("tool_calls", 103, 73, 0, 43),
    "tool_call_signature_gemini3.sse": ("tool_calls", 29, 212, 0, 202),
}
RECORDED_ERRORS = {
    "error_400_bad_key.json": (502, "upstream_auth_failed", None),
    "error_404_model.json": (404, "model_not_found", None),
    "error_429_retry_info.json": (429, "rate_limit_exceeded", 48),
}
CALL = {"functionCall": {"name": "look", "args": {"at": "sky"}}}


def chunk(*parts, finish=None, **fields):
    return {"candidates": [{"content": {"parts": parts}, "finishReason": finish, **fields}]}


def answer(*chunks):
    return decode(GeminiDecoder(), b"".join(map(sse, chunks)))


def sent_back(message):
    body = as_sent(encode_contents([Message("user", [Text("Hi")]), message]))
    return body["contents"][1]["parts"]


def test_no_recording_is_left_out():
    names = {name.removeprefix("google/") for name in recordings("google")}
    assert names - {"absent"} <= RECORDED.keys() | RECORDED_ERRORS.keys()


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.parametrize("seed", range(3))
def test_a_recorded_answer_is_read_in_full(name, seed):
    data, is_stream = recording(f"google/{name}"), name.endswith(".sse")
    found = decode(GeminiDecoder(), data, stream=is_stream, seed=seed)
    reason, tokens_in, tokens_out, cached, thoughts = RECORDED[name]
    assert found.first.finish.reason == reason
    tier = "standard" if b"serviceTier" in recording(f"google/{name}") else None
    counts = (tokens_in, tokens_out, cached)
    assert found.usage == Usage(*counts, reasoning_tokens=thoughts, service_tier=tier)

    chunks = (
        [json.loads(line[5:]) for line in data.splitlines() if line]
        if is_stream
        else json.loads(data)
    )
    candidates = [c["candidates"][0] for c in (chunks if type(chunks) is list else [chunks])]
    parts = [part for candidate in candidates for part in candidate["content"].get("parts", ())]
    message = found.first.message()
    for kind in (Text, Reasoning):
        expected = [
            p.get("text", "") for p in parts if p.get("thought", False) == (kind is Reasoning)
        ]
        assert "".join(b.text for b in message.content if type(b) is kind) == "".join(expected)
    calls = [{"name": call.name, "args": json.loads(call.arguments)} for call in message.calls]
    assert calls == [part["functionCall"] for part in parts if "functionCall" in part]
    signatures = [fields_of(b.native, "gemini").get("thoughtSignature") for b in message.content]
    assert [*filter(None, signatures)] == [
        p["thoughtSignature"] for p in parts if "thoughtSignature" in p
    ]


@pytest.mark.parametrize("name", RECORDED_ERRORS)
def test_a_recorded_error_is_understood(name):
    error = GeminiDecoder().failure(int(name.split("_")[1]), recording(f"google/{name}"))
    assert (error.status, error.code, error.retry_after) == RECORDED_ERRORS[name]


def test_details_tell_a_bad_key_and_how_long_to_wait():
    def failure(status, detail):
        body = [{"error": {"message": "No.", "details": [{"@type": "other"}, detail]}}]
        return GeminiDecoder().failure(status, json.dumps(body).encode())

    assert type(failure(400, {"reason": "API_KEY_INVALID"})) is UpstreamAuthError
    assert failure(429, {"retryDelay": "1.5s"}).retry_after == 1.5
    assert failure(400, {"reason": "OTHER"}).status == 400


@pytest.mark.parametrize(
    ("sent", "meant"),
    [("STOP", "tool_calls"), ("MAX_TOKENS", "length"), ("SAFETY", "content_filter")],
)
def test_only_a_normal_stop_after_a_call_is_tool_calls(sent, meant):
    assert (
        answer(chunk(CALL), {"candidates": [{"finishReason": sent}]}).first.finish.reason == meant
    )


def test_a_malformed_call_is_a_retryable_error_with_googles_reason():
    with pytest.raises(UpstreamError, match=r"MALFORMED_FUNCTION_CALL.*print") as raised:
        answer(chunk(finish="MALFORMED_FUNCTION_CALL", finishMessage="Bad call: print("))
    assert raised.value.retryable


def test_a_reason_that_google_adds_later_keeps_the_answer():
    first = answer(chunk({"text": "Hi"}, finish="NEW_REASON")).first
    assert (first.message().text, first.finish.reason) == ("Hi", "stop")
    assert fields_of(first.finish.native, "gemini") == {"finishReason": "NEW_REASON"}


def test_a_blocked_prompt_is_filtered():
    assert (
        answer({"promptFeedback": {"blockReason": "OTHER"}}).first.finish.reason == "content_filter"
    )


@pytest.mark.parametrize(
    ("last", "code"),
    [(chunk(CALL), "upstream_incomplete"), ({"error": {"code": 429}}, "rate_limit_exceeded")],
)
def test_a_stream_that_does_not_finish_is_an_error(last, code):
    with pytest.raises(UpstreamError) as raised:
        answer(chunk({"text": "Hi"}), last)
    assert raised.value.code == code


def test_thoughts_count_as_output():
    usage = {"promptTokenCount": 5, "candidatesTokenCount": 20, "thoughtsTokenCount": 80}
    found = answer(chunk(finish="STOP") | {"usageMetadata": usage}, {"usageMetadata": {}}).usage
    assert found == Usage(5, 100, reasoning_tokens=80)


@pytest.mark.parametrize(
    "pieces",
    [
        [{"text": "One ", "thoughtSignature": "s"}, {"text": "two"}],
        [{"text": "One "}, {"text": "two"}, {"text": "", "thoughtSignature": "s"}],
        [{"text": "One "}, {"text": "two"}, {"thoughtSignature": "s"}],
    ],
)
def test_a_text_stays_one_block_whichever_piece_is_signed(pieces):
    thought = chunk({"text": "Hm", "thought": True})
    message = answer(thought, *map(chunk, pieces), chunk(finish="STOP")).first.message()
    assert sent_back(message) == [{"text": "One two", "thoughtSignature": "s"}]


def test_every_signature_and_id_goes_back_on_its_own_part():
    parts = [
        {"text": "Hm", "thought": True, "thoughtSignature": "a"},
        {"text": "Looking", "thoughtSignature": "b"},
        {"executableCode": {"code": "1"}, "thoughtSignature": "c"},
        {"functionCall": {"id": "x", "name": "look", "args": {}}, "thoughtSignature": "d"},
        CALL,
    ]
    assert sent_back(answer(*map(chunk, parts), chunk(finish="STOP")).first.message()) == parts


def test_logprobs_take_openais_shape():
    token = {"token": "é", "logProbability": -0.5}
    result = {"chosenCandidates": [token], "topCandidates": [{"candidates": [token]}]}
    score = {"token": "é", "logprob": -0.5, "bytes": [195, 169]}
    found = answer(chunk({"text": "é"}, finish="STOP", logprobsResult=result)).first
    assert found.logprobs == [score | {"top_logprobs": [score]}]


SOUND = [
    {"candidates": [{"index": 0, "content": {"parts": [{"text": "Hm", "thought": True}]}}]},
    {"candidates": [{"content": {"parts": [CALL | {"thoughtSignature": "s"}]}}], "error": None},
    {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 1}},
]


@settings(max_examples=300)
@given(damaged(SOUND).map(lambda value: json.dumps(value).encode()) | st.binary())
def test_garbage_gives_an_upstream_error_or_a_finished_answer(data):
    assert isinstance(GeminiDecoder().failure(500, data), UpstreamError)
    with suppress(UpstreamError):
        found = decode(GeminiDecoder(), data, stream=False)
        assert all(choice.finish and choice.message() for choice in found.choices.values())
