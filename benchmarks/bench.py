"""The processes of one benchmark run, each started when it is first needed."""

import gc
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from benchmarks.gateways import GATEWAYS, HOME, MODELS, Gateway, Site
from benchmarks.load import Call, closed_loop
from benchmarks.processes import LOAD_CORE, Process
from benchmarks.tool_server import tool_server
from benchmarks.upstream import upstream
from benchmarks.work import SMALL, Client

_FIRST_WARM_UPS = 4


@dataclass(frozen=True)
class Running:
    gateway: Gateway
    site: Site
    process: Process

    def client(self, wire: str = "openai") -> Client:
        gateway = self.gateway
        model = gateway.model_prefix + MODELS[gateway.stand_ins.get(wire, wire)]
        return Client(self.process.port, gateway.headers(self.site, wire), model, gateway.base_path)

    def warm(self, call: Call, times: int = 1) -> Call:
        closed_loop(call, self.gateway.warm_up * times)
        return call


class Bench:
    """`seconds` is how long one measurement lasts."""

    def __init__(self, directory: Path, seconds: float, stack: ExitStack) -> None:
        self.seconds = seconds
        self._directory = directory
        self._stack = stack
        self._numbers = count()
        self._running: dict[tuple[str, bool], Running] = {}
        self._upstream = stack.enter_context(upstream(directory / "upstream"))
        self.direct = Client(self._upstream.port, {})

    @cached_property
    def mcp(self) -> str:
        return f"{self._stack.enter_context(tool_server(self._directory / 'mcp')).url}/mcp"

    def running(self, name: str, *, with_tools: bool = False) -> Running:
        """A warm gateway, which stays up. One with tools is another process than one without."""
        if (name, with_tools) not in self._running:
            running = self._stack.enter_context(self.fresh(name, with_tools=with_tools))
            running.warm(running.client().plain(SMALL), _FIRST_WARM_UPS)
            self._running[name, with_tools] = running
        return self._running[name, with_tools]

    @contextmanager
    def fresh(self, name: str, *, with_tools: bool = False) -> Iterator[Running]:
        directory = self._directory / f"{name}-{next(self._numbers)}"
        site = Site(directory, self._upstream.url, self.mcp if with_tools else None)
        with GATEWAYS[name].process(site) as process:
            yield Running(GATEWAYS[name], site, process)


@contextmanager
def workplace(name: str) -> Iterator[tuple[Path, ExitStack]]:
    """A directory of this run's own, and a stack for its processes. Pins us to the load's core."""
    directory = HOME / f"{name}-{os.getpid()}"
    os.sched_setaffinity(0, {LOAD_CORE})
    gc.disable()  # A pause of ours would pass for a gateway's.
    try:
        with ExitStack() as stack:
            yield directory, stack
    finally:
        shutil.rmtree(directory, ignore_errors=True)
