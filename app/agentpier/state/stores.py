"""Opens the store that the settings ask for."""

import asyncio
import importlib

from agentpier.config.setup import Setup
from agentpier.state.interface import State
from agentpier.state.local.store import LocalState


async def open_state(setup: Setup) -> State:
    """A store that is down or unwritable still opens: it reports a `problem`, and recovers."""
    if url := setup.settings.valkey_url:
        shared = await asyncio.to_thread(importlib.import_module, "agentpier.state.shared.store")
        state: State = await shared.SharedState.open(url, setup.config.history)
        return state
    return await LocalState.open(setup.data_dir, setup.config.history)
