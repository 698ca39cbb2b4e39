import json

from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.answer import Answer
from agentpier.core.messages import Native
from agentpier.core.parts import (
    BlockEnd,
    CallDelta,
    CallStart,
    Finish,
    OpaquePart,
    ReasoningDelta,
    Status,
    TextDelta,
)
from agentpier.core.request import ADMIN, Request
from agentpier.core.run import Run
from agentpier.formats.anthropic.client_answer import MessagesEncoder
from agentpier.formats.anthropic.provider_answer import AnthropicDecoder
from tests.support.decoding import decode_parts

RUN = Run(Request(messages=[]), ADMIN, print)
OTHERS = [
    TextDelta("Some text\u2028"),
    ReasoningDelta("A thought"),
    Status("Working"),
    BlockEnd("text"),
    BlockEnd("reasoning", Native("anthropic", {"signature": "s"})),
    BlockEnd("reasoning", Native("google", {"signature": "foreign"})),
    OpaquePart(Native("anthropic", {"type": "server_tool_use", "input": {"q": 1}})),
    OpaquePart(Native("chat.message", {"audio": {}})),
]


def streamed(parts):
    encoder = MessagesEncoder()
    return b"".join(encoder.frames(RUN, [part]) for part in parts) + encoder.end(RUN)


def whole(parts):
    return json.loads(MessagesEncoder().whole(RUN, Answer(parts)))


@st.composite
def interleavings(draw):
    lanes = [draw(st.lists(st.sampled_from(OTHERS), max_size=6))]
    for n in range(draw(st.integers(0, 3))):
        pieces = ['{"a": {', "}", f', "n": {n}}}', " "]
        lanes.append([CallStart(n, f"id{n}", "look"), *(CallDelta(n, p) for p in pieces)])
    order = draw(st.permutations([n for n, lane in enumerate(lanes) for _ in lane]))
    return [*(lanes[n].pop(0) for n in order), Finish("tool_calls" if lanes[1:] else "stop")]


@given(interleavings())
def test_blocks_are_contiguous_however_the_parts_interleave(parts):
    data = streamed(parts)
    events = [json.loads(line[6:]) for line in data.decode().splitlines() if line[:5] == "data:"]
    opened, is_open = -1, False
    for event in events[1:-2]:
        assert is_open != (event["type"] == "content_block_start")
        opened += not is_open
        assert event["index"] == opened
        is_open = event["type"] != "content_block_stop"
    assert not is_open
    assert whole(decode_parts(AnthropicDecoder(), data)) == whole(parts)


def test_a_finished_call_does_not_hold_up_the_next():
    parts = [CallStart(0, "a", "look"), CallDelta(0, "{}"), CallStart(1, "b", "look")]
    assert b'"id":"b"' in MessagesEncoder().frames(RUN, parts)
