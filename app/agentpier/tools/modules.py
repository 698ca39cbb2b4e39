"""Loads and calls the Python that users write: tools, gates and prompt functions."""

import asyncio
import contextvars
import hashlib
import inspect
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from typing import Any

from agentpier.core.errors import ConfigError
from agentpier.tools.toolset import ToolError

MAX_ABANDONED = 64
"""Calls of one function that may still be running after their callers gave up."""

Load = Callable[[Path], ModuleType]

_abandoned: dict[int, set[Future[Any]]] = {}
_abandoned_lock = threading.Lock()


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
    """Await an async function, or run a sync one in a thread."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await _in_thread(function, args, kwargs)
        return await result if inspect.isawaitable(result) else result
    except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        # Left alone, these would stop the server or pass for a client's disconnect.
        raise RuntimeError(f"the function raised {error!r}") from error


async def _in_thread(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """A daemon thread a call: a hung one holds no shared pool's slot and cannot delay exit."""
    # A bound method is a new object at each look-up; the function behind it is not.
    key = id(getattr(function, "__func__", function))
    if len(_abandoned.get(key, ())) >= MAX_ABANDONED:
        raise ToolError(
            f"{MAX_ABANDONED} earlier calls of this function were given up on and are still "
            "running. It cannot be called until one of them ends."
        )
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except StopIteration:  # An asyncio future refuses to carry it, and would never finish.
            future.set_exception(RuntimeError("the function raised StopIteration"))
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="agentpier-user", daemon=True).start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        _abandon(key, future)
        raise


def _abandon(key: int, future: Future[Any]) -> None:
    def forget(_: Future[Any]) -> None:
        with _abandoned_lock:
            _abandoned[key].remove(future)
            if not _abandoned[key]:
                del _abandoned[key]

    with _abandoned_lock:
        _abandoned.setdefault(key, set()).add(future)
    future.add_done_callback(forget)
