"""Sends finished runs to an OpenTelemetry collector, if the `OTEL_*` variables name one."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from agentpier.config.setup import Setup
from agentpier.core.errors import ConfigError
from agentpier.core.run import Run

if TYPE_CHECKING:
    from agentpier.telemetry.otlp import Exporter

log = logging.getLogger(__name__)


@asynccontextmanager
async def tracing(setup: Setup, observers: list[Callable[[Run], None]]) -> AsyncIterator[None]:
    """Observe runs for as long as this lasts, and then send what is still waiting."""
    exporter = await asyncio.to_thread(_open, setup) if _is_wanted(setup) else None
    if exporter is None:
        yield
        return
    observers.append(exporter.add)
    try:
        yield
    finally:
        observers.remove(exporter.add)
        await asyncio.to_thread(exporter.close)


def _is_wanted(setup: Setup) -> bool:
    get = setup.environment.get
    return (
        bool(get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or get("OTEL_EXPORTER_OTLP_ENDPOINT"))
        and get("OTEL_SDK_DISABLED", "").lower() != "true"
        and "otlp" in get("OTEL_TRACES_EXPORTER", "otlp").lower()
    )


def _open(setup: Setup) -> "Exporter | None":
    from agentpier.telemetry.otlp import Exporter

    try:
        return Exporter(setup)
    except ConfigError as error:
        # These variables are often set for a whole shell or cluster, with other programs in mind.
        log.warning("Traces are off. %s", error.message)
        return None
