"""A call of the library beside the same call over HTTP: `python -m benchmarks.library_call`."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from openai import AsyncOpenAI

from agentpier import create_runner
from benchmarks.gateways import KEY, MODELS, Site, agentpier
from benchmarks.processes import Process
from benchmarks.results import markdown, number
from benchmarks.upstream import upstream
from benchmarks.work import LARGE, SMALL

_WARM_UPS, _CALLS = 50, 500

Way = Callable[[Any], Awaitable[object]]


async def measure(way: Way, messages: object, gateway: Process) -> list[float]:
    """The median time, and the CPU of this process and of the server, in microseconds."""
    for _ in range(_WARM_UPS):
        await way(messages)
    times, theirs, ours = [], gateway.settled_cpu_seconds(), time.process_time()
    for _ in range(_CALLS):
        started = time.perf_counter()
        await way(messages)
        times.append(time.perf_counter() - started)
    cpu = time.process_time() - ours, gateway.settled_cpu_seconds() - theirs
    return [statistics.median(times) * 1e6, *(seconds / _CALLS * 1e6 for seconds in cpu)]


async def compare(site: Site, gateway: Process) -> None:
    model = MODELS["openai"]
    runner = create_runner(
        provider="openai", base_url=site.base_url("openai"), api_key=KEY, model=model
    ).runner
    async with runner, AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=KEY) as client:
        ways: dict[str, Way] = {
            "The library": runner.run,
            "The library, with arguments": lambda messages: runner.run(
                messages, system_prompt="Be brief.", max_turns=5, context=object()
            ),
            "OpenAI's SDK and the server": lambda messages: client.chat.completions.create(
                model=model, messages=messages
            ),
        }
        rows = [
            [size, name, *map(number, await measure(way, messages, gateway))]
            for size, messages in (("Small", SMALL), ("200 kB", LARGE))
            for name, way in ways.items()
        ]
    print(markdown(["Prompt", "Way", "Time, µs", "Own CPU, µs", "Server's CPU, µs"], rows))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, upstream(Path(scratch, "upstream")) as provider:
        site = Site(Path(scratch, "gateway"), provider.url)
        with agentpier(site) as server, chdir(scratch):
            asyncio.run(compare(site, server))
