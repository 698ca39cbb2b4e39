import asyncio
import resource
import time
from pathlib import Path

from aiohttp import web

from benchmarks.gateways import KEY, Site, agentpier
from benchmarks.processes import BenchmarkError
from benchmarks.soak.rig import MB, Report, target
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually
from tests.support.upstream import Reply

STREAMS = 5000
WORDS = 20
_WAVE = 100


def answer_to(prompt: str) -> str:
    return " ".join(f"{prompt}.{number}" for number in range(WORDS))


class Holding(FakeOpenAI):
    """Stops each answer half-way until `go` is set, so that all are surely open at once."""

    def __init__(self) -> None:
        super().__init__(key=KEY)
        self.go = asyncio.Event()
        self.held = 0

    async def answer(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        response = web.StreamResponse(headers={"content-type": self.stream_type})
        await response.prepare(request)
        reply = Reply(answer_to(body["messages"][-1]["content"]))
        for number, frame in enumerate(self.frames(reply, body)):
            await response.write(frame)
            await asyncio.sleep(0.01)
            if number == WORDS // 2:
                self.held += 1
                await self.go.wait()
        return response


async def streams(directory: Path, scale: float, report: Report) -> None:
    """5,000 streams are open at once, each with words of its own."""
    count = max(round(STREAMS * scale), _WAVE)
    async with Holding() as fake:
        variables = {"AP_MAX_CONCURRENT_RUNS": str(count)}
        async with target(agentpier(Site(directory, fake.url), None, variables)) as gateway:
            _allow_open_files(2 * count + 100)
            fake.go.set()
            await gateway.streamed_text("gpt-4o", "first")
            await gateway.runs_in_flight()  # Its route is loaded on first use, and is no stream's.
            fake.go.clear()
            fake.held, idle = 0, gateway.memory()

            texts = []
            for number in range(count):
                texts.append(asyncio.create_task(gateway.streamed_text("gpt-4o", f"s{number}")))
                if number % _WAVE == 0:  # The fake's queue of new connections is short.
                    await eventually(lambda: len(texts) - fake.held <= _WAVE / 4, 60)
            await eventually(lambda: fake.held == count, 60)
            report.show("streams open at once", await gateway.runs_in_flight())

            asked = time.monotonic()
            async with gateway.chat("gpt-4o", "One too many.") as refusal:
                is_refused = refusal.status == 503 and "retry-after" in refusal.headers
            report.at_most("runs let in past the cap", int(not is_refused), 0)
            report.at_most("ms to refuse one", (time.monotonic() - asked) * 1e3, 1000)

            fake.go.set()
            received = await asyncio.gather(*texts)
            wrong = sum(text != answer_to(f"s{n}") for n, text in enumerate(received))
            peak = gateway.memory("VmHWM")
            report.at_most("streams crossed, cut or lost", wrong, 0)
            report.show("MB idle, and at the peak", f"{idle // MB}, {peak // MB}")
            report.at_most("KB for each stream, at the peak", (peak - idle) / count / 1024, 100)
            report.at_most("tracebacks in the log", gateway.tracebacks(), 0)


def _allow_open_files(count: int) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < count:
        raise BenchmarkError(f"This needs {count} open files, and `ulimit -Hn` is {hard}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
