import asyncio
import json

import openai
import pytest

from tests.support.claude import blocks, results, sessions, tool_names
from tests.support.clock import LIMIT, skipping
from tests.support.gateway import eventually, function, user
from tests.support.kitchen import answer_calls, only_naps
from tests.support.upstream import KEY, Call, Failure, Reply

both = pytest.mark.parametrize("stream", [False, True])
ADD = Call("add", {"a": 1, "b": 2})
WEATHER = function("weather", city={"type": "string"})
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "YPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)


def answered(completion):
    return [*user("Hi"), *answer_calls(completion, "Snow")]


@both
async def test_history_arrives_as_real_turns(serve, claude, stream):
    gateway = await serve(system_prompt="Be brief. " * 20_000)
    claude.script(Reply("It is Ada.", input_tokens=30, cached_tokens=20))
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "I am Ada ☃"}, picture]},
        {"role": "assistant", "content": "Hello."},
        *user("And?"),
        {"role": "assistant", "content": "Nothing."},
        *user("My name?"),
    ]
    completion = await gateway.chat("c", messages=messages, stream=stream)

    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("It is Ada.", "stop")
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (30, 5)
    assert [turn["role"] for turn in claude.last["messages"]] == [m["role"] for m in messages]
    texts = [block["text"] for block in blocks(claude.last, "text")]
    said = [text.strip() for text in texts if not text.startswith("<system-reminder>")]
    assert said == ["I am Ada ☃", "Hello.", "And?", "Nothing.", "My name?"]
    assert blocks(claude.last, "image")[0]["source"]["data"] == PIXEL
    assert claude.last["system"][-1]["text"].count("Be brief.") == 20_000
    assert not tool_names(claude.last)


@both
async def test_server_tools_run_within_one_answer_and_one_process(serve, claude, stream, caplog):
    gateway = await serve(tools=["kit.*"])
    claude.script(
        Reply("Adding.", [Call("nap", {"seconds": LIMIT}), ADD]), Reply(calls=[ADD]), Reply("Done.")
    )
    completion = await skipping(gateway.chat("c", stream=stream), once=lambda: only_naps(gateway))

    assert completion.choices[0].message.content == "Adding.\n\nDone."
    assert not completion.choices[0].message.tool_calls
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (30, 15)
    assert results(claude.last) == [f"slept {LIMIT:.1f}", "3", "3"]
    assert [e["tool_name"] for e in gateway.events_of("agent.tool.end")] == ["add", "nap", "add"]
    assert sessions(claude) == 1 and "counted" not in caplog.text


async def test_events_are_the_agents_with_the_inferred_ones_marked(serve, claude):
    gateway = await serve(tools=["kit.add"], params={"reasoning_effort": "low"})
    claude.script(Reply(calls=[ADD], reasoning="Hm"), Reply("Three"))
    await gateway.chat("c", stream=True)

    events = [e for e in gateway.events if "run_id" in e]
    assert [e["type"].removeprefix("agent.") + "*" * ("meta" in e) for e in events] == [
        *("conversation.start", "message.start"),
        *("iteration.start*", "llm.start*", "thinking.start", "reasoning", "llm.end*"),
        *("tool.intent", "gate.decision", "tool.start", "tool.end", "iteration.end*"),
        *("iteration.start*", "llm.start*", "message.chunk", "llm.end*", "iteration.end*"),
        *("message.complete", "conversation.end"),
    ]
    (done,) = gateway.events_of("agent.message.complete")
    assert (done["iterations"], done["runner_source"]) == (2, "explicit-runner")
    assert done["cost_usd"] == pytest.approx(20 * 1e-6 + 10 * 5e-6)
    assert not claude.refusals and blocks(claude.last, "thinking")


@both
async def test_all_client_calls_are_handed_back_and_their_results_arrive(serve, claude, stream):
    gateway = await serve()
    cities = [Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Rome"})]
    claude.script(Reply(calls=cities), Reply("Mixed."))
    first = await gateway.chat("c", tools=[WEATHER], stream=stream)

    assert first.choices[0].finish_reason == "tool_calls"
    arguments = [call.function.arguments for call in first.choices[0].message.tool_calls]
    assert list(map(json.loads, arguments)) == [{"city": "Oslo"}, {"city": "Rome"}]
    second = await gateway.chat("c", tools=[WEATHER], messages=answered(first))
    assert second.choices[0].message.content == "Mixed."
    assert [text.split()[0] for text in results(claude.last)] == ["Snow", "Snow"]
    assert len(claude.requests) == 2


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-sonnet-5-5"])
async def test_a_mixed_turn_keeps_its_server_calls_and_its_thinking(serve, claude, model):
    gateway = await serve(tools=["kit.add"], model=model, params={"reasoning_effort": "low"})
    claude.script(Reply(calls=[Call("weather"), ADD], reasoning="Both"), Reply("ok"))
    first = await gateway.chat("c", tools=[WEATHER])
    assert [call.function.name for call in first.choices[0].message.tool_calls] == ["weather"]
    second = await gateway.chat("c", tools=[WEATHER], messages=answered(first))

    assert second.choices[0].message.content == "ok"
    assert [text.split()[0] for text in results(claude.last)] == ["Snow", "3"]
    assert len(gateway.events_of("agent.tool.start")) == 1
    assert [block["thinking"] for block in blocks(claude.requests[1], "thinking")] == ["Both"]


async def test_client_tools_reach_the_model_as_they_were_declared(serve, claude):
    gateway = await serve()
    names = ["Bash", "Read", "Task", "get-weather"]
    tools = [
        {"type": "function", "function": {"name": n, "description": "d" * 9000}} for n in names
    ]
    claude.script(Reply(calls=[Call("Bash", {"command": "true"})]))
    completion = await gateway.chat("c", tools=tools)
    assert {t["name"]: len(t["description"]) for t in claude.last["tools"]} == dict.fromkeys(
        names, 9000
    )
    assert completion.choices[0].message.tool_calls[0].function.name == "Bash"


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("nothing"), "no tool named `nothing`"),
        (Call("add", {"a": "one", "b": 2}), "is not of type 'integer'"),
        (Call("add", '{"a": '), "not a valid JSON object"),
        (Call("nap", {"seconds": 30}), "timed out"),
        (Call("flood", {"size": 150_000}), "first 100000 of 150000"),
    ],
)
async def test_the_model_sees_the_executors_own_result(serve, claude, call, told):
    gateway = await serve(tools=["kit.*"], tool_timeout=0.05 if call.name == "nap" else 60)
    claude.script(Reply(calls=[call]), Reply("ok"))
    await gateway.chat("c")
    assert told in results(claude.last)[0]


async def test_an_image_from_a_tool_reaches_the_model(serve, claude):
    kit = f"""from agentpier import tool
from agentpier.core.messages import Image
@tool
def picture(): return Image("data:image/png;base64,{PIXEL}")"""
    gateway = await serve(tools=["kit.*"], files={"kit.py": kit})
    claude.script(Reply(calls=[Call("picture")]), Reply("ok"))
    await gateway.chat("c")
    assert blocks(claude.last, "tool_result")[0]["content"][0]["source"]["data"] == PIXEL


async def test_parameters_are_carried_or_reported(serve, claude):
    gateway = await serve()
    claude.script(Reply("{}"))
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    response = await gateway.post(
        "c",
        temperature=0.2,
        max_tokens=77,
        stop=["END"],
        seed=1,
        top_p=0.5,
        response_format={"type": "json_schema", "json_schema": {"name": "r", "schema": schema}},
    )
    sent = claude.last
    assert (sent["temperature"], sent["max_tokens"], sent["stop_sequences"]) == (0.2, 77, ["END"])
    assert sent["output_config"]["format"]["schema"] == schema
    assert response.headers["x-agentpier-dropped-params"].replace(" ", "") == "seed,top_p"


async def test_a_forced_server_tool_holds_for_one_turn(serve, claude):
    gateway = await serve(tools=["kit.add"])
    claude.script(Reply(calls=[ADD]), Reply("3"))
    await gateway.chat("c", tool_choice={"type": "function", "function": {"name": "add"}})
    assert [body["tool_choice"]["type"] for body in claude.requests] == ["tool", "auto"]


@pytest.mark.parametrize(
    "fields",
    [{"n": 2}, {"messages": [*user("Hi"), {"role": "assistant", "content": "Well"}]}],
)
async def test_what_claude_code_cannot_do_is_refused(serve, fields):
    response = await (await serve()).post("c", **fields)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "unsupported_feature")


@pytest.mark.parametrize("finish", ["length", "content_filter"])
async def test_an_answer_that_is_cut_off_ends_there_and_runs_nothing(serve, claude, finish):
    gateway = await serve(tools=["kit.add"])
    claude.script(Reply("Half", [ADD], finish=finish))
    claude.default = Reply("More", wait=30)
    (choice,) = (await gateway.chat("c")).choices
    assert (choice.message.content, choice.finish_reason) == ("Half", finish)
    assert not gateway.events_of("agent.tool.start")


async def test_an_empty_answer_is_an_answer(serve, claude):
    gateway = await serve()
    claude.script(Reply())
    claude.default = Reply("Unasked")
    (choice,) = (await gateway.chat("c")).choices
    assert (choice.message.content or "", choice.finish_reason) == ("", "stop")


@pytest.mark.parametrize(
    ("limit", "code"),
    [({"max_turns": 2}, "max_turns_exceeded"), ({"token_budget": 20}, "token_budget_exceeded")],
)
async def test_guards_stop_the_run_before_a_tool_that_nobody_would_see(serve, claude, limit, code):
    gateway = await serve(tools=["kit.add"], **limit)
    claude.default = Reply(calls=[ADD])
    assert (await gateway.post("c")).json()["error"]["code"] == code
    assert (len(claude.requests), len(gateway.events_of("agent.tool.start"))) == (2, 1)


async def test_a_slow_turn_times_out(serve, claude):
    gateway = await serve(turn_timeout=1)
    claude.script(Reply("late", wait=30))
    assert (await gateway.post("c")).json()["error"]["code"] == "turn_timeout"


@pytest.mark.parametrize(
    ("step", "status", "code", "attempts"),
    [
        (Failure(401, f"bad key {KEY}"), 502, "upstream_auth_failed", 1),
        (
            Failure(400, "prompt is too long: 9 tokens > 8 maximum"),
            400,
            "context_length_exceeded",
            1,
        ),
        (Failure(400, "Your credit balance is too low"), 502, "insufficient_quota", 1),
        (Failure(404, "model: nope"), 404, "model_not_found", 2),  # It asks again, unstreamed.
        (Failure(429), 429, "rate_limit_exceeded", 2),
        (Failure(529, "Overloaded"), 529, "upstream_error", 2),
    ],
)
async def test_a_providers_failure_keeps_its_status(serve, claude, step, status, code, attempts):
    gateway = await serve(config={"providers": {"anthropic": {"retries": 1}}})
    claude.default = step
    response = await gateway.post("c")
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert len(claude.requests) == attempts and KEY not in response.text


async def test_a_stream_that_ends_early_is_an_error(serve, claude):
    gateway = await serve()
    claude.default = Reply("One two three", cut_after=4)
    with pytest.raises(openai.APIError):
        await gateway.chat("c", stream=True)
    assert not gateway.events_of("agent.message.complete")


async def test_a_retry_runs_no_tool_twice(serve, claude):
    gateway = await serve(tools=["kit.add"], config={"providers": {"anthropic": {"retries": 1}}})
    claude.script(Reply(calls=[ADD]), Failure(500), Reply(calls=[ADD]), Failure(500), Failure(500))
    assert (await gateway.post("c")).status_code == 424
    assert [len(results(body)) for body in claude.requests] == [0, 1, 1, 2, 2]
    assert len(gateway.events_of("agent.tool.start")) == 2


async def test_a_keys_budget_is_checked_before_each_model_call(serve, claude):
    keys = {"team": {"key": "team-key-0123456789", "budget_usd": 0.5}}
    gateway = await serve(tools=["kit.add"], config={"keys": keys})
    claude.default = Reply(calls=[ADD], input_tokens=150_000, output_tokens=20_000)
    response = await gateway.post("c", headers={"authorization": "Bearer team-key-0123456789"})
    assert response.json()["error"]["code"] == "insufficient_quota"
    assert len(claude.requests) == 2


async def test_a_call_waits_for_its_approval_and_takes_the_edit(serve, claude):
    gateway = await serve(tools=["kit.add"], approve=["kit.add"])
    claude.script(Reply(calls=[ADD]), Reply("ok"))
    asking = asyncio.create_task(gateway.chat("c"))
    (asked,) = await eventually(lambda: gateway.events_of("agent.input.request"))
    decision = {"decision": "approve", "arguments": {"a": 40, "b": 2}}
    await gateway.http.post(f"/approvals/{asked['approval_id']}", json=decision)
    await asking
    assert results(claude.last)[0].startswith("42\n[A reviewer changed")


async def test_a_messages_clients_cache_markers_do_not_exceed_the_limit(serve, claude):
    gateway = await serve()
    claude.script(Reply("ok"))
    marked = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]
    messages = [{"role": role, "content": marked} for role in ("user", "assistant", "user")]
    body = {"model": "c", "max_tokens": 99, "system": marked, "messages": messages}
    response = await gateway.http.post("/v1/messages", json=body)
    assert response.json()["content"][0]["text"] == "ok"
