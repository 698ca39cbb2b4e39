import asyncio
import json
from types import SimpleNamespace

import pytest

from agentpier.core.events import MessageChunk
from agentpier.state.interface import Frame
from agentpier.telemetry.bus import EventBus
from agentpier.telemetry.ring import RING_BYTES
from tests.support.gateway import eventually, openai_env
from tests.support.upstream import Failure, Reply

MOCK = {"AP_RUNNER": "mock"}
TRACE = "0af7651916cd43dd8448eb211c80319c"


def ended(events, runs=1):
    return eventually(lambda: sum(e["type"] == "agent.conversation.end" for e in events) >= runs)


async def test_a_subscriber_sees_every_event_with_its_source_and_trace(start):
    gateway = await start(env=MOCK)
    async with gateway.subscribe() as seen:
        await gateway.post(headers={"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"})
        await ended(seen)
    assert [{k: v for k, v in e.items() if k != "id"} for e in seen] == gateway.events[1:]
    assert {(e["runner_source"], e["trace_id"]) for e in seen} == {("explicit-runner", TRACE)}
    assert seen[0]["parent_span_id"] == "b7ad6b7169203331"


async def test_an_empty_filter_is_no_filter(start):
    gateway = await start(env=MOCK)
    async with gateway.subscribe({"last-event-id": ""}, run_id="", types="", after="") as seen:
        await gateway.post()
        await ended(seen)
    assert len(seen) == len(gateway.events[1:])


async def test_filters_and_resuming(start):
    gateway = await start(env=MOCK)
    async with gateway.subscribe(types="agent.conversation.*,agent.error") as seen:
        await gateway.post(), await gateway.post()
        await ended(seen, 2)
    assert len(seen) == 4

    async with gateway.subscribe({"last-event-id": seen[1]["id"]}) as resumed:
        await ended(resumed)
    assert resumed[0] == seen[2]
    async with gateway.subscribe({"last-event-id": "0"}, run_id=seen[2]["run_id"]) as one:
        await ended(one)
    assert {event["run_id"] for event in one} == {seen[2]["run_id"]}


async def test_frames_can_come_without_names(start):
    gateway = await start(env=MOCK)
    await gateway.post()
    for named, second in (("true", "event: "), ("false", "data: ")):
        async with gateway.http.stream("GET", f"/events?after=0&named={named}") as response:
            text = ""
            async for piece in response.aiter_text():
                if "data:" in (text := text + piece):
                    break
        assert text[text.index("id: ") :].split("\n")[1].startswith(second)


async def test_a_key_sees_only_its_own_runs(start):
    gateway = await start({"keys": {"a": {"key": "a"}, "b": {"key": "b"}}}, MOCK)
    async with gateway.subscribe({"authorization": "Bearer a", "last-event-id": "0"}) as seen:
        await gateway.post(headers={"authorization": "Bearer b"})
        own = await gateway.post(headers={"authorization": "Bearer a"})
        await ended(seen)
    assert {event["run_id"] for event in seen} == {own.headers["x-agentpier-run-id"]}


async def test_a_reader_that_falls_behind_is_told_how_much_it_missed():
    bus = EventBus()
    batches = bus.follow()
    published = 2 * RING_BYTES // 10_000
    for number in range(published):
        bus.publish(MessageChunk(f"{number:10000}"))
    (_, notice), *kept = await asyncio.wait_for(anext(batches), 5)
    assert notice.type == "events.dropped"
    numbers = [int(json.loads(frame.data)["delta"]) for _, frame in kept]
    assert numbers == list(range(json.loads(notice.data)["count"], published))
    assert sum(len(frame.data) for _, frame in kept) == pytest.approx(RING_BYTES, rel=0.05)
    await batches.aclose()


async def test_metrics_carry_the_runner_source(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("ok"))
    await gateway.chat("gpt-4o")
    labels = {"runner_source": "env-openai", "provider": "openai", "model": "gpt-4o"}
    assert await gateway.samples("agentpier_runs_total", zeros=True) == [
        (labels | {"route": "family", "outcome": outcome}, count)
        for outcome, count in [("success", 1), ("error", 0), ("cancelled", 0)]
    ]
    assert (labels | {"direction": "output"}, 5) in await gateway.samples("agentpier_tokens_total")
    assert await gateway.samples("agentpier_runs_in_flight") == [
        ({"runner_source": "env-openai"}, 0)
    ]


async def test_no_caller_can_multiply_the_series(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.default = Failure(404)

    async def lines_after(numbers):
        for n in numbers:
            await gateway.post(f"gpt-made-up-{n}", user=f"user-{n}")
            await gateway.post(f"unknown-{n}")
            await gateway.http.get(f"/runs/{n}"), await gateway.http.get(f"/path-{n}")
        return (await gateway.http.get("/metrics")).text.count("\n")

    assert await lines_after(range(2)) == await lines_after(range(2, 30))


async def test_a_replica_that_lags_repeats_nothing_that_was_seen_on_another():
    bus, sinks = EventBus(), []
    bus.connect(SimpleNamespace(listen=sinks.append))
    batches = bus.follow(after=20)
    for id in (10, 20, 30):
        sinks[0](id, Frame("agent.message.start", None, None, None, b"{}"))
    assert [id for id, _ in await anext(batches)] == [30]
    await batches.aclose()


async def test_a_subscriber_goes_on_when_another_engine_joins_its_bus():
    bus = EventBus()
    waiting = asyncio.ensure_future(anext(bus.follow()))
    await asyncio.sleep(0)
    bus.connect(None)
    bus.publish(MessageChunk("Hi"))
    ((_, frame),) = await asyncio.wait_for(waiting, 5)
    assert frame.type == "agent.message.chunk"


async def test_gaps_between_a_shared_stores_ids_are_not_counted_as_events():
    bus, sinks = EventBus(), []
    bus.connect(SimpleNamespace(listen=sinks.append))
    for n in range(1, 101):
        sinks[0](n * 25_000, Frame("agent.message.chunk", None, None, None, bytes(200_000)))
    batches = bus.follow(after=70 * 25_000)
    (_, notice), (first, _), *_ = await anext(batches)
    assert json.loads(notice.data)["count"] == first // 25_000 - 71
    await batches.aclose()
