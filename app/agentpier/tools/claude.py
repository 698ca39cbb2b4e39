"""The `claude` toolset: Claude Code's own tools, as the executor and its gates see them."""

import asyncio
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar

from agentpier.core.errors import ToolsetUnavailable
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.tools.files import reading
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.python import FunctionToolset
from agentpier.tools.toolset import ToolContext, ToolError

CLAUDE_CODE = "claude-code"
READING = ("claude.Read", "claude.Glob", "claude.Grep")
"""What a profile gets when it names no tools."""
WRITING = ("Write", "Edit", "NotebookEdit")

perform: ContextVar[Callable[[Json], Awaitable[list[Text | Image]]]] = ContextVar("perform")
"""Set by the runner around each call: has Claude Code run it with these arguments."""

_PATH_ARGUMENTS = {
    "Read": "file_path",
    "Write": "file_path",
    "Edit": "file_path",
    "NotebookEdit": "notebook_path",
}
_UNCONFINED = ("Bash", "WebFetch", "WebSearch", "Agent")


class ClaudeToolset:
    def __init__(self, workspace: Workspace | None) -> None:
        self._workspace = workspace
        self._searches = FunctionToolset(_searches(workspace) if workspace else [])
        self._tools: list[Tool] = []

    async def list_tools(self, context: ToolContext | None = None) -> Sequence[Tool]:
        if self._workspace is None:
            raise ToolsetUnavailable(
                "Claude Code's tools need a folder to work in. Add `workspace:` to the config."
            )
        if not self._tools:
            native = map(_native, (*_PATH_ARGUMENTS, *_UNCONFINED))
            self._tools = [*await self._searches.list_tools(), *native]
        return self._tools

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        assert self._workspace
        if key := _PATH_ARGUMENTS.get(name):
            path = await asyncio.to_thread(_confine, self._workspace, arguments[key], name)
            arguments = arguments | {key: path}
        elif name not in _UNCONFINED:
            return await self._searches.call(name, arguments, context)
        return await perform.get()(arguments)


def _native(name: str) -> Tool:
    """Claude Code shows the model its own schema. This one holds only what we rely on."""
    paths = {key: {"type": "string"}} if (key := _PATH_ARGUMENTS.get(name)) else {}
    schema = {"type": "object", "properties": paths, "required": list(paths)}
    return Tool(name, f"Claude Code's {name} tool.", schema, wire=CLAUDE_CODE)


def _confine(workspace: Workspace, path: str, tool: str) -> str:
    """The real path, in a spelling that Claude Code cannot take for another."""
    target = str(workspace.resolve(path))
    # Claude Code trims and normalises a path, and offers look-alikes for a missing file.
    if not target.isprintable() or target != unicodedata.normalize("NFC", target.strip()):
        raise ToolError(f"{path!r} is not a path that this tool takes.")
    if tool == "Read":
        workspace.open(path).close()
    return target


def _searches(workspace: Workspace) -> list[Callable[..., str]]:
    """These stand in for Claude Code's two, whose matches and counts would betray hidden files."""

    def Glob(pattern: str, path: str = ".") -> str:
        """Find files by name. The results are relative to the working directory.

        Args:
            pattern: A glob such as *.py or src/**/*.{js,ts}.
            path: The folder to search.
        """
        return reading.search(workspace, pattern, path)

    def Grep(pattern: str, path: str = ".", glob: str = "", ignore_case: bool = False) -> str:
        """Find the lines of text files that match a regular expression.

        Args:
            pattern: A regular expression, in Python's syntax.
            path: The folder or file to search.
            glob: Search only the files that match this, such as *.py.
        """
        return reading.grep(workspace, pattern, path, glob, ignore_case)

    return [Glob, Grep]
