import asyncio
import contextvars
import json
import os
import subprocess
import sys
import threading

import pytest

from agentpier.core.errors import ConfigError
from agentpier.tools.modules import call_for, call_user
from agentpier.tools.threads import MAX_ABANDONED
from agentpier.tools.toolset import ToolError
from agentpier.tools.user_code import load_module
from tests.support.clock import skipping
from tests.support.toolsets import put


def test_an_edit_with_the_same_size_and_time_is_seen(tmp_path):
    path = put(tmp_path, {"a.py": "x = 1"})
    before, first = path.stat(), load_module(path)
    modules = len(sys.modules)
    path.write_text("x = 2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (first.x, load_module(path).x) == (1, 2)
    assert len(sys.modules) == modules
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_named_like_a_library_shadows_nothing(tmp_path):
    assert load_module(put(tmp_path, {"json.py": "import json"})).json is json


def test_a_file_saved_on_windows_loads(tmp_path):
    assert load_module(put(tmp_path, {"my tools.py": "\ufeffx = 'é'\r\n"})).x == "é"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:\n", "a.py, line 2: SyntaxError"),
        ("import json\n\njson.loads('')", "a.py, line 3: JSONDecodeError"),
        ("import nowhere_to_be_found", "line 1: ModuleNotFoundError"),
        ("raise SystemExit(3)", "line 1: SystemExit: 3"),
        ("x = 1".encode("utf-16"), "a.py: .*null bytes"),
    ],
)
def test_a_broken_file_is_reported_with_its_line(tmp_path, source, message):
    with pytest.raises(ConfigError, match=message):
        load_module(put(tmp_path, {"a.py": source}))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"a\.py cannot be read"):
        load_module(tmp_path / "a.py")


async def test_a_sync_function_runs_in_a_thread_with_the_callers_variables():
    variable = contextvars.ContextVar("variable")
    variable.set("mine")
    seen = await call_user(
        lambda function: (threading.get_ident(), function()), function=variable.get
    )
    assert seen[0] != threading.get_ident()
    assert seen[1] == "mine"


async def test_an_awaitable_from_a_sync_wrapper_is_awaited():
    assert await call_user(lambda: asyncio.sleep(0, "done")) == "done"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "error", [SystemExit, KeyboardInterrupt, StopIteration, asyncio.CancelledError]
)
async def test_no_exception_stops_the_server_or_hangs_the_call(error, is_async):
    def fail():
        raise error

    async def fail_async():
        fail()

    with pytest.raises(RuntimeError, match=error.__name__):
        await call_user(fail_async if is_async else fail)


async def test_hung_calls_starve_nothing_else_and_are_bounded():
    release, entered = threading.Event(), []

    def hang(seconds=None):
        entered.append(True)
        return release.wait(seconds)

    try:
        calls = [asyncio.wait_for(call_user(hang), 60) for _ in range(MAX_ABANDONED)]
        calls = asyncio.gather(*calls, return_exceptions=True)
        results = await skipping(calls, once=lambda: len(entered) == MAX_ABANDONED, seconds=60)
        assert {type(result) for result in results} == {TimeoutError}
        assert await asyncio.to_thread(abs, -1) == await call_user(abs, -1) == 1
        with pytest.raises(ToolError, match="still running"):
            await call_user(hang)
        assert await call_for("another key", hang, 0) is False
    finally:
        release.set()
    for thread in threading.enumerate():
        if thread.name == "agentpier-user":
            thread.join(5)
    assert await call_user(hang) is True


def test_a_hung_call_does_not_block_exit():
    script = """
import asyncio, contextlib, threading
from agentpier.tools.modules import call_user
with contextlib.suppress(TimeoutError):
    asyncio.run(asyncio.wait_for(call_user(threading.Event().wait), 0.01))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
