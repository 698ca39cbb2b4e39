"""Keeps the translation of a very large request or answer from stalling all the others."""

import asyncio
import pkgutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar, TypeVarTuple

from agentpier.core.per_loop import per_loop

Inputs = TypeVarTuple("Inputs")
T = TypeVar("T")

LARGE_BYTES = 400_000
LARGE_COUNT = 2000

# More threads would finish no sooner, and the loop would wait for the interpreter behind each.
_TRANSLATOR = ThreadPoolExecutor(1, "agentpier-translate")
# Tools can fill the loop's own threads, and the routes that revoke a key must still load.
_IMPORTER = ThreadPoolExecutor(1, "agentpier-import")

working_for = ContextVar("working_for", default="")
"""The name of the key whose run this task carries."""


async def imported(path: str) -> Any:
    """A module, or `module:name`, that is slow to load.

    One loads at a time: two threads that enter the `mcp` package at different modules each wait
    for the other, and Python then fails one of them.
    """
    name = path if ":" in path else f"{path}:"
    return await asyncio.get_running_loop().run_in_executor(_IMPORTER, pkgutil.resolve_name, name)


async def in_thread_if(is_large: bool, work: Callable[[*Inputs], T], *args: *Inputs) -> T:
    return await in_thread(work, *args) if is_large else work(*args)


async def in_thread(work: Callable[[*Inputs], T], *args: *Inputs) -> T:
    """Do large `work` in a thread. The interpreter then gives the event loop its turns."""
    loop = asyncio.get_running_loop()
    # A key has one piece of work in the thread's queue at a time, so keys take turns.
    async with per_loop((working_for.get(), "translating"), asyncio.Lock):
        return await loop.run_in_executor(_TRANSLATOR, work, *args)
