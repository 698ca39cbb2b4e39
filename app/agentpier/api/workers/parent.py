"""Starts the workers, replaces those that die, and does for them what concerns them all."""

import asyncio
import logging
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress

from msgspec import convert, json
from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

from agentpier.api.server import start_log
from agentpier.api.workers.peer_socket import PeerSocket
from agentpier.api.workers.port import SharedPort
from agentpier.api.workers.totals import Family, Totals
from agentpier.api.workers.worker import Orders, check_store
from agentpier.config.address import local_url
from agentpier.config.settings import Settings
from agentpier.config.setup import Sources
from agentpier.core.errors import AgentpierError, ConfigError
from agentpier.core.messages import Json

log = logging.getLogger(__name__)

_STEADY_SECONDS = 10.0
"""A worker that has served this long was not killed by something that its successor will meet."""
_LONGEST_PAUSE = 30.0
_REPORT_SECONDS = 1.0
_REBUILD_SECONDS = 30.0
_CLOSING_SECONDS = 10.0
"""What a worker gets after its drain, before it is killed."""


def serve(sources: Sources, settings: Settings, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` gets the address once every worker serves."""
    check_store(settings)
    start_log(settings)
    with closing(SharedPort(settings.host, settings.port)) as port:
        overrides = {**sources.overrides, "host": settings.host}
        parent = Parent(port, Sources(sources.directory, overrides=overrides), settings)
        asyncio.run(parent.run(lambda: on_ready(local_url(settings.host, port.number))))


class Parent:
    def __init__(self, port: SharedPort, sources: Sources, settings: Settings) -> None:
        self._port = port
        self._sources = sources
        self._settings = settings
        self._processes: set[asyncio.subprocess.Process] = set()
        self._serving: dict[int, PeerSocket] = {}
        self._stopping = asyncio.Event()
        self._failure: int | None = None
        """The exit code of a worker that could not start with the server."""
        self._model: str | None = None
        self._totals = Totals()
        self._registry = registry = CollectorRegistry()
        registry.register(self._totals)
        workers = Gauge("agentpier_workers", "Workers that are serving.", registry=registry)
        workers.set_function(lambda: len(self._serving))
        self._deaths = Counter("agentpier_worker_deaths", "Workers that died.", registry=registry)

    async def run(self, on_ready: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        for stop in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(stop, self._stop)
        loop.add_signal_handler(signal.SIGHUP, self._tell, "rebuild")
        async with asyncio.TaskGroup() as tasks:
            # The first starts alone, so that one process migrates the file or reports a mistake.
            for count in (1, self._settings.workers - 1):
                starts = [asyncio.Event() for _ in range(count)]
                for started in starts:
                    tasks.create_task(self._keep_one(started))
                await asyncio.gather(*(started.wait() for started in starts))
            if not self._stopping.is_set():
                on_ready()
            while not await self._stops_within(_REPORT_SECONDS):
                await self._read_metrics()
        if self._failure is not None:
            error = ConfigError if self._failure == 2 else AgentpierError
            raise error("A worker could not start. The log above says why.")

    async def _keep_one(self, started: asyncio.Event) -> None:
        pause = 0.0
        while not await self._stops_within(pause):
            began = time.monotonic()
            try:
                code = await self._run_one(started)
            except OSError as error:
                log.error("A worker's process cannot be made: %s.", error.strerror)
                code = 1
            if self._stopping.is_set():
                break
            if not started.is_set():
                self._failure = code
                self._stop()
                break
            self._deaths.inc()
            was_steady = time.monotonic() - began > _STEADY_SECONDS
            pause = 0 if was_steady else min(2 * pause or 0.5, _LONGEST_PAUSE)
            how = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
            log.warning("A worker %s. Another starts in %g s.", how, pause)
        started.set()

    async def _run_one(self, started: asyncio.Event) -> int:
        own_end, other_end = socket.socketpair()
        with other_end, self._port.for_worker() as listener:
            files = (listener.fileno(), other_end.fileno())
            directory, overrides = str(self._sources.directory), dict(self._sources.overrides)
            orders = json.encode(Orders(directory, overrides, *files), enc_hook=str)
            # `-P` keeps the files of the working folder from being taken for modules.
            command = (sys.executable, "-P", "-m", Orders.__module__, orders)
            process = await asyncio.create_subprocess_exec(*command, pass_fds=files)
        self._processes.add(process)
        peer = PeerSocket(own_end)

        async def ready(_: Json) -> None:
            self._serving[process.pid] = peer
            log.info("Worker %d is serving.", process.pid)
            started.set()
            if self._stopping.is_set():
                peer.tell("stop")

        async def rebuild(change: Json) -> None:
            self._model = change.get("model", self._model)
            others = [other for other in self._serving.values() if other is not peer]
            with suppress(TimeoutError):
                async with asyncio.timeout(_REBUILD_SECONDS):
                    await asyncio.gather(*(other.ask("rebuild", change) for other in others))

        peer.answerers.update(ready=ready, rebuild=rebuild, model=self._own_model)
        peer.answerers.update(metrics=self._scrape)
        await peer.open()
        code = await process.wait()
        peer.listening.cancel()
        self._processes.remove(process)
        self._serving.pop(process.pid, None)
        self._totals.retire(process.pid)
        return code

    async def _own_model(self, _: Json) -> str | None:
        return self._model

    async def _scrape(self, _: Json) -> str:
        await self._read_metrics()
        return generate_latest(self._registry).decode()

    async def _read_metrics(self) -> None:
        """A worker that does not answer in time keeps its last reading."""

        async def read(pid: int, peer: PeerSocket) -> None:
            for reading in await peer.ask("report", {}):
                if reading is not None and pid in self._serving:
                    self._totals.readings[pid] = convert(reading, list[Family])

        with suppress(TimeoutError):
            async with asyncio.timeout(2 * _REPORT_SECONDS):
                await asyncio.gather(*(read(*each) for each in self._serving.items()))

    async def _stops_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)
        return self._stopping.is_set()

    def _tell(self, topic: str) -> None:
        for peer in self._serving.values():
            peer.tell(topic)

    def _stop(self) -> None:
        """Not by a signal: Ctrl-C reaches the workers too, and a second one would hurry them."""
        is_hurried = self._stopping.is_set()
        self._stopping.set()
        self._tell("hurry" if is_hurried else "stop")
        seconds = _CLOSING_SECONDS + (0 if is_hurried else self._settings.drain_seconds)
        asyncio.get_running_loop().call_later(seconds, self._kill)

    def _kill(self) -> None:
        for process in self._processes:
            log.warning("Worker %d has not stopped, and is killed.", process.pid)
            with suppress(ProcessLookupError):
                process.kill()
