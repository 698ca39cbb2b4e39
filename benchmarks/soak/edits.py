import asyncio
import json
import random
import statistics
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.gateways import KEY, Site, agentpier
from benchmarks.soak.rig import Report, Target, target
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually
from tests.support.mcp_server import ScriptedServer
from tests.support.upstream import Call, Reply

EDITS = 100
CLIENTS = 8
SERVER_EDIT_EVERY = 10
GOAL_SECONDS = 0.5
LOOSENING_SECONDS = 0.6
"""The manual's wait for a changed MCP server, in a file that was renamed into place."""


def _model(body: dict[str, Any]) -> Reply:
    """Says its system prompt. If it has a tool, it has that echo the prompt, and says that."""
    first, last = body["messages"][0], body["messages"][-1]
    if "tools" not in body:
        return Reply(first["content"])
    if last["role"] == "user":
        return Reply(calls=[Call("echo", {"text": last["content"]})], pace=0.02)
    return Reply(f"The tool said {last['content']}", pace=0.02)


def _config(server: ScriptedServer, edition: int) -> dict[str, Any]:
    profile = {"model": "gpt-4o", "system_prompt": f"edition {edition}"}
    return {
        "mcp_servers": {"kit": server.stdio(env={"EDITION": str(edition // SERVER_EDIT_EVERY)})},
        "profiles": {"probe": profile, "helper": {**profile, "tools": ["kit.echo"]}},
    }


async def edits(directory: Path, scale: float, report: Report) -> None:
    """100 config edits, while streams that call an MCP tool never pause."""
    total, server = max(round(EDITS * scale), 1), ScriptedServer(directory)
    async with FakeOpenAI(key=KEY) as fake:
        fake.default = _model
        async with target(agentpier(Site(directory, fake.url), _config(server, 0))) as gateway:
            results: Counter[bool] = Counter()
            stop = asyncio.Event()
            load = [asyncio.create_task(_client(gateway, n, stop, results)) for n in range(CLIENTS)]
            await eventually(lambda: results.total() >= 3 * CLIENTS, 90)
            await _edit(gateway, _config(server, 0), 0)
            files = gateway.count("fd")

            seconds, pauses = [], random.Random(0)
            for edition in range(1, total + 1):
                # An edit may fall anywhere between two looks at the file.
                await asyncio.sleep(pauses.uniform(0, 0.3))
                seconds.append(await _edit(gateway, _config(server, edition), edition))
            stop.set()
            await asyncio.gather(*load)
            results[await gateway.streamed_text("helper", "last") == "The tool said last"] += 1
            with suppress(TimeoutError):
                await eventually(lambda: len(gateway.process.family()) == 2)

            to_server = seconds[SERVER_EDIT_EVERY - 1 :: SERVER_EDIT_EVERY]
            del seconds[SERVER_EDIT_EVERY - 1 :: SERVER_EDIT_EVERY]
            report.show("edits", total)
            report.show("runs with a tool call", results.total())
            report.at_most("runs that failed or were wrong", results[False], 0)
            report.at_most(
                "tool calls beyond one a run", len(server.seen("call")) - results.total(), 0
            )
            report.show("seconds until an edit took effect: median", statistics.median(seconds))
            report.at_most("seconds until an edit took effect: worst", max(seconds), GOAL_SECONDS)
            report.at_most(
                "seconds until a changed server took effect: worst",
                max(to_server, default=0),
                LOOSENING_SECONDS + GOAL_SECONDS,
            )
            report.at_most(
                "MCP servers started", len(server.seen("start")), total // SERVER_EDIT_EVERY + 1
            )
            report.at_most(
                "children left beside the current one", len(gateway.process.family()) - 2, 0
            )
            report.at_most(
                "more sockets, pipes and files than before", gateway.count("fd") - files, 4
            )
            report.at_most("tracebacks in the log", gateway.tracebacks(), 0)


async def _client(gateway: Target, name: int, stop: asyncio.Event, results: Counter[bool]) -> None:
    numbers = count()
    while not stop.is_set():
        prompt = f"{name}.{next(numbers)}"
        results[await gateway.streamed_text("helper", prompt) == f"The tool said {prompt}"] += 1


async def _edit(gateway: Target, changes: dict[str, Any], edition: int) -> float:
    """Save an edit, and give the seconds until a whole answer shows it."""
    path = gateway.process.directory / "agentpier.yaml"
    text = json.dumps(json.loads(path.read_text()) | changes, indent=1)
    if edition % 3 == 0 or edition % SERVER_EDIT_EVERY == 0:
        path.with_suffix(".new").write_text(text)
        path.with_suffix(".new").replace(path)
    else:
        with path.open("w") as file:
            # A slow editor leaves the file empty, and then half-written, for a moment.
            for half in (text[: len(text) // 2], text[len(text) // 2 :]):
                await asyncio.sleep(0.03 if edition % 3 == 1 else 0)
                file.write(half)
                file.flush()
    saved = time.monotonic()

    async def is_in_effect() -> bool:
        return await gateway.streamed_text("probe", "Hi") == f"edition {edition}"

    await eventually(is_in_effect)
    return time.monotonic() - saved
