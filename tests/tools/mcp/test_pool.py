import asyncio
import subprocess
import sys

import pytest

from agentpier.core.errors import ToolsetUnavailable
from tests.support.mcp_client import call, process_state, shell, until
from tests.support.outside import clean_environment


def test_importing_the_pool_does_not_import_the_sdk(tmp_path):
    script = "import sys, agentpier.tools.mcp.pool; print('mcp' in sys.modules)"
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=clean_environment(tmp_path)
    )
    assert output.strip() == b"False"


async def test_a_connection_is_shared_until_its_last_holder_lets_go(pool, server, connect):
    toolset = connect(server.stdio())
    assert connect(server.stdio(), OPENAI_API_KEY="sk-changed") is toolset
    await pool.release(toolset)
    assert await call(toolset, "echo", text="open") == "open"
    [pid] = server.seen("start")

    await pool.release(toolset)
    assert process_state(pid) == ""
    with pytest.raises(ToolsetUnavailable, match="closed"):
        await toolset.list_tools()
    assert connect(server.stdio()) is not toolset


async def test_another_name_or_config_is_another_connection(connect):
    toolset = connect(shell("cat >/dev/null"))
    assert connect(shell("cat >/dev/null"), name="other") is not toolset
    assert connect(shell("cat >/dev/null", env={"A": "b"})) is not toolset


async def test_shutdown_waits_for_a_release_that_was_cancelled(pool, server, connect):
    toolset = connect(server.stdio("--stubborn"))
    await toolset.list_tools()
    release = asyncio.create_task(pool.release(toolset))
    await until(lambda: toolset.status()["status"] == "down")
    release.cancel()
    await pool.aclose()
    assert process_state(*server.seen("start")) == ""
    await pool.release(toolset)


async def test_closing_wakes_those_who_wait_and_leaves_no_task(pool, connect, tmp_path):
    before = asyncio.all_tasks()
    toolset = connect(shell("echo $$ >pid; exec sleep 600", cwd=tmp_path))
    waiting = asyncio.create_task(toolset.list_tools())
    pid = tmp_path / "pid"
    await until(lambda: pid.exists() and pid.read_text())
    await pool.aclose()
    with pytest.raises(ToolsetUnavailable, match="closed"):
        await waiting
    assert process_state(int(pid.read_text())) == ""
    assert asyncio.all_tasks() == before
