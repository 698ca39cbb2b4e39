import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentpier.core.errors import UpstreamError
from agentpier.core.parts import CallStart, Finish, ReasoningDelta, TextDelta, Usage
from agentpier.formats.chat.provider_answer import ChatDecoder
from tests.support.decoding import decode, decode_parts
from tests.support.garbage import damaged
from tests.support.upstream import sse

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def call(arguments=None, name=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


def stream(*chunks):
    return b"".join(map(sse, chunks)) + DONE


def answer(*chunks):
    return decode(ChatDecoder(), stream(*chunks))


def calls_in(*batches, finish="tool_calls"):
    first = answer(*(chunk(tool_calls=batch) for batch in batches), chunk(finish)).first
    return [(c.name, c.arguments) for c in first.message().calls]


A, B = call('{"x":1}', "a", id="one"), call('{"y":2}', "b", id="two")


@pytest.mark.parametrize(
    "batches",
    [
        pytest.param([[A, B]], id="no index, one chunk"),
        pytest.param([[A], [B]], id="no index, two chunks"),
        pytest.param([[call('{"x"', "a", id="one")], [call(":1}")], [B]], id="a bare fragment"),
        pytest.param([[A | {"index": 0}], [B | {"index": 0}]], id="every index is 0"),
        pytest.param([[A | {"index": 1}], [B | {"index": 3}]], id="block numbers as indexes"),
        pytest.param(
            [[call("", "a", id="one", index=0)], [A | {"index": 0}], [B]], id="header twice"
        ),
        pytest.param([[call({"x": 1}, "a", id="one"), B]], id="arguments as an object"),
        pytest.param([[A | {"id": None}, B | {"id": None}]], id="no ids and no indexes"),
        pytest.param([[A | {"id": "", "index": 0}], [B | {"id": "", "index": 1}]], id="empty ids"),
        pytest.param([[A | {"index": 0}], [B | {"id": "one", "index": 1}]], id="one id for both"),
        pytest.param(
            [
                [call('{"x"', "a", id="one", index=0), call('{"y"', "b", id="two", index=1)],
                [call(":2}", index=1), call(":1}", index=0)],
            ],
            id="interleaved",
        ),
    ],
)
def test_calls_are_numbered_from_zero_with_ids_of_their_own(batches):
    assert calls_in(*batches) == [("a", '{"x":1}'), ("b", '{"y":2}')]
    data = stream(*(chunk(tool_calls=batch) for batch in batches), chunk("tool_calls"))
    starts = [part for part in decode_parts(ChatDecoder(), data) if type(part) is CallStart]
    assert [start.index for start in starts] == [0, 1]
    assert len({start.id for start in starts if start.id}) == 2


@pytest.mark.parametrize("arguments", [None, "", "null", {}])
def test_a_call_without_arguments_gets_an_empty_object(arguments):
    assert calls_in([call(arguments, "a", id="one", index=0)]) == [("a", "{}")]


@pytest.mark.parametrize("placeholder", [{}, "{}"])
def test_a_placeholder_object_does_not_leak_into_the_fragments_after_it(placeholder):
    opening = [call(placeholder, "a", id="one", index=0)]
    assert calls_in(opening, [call('{"x"', index=0)], [call(":1}", index=0)]) == [("a", '{"x":1}')]


def test_an_empty_object_inside_the_arguments_is_no_placeholder():
    pieces = [call('{"x":', "a")], [call("{}")], [call("}")]
    assert calls_in(*pieces) == [("a", '{"x":{}}')]


def test_a_whole_call_in_one_delta_opens_with_its_id_and_name():
    parts = decode_parts(ChatDecoder(), stream(chunk("stop", tool_calls=[A])))
    assert (parts[0], parts[-1]) == (CallStart(0, "one", "a"), Finish("tool_calls"))


@pytest.mark.parametrize("arguments", ['{"city": "Par', ""])
def test_a_call_cut_off_by_the_limit_is_not_repaired(arguments):
    first = answer(chunk(tool_calls=[call(arguments, "a", id="one")]), chunk("length")).first
    assert (first.finish.reason, first.message().calls[0].arguments) == ("length", arguments)


def test_openrouters_native_reason_reveals_a_cut_off_call():
    last = {"choices": [{"finish_reason": "tool_calls", "native_finish_reason": "max_tokens"}]}
    assert answer(chunk(tool_calls=[call("{", "a")]), last).first.finish.reason == "length"


def test_usage_on_the_finish_chunk_keeps_its_details():
    usage = {"prompt_tokens": 2612, "prompt_tokens_details": {"cached_tokens": 2560}}
    found = answer(chunk("stop", content="Hi") | {"usage": usage}).usage
    assert (found.input_tokens, found.cached_tokens) == (2612, 2560)


def test_usage_after_the_finish_chunk_is_read_and_counted_once():
    last = {"choices": [], "usage": USAGE}
    assert answer(chunk("stop") | {"x_groq": {"usage": USAGE}}, last).usage == Usage(10, 5)


def test_reasoning_that_only_the_total_counts_is_added_to_the_output():
    usage = USAGE | {"total_tokens": 95, "completion_tokens_details": {"reasoning_tokens": 80}}
    found = answer(chunk("stop") | {"usage": usage}).usage
    assert (found.output_tokens, found.reasoning_tokens) == (85, 80)


@pytest.mark.parametrize(
    ("bill", "usd"),
    [
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost_in_usd_ticks": 5_000_000_000}, 0.5),
        ({"cost": {"total_cost": 1}}, None),
        ({"cost": -1}, None),
    ],
)
def test_the_providers_own_cost(bill, usd):
    assert answer(chunk("stop") | {"usage": USAGE | bill}).usage.cost_usd == usd


def test_there_is_one_finish_and_it_comes_last():
    chunks = chunk(content="", reasoning_content="Hm"), chunk("stop", content="Hi"), chunk("stop")
    parts = decode_parts(ChatDecoder(), stream(*chunks))
    assert parts == [ReasoningDelta("Hm"), TextDelta("Hi"), Finish("stop")]


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ("max_tokens", "length"),
        ("model_length", "length"),
        ("content_filter", "content_filter"),
        ("refusal", "content_filter"),
        ("eos", "stop"),
        ("tool_calls", "stop"),
    ],
)
def test_finish_reasons_become_openais(sent, meant):
    assert answer(chunk(sent, content="Hi")).first.finish.reason == meant


def test_content_as_an_array_holds_reasoning_and_text():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    data = stream(chunk("stop", content=[thinking, {"type": "text", "text": "Hi"}]))
    assert decode_parts(ChatDecoder(), data)[:2] == [ReasoningDelta("Hm"), TextDelta("Hi")]


@pytest.mark.parametrize(
    ("field", "text"), [("reasoning_details", "text"), ("thinking_blocks", "thinking")]
)
def test_signed_reasoning_is_put_back_together(field, text):
    pieces = [{text: "One "}, {text: "two"}, {text: "", "signature": "sig"}]
    hidden = {"type": "redacted", "data": "secret"}
    chunks = [chunk(**{field: [{"type": "t"} | piece]}) for piece in pieces]
    message = answer(
        *chunks, chunk(**{field: [hidden]}), chunk("stop", content="Hi")
    ).first.message()
    whole = {"type": "t", text: "One two", "signature": "sig"}
    assert message.content[0].native.fields == {field: [whole, hidden]}


def test_a_signature_that_litellm_packed_into_an_id_is_kept_elsewhere():
    signed = {"provider_specific_fields": {"thought_signature": "c2ln"}}
    packed = A | signed | {"id": "call_1__thought__c2ln"}
    [found] = answer(chunk("stop", tool_calls=[packed])).first.message().calls
    assert (found.id, found.native.fields) == ("call_1", signed)


def test_a_comment_is_not_data():
    data = b": OPENROUTER PROCESSING\n\n" + stream(chunk("stop", content="Hi"))
    assert decode_parts(ChatDecoder(), data) == [TextDelta("Hi"), Finish("stop")]


@pytest.mark.parametrize(
    ("last", "status"),
    [
        ({"choices": [], "error": {"code": 429, "message": "Slow down"}}, 429),
        ({"choices": [{"error": {"message": "Slow down"}}]}, 502),
        (chunk("error"), 502),
    ],
)
def test_an_error_inside_a_stream_is_a_failure(last, status):
    with pytest.raises(UpstreamError) as raised:
        answer(chunk(content="Hi"), last)
    assert (raised.value.status, raised.value.retryable) == (status, True)


@pytest.mark.parametrize("ending", [b"", DONE, sse({"choices": [], "usage": USAGE})])
def test_a_stream_without_a_finish_reason_ended_early(ending):
    with pytest.raises(UpstreamError) as raised:
        decode(ChatDecoder(), sse(chunk(content="Hi")) + ending)
    assert raised.value.code == "upstream_incomplete"


def test_the_bill_and_then_done_is_an_ending_even_without_a_reason():
    assert (
        answer(chunk(tool_calls=[A]), chunk() | {"usage": USAGE}).first.finish.reason
        == "tool_calls"
    )


def test_a_web_page_points_at_the_base_url():
    with pytest.raises(UpstreamError, match="base URL"):
        decode(ChatDecoder(), b"<!doctype html>", stream=False)


def test_text_survives_one_byte_at_a_time():
    decoder, parts, text = ChatDecoder(), [], "🙂 日本語 \u2028\u2029\x85"
    frames = decoder.framing()
    for byte in stream(chunk("stop", content=text)):
        for frame in frames.feed(bytes([byte])):
            decoder.frame(frame, parts)
    assert parts == [TextDelta(text)]


SOUND = [
    chunk(reasoning="Hm", reasoning_details=[{"type": "t", "index": 0, "text": "Hm"}]),
    chunk(content="Hi", tool_calls=[call('{"x"', "a", id="one", index=0)]),
    chunk("tool_calls", tool_calls=[call(":1}", index=0)]) | {"error": None},
    {"usage": USAGE | {"cost": 1, "prompt_tokens_details": {"cached_tokens": 1}}},
]


@settings(max_examples=400)
@given(
    damaged(SOUND).map(lambda c: stream(*c) if type(c) is list else json.dumps(c).encode())
    | st.binary()
)
def test_garbage_gives_an_upstream_error_or_a_finished_answer(data):
    for is_stream in (True, False):
        with suppress(UpstreamError):
            found = decode(ChatDecoder(), data, stream=is_stream)
            assert all(choice.finish and choice.message() for choice in found.choices.values())
