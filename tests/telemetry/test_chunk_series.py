"""With no listener in the process, chunks wait in series. Readers of `/events` cannot tell."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.events import IterationStart, MessageChunk, ReasoningChunk
from agentpier.core.request import Caller, Request
from agentpier.core.run import Run
from agentpier.telemetry.bus import EventBus
from agentpier.telemetry.ring import RING_BYTES
from tests.support.gateway import eventually, openai_env
from tests.support.upstream import Reply
from tests.telemetry.test_ring import read

TEXT = st.sampled_from(["a", "b\n", "\u2028🙂", "x" * 20_000])
KINDS = st.sampled_from([MessageChunk] * 4 + [ReasoningChunk, IterationStart])
STEPS = st.lists(st.tuples(st.sampled_from(["ann", "bob"]), KINDS, TEXT), min_size=1, max_size=40)
KEYS = {"keys": {"ann": {"key": "ann"}, "bob": {"key": "bob"}}}
WORDS = " ".join(f"w{n}é" for n in range(400))


class Speaker:
    """Sends a run's chunks as an answer's writer does."""

    def __init__(self, bus, key):
        self.run, self.series = Run(Request(messages=[]), Caller(key), bus.publish), {}

    def say(self, kind, text):
        if kind is IterationStart:
            self.run.emit(IterationStart(1))
        elif not ((series := self.series.get(kind)) and series.add(text)):
            self.series[kind] = self.run.emit(kind(text))


def said_by(key, entries):
    events = [json.loads(frame.data) for _, frame in entries if frame.owner == key]
    return [(event["type"], event.get("delta")) for event in events]


def expected_of(key, steps):
    return [
        (kind.__struct_config__.tag, None if kind is IterationStart else text)
        for owner, kind, text in steps
        if owner == key
    ]


@given(STEPS, st.integers(0, 40))
def test_each_runs_events_come_once_and_in_order(steps, joins_at):
    async def check():
        bus, joined = EventBus(), joins_at % len(steps)
        speakers = {key: Speaker(bus, key) for key in ("ann", "bob")}
        for number, (key, kind, text) in enumerate(steps):
            if number == joined:
                latecomer = bus.follow()
            speakers[key].say(kind, text)
        late = await read(latecomer, len(steps) - joined)
        replay = bus.follow(0)
        whole = [entry for entry in await read(replay, len(steps)) if entry[0]]
        assert [id for id, _ in whole] == sorted({id for id, _ in whole})
        for key, speaker in speakers.items():
            assert said_by(key, whole) == expected_of(key, steps)
            assert said_by(key, late) == expected_of(key, steps[joined:])
            own = [json.loads(frame.data) for _, frame in whole if frame.owner == key]
            assert {(e["run_id"], e["span_id"]) for e in own} <= {
                (speaker.run.id, speaker.run.span.id)
            }

    asyncio.run(check())


async def test_a_listener_that_comes_halfway_hears_every_later_chunk():
    bus, heard = EventBus(), []
    speaker = Speaker(bus, "ann")
    for text in "ab":
        speaker.say(MessageChunk, text)
    assert speaker.series[MessageChunk].deltas == ["b"]
    bus.subscribe(heard.append)
    for text in "cd":
        speaker.say(MessageChunk, text)
    assert [event.delta for event in heard] == ["c", "d"]


async def test_an_endless_stream_stays_within_the_ring():
    bus = EventBus()
    batches, speaker, count = bus.follow(), Speaker(bus, "ann"), 50_000
    for _ in range(count):
        speaker.say(MessageChunk, "word ")
    (_, dropped), *kept = await anext(batches)
    kept += await read(batches, count - json.loads(dropped.data)["count"] - len(kept))
    assert RING_BYTES / 2 < sum(len(frame.data) for _, frame in kept) < RING_BYTES * 1.1


@pytest.fixture
async def gateway(start, upstream):
    gateway = await start(KEYS, {**openai_env(upstream), "AP_API_KEY": "admin"})
    gateway.stop_listening()
    return gateway


def text_in(events, kind="agent.message.chunk"):
    return "".join(event["delta"] for event in events if event["type"] == kind)


def has_ended(events):
    return any(event["type"] == "agent.conversation.end" for event in events)


async def test_a_replay_has_each_chunk_with_its_own_time_and_only_for_its_key(gateway, upstream):
    upstream.script(Reply(WORDS, reasoning="Let me think it over."), Reply("Bob's own."))
    for key in ("ann", "bob"):
        await gateway.post("gpt-4o", headers={"authorization": f"Bearer {key}"}, stream=True)
    async with (
        gateway.subscribe({"authorization": "Bearer ann"}, after=0) as anns,
        gateway.subscribe({"authorization": "Bearer bob"}, after=0) as bobs,
    ):
        await eventually(lambda: has_ended(anns) and has_ended(bobs))
    assert (text_in(anns), text_in(bobs)) == (WORDS, "Bob's own.")
    assert text_in(anns, "agent.reasoning") == "Let me think it over."
    times = [event["time"] for event in anns if "run_id" in event]
    assert times == sorted(times) and len(set(times)) > len(times) / 2
    call = [event for event in anns if "delta" in event or event["type"].startswith("agent.llm")]
    assert (call[0]["type"], call[-1]["type"]) == ("agent.llm.start", "agent.llm.end")
    assert len({event["span_id"] for event in call}) == 1


async def test_subscribers_get_what_a_stalled_stream_has_said_so_far(gateway, upstream):
    go_on = asyncio.Event()
    upstream.script(Reply(WORDS, hold_after=10, after=go_on))
    async with gateway.subscribe() as early:
        chunks = await gateway.openai.chat.completions.create(
            model="gpt-4o", messages=[{"role": "user", "content": "Hi"}], stream=True
        )
        said = "".join([(await anext(chunks)).choices[0].delta.content for _ in range(8)])
        await eventually(lambda: text_in(early).startswith(said))
        async with gateway.subscribe(after=0) as late:
            await eventually(lambda: text_in(late).startswith(said))
            go_on.set()
            said += "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])
            await eventually(lambda: has_ended(early) and has_ended(late))
    assert text_in(early) == text_in(late) == said == WORDS
