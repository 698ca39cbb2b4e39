import json
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.errors import RateLimited
from agentpier.core.messages import Native
from agentpier.core.parts import (
    BlockEnd,
    CallDelta,
    CallStart,
    Finish,
    ReasoningDelta,
    RefusalDelta,
    Status,
    TextDelta,
    Usage,
)
from agentpier.core.request import ADMIN
from agentpier.core.run import Run
from agentpier.formats.responses import client_request as dialect
from agentpier.formats.responses.provider_answer import ResponsesDecoder
from tests.support.decoding import decode
from tests.support.openai_spec import assert_valid

BODY = {
    "input": "Hi",
    "tools": [{"type": "function", "name": "f"}],
    "text": {"format": {"type": "json_schema", "name": "n", "schema": {}}},
}
CITATION = {"type": "url_citation", "url": "u", "title": "t", "start_index": 0, "end_index": 1}
EVERYTHING = [
    ReasoningDelta("Hm"),
    BlockEnd("reasoning", Native("responses", {"encrypted_content": "a"})),
    BlockEnd("reasoning", Native("responses", {"encrypted_content": "b"})),
    Status("Running a tool"),
    TextDelta("Hi\u2028", logprobs=[{"token": "Hi", "logprob": -1.0, "bytes": None}]),
    BlockEnd("text", Native("responses", {"phase": "commentary", "annotations": [CITATION]})),
    RefusalDelta("No"),
    CallStart(0, "a", "f"),
    CallStart(1, "b", "f"),
    CallDelta(1, '{"b": 1}'),
    CallDelta(0, "{}"),
    Finish("tool_calls"),
    Usage(10, 5, 4, 2, reasoning_tokens=3),
]


def begin(run=None):
    request, encoder = dialect.decode(BODY, {})
    return run or Run(request, ADMIN, lambda *_: None), encoder


def events_in(data):
    lines = data.decode().splitlines()
    events = [json.loads(line.removeprefix("data: ")) for line in lines[1::3]]
    assert lines[::3] == [f"event: {event['type']}" for event in events]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def both(parts):
    run, encoder = begin()
    stream = b"".join(encoder.frames(run, [part]) for part in parts) + encoder.end(run)
    return stream, json.loads(begin(run)[1].whole(run, Answer(parts)))


def test_a_text_answer_has_the_full_sequence_of_events():
    stream, _ = both([TextDelta("a"), TextDelta("b"), Finish("stop")])
    assert [event["type"].removeprefix("response.") for event in events_in(stream)] == [
        "created", "in_progress", "output_item.added", "content_part.added", "output_text.delta",
        "output_text.delta", "output_text.done", "content_part.done", "output_item.done",
        "completed",
    ]  # fmt: skip


def test_every_event_and_response_is_valid_by_the_spec():
    stream, whole = both(EVERYTHING)
    run, encoder = begin()
    failed = encoder.error(run, RateLimited("Slow down."))
    cut = both([CallStart(0, "a", "f"), Finish("length")])[0]
    assert_valid(whole, "Response")
    for event in (*events_in(stream), *events_in(failed), *events_in(cut)):
        assert_valid(event, "ResponseStreamEvent")


def test_interleaved_calls_go_out_one_after_the_other():
    stream, whole = both(EVERYTHING)
    indexes = [event["output_index"] for event in events_in(stream) if "output_index" in event]
    assert [index for index, _ in groupby(indexes)] == list(range(6))
    assert [item["arguments"] for item in whole["output"][4:]] == ["{}", '{"b": 1}']


@pytest.mark.parametrize(
    ("reason", "cause"), [("length", "max_output_tokens"), ("content_filter", "content_filter")]
)
def test_an_answer_that_was_cut_off_is_incomplete(reason, cause):
    stream, whole = both([CallStart(0, "a", "f"), CallDelta(0, '{"x'), Finish(reason)])
    assert events_in(stream)[-1]["type"] == "response.incomplete"
    assert (whole["status"], whole["incomplete_details"]) == ("incomplete", {"reason": cause})
    assert whole["output"][0]["status"] == "incomplete"


def test_encrypted_reasoning_comes_back_tagged_with_its_provider():
    run, encoder = begin()
    run.provider = "openai"
    output = json.loads(encoder.whole(run, Answer(EVERYTHING)))["output"]
    [turn] = dialect.decode({"input": output}, {})[0].messages
    assert turn.origin == "openai"
    assert [block.native.fields["encrypted_content"] for block in turn.content[:2]] == ["a", "b"]


@given(
    st.lists(
        st.builds(TextDelta, st.text(min_size=1))
        | st.builds(ReasoningDelta, st.text(min_size=1))
        | st.builds(RefusalDelta, st.text(min_size=1))
        | st.builds(BlockEnd, st.sampled_from(["text", "reasoning"]), st.just(Native("other", {}))),
        max_size=8,
    ),
    st.lists(st.tuples(st.integers(0, 2), st.text("{}ab", min_size=1)), max_size=6),
)
def test_the_deltas_the_last_event_and_the_plain_answer_agree(prose, fragments):
    calls = [CallStart(n, f"c{n}", "f") for n in range(3)] + [CallDelta(*f) for f in fragments]
    parts = [*prose, *calls, Finish("length")]
    stream, whole = both(parts)
    assert events_in(stream)[-1]["response"] == whole
    sent, received = Answer(parts).first.message(), decode(ResponsesDecoder(), stream)
    assert received.first.message().text == sent.text
    assert [replace(call, native=None) for call in received.first.message().calls] == sent.calls
