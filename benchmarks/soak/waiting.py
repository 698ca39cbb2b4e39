import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from benchmarks.gateways import Site, agentpier
from benchmarks.soak.detached_runs import AS_TEAM, Model, config
from benchmarks.soak.rig import MB, Report, Target, target
from tests.support.gateway import eventually
from tests.support.valkey import ValkeyServer

APPROVALS = 10_000
_WARM_UP = 200
_CLIENTS = 16


async def waiting(directory: Path, scale: float, report: Report) -> None:
    """10,000 background runs wait for an approval, on SQLite and on Valkey."""
    count = max(round(APPROVALS * scale), 1)
    print("  On SQLite:")
    await _wait(directory / "sqlite", {}, count, report)
    print("  On Valkey:")
    async with ValkeyServer(directory / "valkey") as valkey:
        await _wait(directory / "shared", {"AP_VALKEY_URL": valkey.url}, count, report)


async def _wait(directory: Path, variables: dict[str, str], count: int, report: Report) -> None:
    async with AsyncExitStack() as stack:
        site = Site(directory, (await stack.enter_async_context(Model(pace=0))).url)
        process = agentpier(site, config(site, directory / "starts", 0), variables)
        gateway = await stack.enter_async_context(target(process))
        await _submit(gateway, _WARM_UP, _WARM_UP)
        memory, tasks = gateway.memory(), await _tasks(gateway)
        await _submit(gateway, count, _WARM_UP + count)
        report.at_most(f"MB more, for {count:,} approvals", (gateway.memory() - memory) / MB, 20)
        report.at_most("tasks more", await _tasks(gateway) - tasks, 0)

        page, seconds = await _timed(lambda: _json(gateway, "GET", "/approvals?limit=100"))
        report.at_most("ms to list 100", seconds * 1000, 100)
        path, body = f"/approvals/{page['data'][50]['id']}", {"decision": "approve"}
        _, seconds = await _timed(lambda: _json(gateway, "POST", path, json=body))
        report.at_most("ms to decide one", seconds * 1000, 100)
        report.at_most("tracebacks in the log", gateway.tracebacks(), 0)


async def _submit(gateway: Target, count: int, total: int) -> None:
    numbers = iter(range(count))

    async def client() -> None:
        for number in numbers:
            body = {"model": "helper", "input": str(number), "background": True}
            await _json(gateway, "POST", "/v1/responses", json=body, headers=AS_TEAM)

    async def do_all_wait() -> bool:
        await asyncio.sleep(0.5)
        is_listed = (await _json(gateway, "GET", "/approvals?limit=1"))["total"] == total
        return is_listed and not await gateway.runs_in_flight()

    await asyncio.gather(*[client() for _ in range(_CLIENTS)])
    await eventually(do_all_wait, timeout=120)
    await asyncio.to_thread(gateway.process.settled_cpu_seconds)


async def _json(gateway: Target, method: str, path: str, **options: Any) -> Any:
    async with gateway.session.request(method, path, raise_for_status=True, **options) as answer:
        return await answer.json()


async def _tasks(gateway: Target) -> int:
    """The fewest of a few looks, since a slow request has a task that watches its client."""
    counts = []
    for _ in range(3):
        async with gateway.chat("helper", "tasks") as answer:
            counts.append(int((await answer.json())["choices"][0]["message"]["content"]))
    return min(counts)


async def _timed(work: Callable[[], Awaitable[Any]]) -> tuple[Any, float]:
    started = time.perf_counter()
    return await work(), time.perf_counter() - started
