"""What the scenarios share: a gateway to load, a look at what it holds, and the report."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.gateways import KEY
from benchmarks.processes import Process
from tests.support.gateway import user
from tests.support.sockets import CHAT

MB = 1 << 20
AUTHORIZATION = {"authorization": f"Bearer {KEY}"}


class Report:
    def __init__(self) -> None:
        self.broken: list[str] = []

    def show(self, name: str, value: object, note: str = "") -> None:
        text = f"{value:,.2f}" if isinstance(value, float) else str(value)
        print(f"  {name:<52}{text:>10}  {note}".rstrip(), flush=True)

    def at_most(self, name: str, value: float, bound: float) -> None:
        self.show(name, value, f"at most {bound:g}" + ("" if value <= bound else "  BROKEN"))
        if value > bound:
            self.broken.append(name)


class Target:
    """A running gateway, and a client of it."""

    def __init__(self, process: Process, session: aiohttp.ClientSession) -> None:
        self.process = process
        self.session = session

    def chat(self, model: str, prompt: str, **fields: Any) -> Any:
        return self.session.post(CHAT, json={"model": model, "messages": user(prompt), **fields})

    async def streamed_text(self, model: str, prompt: str) -> str | None:
        """None unless the stream came to its proper end."""
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self.chat(model, prompt, stream=True) as response:
                return text_of(await response.read())
        return None

    async def metrics(self) -> list[str]:
        async with self.session.get("/metrics") as response:
            return [line for line in (await response.text()).splitlines() if line[0] != "#"]

    async def runs_in_flight(self) -> int:
        lines = [line for line in await self.metrics() if line.startswith("agentpier_runs_in_")]
        return round(sum(float(line.split()[-1]) for line in lines))

    def memory(self, field: str = "VmRSS") -> int:
        """Resident bytes without any child's; `VmHWM` gives their peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024

    def count(self, entries: str) -> int:
        """`fd` counts sockets, pipes and files; `task` counts threads."""
        return len(list(Path(f"/proc/{self.process.pid}/{entries}").iterdir()))

    def tracebacks(self) -> int:
        log = self.process.log.read_text()
        if (start := log.find("Traceback")) >= 0:
            print(log[start : start + 3000])
        return log.count("Traceback")


@asynccontextmanager
async def target(process: Process) -> AsyncIterator[Target]:
    with process:
        async with aiohttp.ClientSession(
            process.url,
            headers=AUTHORIZATION,
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=120),
        ) as session:
            await (await session.get("/readyz")).read()
            yield Target(process, session)


def text_of(stream: bytes) -> str | None:
    chunks = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]
    if not stream.endswith(b"data: [DONE]\n\n") or any("error" in chunk for chunk in chunks):
        return None
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
