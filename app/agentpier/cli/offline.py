"""What routing would know, without an engine: no MCP server starts and nothing is stored."""

import asyncio
from collections.abc import Sequence

from agentpier.config.setup import Setup, Sources
from agentpier.routing import preflight
from agentpier.routing.route import Snapshot
from agentpier.runtime.discovery import LoginProbe, look_for_ollama_once
from agentpier.runtime.key_store import has_stored_keys
from agentpier.runtime.loading import BuildInputs, first_snapshot
from agentpier.tools.contributions import Contributions


def inputs_of(sources: Sources) -> BuildInputs:
    return BuildInputs(sources, Contributions(lambda: None))


def snapshot_of(setup: Setup) -> Snapshot:
    return first_snapshot(setup, inputs_of(Sources(setup.directory)))


def discover(snapshot: Snapshot, names: Sequence[str]) -> Snapshot:
    """Look for Ollama, and for a Claude login if one of `names` would use it."""

    async def look() -> Snapshot:
        return await look_for_login(await look_for_ollama_once(snapshot), names)

    return asyncio.run(look())


async def look_for_login(snapshot: Snapshot, names: Sequence[str]) -> Snapshot:
    if has_stored_keys(snapshot.setup.data_dir):
        return snapshot  # The server would not use a login either.
    is_wanted = "anthropic" in preflight.check(snapshot, names).needs
    return await LoginProbe().look(snapshot, is_asked_for=is_wanted)
