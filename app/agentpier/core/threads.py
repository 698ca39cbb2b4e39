"""Keeps the translation of a very large request or answer from stalling all the others."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

LARGE_BYTES = 400_000
LARGE_COUNT = 2000


async def in_thread_if(
    is_large: bool, work: Callable[P, T], *args: P.args, **options: P.kwargs
) -> T:
    """Do `work` in a thread if it is large. The interpreter then gives the event loop its turns."""
    return await asyncio.to_thread(work, *args, **options) if is_large else work(*args, **options)
