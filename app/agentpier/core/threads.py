"""Keeps the translation of a very large request or answer from stalling all the others."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import ParamSpec, TypeVar

from agentpier.core.per_loop import per_loop

P = ParamSpec("P")
T = TypeVar("T")

LARGE_BYTES = 400_000
LARGE_COUNT = 2000

# More threads would finish no sooner, and the loop would wait for the interpreter behind each.
_TRANSLATOR = ThreadPoolExecutor(1, "agentpier-translate")

working_for = ContextVar("working_for", default="")
"""The name of the key whose run this task carries."""


async def in_thread_if(
    is_large: bool, work: Callable[P, T], *args: P.args, **options: P.kwargs
) -> T:
    """Do `work` in a thread if it is large. The interpreter then gives the event loop its turns."""
    if not is_large:
        return work(*args, **options)
    loop = asyncio.get_running_loop()
    # A key has one piece of work in the thread's queue at a time, so keys take turns.
    async with per_loop((working_for.get(), "translating"), asyncio.Lock):
        return await loop.run_in_executor(_TRANSLATOR, partial(work, *args, **options))
