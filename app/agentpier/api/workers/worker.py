"""One worker: an ordinary server that also answers to its parent, which runs this module."""

import logging
import signal
import socket
import sys
from pathlib import Path

from msgspec import Struct, json

from agentpier.api.server import BACKLOG, Server, run, start_log
from agentpier.api.workers.peer_socket import PeerSocket
from agentpier.api.workers.totals import reading_of
from agentpier.config.settings import Settings
from agentpier.config.setup import Sources
from agentpier.core.errors import AgentpierError, ConfigError
from agentpier.core.messages import Json


class Orders(Struct):
    directory: str
    overrides: Json
    listener: int
    peer: int
    """These two are file descriptors."""


def check_store(settings: Settings) -> None:
    if not settings.valkey_url:
        raise ConfigError(
            "Several workers need Valkey (or Redis) to share limits, budgets and history. Set "
            "AP_VALKEY_URL, such as valkey://127.0.0.1:6379/0, or leave out --workers and "
            "AP_WORKERS. `agentpier backup` and `agentpier restore` move your data there."
        )


def work(orders: Orders) -> None:
    listener, end = socket.socket(fileno=orders.listener), socket.socket(fileno=orders.peer)
    for inherited in (listener, end):
        inherited.set_inheritable(False)  # A tool's process must not keep the port open.
    sources = Sources(Path(orders.directory), overrides=orders.overrides)
    settings = sources.read().settings
    log = start_log(settings)
    check_store(settings)  # `.env` may have been edited since the parent read it.

    async def join(server: Server) -> None:
        engine, peer = server.engine, PeerSocket(end)

        async def report(_: Json) -> object:
            return reading_of(engine.metrics.registry)

        async def rebuild(change: Json) -> None:
            engine.inputs.active_model = change.get("model", engine.inputs.active_model)
            await engine.rebuild()

        async def stop(_: Json) -> None:
            server.stop()

        async def hurry(_: Json) -> None:
            server.stop(is_hurried=True)

        peer.answerers.update(report=report, rebuild=rebuild, stop=stop, hurry=hurry)
        await peer.open()
        # An orphan that drained would keep the port from the server that is started next.
        peer.listening.add_done_callback(lambda _: server.stop(is_hurried=True))
        engine.parent = peer
        for model in filter(None, await peer.ask("model", {})):
            await rebuild({"model": model})
        listener.listen(BACKLOG)
        peer.tell("ready")

    run(sources, settings, log, listener, join)


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, lambda *_: None)  # Until the server can reload.
    try:
        work(json.decode(sys.argv[1], type=Orders))
    except AgentpierError as error:
        logging.getLogger("agentpier").error("%s", error)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
