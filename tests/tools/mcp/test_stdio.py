import asyncio
import json
import os
import shlex
import signal
import tracemalloc

import pytest

from agentpier.config.mcp_server import McpServerConfig
from agentpier.core.errors import ToolsetUnavailable
from agentpier.tools.mcp import tool_watch
from agentpier.tools.mcp.pool import McpPool
from agentpier.tools.mcp.transport import MAX_MESSAGE_BYTES
from agentpier.tools.toolset import ToolError
from tests.support.mcp_client import call, process_state, shell, until
from tests.support.mcp_server import ScriptedServer
from tests.support.outside import clean_environment

NOTICE = json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})


async def test_a_child_gets_its_own_variables_and_no_keys(server, connect, monkeypatch):
    monkeypatch.setenv("LOGNAME", "from-the-process")
    toolset = connect(
        server.stdio(env={"OWN": "given", "TZ": "Asia/Tokyo"}),
        OPENAI_API_KEY="sk-made-up",
        UV_PUBLISH_TOKEN="made-up",
        no_proxy="localhost",
        TZ="UTC",
    )
    seen = json.loads(await call(toolset, "environment"))
    assert seen.keys() - {"LC_CTYPE"} == {"PATH", "HOME", "OWN", "TZ", "no_proxy"}
    assert (seen["OWN"], seen["TZ"]) == ("given", "Asia/Tokyo")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "no-such-program"}, "`no-such-program` could not be run"),
        ({"command": "uvx server --key hunter22"}, "`uvx` could not .* arguments belong in `args`"),
        ({"command": "/bin/sh", "cwd": "/no/such/folder"}, "`cwd` is not a directory"),
        ({"command": "/bin/sh", "args": ["a\0b"]}, "null byte"),
        (shell("cat $F >&2; exit 7", env={"F": "/no/file"}), r"status 7 .*\*\*\*: No such file"),
        (shell("kill -9 $$"), "killed by signal 9"),
        (shell("exec >&-; cat >/dev/null"), "closed its stdin or stdout"),
        (shell("exec sleep 600 <&-"), "closed its stdin or stdout"),
        (shell("cat /dev/zero"), "over 16 MB"),
        (shell("cat >/dev/null", startup_timeout=0.3), "did not start within 0.3 s"),
    ],
)
async def test_a_server_that_cannot_start_is_explained(connect, entry, cause):
    with pytest.raises(ToolsetUnavailable, match=f"`scripted`.*{cause}.*Check its `command`"):
        await connect(entry).list_tools()


async def test_a_list_without_an_end_is_refused(server, connect):
    with pytest.raises(ToolsetUnavailable, match="list of tools does not end"):
        await connect(server.stdio("--endless-list")).list_tools()


async def test_requests_do_not_multiply_attempts_to_start(connect, tmp_path):
    toolset = connect(shell("echo >>starts; exit 1", cwd=tmp_path))
    for _ in range(100):
        with pytest.raises(ToolError, match=r"did not run.*status 1"):
            await call(toolset, "echo")
    assert len((tmp_path / "starts").read_text()) < 10


async def test_a_server_that_quits_on_discovery_gets_the_older_handshake(server, connect):
    entry = server.stdio()
    script = 'read -r line; case $line in *discover*) exit 1;; esac; (echo "$line"; cat) | '
    toolset = connect(shell(script + shlex.join([entry["command"], *entry["args"]])))
    assert await call(toolset, "echo", text="hello") == "hello"


async def test_a_crash_is_explained_without_secrets_and_leaves_no_grandchild(
    server, connect, caplog
):
    toolset = connect(server.stdio(env={"TOKEN": "made-up-token"}))
    tools = await toolset.list_tools()
    grandchild = int(await call(toolset, "spawn"))
    last_words = "noise " * 10_000 + "\n\x1b[31mbad key made-up-token\n"
    with pytest.raises(ToolError, match=r"status 3 .*bad key \*\*\*") as raised:
        await call(toolset, "crash", last_words=last_words)
    assert len(str(raised.value)) < 1000
    assert str(raised.value).isprintable()
    assert "made-up-token" not in str(toolset.status()) + caplog.text

    assert await toolset.list_tools() is tools
    assert process_state(server.seen("start")[0]) == ""
    await until(lambda: process_state(grandchild) in ("", "Z"))  # Only init can reap an orphan.


async def test_a_killed_server_comes_back_by_itself(server, connect):
    toolset = connect(server.stdio())
    await toolset.list_tools()
    os.kill(*server.seen("start"), signal.SIGKILL)
    await until(lambda: len(server.seen("start")) == 2 and toolset.status()["status"] == "ready")
    assert "error" not in toolset.status()


async def test_a_child_that_hangs_at_start_is_reaped_before_the_next(connect, tmp_path):
    script = """trap '' TERM
        for pid in $(cat pids); do kill -0 $pid && echo $pid >>survivors; done
        echo $$ >>pids; exec sleep 600"""
    pids = tmp_path / "pids"
    pids.touch()
    connect(shell(script, cwd=tmp_path, startup_timeout=0.2))
    await until(lambda: len(pids.read_text().split()) >= 3)
    assert not (tmp_path / "survivors").exists()


async def test_a_child_that_stops_answering_while_idle_is_replaced(server, connect, monkeypatch):
    monkeypatch.setattr(tool_watch, "CHECK_EVERY_SECONDS", 0.1)
    monkeypatch.setattr(tool_watch, "ANSWER_SECONDS", 0.5)
    await connect(server.stdio()).list_tools()
    [frozen] = server.seen("start")
    os.kill(frozen, signal.SIGSTOP)
    await until(lambda: len(server.seen("start")) > 1)
    assert process_state(frozen) == ""


async def test_a_call_stuck_behind_a_full_pipe_can_be_cancelled(server, connect):
    toolset = connect(server.stdio())
    await toolset.list_tools()
    os.kill(*server.seen("start"), signal.SIGSTOP)
    calls = (call(toolset, "echo", text="x" * 1_000_000) for _ in range(3))
    async with asyncio.timeout(4):  # The SDK would wait 5 s to write the cancellation.
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*calls), 0.2)


async def test_large_calls_wait_for_a_slow_reader(server, connect):
    toolset, text = connect(server.stdio()), "x" * 5_000_000
    calls = (call(toolset, "echo", text=text) for _ in range(6))
    assert await asyncio.gather(*calls) == [text] * 6


async def test_a_malformed_answer_fails_at_once(connect):
    answer = '{"jsonrpc": "2.0", "id": \'$((n += 1))\', "result": null}'
    with pytest.raises(ToolsetUnavailable, match="malformed answer"):
        await connect(shell(f"while read -r line; do echo '{answer}'; done")).list_tools()


async def test_after_a_hung_start_requests_do_not_wait_for_the_whole_next_one(connect, monkeypatch):
    monkeypatch.setattr("agentpier.tools.mcp.instance._SHORT_WAIT_SECONDS", 0)
    toolset = connect(shell("echo Loading >&2; cat >/dev/null", startup_timeout=1))
    await until(lambda: toolset.status()["status"] == "down")
    await until(lambda: toolset.status()["status"] == "connecting")
    with pytest.raises(ToolsetUnavailable, match=r"did not start within 1 s.*Loading"):
        await asyncio.wait_for(toolset.list_tools(), 0.9)


async def test_shutdown_kills_a_child_that_ignores_stdin_and_sigterm(pool, server, connect):
    grandchild = int(await call(connect(server.stdio("--stubborn")), "spawn"))
    await pool.aclose()
    assert server.seen("signal") == ["TERM"]
    assert process_state(*server.seen("start")) == ""
    await until(lambda: process_state(grandchild) in ("", "Z"))


async def test_noise_around_the_messages_is_ignored(server, connect, caplog):
    invalid = json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": {}})
    toolset = connect(server.stdio("--legacy"))
    for text in ("Starting up...\r\n", "\n", '{"jsonrpc": 7}\n', '"jsonrpc"[[[\n', NOTICE + "\n"):
        assert await call(toolset, "write", text=text, times=500) == "written"
    assert await call(toolset, "write", text=invalid + "\n", times=500) == "written"
    assert not caplog.records
    assert await call(toolset, "write", text="x" * 1000, times=5000, stream="stderr") == "written"
    assert len(server.seen("start")) == 1
    assert len(server.seen("list")) < 100


@pytest.mark.parametrize(
    "flood", ["yes", "yes >&2", f"yes '{NOTICE}'", f"yes '{PING}'", "cat /dev/zero"]
)
async def test_a_flood_costs_bounded_memory_and_leaves_the_loop_free(connect, flood):
    tracemalloc.start()
    try:
        toolset = connect(shell(flood, startup_timeout=1))
        turns = 0
        while toolset.status()["status"] == "connecting":
            await asyncio.sleep(0.001)
            turns += 1
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * MAX_MESSAGE_BYTES
    assert turns > 10


def test_the_servers_own_event_loop_stops_children_too(tmp_path):
    uvloop = pytest.importorskip("uvloop")
    server, pool = ScriptedServer(tmp_path), McpPool()

    async def crash_then_close():
        config = McpServerConfig.model_validate(server.stdio())
        toolset = pool.acquire("scripted", config, clean_environment(tmp_path))
        try:
            with pytest.raises(ToolError, match=r"status 3 .*goodbye"):
                await call(toolset, "crash", last_words="goodbye")
            return int(await call(toolset, "spawn"))
        finally:
            await pool.aclose()

    grandchild = uvloop.run(crash_then_close())
    assert [process_state(pid) for pid in server.seen("start")] == ["", ""]
    uvloop.run(until(lambda: process_state(grandchild) in ("", "Z")))
