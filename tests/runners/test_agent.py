import asyncio
import json

import httpx
import openai
import pytest

from tests.support.clock import LIMIT, skipping
from tests.support.gateway import eventually, function, user
from tests.support.kitchen import only_naps, results, start_kitchen, started
from tests.support.upstream import Call, Reply

both = pytest.mark.parametrize("stream", [False, True])
ADD = Call("add", {"a": 1, "b": 2})


@both
async def test_many_turns_reach_the_client_as_one_completion(start, upstream, stream):
    gateway = await start_kitchen(start, upstream, system_prompt="Be brief.")
    upstream.script(
        Reply("Adding.", [ADD]), Reply(calls=[Call("add", {"a": 3, "b": 4})]), Reply("It is 7.")
    )
    messages = [{"role": "system", "content": "Mine."}, *user("Sum")]
    completion = await gateway.chat("helper", stream=stream, messages=messages)

    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Adding.\n\nIt is 7.", "stop")
    assert not choice.message.tool_calls
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (30, 15)
    assert results(upstream.last) == ["3", "7"]
    assert [m["content"] for m in upstream.last["messages"][:2]] == ["Be brief.", "Mine."]
    assert all(bool(request.get("stream")) == stream for request in upstream.requests)


async def test_events_tell_the_run_in_order(start, upstream):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply(calls=[ADD], reasoning="Hm"), Reply("Three"))
    await gateway.chat("helper", stream=True)

    assert [e["type"].removeprefix("agent.") for e in gateway.events if "run_id" in e] == [
        *("conversation.start", "message.start"),
        *("iteration.start", "llm.start", "thinking.start", "reasoning", "llm.end"),
        *("tool.intent", "gate.decision", "tool.start", "tool.end", "iteration.end"),
        *("iteration.start", "llm.start", "message.chunk", "llm.end", "iteration.end"),
        *("message.complete", "conversation.end"),
    ]
    (done,) = gateway.events_of("agent.message.complete")
    assert (done["iterations"], done["input_tokens"], done["finish_reason"]) == (2, 20, "stop")
    assert done["cost_usd"] == pytest.approx(20 * 2.5e-6 + 10 * 1e-5)
    turn = gateway.events_of("agent.iteration.start")[0]
    assert gateway.events_of("agent.tool.end")[0]["parent_span_id"] == turn["span_id"]
    assert turn["parent_span_id"] == done["span_id"]


async def test_a_turns_calls_run_together_and_keep_their_order(start, upstream):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply(calls=[Call("nap", {"seconds": LIMIT}), ADD]), Reply("ok"))
    await skipping(gateway.chat("helper"), once=lambda: only_naps(gateway))
    assert [e["tool_name"] for e in gateway.events_of("agent.tool.end")] == ["add", "nap"]
    assert results(upstream.last) == [f"slept {LIMIT:.1f}", "3"]
    assert gateway.events_of("agent.tool.progress")[0]["message"] == "napping"


@pytest.mark.parametrize(
    ("call", "told", "runs"),
    [
        (Call("explode"), "boom", True),
        (Call("nap", {"seconds": 30}), "timed out after 0.3 s", True),
        (Call("nothing"), "no tool named `nothing`", False),
        (Call("add", {"a": "one", "b": 2}), "$.a: 'one' is not of type 'integer'", False),
        (Call("add", '{"a": '), "not a valid JSON object", False),
        (Call("add", "[1, 2]"), "not a valid JSON object", False),
    ],
)
async def test_a_failed_call_becomes_a_result_for_the_model(start, upstream, call, told, runs):
    gateway = await start_kitchen(start, upstream, tool_timeout=0.3 if call.name == "nap" else 60)
    upstream.script(Reply(calls=[call]), Reply("Sorry"))
    assert (await gateway.chat("helper")).choices[0].message.content == "Sorry"
    assert told in results(upstream.last)[0]
    assert bool(started(gateway)) == runs


async def test_a_long_result_is_cut_and_says_so(start, upstream):
    gateway = await start_kitchen(start, upstream, max_result_chars=10)
    upstream.script(Reply(calls=[Call("flood", {"size": 25})]), Reply("ok"))
    await gateway.chat("helper")
    assert results(upstream.last)[0].startswith(
        "xxxxxxxxxx\n[The result was cut: these are the first 10 of 25 characters.]\n[read_result("
    )


@pytest.mark.parametrize(("model", "sees"), [("gpt-4o", True), ("gpt-3.5-turbo", False)])
async def test_a_tools_image_reaches_only_models_that_can_see(start, upstream, model, sees):
    gateway = await start_kitchen(start, upstream, model=model)
    upstream.script(Reply(calls=[Call("picture")]), Reply("ok"))
    await gateway.chat("helper")
    sent = json.dumps(upstream.last["messages"])
    assert ("base64,AAAA" in sent, "cannot view" in sent) == (sees, not sees)


@both
async def test_a_call_cut_off_by_the_token_limit_never_runs(start, upstream, stream):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply(calls=[ADD], finish="length"))
    choice = (await gateway.chat("helper", stream=stream)).choices[0]
    assert (choice.finish_reason, choice.message.tool_calls, started(gateway)) == (
        "length",
        None,
        [],
    )


@both
async def test_under_a_json_format_only_the_last_turn_is_sent(start, upstream, stream):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply("Let me add.", [ADD]), Reply('{"sum": 3}'))
    completion = await gateway.chat(
        "helper", stream=stream, response_format={"type": "json_object"}
    )
    assert completion.choices[0].message.content == '{"sum": 3}'


@pytest.mark.parametrize(
    ("choice", "tools", "second"),
    [
        ({"type": "function", "function": {"name": "add"}}, [], "auto"),
        ("required", [], "auto"),
        ("required", [function("final")], "required"),
    ],
)
async def test_a_forced_choice_is_relaxed_unless_only_the_client_can_meet_it(
    start, upstream, choice, tools, second
):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply(calls=[ADD]), Reply("ok"))
    await gateway.chat("helper", tool_choice=choice, tools=tools)
    assert [request["tool_choice"] for request in upstream.requests] == [choice, second]


async def test_a_clients_tool_wins_a_clash_of_names(start, upstream):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply(calls=[Call("kit__add", {"a": 1, "b": 1})]), Reply(calls=[ADD]))
    completion = await gateway.chat("helper", tools=[function("add")])
    assert [call.function.name for call in completion.choices[0].message.tool_calls] == ["add"]
    assert started(gateway) == [("kit__add", {"a": 1, "b": 1})]


async def test_server_tools_can_be_turned_off_and_client_tools_ignored(start, upstream):
    gateway = await start_kitchen(start, upstream, client_tools=False)
    upstream.default = Reply("A title")
    await gateway.chat("helper:no-tools", tools=[function("theirs")], tool_choice="required")
    await gateway.chat("helper", extra_headers={"x-agentpier-tools": "off"})
    await gateway.chat("gpt-4o")
    assert not any("tools" in request for request in upstream.requests)


@pytest.mark.parametrize(
    ("limit", "code"),
    [({"max_turns": 2}, "max_turns_exceeded"), ({"token_budget": 30}, "token_budget_exceeded")],
)
async def test_a_guard_ends_the_run_before_a_useless_tool_runs(start, upstream, limit, code):
    gateway = await start_kitchen(start, upstream, **limit)
    upstream.default = Reply(calls=[ADD])
    response = await gateway.post("helper")
    assert (response.status_code, response.json()["error"]["code"]) == (422, code)
    assert (len(upstream.requests), len(started(gateway))) == (2, 1)
    assert [e["type"] for e in gateway.events[-2:]] == ["agent.error", "agent.conversation.end"]

    with pytest.raises(openai.APIError) as raised:
        await gateway.chat("helper", stream=True)
    assert raised.value.code == code


async def test_a_slow_model_call_times_out(start, upstream):
    gateway = await start_kitchen(start, upstream, turn_timeout=LIMIT)
    upstream.script(Reply("late", wait=30))
    response = await skipping(gateway.post("helper"), once=lambda: upstream.requests)
    assert (response.status_code, response.json()["error"]["code"]) == (504, "turn_timeout")
    await asyncio.wait_for(upstream.abandoned.wait(), 10)


@both
async def test_a_disconnect_aborts_a_running_tool(start, upstream, stream):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply(calls=[Call("nap", {"seconds": 60})]))
    request = asyncio.create_task(gateway.post("helper", stream=stream))
    await eventually(lambda: started(gateway))
    request.cancel()

    await eventually(lambda: gateway.events_of("agent.message.cancel"))
    assert gateway.events_of("agent.tool.end")[0]["error"] == "The run was aborted."
    assert (len(upstream.requests), len(gateway.engine.active)) == (1, 0)


async def test_an_abandoned_stream_closes_the_upstream_and_is_still_accounted(start, upstream):
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply("word " * 1000, pace=0.1))
    async with await gateway.openai.chat.completions.create(
        model="gpt-4o", messages=user("Hi"), stream=True
    ) as chunks:
        await anext(chunks), await anext(chunks)
    await asyncio.wait_for(upstream.abandoned.wait(), 20)
    (cancel,) = await eventually(lambda: gateway.events_of("agent.message.cancel"))
    assert cancel["partial"] and cancel["output_tokens"] > 0 and cancel["cost_usd"] > 0


async def test_giving_up_on_a_plain_request_cancels_it_without_a_retry(start, upstream):
    gateway = await start_kitchen(start, upstream, fallbacks=["gpt-4o-mini"])
    upstream.script(Reply("late", wait=60))
    with pytest.raises(httpx.TimeoutException):
        body = {"model": "helper", "messages": user("Hi")}
        asking = gateway.http.post("/v1/chat/completions", json=body, timeout=LIMIT)
        await skipping(asking, once=lambda: upstream.requests)
    await asyncio.wait_for(upstream.abandoned.wait(), 20)
    await eventually(lambda: gateway.events_of("agent.message.cancel"))
    assert len(upstream.requests) == 1
