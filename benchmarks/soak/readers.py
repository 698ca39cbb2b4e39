import asyncio
import statistics
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from benchmarks.gateways import KEY, Site, agentpier
from benchmarks.script import Script
from benchmarks.soak.rig import AUTHORIZATION, MB, Report, Target, target
from benchmarks.upstream import upstream
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually
from tests.support.sockets import chat_request, connect, head
from tests.support.upstream import Reply

READERS = 20
PATIENCE_SECONDS = 20
_WATCH_SECONDS = 4
_FLOOD = " ".join(["x" * 2000] * 25_000)


class Flooding(FakeOpenAI):
    """All its answers share one set of frames."""

    def __init__(self) -> None:
        super().__init__(key=KEY)
        self.default = Reply(_FLOOD)
        self._frames = list(super().frames(self.default, {}))

    def frames(self, reply: Reply, body: object) -> list[bytes]:
        return self._frames


async def readers(directory: Path, scale: float, report: Report) -> None:
    """20 clients of 50 MB answers and 20 subscribers stop reading, while another client works."""
    count = max(round(READERS * scale), 1)
    async with AsyncExitStack() as stack:
        provider = stack.enter_context(upstream(directory / "upstream"))
        flooding = await stack.enter_async_context(Flooding())
        config = {
            "profiles": {"flood": {"model": "m", "base_url": flooding.base_url, "api_key": KEY}}
        }
        variables = {"AP_BODY_TIMEOUT": str(PATIENCE_SECONDS)}
        process = agentpier(Site(directory / "gateway", provider.url), config, variables)
        gateway = await stack.enter_async_context(target(process))
        alone = await _milliseconds(gateway)
        memory, files = gateway.memory(), gateway.count("fd")

        subscription = head("/events", "GET", **AUTHORIZATION)
        for request in [
            subscription,
            chat_request("flood", "Hi", AUTHORIZATION, stream=True),
        ] * count:
            await stack.enter_async_context(connect(process.url, request))
        stalled = time.monotonic()
        await asyncio.to_thread(process.settled_cpu_seconds)
        beside = await _milliseconds(gateway)
        report.show("stalled runs", await gateway.runs_in_flight())
        report.show("ms for a stream of 20 chunks, alone", alone)
        report.at_most("ms beside the stalled readers", beside, round(2 * alone + 1, 1))

        with suppress(TimeoutError):
            await eventually(lambda: gateway.count("fd") <= files, 3 * PATIENCE_SECONDS)
        report.show(
            f"seconds until all were dropped ({PATIENCE_SECONDS} allowed)",
            time.monotonic() - stalled,
        )
        report.at_most("sockets left", max(gateway.count("fd") - files, 0), 0)
        report.at_most("runs left", await gateway.runs_in_flight(), 0)
        growth = (gateway.memory("VmHWM") - memory) / MB
        # A run keeps its answer so far, and Linux takes up to 4 MB before a socket is full.
        # The event ring, and the batch that subscribers stalled in, come on top.
        report.at_most("MB more at the peak", growth, 40 + 8 * count)
        report.at_most("tracebacks in the log", gateway.tracebacks(), 0)


async def _milliseconds(gateway: Target) -> float:
    times, end = [], time.monotonic() + _WATCH_SECONDS
    while (started := time.monotonic()) < end:
        assert await gateway.streamed_text("gpt-4o", str(Script(chunks=20)))
        times.append(time.monotonic() - started)
    return statistics.median(times) * 1e3
