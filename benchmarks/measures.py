"""The measurements. Each prepares a gateway, then gives a function that times one round."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import median
from time import monotonic

from benchmarks import coding_agent, tool_server
from benchmarks.bench import Bench, Running
from benchmarks.gateways import LIMITED_KEY, LOOP_PROFILE, UNLIMITED_KEY
from benchmarks.load import Answer, Call, closed_loop, once, open_loop
from benchmarks.processes import GATEWAY_CORE, LOAD_CORE, BenchmarkError, Process
from benchmarks.script import Script
from benchmarks.subscribers import Subscriber
from benchmarks.work import CHAT, LARGE, SMALL, Dialect, Json, asking, word_times

RATE = 1000
PACED = Script(chunks=100, gap=0.01)
SUBSCRIBERS = 10
TURNS = 500

_HEADROOM = 1.5
"""A gateway that can serve this many times the rate gets it; any other, half of what it can."""


@dataclass(frozen=True)
class Figure:
    value: float
    note: str = ""
    is_comparable: bool = True
    """False if the conditions had to be eased, so that it cannot meet a goal."""


Round = Callable[[], Sequence[Figure]]
Measure = Callable[[Bench, str], Round]


def plain_cpu(wire: str, messages: list[Json]) -> Measure:
    def prepare(bench: Bench, name: str) -> Round:
        running = bench.running(name)
        call = running.warm(running.client(wire).plain(messages))
        note = _stand_in(running, wire)
        return lambda: [Figure(_cpu(running.process, call, bench.seconds)[0] * 1e6, note)]

    return prepare


def stream_cpu(wire: str) -> Measure:
    def prepare(bench: Bench, name: str) -> Round:
        running = bench.running(name)
        call = running.warm(running.client(wire).stream(PACED))
        note = _stand_in(running, wire)

        def measure() -> list[Figure]:
            cpu, _ = _cpu(running.process, call, bench.seconds)
            held = sum(arrived - sent >= PACED.gap for sent, arrived in word_times(once(call)))
            return [Figure(cpu * 1e3, note), Figure(held, note)]

        return measure

    return prepare


def limited_cpu(bench: Bench, name: str) -> Round:
    running = bench.running(name)
    clients = [
        replace(running.client(), headers={"authorization": f"Bearer {key}"})
        for key in (LIMITED_KEY, UNLIMITED_KEY)
    ]
    loads = [[running.warm(client.plain(size)) for client in clients] for size in (SMALL, LARGE)]

    def compare(load: list[Call]) -> Figure:
        return _increase(*(_cpu(running.process, call, bench.seconds)[0] for call in load))

    return lambda: [compare(load) for load in loads]


def added_latency(bench: Bench, name: str) -> Round:
    running = bench.running(name)
    call, direct = running.client().plain(SMALL), bench.direct.plain(SMALL)
    capacity = 1 / _cpu(running.process, call, running.gateway.warm_up)[0]
    rate = RATE if capacity >= RATE * _HEADROOM else max(10, int(capacity / 20) * 10)
    note = "" if rate == RATE else f"at {rate}/s"

    def measure() -> list[Figure]:
        floor = open_loop(direct, bench.seconds / 2, rate)
        through = open_loop(call, bench.seconds * 1.5, rate)
        added = (_quantile(through, share) - _quantile(floor, share) for share in (0.5, 0.99))
        return [Figure(seconds * 1e3, note, rate == RATE) for seconds in added]

    return measure


def first_token(bench: Bench, name: str) -> Round:
    # The rest of the stream comes later, so that it cannot delay the first word.
    script = Script(chunks=2, gap=PACED.gap)
    running = bench.running(name)
    call, direct = running.warm(running.client().stream(script)), bench.direct.stream(script)

    def wait(call: Call) -> float:
        answers = closed_loop(call, bench.seconds / 4, connections=1)
        return median(word_times(answer)[0][1] - answer.sent for answer in answers)

    return lambda: [Figure((wait(call) - wait(direct)) * 1e3)]


def subscribed_cpu(bench: Bench, name: str) -> Round:
    running = bench.running(name)
    process, call = running.process, running.client().plain(SMALL)

    def measure() -> list[Figure]:
        alone, _ = _cpu(process, call, bench.seconds)
        with ExitStack() as stack:
            readers = [stack.enter_context(Subscriber(process.port)) for _ in range(SUBSCRIBERS)]
            watched, runs = _cpu(process, call, bench.seconds)
        if (seen := min(reader.runs for reader in readers)) != runs:
            raise BenchmarkError(f"A subscriber saw {seen} of {runs} runs.")
        return [_increase(watched, alone)]

    return measure


def dialect_cpu(*dialects: Dialect) -> Measure:
    def prepare(bench: Bench, name: str) -> Round:
        running = bench.running(name)
        client = running.client()
        calls = [
            (client.plain(SMALL, d), client.plain(LARGE, d), client.frames(PACED, d))
            for d in (CHAT, *dialects)
        ]
        loads = [[running.warm(call) for call in load] for load in zip(*calls, strict=True)]
        return lambda: [figure for load in loads for figure in _against_first(bench, name, load)]

    return prepare


def agent_cpu(wire: str, *scripts: Script) -> Measure:
    def prepare(bench: Bench, name: str) -> Round:
        running = bench.running(name)
        client = running.client(wire)
        loads = [
            [
                running.warm(client.frames(script, dialect, body))
                for dialect, body in coding_agent.requests(script)
            ]
            for script in scripts
        ]
        return lambda: [figure for load in loads for figure in _against_first(bench, name, load)]

    return prepare


def tool_round(bench: Bench, name: str) -> Round:
    running = bench.running(name, with_tools=True)
    messages = asking(Script(tool="add", arguments=tool_server.ARGUMENTS))
    expect = f"1 results, the last: {tool_server.RESULT}"
    call = running.client().plain(messages, expect=expect, **running.gateway.tool_fields or {})
    direct = bench.direct.plain(SMALL)
    closed_loop(call, running.gateway.warm_up, connections=1)

    def measure() -> list[Figure]:
        whole = _quantile(closed_loop(call, bench.seconds, connections=1), 0.5)
        # The bare calls are made from where the gateway makes them.
        os.sched_setaffinity(0, {GATEWAY_CORE})
        try:
            model = _quantile(closed_loop(direct, bench.seconds / 10, connections=1), 0.5)
            tool = median(tool_server.bare_calls(bench.mcp, bench.seconds / 2))
        finally:
            os.sched_setaffinity(0, {LOAD_CORE})
        return [Figure((whole - 2 * model - tool) * 1e3, f"of {whole * 1e3:.1f}")]

    return measure


def tool_loop(bench: Bench, name: str) -> Round:
    """The tool runs in the gateway's process. The time includes the upstream's."""
    client = replace(bench.running(name, with_tools=True).client(), model=LOOP_PROFILE)
    messages = asking(Script(tool="add", arguments=tool_server.ARGUMENTS, rounds=TURNS))
    call = client.plain(messages, expect=f"{TURNS} results, the last: {tool_server.RESULT}")
    return lambda: [Figure(once(call).seconds)]


def memory(bench: Bench, name: str) -> Round:
    """In a new process, so that each gateway has had the same load."""

    def measure() -> list[Figure]:
        with bench.fresh(name) as running:
            client = running.client()
            if name == "agentpier":  # The first scrape loads the routes that need FastAPI.
                once(client.get("/metrics", lambda answer: b"agentpier_runs" in answer))
            for call in (client.plain(LARGE), client.stream(PACED), client.plain(SMALL)):
                closed_loop(call, bench.seconds)
            return [Figure(running.process.memory_bytes() / 1e6)]

    return measure


def start_up(bench: Bench, name: str) -> Round:
    def measure() -> list[Figure]:
        with bench.fresh(name) as running:
            running.client().plain(SMALL)
            return [Figure(monotonic() - running.process.started)]

    return measure


def _stand_in(running: Running, wire: str) -> str:
    other = running.gateway.stand_ins.get(wire)
    return f"on its {other} wire" if other else ""


def _cpu(process: Process, call: Call, seconds: float) -> tuple[float, int]:
    """The CPU seconds for each call, and the number of calls."""
    before = process.settled_cpu_seconds()
    calls = len(closed_loop(call, seconds))
    return (process.settled_cpu_seconds() - before) / calls, calls


def _against_first(bench: Bench, name: str, calls: list[Call]) -> list[Figure]:
    first, *others = (_cpu(bench.running(name).process, call, bench.seconds)[0] for call in calls)
    return [_increase(other, first) for other in others]


def _quantile(answers: list[Answer], share: float) -> float:
    return sorted(answer.seconds for answer in answers)[int(len(answers) * share)]


def _increase(cpu: float, base: float) -> Figure:
    return Figure((cpu / base - 1) * 100, f"{base * 1e6:.0f} to {cpu * 1e6:.0f} µs")
