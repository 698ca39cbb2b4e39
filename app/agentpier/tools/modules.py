"""Calls the Python that users write: tools, gates and prompt functions."""

import asyncio
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from agentpier.tools.threads import in_thread


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a sync one in a thread, on the gateway's own behalf."""
    return await call_for(None, function, *args, **kwargs)


async def call_for(
    key: str | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """The same on behalf of a key, whose calls of each function have threads of their own."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        # A bound method is a new object at each look-up; the function behind it is not.
        lane = (key, id(getattr(function, "__func__", function)))
        result = await in_thread(lane, partial(function, *args, **kwargs))
        return await result if inspect.isawaitable(result) else result
    except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        # Left alone, these would stop the server or pass for a client's disconnect.
        raise RuntimeError(f"the function raised {error!r}") from error
