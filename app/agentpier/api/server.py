"""Runs the app under uvicorn, with a drain that keeps answering probes."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import Callable
from dataclasses import replace

import uvicorn

from agentpier.api.app import create_app
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError
from agentpier.engine.engine import Engine
from agentpier.telemetry.logs import Log

_LAST_FRAMES_SECONDS = 2
_BACKLOG = 8192
_KEEP_ALIVE_SECONDS = 75
"""Longer than a load balancer's usual 60, so that it never reuses a connection as we close it."""


class Server(uvicorn.Server):
    def __init__(self, engine: Engine) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(engine),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                backlog=_BACKLOG,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=_LAST_FRAMES_SECONDS,
            )
        )
        self.engine = engine

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The port stays open while runs drain, so that `/readyz` can say why it refuses."""
        seconds = self.engine.runtime.setup.settings.drain_seconds
        await self.engine.drain(seconds, lambda: self.force_exit)
        await super().shutdown(sockets)
        await self.engine.aclose()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error.strerror}. See --host and --port."
        ) from error


def serve(sources: Sources, on_ready: Callable[[str, Engine], None]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` gets the server's address."""
    settings = sources.read().settings
    log = Log(as_json=settings.log_format == "json")
    logging.basicConfig(handlers=[log], level=logging.WARNING, format="%(message)s")
    logging.getLogger("agentpier").setLevel(settings.log_level.upper())

    with listen(settings.host, settings.port) as listener:
        port = listener.getsockname()[1]
        # The address is fixed now, and no reload may pretend otherwise.
        sources = replace(sources, overrides={**sources.overrides, "host": settings.host})
        engine = Engine(sources, listening=(settings.host, port))
        if settings.log_level in ("debug", "info"):
            engine.observers.append(log.add_run)
        server = Server(engine)
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)

        async def main() -> None:
            await engine.start()
            if hasattr(signal, "SIGHUP"):
                loop = asyncio.get_running_loop()
                loop.add_signal_handler(signal.SIGHUP, engine.runtimes.invalidate)
            log.flush()
            on_ready(f"http://{f'[{shown}]' if ':' in shown else shown}:{port}", engine)
            # What start-up made lives forever, so the collector need not walk it again.
            gc.freeze()
            gc.set_threshold(20_000, 20, 20)
            await server.serve([listener])

        # Uvicorn raises a signal again once it has stopped; by then there is nothing left to do.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            runner.run(main())
    log.flush()
