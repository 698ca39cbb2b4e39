"""No call can take much of the time, the threads or the memory that other keys need."""

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from agentpier.tools import checks, executor, memory_share
from agentpier.tools.arguments import Checker
from agentpier.tools.modules import call_for
from tests.support.kitchen import results, start_kitchen, started
from tests.support.upstream import Call, Reply

RUNAWAY, BAIT = "^(a|aa)+$", "a" * 60 + "!"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
FORKS = {f"n{n}": {"anyOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(40)}
NAMED = {"patternProperties": {RUNAWAY: {}}}


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        ({"properties": {"a": {"pattern": RUNAWAY}}}, {"a": BAIT}),
        (NAMED, {BAIT: 1}),
        ({"additionalProperties": False, **NAMED}, {BAIT: 1}),
        ({"unevaluatedProperties": False, **NAMED}, {BAIT: 1}),
        (
            {"$schema": DRAFT_7, "pattern": RUNAWAY, "additionalProperties": {"$ref": "#"}},
            {"a": BAIT},
        ),
        ({"$ref": "#/$defs/n0", "$defs": FORKS | {"n40": False}}, {}),
    ],
)
async def test_a_check_that_would_not_end_refuses_the_call(schema, arguments, monkeypatch):
    monkeypatch.setattr(checks, "MAX_SECONDS", 0.1)
    assert "takes too long" in await Checker(schema).problem(arguments, "key", is_small=True)


async def test_many_unique_objects_are_checked_in_time(monkeypatch):
    # Time in which other processes had the processor is not the check's.
    monkeypatch.setattr(checks, "time", SimpleNamespace(monotonic=time.thread_time))
    checker = Checker({"properties": {"a": {"uniqueItems": True}}})
    items = [{"n": n} for n in range(10_000)]
    assert await checker.problem({"a": items}, "key") is None
    assert "non-unique" in await checker.problem({"a": [*items, {"n": 7.0}]}, "key")


VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, "a", "ab", "1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)
SCHEMA = {
    "pattern": "^a",
    "uniqueItems": True,
    "properties": {"a": {"$ref": "#"}},
    "patternProperties": {"b": {"$ref": "#"}},
    "additionalProperties": {"type": "integer"},
}


@given(VALUES)
def test_the_verdict_is_that_of_the_library(value):
    problem = asyncio.run(Checker(SCHEMA).problem({"a": value}, "key", is_small=True))
    assert (problem is None) == Draft202012Validator(SCHEMA).is_valid({"a": value})


PROPERTIES = [
    {"type": "integer"},
    {"type": "number", "minimum": 1},
    {"type": "string", "title": "A"},
]


@given(
    st.dictionaries(st.sampled_from("ab"), st.sampled_from(PROPERTIES)),
    st.sampled_from([{}, {"required": ["a"]}, {"additionalProperties": False}, {"not": {}}]),
    st.dictionaries(st.sampled_from("ab"), st.sampled_from([0, 1, 0.5, True, "a"])),
)
def test_a_flat_call_is_judged_as_the_library_would(properties, more, arguments):
    schema = {"type": "object", "properties": properties, **more}
    problem = asyncio.run(Checker(schema).problem(arguments, "key", is_small=True))
    assert (problem is None) == Draft202012Validator(schema).is_valid(arguments)


async def test_arguments_nested_past_checking_are_refused():
    nested = []
    for _ in range(900):
        nested = [nested]
    for wrap in range(4):  # The stack then ends at different places within the library.
        schema = {"items": {"$ref": "#"}}
        for _ in range(wrap):
            schema = {"allOf": [schema]}
        assert await Checker(schema).problem(nested, "key", is_small=True)


async def test_a_remote_reference_is_not_fetched(upstream):
    assert await Checker({"$ref": f"{upstream.base_url}/models"}).problem({}, "key") is None
    assert not upstream.requests


async def test_a_rule_that_runs_away_refuses_while_others_are_served(start, upstream, monkeypatch):
    monkeypatch.setattr(checks, "MAX_SECONDS", 0.5)
    gateway = await start_kitchen(start, upstream, deny={"tool": "kit", "matches": RUNAWAY})
    upstream.script(Reply(calls=[Call("write", {"path": BAIT})]), Reply("ok"))
    loop, meanwhile = asyncio.get_running_loop(), []

    def look():
        meanwhile.append(gateway.events_of("agent.tool.rejected"))

    gateway.engine.bus.subscribe(
        lambda event: event.type == "agent.tool.intent" and loop.call_later(0.01, look)
    )
    await gateway.chat("helper")
    assert meanwhile == [[]]
    assert "takes too long" in results(upstream.last)[0] and not started(gateway)


async def test_calls_past_a_turns_limit_are_not_run(start, upstream, monkeypatch):
    monkeypatch.setattr(executor, "MAX_CALLS", 20)
    gateway = await start_kitchen(start, upstream)
    upstream.script(Reply(calls=[Call("add", {"a": n, "b": 0}) for n in range(21)]), Reply("ok"))
    await gateway.chat("helper")
    *sums, refusal = results(upstream.last)
    assert sums == [str(n) for n in range(20)] and "at most 20 calls" in refusal


async def test_a_keys_results_are_bounded_until_its_run_ends(start, upstream, monkeypatch):
    monkeypatch.setattr(memory_share, "MAX_BYTES", 80_000)
    gateway = await start_kitchen(start, upstream)
    for _ in range(2):
        upstream.script(Reply(calls=[Call("flood", {"size": 50_000})] * 2), Reply("ok"))
        await gateway.chat("helper")
        lost, whole = sorted(results(upstream.last))
        assert "result is lost" in lost and len(whole) == 50_000


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="No clock for a thread.")
async def test_a_key_gets_many_threads_that_wait_but_few_that_compute():
    barrier = threading.Barrier(20, timeout=60)
    await asyncio.gather(*(call_for("key", barrier.wait) for _ in range(20)))

    entered, stop = [], threading.Event()

    def spin():
        entered.append(True)
        while not stop.is_set():
            pass

    spinning = asyncio.gather(*(call_for("key", spin) for _ in range(20)))
    await asyncio.sleep(0.2)
    count = len(entered)
    stop.set()
    await spinning
    assert count < 10


async def test_a_required_property_with_a_default_may_be_left_out():
    properties = {"scale": {"enum": ["css"], "default": "css"}, "name": {"type": "string"}}
    shot = {"type": "object", "properties": properties, "required": ["scale", "name"]}
    assert await Checker(shot).problem({"name": "a"}, "key") is None
    assert "'name' is a required" in await Checker(shot).problem({}, "key")
    nested = Checker({"properties": {"shots": {"items": shot}}, "not": shot})
    assert await nested.problem({"shots": [{"name": "a"}], "name": "a"}, "key") is None
