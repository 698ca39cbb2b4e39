"""Calls a toolset directly, as the executor would."""

from agentpier.core.messages import text_of
from agentpier.core.request import Caller
from agentpier.tools.toolset import ToolContext

CONTEXT = ToolContext("run_1", Caller("team-a"), "chat_1")


async def call(toolset, tool, /, **arguments):
    return text_of(await toolset.call(tool, arguments, CONTEXT))


def put(folder, files):
    """Write files, byte for byte, and return the path of the last."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
