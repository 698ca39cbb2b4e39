import re
from copy import deepcopy

from hypothesis import given, settings
from hypothesis import strategies as st

from agentpier.core.messages import Message, Native, Reasoning, Text, ToolCall, ToolResult
from agentpier.formats.history import repair, safe_id

SIGNED = Native("any", {"signature": "s"})
IDS = st.sampled_from(["a", "b", "a_1", "a_2", "call_0"])
CALLS = st.builds(ToolCall, IDS, st.just("look"), st.just("{}"), native=st.just(SIGNED))
RESULTS = st.builds(ToolResult, IDS, st.uuids().map(lambda id: [Text(id.hex)]))
HISTORIES = st.lists(
    st.builds(Message, st.sampled_from(["system", "user"]), st.just([Text("Hi")]))
    | st.builds(Message, st.just("tool"), st.lists(RESULTS, min_size=1, max_size=3))
    | st.builds(
        Message,
        st.just("assistant"),
        st.lists(CALLS | st.just(Reasoning("Hm", native=SIGNED)), max_size=3),
        origin=st.sampled_from([None, "ours", "theirs"]),
    ),
    max_size=8,
)


@settings(max_examples=200)
@given(HISTORIES)
def test_any_history_comes_out_with_each_call_answered_once_in_order(messages):
    repaired, awaited, ids = repair(messages, "ours"), [], []
    for message in repaired:
        assert [b.call_id for b in message.content if type(b) is ToolResult] == awaited
        assert (message.role == "tool") == bool(awaited)
        awaited = [call.id for call in message.calls]
        ids += awaited
    assert not awaited
    assert len(set(ids)) == len(ids) == sum(len(message.calls) for message in messages)


@given(HISTORIES)
def test_repair_loses_no_result_changes_no_input_and_has_nothing_left_to_do(messages):
    before, repaired = deepcopy(messages), repair(messages, "ours")
    assert messages == before
    assert repair(repaired, "ours") == repaired
    for result in (
        block for message in messages if message.role == "tool" for block in message.content
    ):
        assert result.content[0].text in repr(repaired)


def test_only_the_provider_that_signed_gets_its_reasoning_back():
    blocks = [Reasoning("Hm", native=SIGNED), Text("Hi", native=SIGNED)]
    turn = Message("assistant", blocks, origin="ours")
    assert repair([turn], "ours") == [turn]
    assert repair([turn], "theirs")[0].content == [Text("Hi")]


def test_a_call_without_a_result_gets_an_error_before_the_next_question():
    history = [
        Message("assistant", [ToolCall("a", "look", "{}")]),
        Message("user", [Text("Well?")]),
    ]
    _, answered, question = repair(history, "ours")
    assert (answered.content[0].is_error, question.text) == (True, "Well?")


@given(st.sets(st.text() | st.sampled_from(["a.b", "a:b", "a_b", "x" * 50, "x" * 51])))
def test_safe_ids_are_safe_and_distinct(ids):
    assert len({id for id in map(safe_id, ids) if re.fullmatch(r"[A-Za-z0-9_-]{1,40}", id)}) == len(
        ids
    )
