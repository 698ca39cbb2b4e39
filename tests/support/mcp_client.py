"""Short ways to drive an MCP toolset and to watch its processes."""

import asyncio

import psutil

from agentpier.core.messages import text_of
from agentpier.core.request import Caller
from agentpier.tools.toolset import ToolContext

CONTEXT = ToolContext("run_1", Caller("tester"))


async def call(toolset, tool, /, **arguments):
    return text_of(await toolset.call(tool, arguments, CONTEXT))


async def until(condition, timeout=60):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.02)


def process_state(pid):
    """The first letter of its status (`Z` if it has exited unreaped), or "" once it is gone."""
    try:
        return psutil.Process(int(pid)).status()[0].upper()
    except psutil.NoSuchProcess:
        return ""


def shell(script, **config):
    return {"command": "/bin/sh", "args": ["-c", script], **config}
