"""The servers that the paths run against."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from benchmarks.gateways import KEY, Site, agentpier, program
from benchmarks.load import Call, Pool
from benchmarks.ports import free_port
from benchmarks.processes import LOAD_CORE, LOOPBACK, BenchmarkError, Process
from benchmarks.upstream import upstream
from benchmarks.work import SMALL, Client, Json

_BYSTANDER = "bystander"
_PAUSE_SECONDS = 0.005


@dataclass(frozen=True)
class Job:
    """Something to time. `run` raises if the outcome is wrong."""

    run: Callable[[], Any]
    gateway: Client | None = None
    """The server that it keeps busy, if any."""
    runs: int = 3
    """The most times that it is run. A job that times a first use has only one."""


@dataclass(frozen=True)
class Case:
    """A path, and how to prepare it at a size. The preparation is not timed."""

    title: str
    size: int
    """The usual one, or 0 if nothing about it can grow."""
    unit: str
    prepare: Callable[["Stage", int], Job]


class Stage:
    def __init__(self, directory: Path, stack: ExitStack, *, with_valkey: bool = False) -> None:
        self._directory = directory
        self._stack = stack
        self._with_valkey = with_valkey
        self._upstream = stack.enter_context(upstream(directory / "upstream"))
        # A busy upstream must not pass for a stalled gateway, so the bystander has its own.
        self._quiet_upstream = stack.enter_context(upstream(directory / "quiet-upstream"))

    @cached_property
    def shared(self) -> Client:
        """A gateway for the paths that need no config."""
        return self.start()

    @cached_property
    def valkey(self) -> "Stage":
        """The same, but each gateway keeps its state in Valkey."""
        return Stage(self._directory / "valkey", self._stack, with_valkey=True)

    def start(self, config: Json | None = None, files: Mapping[str, str] | None = None) -> Client:
        return Client(self._stack.enter_context(self.install(config, files)).port, {})

    def install(
        self, config: Json | None = None, files: Mapping[str, str] | None = None
    ) -> Process:
        """A gateway's directory and variables, with nothing started in it."""
        site = Site(Path(mkdtemp(prefix="agentpier-", dir=self._directory)), self._upstream.url)
        for name, text in (files or {}).items():
            site.write(name, text)
        bystander = {
            "model": "gpt-4o",
            "base_url": f"{self._quiet_upstream.url}/v1",
            "api_key": KEY,
        }
        config = config or {}
        profiles = {_BYSTANDER: bystander, **config.get("profiles", {})}
        variables = {"AP_VALKEY_URL": self._start_valkey(site)} if self._with_valkey else {}
        return agentpier(site, {**config, "profiles": profiles}, variables)

    def _start_valkey(self, site: Site) -> str:
        port = free_port()
        server = program("valkey-server", "redis-server")
        command = [server, "--bind", LOOPBACK, "--port", port, "--save", ""]
        self._stack.enter_context(Process(command, site.directory / "valkey", port, core=LOAD_CORE))
        return f"valkey://{LOOPBACK}:{port}"


@contextmanager
def bystander(gateway: Client | None) -> Iterator[list[float]]:
    """Makes small requests meanwhile, from another process. The list then holds their times."""
    waits: list[float] = []
    if gateway is None:
        yield waits
        return
    call = Client(gateway.port, {}, _BYSTANDER).plain(SMALL)
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=_ask_on, args=(call, theirs))
    child.start()
    try:
        ours.recv()
        yield waits
    finally:
        ours.send("stop")
        outcome = ours.recv()
        child.join()
    if isinstance(outcome, Exception):
        raise BenchmarkError(f"A small request failed meanwhile: {outcome}")
    waits += outcome


def _ask_on(call: Call, parent: Connection) -> None:
    parent.send("started")
    try:
        with Pool(call, 1) as pool:
            while not (pool.answers and parent.poll()):
                pool.ask()
                time.sleep(_PAUSE_SECONDS)
        parent.send([answer.seconds for answer in pool.answers])
    except (BenchmarkError, OSError) as error:
        parent.send(error)
