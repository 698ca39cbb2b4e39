import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Reasoning
from agentpier.core.models import ModelInfo
from agentpier.core.parts import CallStart, ReasoningDelta, TextDelta
from agentpier.core.request import ForcedTool, JsonFormat, Request, Tool
from agentpier.formats.ollama.provider_answer import OllamaDecoder
from agentpier.formats.ollama.think_tags import ThinkTags
from tests.support.decoding import decode, decode_parts
from tests.support.outside import recording, recordings

TOOLS = [Tool("get_weather"), Tool("search")]
PARIS = ("get_weather", {"city": "Paris"})


def decoder(facts=None, stream=True, **fields):
    return OllamaDecoder(Request(messages=[], stream=stream, **fields), ModelInfo("m", facts or {}))


def lines(*messages, reason="stop", tokens=20):
    found = [{"message": {"content": m} if isinstance(m, str) else m} for m in messages]
    found.append({"done": True, "done_reason": reason, "eval_count": tokens})
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in found).encode()


def call(name, arguments):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


def read(answer):
    message = answer.first.message()
    reasoning = "".join(block.text for block in message.content if type(block) is Reasoning)
    calls = [(call.name, json.loads(call.arguments)) for call in message.calls]
    return reasoning, message.text, calls, answer.first.finish.reason


@pytest.mark.parametrize(("reason", "finish"), [("stop", "tool_calls"), ("length", "length")])
def test_calls_are_remembered_until_the_done_line(reason, finish):
    answer = decode(decoder(tools=TOOLS), lines(call(*PARIS), reason=reason))
    assert read(answer) == ("", "", [PARIS], finish)


def test_calls_without_ids_get_indexes_and_ids_of_their_own():
    data = lines(call(*PARIS), call("search", None))
    starts = [p for p in decode_parts(decoder(tools=TOOLS), data) if type(p) is CallStart]
    assert [start.index for start in starts] == [0, 1]
    assert len({start.id for start in starts}) == 2
    assert read(decode(decoder(tools=TOOLS), data))[2] == [PARIS, ("search", {})]


def test_a_closing_tag_that_is_split_over_chunks_is_held_back():
    parts = decode_parts(decoder(), lines("<think>", "Hm.</th", "ink>\n\n", "Yes", "."))
    assert parts[:3] == [ReasoningDelta("Hm."), TextDelta("Yes"), TextDelta(".")]


@pytest.mark.parametrize("text", ["Use <think>x</think>.", "<thin", "  <b>", "a\u2028b\x85 日本"])
def test_text_that_does_not_open_with_a_think_tag_is_untouched(text):
    assert read(decode(decoder(), lines(*text))) == ("", text, [], "stop")


def test_a_whole_answer_may_talk_about_the_tags():
    text = "Qwen writes <think>thoughts</think> first."
    body = json.dumps({"message": {"content": text}, "done": True}).encode()
    assert read(decode(decoder(stream=False), body, stream=False))[:2] == ("", text)


def test_reasoning_with_only_a_closing_tag_is_found_for_a_model_that_always_reasons():
    facts = {"always_reasons": True}
    assert read(decode(decoder(facts), lines("Hm.", "</think>", "\nYes")))[:2] == ("Hm.", "Yes")
    assert read(decode(decoder(facts), lines("Just", " text")))[:2] == ("", "Just text")


def test_text_flows_at_once_when_ollama_has_separated_the_reasoning():
    parts = decode_parts(decoder({"always_reasons": True}), lines({"thinking": "Hm"}, "A", "B"))
    assert parts[:3] == [ReasoningDelta("Hm"), TextDelta("A"), TextDelta("B")]


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "</th", "a", " ", "\n"]), max_size=8),
    st.booleans(),
    st.integers(1, 9),
)
def test_where_the_chunks_are_cut_does_not_change_what_is_reasoning(tokens, may_be_open, size):
    def split(chunks):
        tags = ThinkTags(may_be_open=may_be_open)
        pairs = [*map(tags.feed, chunks), tags.finish()]
        return ["".join(side) for side in zip(*pairs, strict=True)]

    text = "".join(tokens)
    assert split([text[at : at + size] for at in range(0, len(text), size)]) == split([text])


def test_a_swallowed_call_is_a_retryable_error():
    with pytest.raises(UpstreamError, match="malformed tool call") as error:
        decode(decoder(tools=TOOLS), lines({"thinking": "Hm"}, "\n", tokens=28))
    assert error.value.retryable


@pytest.mark.parametrize(("tools", "tokens"), [(TOOLS, 1), ([], 28)])
def test_an_answer_that_is_really_empty_is_valid(tools, tokens):
    assert read(decode(decoder(tools=tools), lines(tokens=tokens))) == ("", "", [], "stop")


@pytest.mark.parametrize("choice", ["required", ForcedTool("get_weather")])
def test_a_demanded_call_that_was_written_as_json_becomes_a_call(choice):
    data = lines(*json.dumps({"name": PARIS[0], "arguments": PARIS[1]}))
    answer = decode(decoder(tools=TOOLS, tool_choice=choice), data)
    assert read(answer) == ("", "", [PARIS], "tool_calls")


@pytest.mark.parametrize("said", ["No.", '{"name": "search", "arguments": {}}', call("search", {})])
def test_anything_but_the_demanded_call_is_an_error(said):
    with pytest.raises(UpstreamError, match="tool_choice"):
        decode(decoder(tools=TOOLS, tool_choice=ForcedTool("get_weather")), lines(said))


def test_a_demanded_call_that_is_cut_off_ends_with_length():
    data = lines('{"name": "search", "argu', reason="length")
    answer = decode(decoder(tools=TOOLS, tool_choice="required"), data)
    assert read(answer) == ("", "", [], "length")


def test_a_json_answer_beside_tools_stays_text():
    text = '{"name": "Ada", "arguments": {}}'
    answer = decode(decoder(tools=TOOLS, response_format=JsonFormat()), lines(text))
    assert read(answer) == ("", text, [], "stop")


def test_logprobs_get_the_fields_that_ollama_leaves_out():
    line = {"message": {"content": "A"}, "logprobs": [{"token": "A"}], "done": True}
    assert decode(decoder(), json.dumps(line).encode()).first.logprobs == [
        {"token": "A", "logprob": 0, "bytes": None, "top_logprobs": []}
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"message": {"content": "Hi"}}\n', "ended before"),
        (b'{"message": {"content": "Hi"}}\n{"error": "out of memory"}\n', "out of memory"),
        (b'{"message": 7}\n', "could not be read"),
    ],
)
def test_a_broken_stream_is_an_error(data, message):
    with pytest.raises(UpstreamError, match=message):
        decode(decoder(), data)


# Reasoning (its end), text (its end), calls, finish reason, input and output tokens.
RECORDED = {
    "length_nonstream.json": ("", "one or two sentences", [], "length", 42, 24),
    "parallel_tool_calls_with_ids.ndjson": (
        "blocks in sequence.\n",
        "",
        [("lookup_harbor_label", {}), ("lookup_orchard_label", {})],
        "tool_calls",
        262,
        473,
    ),
    "text.ndjson": ("", "questions and prompts.", [], "stop", 37, 37),
    "thinking.ndjson": ("No special instructions.", "specific you need.", [], "stop", 69, 76),
    "tool_calls_no_ids.ndjson": (
        "",
        "",
        [("weather", {"city": "Detroit"}), ("search", {"query": "Detroit Tigers game time today"})],
        "tool_calls",
        218,
        306,
    ),
    "ollama-chat-after-tool.ndjson": ("", "18 degrees and sunny in Paris.", [], "stop", 252, 13),
    "ollama-chat-length-mid-call.ndjson": ("", "", [], "length", 196, 12),
    "ollama-chat-shift-false.ndjson": ("", "whispers on the wind", [], "length", 18, 47),
    "ollama-chat-thinking.ndjson": ("I add four and four.", "It is 8.", [], "stop", 86, 18),
    "ollama-chat-tool.json": ("", "", [PARIS], "tool_calls", 196, 33),
    "ollama-chat-tool.ndjson": ("", "", [PARIS], "tool_calls", 196, 33),
}
# The status that Ollama gave, then ours, and our code.
RECORDED_FAILURES = {
    "ollama-chat-malformed-call-swallowed.ndjson": (200, 502, "malformed_tool_call"),
    "ollama-err-context.json": (400, 400, "context_length_exceeded"),
    "ollama-err-notools-api-chat.json": (400, 400, "invalid_request"),
    "ollama-err-unknown-api-chat.json": (404, 404, "model_not_found"),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "path", [p for p in recordings("ollama", "ollama-0.24") if "/v1_" not in p]
)
def test_a_recorded_answer_gives_the_right_values(path, seed):
    data, name = recording(path), path.partition("/")[2]
    stream = name.endswith(".ndjson")
    reader = decoder({"always_reasons": b'"qwen3:4b"' in data}, stream, tools=TOOLS)
    if name in RECORDED_FAILURES:
        theirs, *ours = RECORDED_FAILURES[name]
        with pytest.raises(UpstreamError) as error:
            if theirs != 200:
                raise reader.failure(theirs, data)
            decode(reader, data, seed=seed)
        assert [error.value.status, error.value.code] == ours
        return
    answer = decode(reader, data, stream=stream, seed=seed)
    reasoning, text, *rest = read(answer)
    for found, end in zip((reasoning, text), RECORDED[name], strict=False):
        assert found.endswith(end) if end else not found
    assert (*rest, answer.usage.input_tokens, answer.usage.output_tokens) == RECORDED[name][2:]
