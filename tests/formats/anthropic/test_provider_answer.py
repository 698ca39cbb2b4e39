import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Opaque, Reasoning, Text
from agentpier.core.parts import CallStart
from agentpier.formats.anthropic.provider_answer import AnthropicDecoder
from tests.support.anthropic_frames import block, call, stream, text
from tests.support.decoding import decode, decode_parts
from tests.support.fake_anthropic import event
from tests.support.outside import recording, recordings

# Finish reason, input and output tokens, and the kind and length of each block.
RECORDED = {
    "cache_read.sse": ("stop", 4515, 6, [("Text", 17)]),
    "cache_write.sse": ("stop", 4515, 6, [("Text", 17)]),
    "max_tokens.sse": ("length", 31, 8, [("Text", 25)]),
    "parallel_tool_calls.sse": ("tool_calls", 542, 62, [("ToolCall", 2)] * 2),
    "parallel_tool_calls_with_args.sse": (
        "tool_calls", 700, 70, [("Text", 46), ("ToolCall", 2), ("ToolCall", 2)],
    ),
    "stop_sequence.sse": ("stop", 16, 28, [("Text", 102)]),
    "structured_output.sse": ("stop", 230, 94, [("Text", 371)]),
    "text.sse": ("stop", 17, 10, [("Text", 17)]),
    "text_after_tool_result.sse": ("stop", 678, 82, [("Text", 299)]),
    "text_then_tool_call.sse": ("tool_calls", 849, 47, [("Text", 35), ("ToolCall", 86)]),
    "thinking_long.sse": ("stop", 43, 282, [("Reasoning", 202), ("Text", 1021)]),
    "thinking_redacted.sse": ("stop", 92, 189, [("Reasoning", 0), ("Reasoning", 0), ("Text", 359)]),
    "thinking_signature.sse": ("stop", 46, 133, [("Reasoning", 289), ("Text", 89)]),
    "thinking_then_tool_call.sse": ("tool_calls", 598, 92, [("Reasoning", 180), ("ToolCall", 2)]),
    "tool_call.sse": ("tool_calls", 633, 75, [("ToolCall", 47)]),
    "tool_call_no_args.sse": ("tool_calls", 579, 41, [("ToolCall", 2)]),
}  # fmt: skip
ERRORS = {
    "error_400_prompt_too_long.json": (400, 400, "context_length_exceeded", "prompt is too long"),
    "error_401.json": (401, 502, "upstream_auth_failed", "invalid x-api-key"),
    "error_404_model.json": (404, 404, "model_not_found", "claude-sonet-4-5"),
}
WHOLE = "parallel_tool_calls_nonstream.json"


def replay(name, seed=0):
    return decode(AnthropicDecoder(), recording(f"anthropic/{name}"), seed=seed)


def content(data):
    return decode(AnthropicDecoder(), data).first.message().content


def test_every_recording_has_an_expectation():
    recording("anthropic/text.sse")
    assert {name.split("/")[1] for name in recordings("anthropic")} == {*RECORDED, *ERRORS, WHOLE}


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_streams_decode_at_any_split(name):
    events = recording(f"anthropic/{name}").splitlines()
    deltas = [json.loads(line[5:]).get("delta", {}) for line in events if line.startswith(b"data:")]
    for seed in range(5):
        answer = replay(name, seed)
        message, usage = answer.first.message(), answer.usage
        sizes = [
            (type(b).__name__, len(b.arguments if b in message.calls else b.text))
            for b in message.content
        ]
        found = (answer.first.finish.reason, usage.input_tokens, usage.output_tokens, sizes)
        assert found == RECORDED[name]
        assert message.text == "".join(delta.get("text", "") for delta in deltas)
        signatures = [b.native.fields.get("signature") for b in message.content if b.native]
        assert list(filter(None, signatures)) == [
            d["signature"] for d in deltas if "signature" in d
        ]


def test_recorded_details_are_kept():
    assert replay("cache_read.sse").usage.cached_tokens == 4512
    assert replay("cache_write.sse").usage.cache_write_tokens == 4512
    assert replay("thinking_then_tool_call.sse").usage.reasoning_tokens == 53
    assert replay("stop_sequence.sse").first.finish.native.fields["stop_sequence"] == "```"
    (weather,) = replay("tool_call.sse").first.message().calls
    assert (weather.id, weather.name) == ("toolu_01MKSN7NHsBVKr7Jvw5pqCQq", "weather")
    assert json.loads(weather.arguments)["latitude"] == "52.5200"


def test_the_recorded_whole_answer_has_four_calls():
    data = recording(f"anthropic/{WHOLE}")
    answer = decode(AnthropicDecoder(), data, stream=False)
    names = [json.loads(call.arguments)["name"] for call in answer.first.message().calls]
    assert names == ["Alice", "Bob", "Charlie", "Daisy"]
    assert answer.first.finish.reason == "tool_calls"
    assert answer.usage.output_tokens == json.loads(data)["usage"]["output_tokens"]


@pytest.mark.parametrize("name", ERRORS)
def test_recorded_errors_keep_their_cause(name):
    sent, status, code, words = ERRORS[name]
    error = AnthropicDecoder().failure(sent, recording(f"anthropic/{name}"))
    assert (error.status, error.code) == (status, code)
    assert words in error.message


def test_calls_are_numbered_apart_from_other_blocks():
    data = stream(text(0, "Hm."), call(1, '{"a"', ": 1}"), call(2, ""), stop="tool_use")
    parts = decode_parts(AnthropicDecoder(), data)
    assert [part.index for part in parts if type(part) is CallStart] == [0, 1]
    assert [call.arguments for call in content(data)[1:]] == ['{"a": 1}', "{}"]


def test_the_opening_input_counts_only_when_no_fragments_follow():
    data = stream(call(0, input={"a": 1}), call(1, '{"b":2}', input={"a": 1}), stop="tool_use")
    assert [call.arguments for call in content(data)] == ['{"a":1}', '{"b":2}']


@pytest.mark.parametrize("fragment", ['{"city": "Par', ""])
def test_a_call_that_the_limit_cut_off_is_not_repaired(fragment):
    answer = decode(AnthropicDecoder(), stream(call(0, fragment), stop="max_tokens"))
    assert answer.first.finish.reason == "length"
    assert answer.first.message().calls[0].arguments == fragment


@pytest.mark.parametrize(
    ("stop", "reason"),
    [
        ("end_turn", "stop"),
        ("stop_sequence", "stop"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("pause_turn", "length"),
        ("refusal", "content_filter"),
        ("compaction", "stop"),
    ],
)
def test_stop_reasons(stop, reason):
    assert decode(AnthropicDecoder(), stream(stop=stop)).first.finish.reason == reason


def test_output_that_missed_its_schema_is_a_failure_worth_retrying():
    with pytest.raises(UpstreamError, match="did not match") as caught:
        content(stream(call(0, "{}"), stop="schema_enforcement_failed"))
    assert caught.value.retryable


def test_cached_tokens_count_as_input():
    writes = {"ephemeral_5m_input_tokens": 12, "ephemeral_1h_input_tokens": 8}
    counts = {"input_tokens": 10, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    usage = decode(AnthropicDecoder(), stream(usage=counts | {"cache_creation": writes})).usage
    assert (usage.input_tokens, usage.cached_tokens, usage.total_tokens) == (130, 100, 135)
    assert (usage.cache_write_tokens, usage.cache_write_1h_tokens) == (20, 8)


def test_signed_redacted_and_hosted_blocks_keep_their_order():
    thinking = block(
        0, {"type": "thinking", "thinking": ""}, {"type": "signature_delta", "signature": "s"}
    )
    redacted = block(1, {"type": "redacted_thinking", "data": "xyz"})
    search = call(2, '{"query":', '"tides"}', type="server_tool_use")
    blocks = content(stream(thinking, redacted, search, text(3, "A"), text(4, "B")))
    assert [type(block) for block in blocks] == [Reasoning, Reasoning, Opaque, Text, Text]
    assert blocks[0].native.fields == {"signature": "s"}
    assert blocks[1].native.fields == {"type": "redacted_thinking", "data": "xyz"}
    assert blocks[2].native.fields["input"] == {"query": "tides"}


def test_an_error_event_has_the_status_of_its_type():
    overloaded = event("error", error={"type": "overloaded_error", "message": "Overloaded"})
    with pytest.raises(UpstreamError, match="Overloaded") as caught:
        content(text(0, "Half") + overloaded)
    assert caught.value.status == 529


def test_a_stream_without_a_stop_reason_is_an_error():
    with pytest.raises(UpstreamError, match="ended before"):
        content(text(0, "Half") + event("message_stop"))


JUNK = st.sampled_from([None, 1, "x", [], {}, [1], {"type": []}])
KINDS = "text thinking tool_use text_delta citations_delta input_json_delta signature_delta other"
NAMES = ("text", "thinking", "citations", "input", "partial_json", "stop_reason", "input_tokens")
FIELDS = st.fixed_dictionaries(
    {"type": st.sampled_from(KINDS.split()) | JUNK}, optional=dict.fromkeys(NAMES, JUNK)
)
EVENTS = "content_block_start content_block_delta content_block_stop message_start message_delta"


@given(st.lists(st.tuples(st.sampled_from(EVENTS.split()), FIELDS), max_size=5))
def test_nonsense_is_an_upstream_error_and_never_a_crash(events):
    frames = [event(kind, delta=f, content_block=f, message=f, usage=f) for kind, f in events]
    with suppress(UpstreamError):
        assert decode(AnthropicDecoder(), stream(*frames)).first.finish.reason == "stop"
