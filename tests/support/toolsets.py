"""Calls a toolset directly, as the executor would."""

from dataclasses import replace

from agentpier.core.messages import text_of
from agentpier.core.request import Caller
from agentpier.tools.files.toolset import files_toolset
from agentpier.tools.toolset import ToolContext

CONTEXT = ToolContext("run_1", Caller("team-a"), "chat_1")


class FilesIn:
    """The `files` toolset, as a key with this workspace meets it."""

    def __init__(self, workspace):
        self._workspace, self._toolset = workspace, files_toolset()

    async def call(self, tool, arguments, context):
        return await self._toolset.call(tool, arguments, replace(context, files=self._workspace))


async def call(toolset, tool, /, **arguments):
    return text_of(await toolset.call(tool, arguments, CONTEXT))


def put(folder, files):
    """Write files, byte for byte, and return the path of the last."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
