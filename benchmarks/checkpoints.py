"""`python -m benchmarks.checkpoints`: what being detached adds to each turn of a tool loop."""

import statistics
import time
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks.gateways import MODELS, Site, agentpier
from benchmarks.script import Script
from benchmarks.soak.rig import Target, target
from benchmarks.upstream import upstream
from tests.support.valkey import ValkeyServer

TURNS = (20, 500)
ROUNDS = 7
_TOOL = """
import agentpier

@agentpier.tool
async def add(a: int, b: int) -> int:
    return a + b
"""
_PROFILE = {
    "model": MODELS["openai"],
    "tools": ["local.*"],
    "max_turns": 1000,
    "max_repeats": 2000,
    "compaction": "off",
}


async def main(directory: Path) -> None:
    print("| Store | Turns | ms a turn, attached | Added time | Added CPU |\n|---|---|---|---|---|")
    async with AsyncExitStack() as stack:
        provider = stack.enter_context(upstream(directory / "upstream"))
        valkey = await stack.enter_async_context(ValkeyServer(directory / "valkey"))
        for store, variables in (("SQLite", {}), ("Valkey", {"AP_VALKEY_URL": valkey.url})):
            site = Site(directory / f"on-{store}", provider.url)
            config = {
                "python_tools": [site.write("local.py", _TOOL).name],
                "profiles": {
                    end: _PROFILE | {"on_disconnect": end} for end in ("cancel", "continue")
                },
            }
            async with target(agentpier(site, config, variables)) as gateway:
                for turns in TURNS:
                    seconds, cpu = await _per_turn(gateway, "cancel", turns)
                    more_seconds, more_cpu = await _per_turn(gateway, "continue", turns)
                    figures = (seconds, more_seconds - seconds, more_cpu - cpu)
                    print(f"| {store} | {turns} |", *(f"{n * 1000:.2f} |" for n in figures))


async def _per_turn(gateway: Target, profile: str, turns: int) -> tuple[float, float]:
    """The medians of the client's time and of the gateway's CPU, in seconds."""
    script, times, cpus = Script(tool="add", arguments={"a": 1, "b": 2}, rounds=turns), [], []
    for _ in range(ROUNDS):
        used, started = gateway.process.cpu_seconds(), time.perf_counter()
        async with gateway.chat(profile, str(script)) as answer:
            assert f"{turns} results" in await answer.text()
        times.append(time.perf_counter() - started)
        cpus.append(gateway.process.cpu_seconds() - used)
    return statistics.median(times) / turns, statistics.median(cpus) / turns


if __name__ == "__main__":
    with TemporaryDirectory(prefix="agentpier-checkpoints-") as folder:
        uvloop.run(main(Path(folder)))
