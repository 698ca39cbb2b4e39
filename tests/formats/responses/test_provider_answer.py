import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import InvalidRequest, UpstreamError
from agentpier.core.messages import Opaque, Reasoning, Refusal, Text
from agentpier.core.parts import Usage
from agentpier.formats.responses.provider_answer import ResponsesDecoder
from tests.support.decoding import decode
from tests.support.fake_responses import events_of
from tests.support.upstream import sse

END = ("completed", {"response": {"usage": {"input_tokens": 3, "output_tokens": 2}}})


def message(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": "msg_1", "content": content} | fields


def call(call_id, arguments):
    ids = {"id": f"fc_{call_id}", "call_id": call_id}
    return {"type": "function_call", "name": "f", "arguments": arguments} | ids


def reasoning(*texts):
    summary = [{"type": "summary_text", "text": text} for text in texts]
    return {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "secret"}


def stream_of(events):
    return b"".join(sse({"type": f"response.{kind}"} | fields) for kind, fields in events)


@pytest.fixture(params=["streamed", "whole", "without deltas", "only the end"])
def read(request):
    def read(*output, stop=(), wants_json=False, **fields):
        decoder = ResponsesDecoder(stop, wants_json=wants_json)
        response = {"status": "completed", "output": list(output)} | fields
        if request.param == "whole":
            return decode(decoder, json.dumps(response).encode(), stream=False)
        events = list(events_of(response))
        if request.param == "without deltas":
            events = [event for event in events if "item_id" not in event[1]]
        return decode(decoder, stream_of(events[-1:] if "end" in request.param else events))

    return read


def test_reasoning_text_and_parallel_calls_keep_their_order_and_ids(read):
    thought = reasoning("First step", "Second step")
    choice = read(thought, message("On it 🙂"), call("a", '{"x": 1}'), call("b", "")).first
    first, text, one, two = choice.message().content
    assert (first.text, first.native.fields) == ("First step\n\nSecond step", thought)
    assert (text.text, text.native.fields) == ("On it 🙂", {"id": "msg_1"})
    assert (one.id, one.arguments, one.native.fields) == ("a", '{"x": 1}', {"id": "fc_a"})
    assert (two.id, two.arguments, choice.finish.reason) == ("b", "{}", "tool_calls")


def test_an_answer_without_reasoning_has_nothing_to_keep(read):
    blocks = read(message("Hi"), call("a", "{}")).first.message().content
    assert [block.native for block in blocks] == [None, None]


def test_a_refusal_is_not_text(read):
    refusal = message("", content=[{"type": "refusal", "refusal": "I cannot help."}])
    assert read(refusal).first.message().content == [Refusal("I cannot help.")]


def test_a_hosted_tools_item_is_kept_whole(read):
    item = {"type": "web_search_call", "id": "ws_1", "action": {"query": "q"}}
    [block] = read(item).first.message().content
    assert (type(block), block.native.fields) == (Opaque, item)


def test_commentary_stays_out_of_a_json_answer(read):
    output = message("Let me see", phase="commentary"), message("{}", phase="final_answer")
    blocks = read(*output, wants_json=True).first.message().content
    assert [(type(b), b.text) for b in blocks] == [(Reasoning, "Let me see"), (Text, "{}")]


def test_usage_keeps_its_details(read):
    usage = {
        "input_tokens": 100,
        "output_tokens": 50,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
        "output_tokens_details": {"reasoning_tokens": 30},
    }
    assert read(usage=usage).usage == Usage(100, 50, 60, 10, reasoning_tokens=30)


@pytest.mark.parametrize(
    ("cause", "reason"), [("max_output_tokens", "length"), ("content_filter", "content_filter")]
)
def test_a_call_that_was_cut_off_is_not_repaired(read, cause, reason):
    choice = read(call("a", ""), status="incomplete", incomplete_details={"reason": cause}).first
    assert (choice.finish.reason, choice.message().calls[0].arguments) == (reason, "")


@pytest.mark.parametrize(
    ("code", "status"),
    [("server_error", 502), ("rate_limit_exceeded", 429), ("context_length_exceeded", 400)],
)
def test_a_failed_response_is_an_error_with_the_status_of_its_cause(read, code, status):
    with pytest.raises(UpstreamError, match="It broke") as caught:
        read(status="failed", error={"code": code, "message": "It broke."})
    assert (caught.value.status, caught.value.code) == (status, code)


@pytest.mark.parametrize(
    "event", [{"code": "x", "message": "It broke."}, {"error": {"message": "It broke."}}]
)
def test_both_shapes_of_error_event_raise(event):
    with pytest.raises(UpstreamError, match="It broke"):
        decode(ResponsesDecoder(), sse({"type": "error"} | event))


def test_a_stream_without_its_end_is_an_error():
    events = list(events_of({"status": "completed", "output": [message("Hi")]}))
    with pytest.raises(UpstreamError, match="before it was finished"):
        decode(ResponsesDecoder(), stream_of(events[:-1]) + b"data: [DONE]\n\n")


@pytest.mark.parametrize(
    "event",
    [
        ("output_item.added", {}),
        ("output_item.done", {"item": None}),
        ("output_item.added", {"item": {"type": "function_call"}}),
        ("function_call_arguments.delta", {"delta": "{"}),
    ],
)
def test_a_malformed_event_is_the_upstreams_fault(event):
    with pytest.raises(UpstreamError) as caught:
        decode(ResponsesDecoder(), stream_of([event, END]))
    assert caught.value.code == "upstream_bad_response"


def test_a_call_may_reuse_the_index_of_an_open_message():
    events = [
        ("output_text.delta", {"delta": "Hi"}),
        ("output_item.added", {"item": call("a", "")}),
        ("output_item.done", {"item": call("a", '{"x": 1}')}),
        ("output_item.done", {"item": message("Hi")}),
    ]
    turn = decode(ResponsesDecoder(), stream_of([*events, END])).first.message()
    assert (turn.text, turn.calls[0].arguments) == ("Hi", '{"x": 1}')


def test_streamed_logprobs_gain_the_bytes_that_chat_clients_expect():
    scores = [{"token": "é", "logprob": -1.0, "top_logprobs": [{"token": "e", "logprob": -2.0}]}]
    events = [("output_text.delta", {"delta": "é", "logprobs": scores}), END]
    [score] = decode(ResponsesDecoder(), stream_of(events)).first.logprobs
    assert (score["bytes"], score["top_logprobs"][0]["bytes"]) == ([195, 169], [101])


def test_nothing_after_a_stop_sequence_counts_but_the_usage(read):
    output = message("one two three"), call("a", "{}")
    answer = read(*output, stop=["o t", ""], status="incomplete", usage={"output_tokens": 9})
    assert answer.first.message().content == [Text("one tw")]
    assert (answer.first.finish.reason, answer.usage.output_tokens) == ("stop", 9)


@given(
    st.lists(st.text("ab.", min_size=1, max_size=4), max_size=8),
    st.lists(st.text("ab.", min_size=1, max_size=4), min_size=1, max_size=3),
)
def test_stop_sequences_do_not_depend_on_chunk_borders(pieces, stop):
    events = [("output_text.delta", {"delta": piece}) for piece in pieces]
    text = "".join(pieces)
    end = min((text.index(sequence) for sequence in stop if sequence in text), default=None)
    answer = decode(ResponsesDecoder(stop), stream_of([*events, END]))
    assert answer.first.message().text == text[:end]


def test_stop_sequences_are_bounded():
    with pytest.raises(InvalidRequest, match="at most 64"):
        ResponsesDecoder(["x" * 1001])
