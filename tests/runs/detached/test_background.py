"""`background: true`, through OpenAI's SDK."""

import asyncio

from tests.support.detached import (
    ADMIN,
    BOB,
    as_key,
    calling,
    charges,
    decide,
    ended,
    events_of,
    on_sqlite,
    record_of,
    refusal,
    submit,
    waiting,
)
from tests.support.gateway import eventually
from tests.support.receiver import Receiver
from tests.support.upstream import Call, Failure, Reply


async def test_a_run_is_polled_streamed_and_continued_on_any_replica(site, upstream):
    first, second = await site.pair()
    go = asyncio.Event()
    upstream.script(calling("act", text="One moment."), Reply("All done here.", after=go))
    response = await submit(first, metadata={"a": "b"})
    assert response.background
    assert response.status in ("queued", "in_progress")
    await eventually(lambda: len(upstream.requests) == 2)

    ann = as_key(second).responses
    so_far = await ann.retrieve(response.id)
    assert (so_far.status, so_far.output_text) == ("in_progress", "One moment.")
    assert (await ann.input_items.list(response.id)).data[0].content[0].text == "Go"
    early = submit(second, previous_response_id=response.id)
    assert await refusal(early) == (400, "response_in_progress")
    for key in (BOB, ADMIN):
        other = as_key(second, key).responses
        for request in (other.retrieve, other.cancel, other.delete):
            assert await refusal(request(response.id)) == (404, "response_not_found")

    async with ann.stream(response_id=response.id) as stream:
        go.set()
        seen = [event.sequence_number async for event in stream]
        final = await stream.get_final_response()
    assert (final.output_text, final.metadata) == ("One moment.\n\nAll done here.", {"a": "b"})
    events = await events_of(first, response)
    assert seen == [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"][9:] for event in events[:3]] == ["created", "queued", "in_progress"]
    assert await events_of(second, response, starting_after=4) == events[5:]
    assert await events_of(second, response, starting_after=len(events)) == []
    assert (await ann.retrieve(response.id)).to_dict() == events[-1]["response"]
    assert final.usage.total_tokens == 30

    upstream.script(Reply("Again."))
    following = await submit(second, previous_response_id=response.id)
    assert (await ended(first, following)).output_text == "Again."
    assert "act did it" in str(upstream.last)
    assert await charges(second) == ({0.06}, 3)  # One was refused.
    await ann.delete(response.id)
    assert await refusal(ann.retrieve(response.id)) == (404, "response_not_found")


async def test_cancelling_stops_a_model_call_or_a_wait(site, upstream):
    first, second = await site.pair()
    upstream.script(Reply("Never", after=asyncio.Event()), calling("risky"), calling("risky"))
    stream = await submit(first, stream=True)
    response = (await anext(stream)).response
    await eventually(lambda: upstream.requests)
    for _ in range(2):
        assert (await as_key(second).responses.cancel(response.id)).status == "cancelled"
    assert [event async for event in stream][-1].response.status == "cancelled"
    await upstream.abandoned.wait()

    response = await submit(first)
    (approval,) = await waiting(second)
    await eventually(lambda: not first.engine.detached._tasks)
    assert (await second.http.post(f"/runs/{approval['run_id']}/cancel")).json()["cancelled"]
    assert (await second.http.get("/approvals")).json()["data"] == []
    assert (await ended(first, response)).status == "cancelled"
    record = await record_of(first, response)
    assert record["outcome"] == "cancelled"
    assert [e["outcome"] for e in record["events"] if "settled_by" in e] == ["denied"]

    response = await submit(first)
    await waiting(second)
    await as_key(second).responses.delete(response.id)
    assert await refusal(as_key(first).responses.retrieve(response.id)) == (
        404,
        "response_not_found",
    )
    assert (site.starts, await first.engine.state.detached.count()) == ([], 0)


@on_sqlite
async def test_failures_have_a_status_at_first_and_are_in_the_response_later(site, upstream):
    gateway = await site.start()
    assert await refusal(submit(gateway, store=False)) == (400, "invalid_request")
    forced = {"type": "function", "name": "nothing"}
    assert await refusal(submit(gateway, tool_choice=forced)) == (400, "invalid_request")
    upstream.script(Failure(400, "No."), Reply("Plain."))
    failed = await ended(gateway, await submit(gateway))
    assert (failed.status, failed.error.code) == ("failed", "invalid_prompt")
    assert [e["type"] for e in (await events_of(gateway, failed))[-2:]] == [
        "error",
        "response.failed",
    ]

    plain, ann = await submit(gateway, background=False), as_key(gateway).responses
    assert await refusal(ann.cancel(plain.id)) == (400, "unsupported_feature")
    assert await refusal(ann.retrieve(plain.id, stream=True)) == (400, "unsupported_feature")


@on_sqlite
async def test_the_clients_own_tools_are_handed_back(site, upstream):
    gateway = await site.start()
    tools = [{"type": "function", "name": "ask", "parameters": {"type": "object"}}]
    upstream.script(Reply(calls=[Call("risky", {"what": "it"}), Call("ask")]), Reply("Thanks."))
    response = await submit(gateway, tools=tools)
    await decide(gateway, *await waiting(gateway))
    (call,) = (await ended(gateway, response)).output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "yes"}
    following = await submit(gateway, tools=tools, input=[result], previous_response_id=response.id)
    assert (await ended(gateway, following)).output_text == "Thanks."
    assert [m["content"] for m in upstream.last["messages"][2:]] == ["risky did it", "yes"]


async def test_the_mock_runs_in_the_background_too(start):
    gateway = await start(env={"AP_DEMO": "true"})
    response = await ended(gateway, await submit(gateway, model="auto"))
    assert "I called the real tool" in response.output_text


@on_sqlite
async def test_a_webhook_hears_of_the_wait_and_of_the_end_once_it_can_be_read(site, upstream):
    async with Receiver() as receiver:
        gateway = await site.start()
        gateway.write_config(site.config | {"approval_webhook": receiver.config()})
        await gateway.engine.rebuild()
        upstream.script(calling("risky"), Reply("Done."))
        response = await submit(gateway)
        await decide(gateway, (await receiver.got())[0].verified()["approval"])
        told = (await receiver.got(2))[1].verified()
        assert (await as_key(gateway).responses.retrieve(response.id)).status == "completed"
        assert (told["response_id"], told["run"]["outcome"]) == (response.id, "success")
