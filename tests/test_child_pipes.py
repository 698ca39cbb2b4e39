"""A child that dies with input still unread leaves no error of asyncio's in the log."""

import asyncio
import gc

import pytest
from mcp import types
from mcp.shared.message import SessionMessage

from agentpier.config.mcp_server import McpServerConfig
from agentpier.runners.claude.launch import Command
from agentpier.runners.claude.process import Process
from agentpier.tools.mcp.stdio import StdioTransport

MORE_THAN_A_PIPE_HOLDS = "x" * 500_000
READS_ONE_BYTE = ["/bin/sh", "-c", "dd bs=1 count=1 of=/dev/null"]
VARIABLES = {"PATH": "/usr/bin:/bin"}


@pytest.fixture(autouse=True)
def no_earlier_garbage():
    gc.collect()


async def test_an_mcp_server(caplog, tmp_path):
    lost = asyncio.Event()
    config = McpServerConfig(command=READS_ONE_BYTE[0], args=READS_ONE_BYTE[1:], cwd=tmp_path)
    notice = types.JSONRPCNotification(jsonrpc="2.0", method=MORE_THAN_A_PIPE_HOLDS)
    async with StdioTransport(config, VARIABLES, lambda cause: lost.set()).open() as (_, sender):
        await sender.send(SessionMessage(notice))
        await lost.wait()
    del sender
    await assert_silence(caplog)


async def test_claude_code(caplog, tmp_path):
    command = Command(
        arguments=READS_ONE_BYTE, variables=VARIABLES, directory=tmp_path, secret=None
    )
    process = Process(command, tmp_path)
    await process.connect()
    await process.write(MORE_THAN_A_PIPE_HOLDS)
    await process.close()
    await assert_silence(caplog)


async def assert_silence(caplog):
    await asyncio.sleep(0.01)
    gc.collect()  # The complaint comes when the pipe is freed.
    assert not caplog.messages
