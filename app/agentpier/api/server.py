"""Runs the app under uvicorn, with a drain that keeps answering probes."""

import asyncio
import logging
import resource
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any, cast

import uvicorn

from agentpier.api.connection import Connection
from agentpier.api.gateway import GatewayApp, without_outer_layers
from agentpier.api.memory import give_back_huge_blocks, tune_collector
from agentpier.config.address import local_url
from agentpier.config.settings import Settings
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError
from agentpier.runs.engine import Engine
from agentpier.telemetry.logs import Log

_LAST_FRAMES_SECONDS = 2
BACKLOG = 8192
_SPARE_FILES = 4096
_KEEP_ALIVE_SECONDS = 75
"""Longer than a load balancer's usual 60, so that it never reuses a connection as we close it."""


class Server(uvicorn.Server):
    def __init__(self, engine: Engine) -> None:
        def patience() -> float:
            return engine.runtime.setup.settings.body_timeout

        open_socket = partial(_socket_connection, patience=patience)
        connection = partial(Connection, patience=patience, open_socket=open_socket)
        super().__init__(
            uvicorn.Config(
                without_outer_layers(GatewayApp(engine)),
                interface="asgi3",
                http=cast(type[Connection], connection),
                lifespan="off",
                ws="none",  # `Connection` opens them.
                ws_max_size=sys.maxsize,  # The socket itself knows the limit of the moment.
                ws_per_message_deflate=False,
                ws_ping_timeout=None,  # A client may read nothing while it runs a tool.
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                backlog=BACKLOG,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=_LAST_FRAMES_SECONDS + 1,
            )
        )
        self.engine = engine
        self._stop_signals = 0
        self._is_stopping = self._is_hurried = False
        self._stopped: asyncio.Future[None] | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._stop_signals += 1
        self.stop(is_hurried=self._stop_signals > 1)

    def stop(self, *, is_hurried: bool = False) -> None:
        """Leaves `should_exit` for later: it ends `/events`, which is to show the drain."""
        self._is_stopping = True
        self._is_hurried |= is_hurried
        if self._stopped and not self._stopped.done():
            self._stopped.get_loop().call_soon_threadsafe(self._stopped.cancel)

    async def main_loop(self) -> None:
        """Uvicorn's own wakes ten times a second, though only the `Date` header needs a tick."""
        self._stopped = asyncio.get_running_loop().create_future()
        while not (await self.on_tick(0) or self._is_stopping):
            await asyncio.wait([self._stopped], timeout=1)
        self._stopped.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The port stays open while runs drain, so that `/readyz` can say why it refuses."""
        seconds = self.engine.runtime.setup.settings.drain_seconds
        if runs := len(self.engine.active):
            logging.getLogger(__name__).info(
                "Stopping. Runs under way (%d) get %g s; a second signal ends them.", runs, seconds
            )
        await self.engine.drain(seconds, lambda: self._is_hurried)
        self.should_exit = True
        cutoff = asyncio.get_running_loop().call_later(_LAST_FRAMES_SECONDS, self._drop_clients)
        await super().shutdown(sockets)
        cutoff.cancel()
        await self.engine.aclose()

    def _drop_clients(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _socket_connection(**options: Any) -> asyncio.Protocol:
    """Most servers never see a WebSocket, and need not spend their start on its library."""
    from agentpier.api.socket_connection import SocketConnection

    return SocketConnection(**options)


def _allow_open_files(runs: int) -> None:
    """Each run holds two sockets, and most systems start a process with room for 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * runs + _SPARE_FILES
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < allowed:
        with suppress(ValueError, OSError):  # macOS has a lower cap than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error.strerror}. See --host and --port."
        ) from error
    # Connections inherit this. Without it, asyncio's own loop adds 40 ms to each answer.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def start_log(settings: Settings) -> Log:
    log = Log(as_json=settings.log_format == "json")
    logging.basicConfig(handlers=[log], level=logging.WARNING, format="%(message)s")
    logging.getLogger("agentpier").setLevel(settings.log_level.upper())
    return log


def serve(sources: Sources, settings: Settings, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` gets the server's address."""
    log = start_log(settings)
    with listen(settings.host, settings.port) as listener:

        async def announce(_: Server) -> None:
            on_ready(local_url(settings.host, listener.getsockname()[1]))

        run(sources, settings, log, listener, announce)


def run(
    sources: Sources,
    settings: Settings,
    log: Log,
    listener: socket.socket,
    on_started: Callable[[Server], Awaitable[None]],
) -> None:
    _allow_open_files(settings.max_concurrent_runs)
    # The address is fixed now, and no reload may pretend otherwise.
    sources = replace(sources, overrides={**sources.overrides, "host": settings.host})
    engine = Engine(sources, listening=(settings.host, listener.getsockname()[1]))
    if settings.log_level in ("debug", "info"):
        engine.observers.append(log.add_run)
    server = Server(engine)

    async def main() -> None:
        await engine.start()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, engine.runtimes.invalidate)
        log.flush()
        await on_started(server)
        tune_collector(engine.active)
        give_back_huge_blocks()
        # Beside a busy thread, the loop waits this long after each of its system calls.
        sys.setswitchinterval(0.001)
        await server.serve([listener])

    # Uvicorn listens only while it serves; a signal during start-up must not orphan a child.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
        runner.run(main())
    log.flush()
