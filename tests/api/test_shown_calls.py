"""`show_tools`: the server's calls as `mcp_call` items, out and back in."""

import json

import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from agentpier.core.messages import Native, ToolCall, ToolResult
from agentpier.core.parts import OpaquePart
from agentpier.formats.responses import FORMAT, server_calls
from agentpier.formats.responses.output import OutputItems, server_call_id
from tests.support import kitchen
from tests.support.gateway import eventually, user
from tests.support.responses_client import events_in, output_of, socket_to
from tests.support.state import new_run
from tests.support.targets import ONE_PER_WIRE, TARGETS, fakes
from tests.support.upstream import Call, Failure, Reply

__all__ = ["fakes"]

ADD = Call("add", {"a": 7654700, "b": 21})
LOOKUP = {"type": "function", "name": "lookup", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture
async def gateway(start, upstream):
    return await kitchen.start_kitchen(start, upstream, show_tools=True)


def two_turns():
    return Reply("Adding.", [ADD, Call("explode", {})], reasoning="Hm."), Reply("Done.")


async def test_each_call_is_an_item_with_the_events_of_one(gateway, upstream):
    upstream.script(*two_turns(), *two_turns())
    async with gateway.openai.responses.stream(model="helper", input="Hi") as stream:
        events = [event async for event in stream]
        _, before, added, failed, after = (await stream.get_final_response()).output
    assert (before.content[0].text, after.content[0].text) == ("Adding.", "Done.")
    assert (added.server_label, added.name, added.output) == ("kit", "add", "7654721")
    assert json.loads(added.arguments) == ADD.arguments and added.status == "completed"
    assert (failed.status, failed.output) == ("failed", None) and "boom" in str(failed.error)
    of_calls = [e for e in events if getattr(e, "output_index", 0) in (2, 3)]
    for event in of_calls:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    begun = ["output_item.added", "mcp_call.in_progress"]
    begun += ["mcp_call_arguments.delta", "mcp_call_arguments.done"]
    assert [event.type.removeprefix("response.") for event in of_calls] == [
        *(*begun, "mcp_call.completed", "output_item.done"),
        *(*begun, "mcp_call.failed", "output_item.done"),
    ]
    whole = await gateway.openai.responses.create(model="helper", input="Hi")
    assert [item.to_dict() | {"id": ""} for item in whole.output[2:4]] == [
        item.to_dict() | {"id": ""} for item in (added, failed)
    ]
    assert (await gateway.openai.responses.retrieve(whole.id)).output == whole.output


async def test_a_call_shows_while_it_waits_for_approval(start, upstream):
    gateway = await kitchen.start_kitchen(start, upstream, show_tools=True, approve=["kit.add"])
    upstream.script(Reply(calls=[ADD]), Reply("No."))
    async with gateway.openai.responses.stream(model="helper", input="Hi") as stream:
        async for event in stream:
            if event.type == "response.mcp_call_arguments.done":
                break
        (waiting,) = await eventually(lambda: gateway.events_of("agent.input.request"))
        await gateway.http.post(f"/approvals/{waiting['approval_id']}", json={"decision": "deny"})
        denied, _ = (await stream.get_final_response()).output
    assert denied.status == "failed" and "denied" in str(denied.error)


async def test_nothing_is_shown_unasked_or_in_other_dialects(start, gateway, upstream):
    upstream.script(*two_turns(), *two_turns())
    answer = (await gateway.chat("helper", stream=True)).choices[0].message
    assert (answer.content, answer.tool_calls) == ("Adding.\n\nDone.", None)
    plain = await kitchen.start_kitchen(start, upstream)
    assert "mcp_call" not in json.dumps(await output_of(plain, model="helper"))


def without_results(item):
    return item | {"output": None, "error": None} if item["type"] == "mcp_call" else item


def without_ids(item):
    return {name: value for name, value in item.items() if name != "id"}


WAYS_BACK = {
    "whole": lambda items: items,
    "by reference": lambda items: [{"type": "item_reference", "id": i["id"]} for i in items],
    "without results": lambda items: list(map(without_results, items)),
    "without ids": lambda items: list(map(without_ids, items)),
    "text alone": lambda items: [item for item in items if item["type"] == "message"],
    "calls alone": lambda items: [item for item in items if item["type"] == "mcp_call"],
}


@pytest.mark.parametrize("wire", ONE_PER_WIRE)
async def test_the_model_sees_returned_calls_once(start, fakes, wire):
    fake = await fakes.serve(target := TARGETS[wire])
    config = kitchen.config(model=target.model, show_tools=True) | {"providers": fakes.providers}
    gateway = await start(config, files={"kit.py": kitchen.TOOLS})
    fake.script(*two_turns())
    first = await gateway.openai.responses.create(model="helper", input="Hi")
    items = [item.to_dict() for item in first.output]
    asks = {way: {"input": [*user("Hi"), *f(items), *user("So?")]} for way, f in WAYS_BACK.items()}
    asks["chained"] = {"input": "So?", "previous_response_id": first.id}
    asks["forgotten"] = asks["whole"] | {"user": "another"}
    asks["with no tools"] = asks["whole"] | {"model": "helper:no-tools"}
    for way, ask in asks.items():
        fake.script(Reply("So."))
        await output_of(gateway, **{"model": "helper", **ask})
        sent = json.dumps(fake.last)
        assert [sent.count(text) for text in ("7654700", "7654721", "boom")] == [1, 1, 1], way


async def test_a_result_that_the_client_shortened_stays_short(gateway, upstream):
    upstream.script(Reply(calls=[Call("flood", {"size": 500})]), Reply("Long."), Reply("So."))
    call, text = await output_of(gateway, model="helper")
    history = [*user("Hi"), call | {"output": "[cut]"}, text, *user("So?")]
    await output_of(gateway, model="helper", input=history)
    assert kitchen.results(upstream.last) == ["[cut]"]


@pytest.mark.parametrize("has_expired", [False, True])
async def test_a_turn_with_a_call_of_each_side(gateway, upstream, has_expired):
    upstream.script(Reply(calls=[ADD, Call("lookup", {})]), Reply("Both."))
    ours, theirs = await output_of(gateway, stream=True, model="helper", tools=[LOOKUP])
    if has_expired:
        assert await gateway.engine.state.values.delete(f"continuation:{ours['id'][4:28]}:admin")
    result = {"type": "function_call_output", "call_id": theirs["call_id"], "output": "found"}
    history = [*user("Hi"), ours, theirs, result]
    await output_of(gateway, model="helper", tools=[LOOKUP], input=history)
    assert kitchen.results(upstream.last) == ["7654721", "found"]
    assert len(kitchen.started(gateway)) == 1


async def test_a_socket_shows_calls_and_continues_from_them(gateway, upstream):
    upstream.script(Reply(calls=[ADD]), Reply("Done."), Reply("So."))
    async with socket_to(gateway) as socket:
        response = (await socket.ask(model="helper"))["response"]
        await socket.ask(model="helper", input="So?", previous_response_id=response["id"])
    assert [response["output"][0]["output"]] == kitchen.results(upstream.last) == ["7654721"]


async def test_a_run_that_fails_still_tells_what_it_did(gateway, upstream):
    upstream.script(Reply(calls=[ADD, Call("add", '{"a": ')]), Failure(400), Reply("So."))
    body = {"model": "helper", "input": "Hi", "stream": True}
    failed = events_in(await gateway.http.post("/v1/responses", json=body))[-1]["response"]
    assert [item["arguments"] == "{}" for item in failed["output"]] == [False, True]
    await output_of(gateway, model="helper", input="Again", previous_response_id=failed["id"])
    assert kitchen.results(upstream.last)[0] == "7654721"


def test_a_resumed_run_that_repeats_its_items_shows_each_once():
    run, call = new_run(), ToolCall("a", "add", "{}")
    begun = [server_calls.started(server_call_id(run, n), "kit", call) for n in (0, 1)]
    ended = [server_calls.finished(item, ToolResult("a", [])) for item in begun]
    output = OutputItems(run, {})
    for item in (begun[0], begun[0], ended[0], begun[0], *ended, *ended):
        output.add(OpaquePart(Native(FORMAT, item)))
    assert output.so_far() == ended
