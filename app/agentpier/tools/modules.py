"""Loads and calls the Python that users write: tools, gates and prompt functions."""

import asyncio
import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from agentpier.core.errors import ConfigError
from agentpier.tools.threads import in_thread

Load = Callable[[Path], ModuleType]


def load_module(path: Path) -> ModuleType:
    """Run a file from its source. Bytecode would miss a second edit within the same second."""
    try:
        source = path.read_bytes()
    except OSError as error:
        is_many = isinstance(error, IsADirectoryError) or "*" in path.name
        hint = " Name each Python file on its own." if is_many else ""
        raise ConfigError(f"{path} cannot be read: {error.strerror}.{hint}") from error
    # Dataclasses and pydantic look a class's module up by name. One name a path keeps a file
    # called `json.py` from shadowing anything, and lets each load free the one before.
    name = f"agentpier_user_{hashlib.sha256(bytes(path.absolute())).hexdigest()[:12]}"
    module = ModuleType(name)
    module.__file__ = str(path)
    previous = sys.modules.get(name, module)
    sys.modules[name] = module
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        sys.modules[name] = previous
        raise ConfigError(_describe(path, error)) from error
    return module


def _describe(path: Path, error: BaseException) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == str(path)]
    line, problem = lines[-1] if lines else None, str(error)
    if isinstance(error, SyntaxError) and error.filename == str(path):
        line, problem = error.lineno, error.msg
    return f"{path}{f', line {line}' if line else ''}: {type(error).__name__}: {problem}"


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
