"""The gateway's own loop stays within the window, and loses nothing that it sets aside."""

import json
from itertools import pairwise

import pytest

from tests.support.fake_anthropic import FakeAnthropic
from tests.support.fake_ollama import FakeOllama
from tests.support.gateway import function, user
from tests.support.kitchen import answer_calls, results
from tests.support.long_job import SUMMARY, Reader, ids_in, page
from tests.support.upstream import Call, Failure, Reply
from tests.support.wires import WIRES

COMPACTED = "agent.context.compacted"


@pytest.fixture
def reader(upstream):
    return Reader(upstream, window=4000)


def tools_of(body):
    return [tool["function"]["name"] for tool in body["tools"]]


def reading(which=0, **arguments):
    return lambda body: Reply(calls=[Call("read_result", {"id": ids_in(body)[which], **arguments})])


def followed_up(text="And?"):
    return [*user("Hi"), {"role": "assistant", "content": "Done."}, *user(text)]


async def test_a_short_run_is_left_alone(start, reader):
    reader.read(3, 600)
    gateway = await reader.gateway(start)
    response = await gateway.post("it")
    assert "x-agentpier-compactions" not in response.headers and not gateway.events_of(COMPACTED)
    assert all(tools_of(body) == ["page"] for body in reader.turns)


@pytest.mark.parametrize("stream", [False, True])
async def test_notes_come_first_then_a_summary_which_is_metered_and_never_shown(
    start, reader, stream
):
    reader.read(24, 500)
    gateway = await reader.gateway(start)
    completion = await gateway.chat("it", stream=stream)
    assert completion.choices[0].message.content == "Done." and not reader.overflows
    assert completion.usage.prompt_tokens == reader.tokens
    assert [event["delta"] for event in gateway.events_of("agent.message.chunk")] == ["Done."]
    first, *later = events = gateway.events_of(COMPACTED)
    assert first["results_set_aside"] and "summary" not in first
    assert (
        [e["summary"] for e in later if "summary" in e] == [SUMMARY] * len(reader.summaries) != []
    )
    assert all(event["tokens_after"] < event["tokens_before"] * 0.6 for event in events)

    # Only a compaction changes what has been sent before.
    prompts = [body["messages"] for body in reader.turns]
    assert sum(new[: len(old)] != old for old, new in pairwise(prompts)) == len(events) <= 6
    run = (await gateway.http.get(f"/runs/{first['run_id']}")).json()
    assert run["compactions"] == len(events) == [e["type"] for e in run["events"]].count(COMPACTED)
    assert run["iterations"] == 25 and SUMMARY not in json.dumps(run)


@pytest.mark.parametrize("wire", [wire for wire in WIRES if wire != "ollama"])
async def test_an_unknown_window_is_learnt_from_the_providers_refusals(start, wire):
    async with WIRES[wire][0]() as fake:
        reader = Reader(fake, wire, window=4000)
        reader.read(16, 600, reasoning="Hm.")
        gateway = await reader.gateway(start, knows_window=False)
        response = await gateway.post("it")
    assert response.status_code == 200 and not fake.refusals and 1 <= len(reader.overflows) <= 2
    assert gateway.events_of(COMPACTED)[0]["reason"] == "overflow"


async def test_a_stated_window_spares_the_next_run_its_refusal(start, reader):
    gateway = await reader.gateway(start, knows_window=False)
    for prompt in ("One", "Two"):
        reader.read(8, 600)
        await gateway.chat("it", prompt)
    assert len(reader.overflows) == 1


async def test_the_providers_counts_correct_the_estimate(start, upstream):
    reader = Reader(upstream, window=16_000, bytes_per_token=2)
    reader.read(16, 800)
    await (await reader.gateway(start)).chat("it")
    assert len(reader.turns) == 17 and not reader.overflows


@pytest.mark.parametrize("params", [{}, {"num_ctx": "4000"}])
async def test_ollamas_window_is_its_models_or_the_profiles(start, params):
    async with FakeOllama() as fake:
        reader = Reader(fake, "ollama", window=4000)
        fake.context_length = 40_000 if params else 4000
        reader.read(10, 600)
        await (await reader.gateway(start, knows_window=False, params=params)).chat("it")
    assert len(reader.turns) == 11 and not (reader.overflows or fake.refusals)


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-sonnet-5-5"])
async def test_claude_refuses_no_signature_and_goes_on_thinking(start, model):
    async with FakeAnthropic() as fake:
        reader = Reader(fake, "anthropic", window=4000)
        reader.read(14, 500, reasoning="Hm.")
        gateway = await reader.gateway(start, model=model, params={"reasoning_effort": "low"})
        await gateway.chat("it")
        assert reader.summaries and all("thinking" in body for body in reader.turns)
        await gateway.chat("it", messages=followed_up())
    assert not fake.refusals and SUMMARY in reader.prompt


@pytest.mark.parametrize("knows_window", [True, False])
async def test_a_result_larger_than_the_window_is_cut_and_can_be_read_on(
    start, reader, knows_window
):
    reader.replies += [Reply(calls=[page(1, 20_000), page(2, 10)]), reading(offset=79_990)]
    gateway = await reader.gateway(start, knows_window=knows_window)
    await gateway.chat("it")
    cut, small = results(reader.turns[1])
    assert cut.startswith("Page 1. word") and small.endswith("End of page 2.")
    assert results(reader.turns[2])[-1].endswith(
        "1.\n[Characters 79990 to 80022 of 80022. That is the end.]"
    )
    assert gateway.events_of(COMPACTED)[0]["results_cut"] == 1


async def test_a_result_over_the_profiles_limit_is_read_in_ranges_by_its_key_alone(start, reader):
    keys = {"keys": {"other": {"key": "other-key-0123456789abcdef"}}}
    env = {"AP_API_KEY": "admin-key-0123456789abcdef"}
    gateway = await reader.gateway(start, max_result_chars=300, extra=keys, env=env)
    reader.replies += [Reply(calls=[page(1, 1000)]), reading(offset=8, limit=9)]
    await gateway.chat("it")
    assert results(reader.turns[-1])[-1].startswith("word word\n[Characters 8 to 17 of 4022.")

    (id,) = ids_in(reader.turns[-1])
    reader.replies += [reading(offset=4008), reading(offset=5000), reading()]
    await gateway.chat("it", messages=followed_up())
    end, beyond, start_ = results(reader.turns[-1])[-3:]
    assert end.startswith("End of page 1.") and "only 4022" in beyond and len(start_) <= 300
    assert tools_of(reader.turns[3]) == ["page", "read_result"]

    reader.replies.append(Reply(calls=[Call("read_result", {"id": id})]))
    await gateway.post("it", headers={"authorization": "Bearer other-key-0123456789abcdef"})
    assert "No result is stored" in results(reader.turns[-1])[0]


async def test_a_later_message_goes_on_from_the_summary_and_can_read_the_first_result(
    start, reader
):
    reader.read(24, 500)
    gateway = await reader.gateway(start)
    await gateway.chat("it")
    paid = len(reader.summaries)

    def first_in_the_list(body):
        return reading(limit=200)(results(body)[-1])

    reader.replies += [reading(limit=200), *[first_in_the_list] * paid]
    await gateway.chat("it", messages=followed_up())
    assert results(reader.turns[-1])[-1].startswith("Page 0. word")
    assert SUMMARY in reader.prompt and len(reader.summaries) == paid


async def test_a_long_run_can_hand_a_call_to_the_client_and_go_on(start, reader):
    reader.read(24, 500)
    reader.replies.append(Reply(calls=[page(99, 500), Call("ask")]))
    gateway = await reader.gateway(start)
    completion = await gateway.chat("it", tools=[function("ask")])
    reader.read(12, 500, first=100)
    theirs = "Yes. " * 200
    history = user("Hi") + answer_calls(completion, theirs)
    await gateway.chat("it", messages=history, tools=[function("ask")])
    assert theirs in results(reader.turns[-1]) and not (reader.overflows or reader.fake.refusals)


@pytest.mark.parametrize("failure", [Failure(500), Reply("")])
async def test_a_failed_summary_does_not_end_the_run(start, reader, failure):
    reader.summary = failure
    reader.read(24, 500)
    gateway = await reader.gateway(start)
    assert (await gateway.chat("it")).choices[0].message.content == "Done."
    assert any(event.get("error") for event in gateway.events_of(COMPACTED))
    assert "lists them" in reader.prompt


async def test_with_compaction_off_the_overflow_is_the_clients(start, reader):
    reader.read(8, 600)
    response = await (await reader.gateway(start, compaction="off")).post("it")
    assert response.json()["error"]["code"] == "context_length_exceeded"
    assert len(reader.overflows) == 1 and "read_result" not in reader.prompt


async def test_the_clients_own_messages_are_never_shortened(start, reader):
    call = {"id": "a", "type": "function", "function": {"name": "ask", "arguments": "{}"}}
    history = [*user("Hi"), {"role": "assistant", "tool_calls": [call]}]
    history += [{"role": "tool", "tool_call_id": "a", "content": "word " * 4000}, *user("And?")]
    response = await (await reader.gateway(start)).post("it", messages=history)
    assert response.json()["error"]["code"] == "context_length_exceeded"
    assert len(reader.fake.requests) == 1


@pytest.mark.parametrize("tools", [[], ["kit.*"]])
async def test_an_overflow_that_nothing_cures_goes_to_a_larger_fallback(start, upstream, tools):
    reader = Reader(upstream, window=4000)
    small = upstream.default
    upstream.default = lambda body: Reply("Fits.") if body["model"] == "large" else small(body)
    sizes = {"gpt-4o": 4000, "same": 4000, "large": 50_000}
    extra = {"capabilities": {name: {"max_input_tokens": n} for name, n in sizes.items()}}
    fallbacks = ["fake/same", "fake/unknown", "fake/large"]
    gateway = await reader.gateway(start, extra=extra, fallbacks=fallbacks, tools=tools)
    assert (await gateway.chat("it", "word " * 5000)).choices[0].message.content == "Fits."
    assert [body["model"] for body in upstream.requests] == ["gpt-4o", "large"]
    assert gateway.events_of("agent.llm.retry")[0]["reason"] == "context_length_exceeded"


async def test_a_tool_that_was_found_outlasts_summaries_and_the_next_message(start):
    async with FakeAnthropic() as fake:
        reader = Reader(fake, "anthropic", window=4000)
        reader.replies.append(
            Reply(calls=[Call("search_tools", {"query": "page"})], reasoning="Hm.")
        )
        reader.read(20, 500, reasoning="Hm.")
        gateway = await reader.gateway(start, model="claude-sonnet-5-5", tool_search="on")
        await gateway.chat("it")
        reader.read(2, 10, reasoning="Hm.")
        await gateway.chat("it", messages=followed_up())
    assert reader.summaries and not fake.refusals
    assert all("page" in [tool["name"] for tool in body["tools"]] for body in reader.turns[1:])


async def test_a_program_gets_a_long_result_as_it_is(start, reader):
    code = "(await page(number=1, tokens=1000))[-14:]"
    reader.replies.append(Reply(calls=[Call("run_code", {"code": code})]))
    await (await reader.gateway(start, code_mode=True, max_result_chars=300)).chat("it")
    assert "End of page 1." in results(reader.turns[-1])[0] and "read_result" not in reader.prompt


async def test_a_key_pays_for_summaries(start, reader):
    reader.read(24, 500)
    secret = "paying-key-0123456789abcdef"
    extra = {"keys": {"payer": {"key": secret, "budget_usd": 1}}}
    extra["prices"] = {"gpt-4o": {"input": 1, "output": 0}}
    gateway = await reader.gateway(start, extra=extra, env={"AP_API_KEY": f"admin-{secret}"})
    await gateway.post("it", headers={"authorization": f"Bearer {secret}"})
    (total,) = gateway.events_of("agent.message.complete")
    assert reader.summaries and total["cost_usd"] == pytest.approx(reader.tokens / 1e6)


async def test_signatures_from_before_a_cut_result_are_not_sent_with_the_new_tool(start):
    async with FakeAnthropic() as fake:
        reader = Reader(fake, "anthropic")
        gateway = await reader.gateway(start, model="claude-sonnet-5-5", max_result_chars=300)
        history = user("Hi")
        for tokens in (10, 500, 10):
            reader.read(2, tokens, reasoning="Hm.")
            await gateway.chat("it", messages=history)
            history += followed_up(f"And after {len(history)}?")[1:]
    assert not fake.refusals and len(ids_in(reader.turns[-1])) == 2


async def test_openais_reasoning_stays_with_its_calls_when_older_turns_are_left_out(start):
    async with WIRES["openai-responses"][0]() as fake:
        reader = Reader(fake, "openai-responses", window=4000)
        gateway, history = await reader.gateway(start), user("Hi")
        for number in range(3):
            reader.read(1, 1200, first=number, reasoning="Hm.")
            await gateway.chat("it", messages=history)
            history += [{"role": "assistant", "content": "Done."}, *user("More.")]
    assert "Page 0." not in reader.prompt and "Page 1." in reader.prompt and not fake.refusals
