"""Short ways to drive an MCP toolset and to watch its processes."""

import asyncio
import subprocess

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
    """The letter that `ps` shows (`Z` if it has exited unreaped), or "" once it is gone."""
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1]


def shell(script, **config):
    return {"command": "/bin/sh", "args": ["-c", script], **config}
