"""`context_management` and `truncation`, through the official SDKs, on providers without them."""

import json
from contextlib import asynccontextmanager

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.messages import Message, Text, ToolCall, ToolResult
from agentpier.formats.context.edits import truncated
from tests.support.fake_anthropic import FakeAnthropic
from tests.support.fake_ollama import OVERFLOW
from tests.support.gateway import user
from tests.support.long_job import SUMMARY, Reader
from tests.support.upstream import Failure
from tests.support.wires import WIRES

CLEAR, COMPACT = "clear_tool_uses_20250919", "compact_20260112"


def talk(turns, tokens=300):
    messages = []
    for n in range(turns):
        answer = {"role": "assistant", "content": f"Answer {n}."}
        messages += [*user(f"Question {n}. " + "word " * (tokens * 4 // 5)), answer]
    return messages + user("The last question.")


def work(calls, tokens=300):
    messages = user("Do it.")
    for n in range(calls):
        use = {"type": "tool_use", "id": f"t{n}", "name": f"tool{n}", "input": {"n": f"input {n}"}}
        text = f"Result {n}. " + "word " * (tokens * 4 // 5)
        result = {"type": "tool_result", "tool_use_id": f"t{n}", "content": text}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    return messages


def tokens(value):
    return {"type": "input_tokens", "value": value}


@asynccontextmanager
async def serving(start, wire="openai", **options):
    async with WIRES[wire][0]() as fake:
        reader = Reader(fake, wire, window=4000)
        yield reader, await reader.gateway(start, **{"tools": [], "model": "local"} | options)
    assert set(fake.refusals) <= {OVERFLOW}


async def ask_claude(gateway, messages, *edits, stream=False):
    fields = {"model": "it", "max_tokens": 200, "messages": messages}
    async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key="x", max_retries=0) as client:
        fields["context_management"] = {"edits": list(edits)}
        if not stream:
            return await client.beta.messages.create(**fields)
        async with client.beta.messages.stream(**fields) as events:
            return await events.get_final_message()


@pytest.mark.parametrize("wire", WIRES)
async def test_truncation_drops_the_oldest_turns_on_every_wire(start, wire):
    async with serving(start, wire, knows_window=False) as (reader, gateway):
        body = {"model": "it", "instructions": "Be exact.", "input": talk(30)}
        assert (await gateway.http.post("/v1/responses", json=body)).status_code == 400
        response = await gateway.http.post("/v1/responses", json=body | {"truncation": "auto"})
    assert response.json()["truncation"] == "auto" and "x-agentpier-compactions" in response.headers
    assert "x-agentpier-dropped-params" not in response.headers
    assert all(
        text in reader.prompt for text in ("Be exact.", "Question 29.", "The last question.")
    )
    assert "Question 0." not in reader.prompt and not reader.summaries


async def test_truncation_keeps_the_start_of_the_prompt_for_several_requests(start):
    async with serving(start) as (reader, gateway):
        for turns in (3, *range(20, 30)):
            await gateway.openai.responses.create(model="it", input=talk(turns), truncation="auto")
        body = {"model": "it", "input": "word " * 9000, "truncation": "auto"}
        refused = await gateway.http.post("/v1/responses", json=body)
    short, *long = [body["messages"][0]["content"][:12] for body in reader.turns]
    assert short == "Question 0. " and len(set(long)) <= 3 and len(reader.overflows) == 1
    assert refused.json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("stream", [False, True])
async def test_openais_compaction_gives_an_item_that_replaces_the_history(start, stream):
    asked = {
        "model": "it",
        "context_management": [{"type": "compaction", "compact_threshold": 2000}],
    }
    async with serving(start, "google") as (reader, gateway):
        responses = gateway.openai.responses
        assert len((await responses.create(input=talk(2), **asked)).output) == 1
        if stream:
            async with responses.stream(input=talk(30), **asked) as events:
                response = await events.get_final_response()
        else:
            response = await responses.create(input=talk(30), **asked)
        assert [item.type for item in response.output] == ["compaction", "message"]
        assert response.output_text == "Done." and "The last question." in reader.prompt
        read, paid = json.dumps(reader.summaries), len(reader.summaries)
        assert all(f"Question {n}." in read for n in range(30))

        items = [item.model_dump(exclude_none=True) for item in response.output]
        for later in ({"input": talk(30) + items + user("More.")}, {"input": items + user("More.")},
                      {"input": "More.", "previous_response_id": response.id}):  # fmt: skip
            await responses.create(**later, **asked)
            assert SUMMARY in reader.prompt and "Question" not in reader.prompt
    assert len(reader.summaries) == paid and not reader.overflows


@pytest.mark.parametrize("stream", [False, True])
async def test_anthropics_compaction_gives_a_block_that_replaces_the_history(start, stream):
    edit = {"type": COMPACT, "trigger": tokens(2000), "instructions": "Keep the numbers."}
    async with serving(start) as (reader, gateway):
        answer = await ask_claude(gateway, work(8), edit, stream=stream)
        block, text = answer.content
        assert (block.type, block.content, text.text) == ("compaction", SUMMARY, "Done.")
        assert "Keep the numbers." in json.dumps(reader.summaries[0])
        assert "Do it." in reader.prompt and "Result 7." in reader.prompt

        for copy in (
            block.model_dump(exclude_none=True),
            {"type": "compaction", "content": SUMMARY},
        ):
            turn = {"role": "assistant", "content": [copy, {"type": "text", "text": "Done."}]}
            await ask_claude(gateway, [*work(8), turn, *user("More.")], edit)
            assert SUMMARY in reader.prompt and "Result" not in reader.prompt

        turns = len(reader.turns)
        edit["pause_after_compaction"] = True
        paused = await ask_claude(gateway, work(8), edit, stream=stream)
    assert (paused.stop_reason, len(paused.content), len(reader.turns)) == ("compaction", 1, turns)
    assert paused.usage.input_tokens > 0


async def test_a_history_that_fits_is_sent_whole_when_its_summary_fails(start):
    async with serving(start) as (reader, gateway):
        reader.summary = Failure(500)
        answer = await ask_claude(gateway, work(8), {"type": COMPACT, "trigger": tokens(2000)})
    assert [block.type for block in answer.content] == ["text"] and "Result 0." in reader.prompt


@pytest.mark.parametrize("stream", [False, True])
async def test_old_results_are_cleared_as_the_edit_says(start, stream):
    edit = {"type": CLEAR, "trigger": {"type": "tool_uses", "value": 5}, "exclude_tools": ["tool1"]}
    edit |= {"keep": {"type": "tool_uses", "value": 2}, "clear_tool_inputs": ["tool0"]}
    async with serving(start, "ollama") as (reader, gateway):
        answer = await ask_claude(gateway, work(6), edit, stream=stream)
        assert [n for n in range(6) if f"Result {n}." in reader.prompt] == [1, 4, 5]
        assert "input 0" not in reader.prompt and "input 2" in reader.prompt
        (applied,) = answer.context_management.applied_edits
        assert applied.cleared_tool_uses == 3 and applied.cleared_input_tokens > 800

        for history, more in ((work(5), {}), (work(6), {"clear_at_least": tokens(5000)})):
            answer = await ask_claude(gateway, history, edit | more)
            assert not answer.context_management.applied_edits and "Result 0." in reader.prompt


async def test_old_reasoning_is_cleared(start):
    history = talk(3, 1)
    for n, turn in enumerate(history[1::2]):
        thought = {"type": "thinking", "thinking": f"Thought {n}.", "signature": ""}
        turn["content"] = [thought, {"type": "text", "text": turn["content"]}]
    async with serving(start, "ollama") as (reader, gateway):
        answer = await ask_claude(gateway, history, {"type": "clear_thinking_20251015"})
    assert answer.context_management.applied_edits[0].cleared_thinking_turns == 2
    assert "Thought 1." not in reader.prompt and "Answer 1." in reader.prompt


async def test_claude_is_left_to_it_unless_it_overflows_all_the_same(start):
    async with FakeAnthropic() as fake:
        reader = Reader(fake, "anthropic", window=4000)
        gateway = await reader.gateway(start, tools=[])
        edit = {"type": CLEAR, "trigger": tokens(100)}
        await ask_claude(gateway, work(6), edit)
        assert fake.last["context_management"] == {"edits": [edit]} and "Result 0." in reader.prompt
        await ask_claude(gateway, work(20), edit)
    assert len(reader.overflows) == 1 and "Result 0." not in reader.prompt


async def test_the_clients_threshold_holds_for_the_server_tools_turns_too(start, upstream):
    reader = Reader(upstream, window=100_000)
    reader.read(10, 500)
    gateway = await reader.gateway(start, model="local")
    await ask_claude(gateway, user("Go"), {"type": CLEAR, "trigger": tokens(3000)})
    assert max(len(json.dumps(body)) for body in reader.turns) < 3200 * 4


async def test_a_bad_edit_is_named_and_an_unknown_one_is_reported(start):
    async with serving(start) as (_, gateway):
        for asked, param in [
            ("yes", "context_management"),
            ([{}], "context_management[0].type"),
            ({"edits": [{"type": CLEAR, "keep": 3}]}, "context_management.edits[0].keep"),
        ]:
            response = await gateway.post("it", context_management=asked)
            assert response.json()["error"]["param"] == param
        response = await gateway.post("it", context_management={"edits": [{"type": "new"}]})
    assert response.headers["x-agentpier-dropped-params"] == "context_management.new"


@given(st.lists(st.tuples(st.sampled_from("uacs"), st.integers(0, 400))), st.integers(0, 1000))
def test_truncation_keeps_instructions_the_last_words_and_each_calls_result(turns, room):
    history = []
    for n, (kind, size) in enumerate(turns):
        text = Text(f"{n} " + "x" * size)
        if kind == "c":
            history.append(Message("assistant", [ToolCall(str(n), "f", "{}")]))
            history.append(Message("tool", [ToolResult(str(n), [text])]))
        else:
            history.append(Message({"u": "user", "a": "assistant", "s": "system"}[kind], [text]))
    kept = truncated(history, room)
    assert kept == [message for message in history if message in kept]
    must = [m for m in history if m.role == "system"] + [m for m in history if m.role == "user"][
        -1:
    ]
    assert all(message in kept for message in must + history[-1:])
    results = [message.content[0].call_id for message in kept if message.role == "tool"]
    assert results == [call.id for message in kept for call in message.calls]


async def test_a_chat_pays_once_for_the_summary_of_its_history(start):
    keys = {name: {"key": name * 24} for name in "ab"}
    history = talk(10)
    later = [*history, {"role": "assistant", "content": "Done."}, *user("More.")]
    async with serving(start, extra={"keys": keys}) as (reader, gateway):

        async def pays(messages, key="a"):
            paid = len(reader.summaries)
            edits = [{"type": "compaction", "compact_threshold": 2000}]
            body = {"model": "it", "messages": messages, "context_management": edits}
            headers = {"authorization": f"Bearer {key * 24}"}
            await gateway.http.post("/v1/chat/completions", json=body, headers=headers)
            return len(reader.summaries) > paid

        assert await pays(history)
        assert not await pays([{"role": "system", "content": "Be exact."}, *later])
        assert all(text in reader.prompt for text in ("Be exact.", SUMMARY, "More."))
        assert "Question 0." not in reader.prompt
        assert await pays(later, key="b")
        assert await pays(user("Another start.") + later[1:])


async def test_counts_are_of_the_history_as_it_would_be_sent(start):
    async with serving(start) as (reader, gateway):
        edit = {"type": CLEAR, "trigger": tokens(1000)}
        body = {"model": "it", "messages": work(10), "context_management": {"edits": [edit]}}
        count = (await gateway.http.post("/v1/messages/count_tokens", json=body)).json()
        assert count["input_tokens"] < 1500 < count["context_management"]["original_input_tokens"]
        counting = gateway.openai.responses.input_tokens.count
        whole = await counting(model="it", input=talk(30))
        cut = await counting(model="it", input=talk(30), truncation="auto")
    assert cut.input_tokens < 4000 < whole.input_tokens and not reader.fake.requests
