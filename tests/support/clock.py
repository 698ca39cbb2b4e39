"""Timeouts that run out when a test says so, not when a slow machine happens to get there."""

import asyncio
import time

from tests.support.gateway import eventually

LIMIT = 8
"""Seconds for a timeout under test: more than any hiccup, less than the other timeouts."""

# On the class, because code that keeps `loop.time` at hand must see a later skip too.
asyncio.BaseEventLoop.skipped = 0
asyncio.BaseEventLoop.time = lambda loop: time.monotonic() + loop.skipped


def skip(seconds=LIMIT):
    """Move the running loop's clock on. `time.monotonic` and `time.time` stay as they are."""
    asyncio.get_running_loop().skipped += seconds


async def skipping(awaitable, *, once, seconds=LIMIT):
    """Await something, and let `seconds` go by as soon as the function `once` is true."""
    task = asyncio.ensure_future(awaitable)
    await eventually(lambda: task.done() or once())
    skip(seconds)
    return await task
