"""Whatever mix of events is published, and whenever they are read, each comes once and whole."""

import asyncio
import json

from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.events import LlmEnd, MessageChunk, MessageStart, RunError
from agentpier.formats.codec import encode_line
from agentpier.telemetry.bus import EventBus

TEXT = st.sampled_from(["", "a\nb\r", "\u2028\x85🙂", "x" * 20_000])
EVENTS = st.one_of(
    st.builds(MessageStart, run_id=st.sampled_from(["run_1", None]), trace_id=st.just("t")),
    st.builds(MessageChunk, TEXT),
    st.builds(LlmEnd, st.just("p"), TEXT),
    st.builds(RunError, st.just("code"), TEXT),
)
OWNED = st.tuples(EVENTS, st.sampled_from(["ann", "bob", None]))


async def read(batches, count):
    entries = []
    while len(entries) < count:
        entries += await anext(batches)
    await batches.aclose()
    return entries


@given(st.lists(OWNED, min_size=1, max_size=30), st.integers(0, 30), st.integers(0, 30))
def test_a_reader_gets_all_that_follows_its_id(published, joins_at, returns_at):
    async def check():
        bus, joined = EventBus(), joins_at % len(published)
        from_the_start = bus.follow()
        for number, (event, owner) in enumerate(published):
            if number == joined:
                latecomer = bus.follow()
            bus.publish(event, owner)
        entries = await read(from_the_start, len(published))
        assert [(f.type, f.run_id, f.trace_id, f.owner, f.data) for _, f in entries] == [
            (e.type, e.run_id, e.trace_id, owner, encode_line(e)) for e, owner in published
        ]
        ids = [id for id, _ in entries]
        assert ids == sorted(set(ids))
        assert await read(latecomer, len(published) - joined) == entries[joined:]
        rest = entries[returns_at % len(published) :]
        assert await read(bus.follow(rest[0][0] - 1), len(rest)) == rest

    asyncio.run(check())


async def test_half_a_character_costs_only_its_own_event():
    bus = EventBus()
    batches = bus.follow()
    for text in ("a", "\ud83d", "b"):
        bus.publish(MessageChunk(text), "ann")
    events = [json.loads(frame.data) for _, frame in await read(batches, 3)]
    assert [event.get("delta", event["type"]) for event in events] == ["a", "events.dropped", "b"]
