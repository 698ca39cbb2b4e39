"""Opens the store that the settings ask for."""

import asyncio
import importlib

from agentpier.config.setup import Setup
from agentpier.state.interface import State
from agentpier.state.local.store import FILE_NAME, LocalState


async def open_state(setup: Setup, *, carry_over: bool = True) -> State:
    """A store that is down or unwritable still opens: it reports a `problem`, and recovers.

    With `carry_over`, Valkey takes over the spend and usage in the local file.
    """
    if url := setup.settings.valkey_url:
        shared = await asyncio.to_thread(importlib.import_module, "agentpier.state.shared.store")
        local_file = setup.data_dir / FILE_NAME if carry_over else None
        state: State = await shared.SharedState.open(url, setup.config.history, local_file)
        return state
    return await LocalState.open(setup.data_dir, setup.config.history)
