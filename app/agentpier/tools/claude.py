"""The `claude` toolset: Claude Code's own tools, as the executor and its gates see them."""

import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

from agentpier.core.annotations import Annotations
from agentpier.core.errors import ToolsetUnavailable
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.tools.files import reading
from agentpier.tools.files.places import Place, place_of
from agentpier.tools.files.toolset import FileTools, files_of, locate_path
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.modules import call_for
from agentpier.tools.python import tool
from agentpier.tools.toolset import Locate, ToolContext, ToolError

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
_READ_ONLY = ("Read", "WebFetch", "WebSearch")


class ClaudeToolset:
    def __init__(self, *, has_workspace: bool) -> None:
        self._has_workspace = has_workspace
        self.locators: dict[str, Locate] = {"Glob": locate_path, "Grep": locate_path}
        self.locators |= {name: partial(_locate, key) for name, key in _PATH_ARGUMENTS.items()}
        self._searches = FileTools([Glob, Grep], self.locators, searches=[Glob, Grep])
        self._tools = [*self._searches.tools, *map(_native, (*_PATH_ARGUMENTS, *_UNCONFINED))]

    async def list_tools(self, context: ToolContext | None = None) -> Sequence[Tool]:
        if not self._has_workspace:
            raise ToolsetUnavailable(
                "Claude Code's tools need a folder to work in. Add `workspace:` to the config."
            )
        return self._tools

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        if key := _PATH_ARGUMENTS.get(name):
            path = await call_for(
                context.caller.name, _confine, files_of(context), arguments[key], name
            )
            arguments = arguments | {key: path}
        elif name not in _UNCONFINED:
            return await self._searches.call(name, arguments, context)
        return await perform.get()(arguments)


def _native(name: str) -> Tool:
    """Claude Code shows the model its own schema. This one holds only what we rely on."""
    paths = {key: {"type": "string"}} if (key := _PATH_ARGUMENTS.get(name)) else {}
    schema = {"type": "object", "properties": paths, "required": list(paths)}
    effects = Annotations(read_only=name in _READ_ONLY, open_world=name in _UNCONFINED)
    return Tool(name, f"Claude Code's {name} tool.", schema, wire=CLAUDE_CODE, annotations=effects)


def _locate(key: str, arguments: Json, context: ToolContext) -> dict[str, Place]:
    return {key: replace(place_of(files_of(context), arguments[key]), is_shown_whole=True)}


def _confine(workspace: Workspace, path: str, tool: str) -> str:
    """The real path, in a spelling that Claude Code cannot take for another."""
    target = str(
        workspace.resolve_for_writing(path) if tool in WRITING else workspace.resolve(path)
    )
    # Claude Code trims and normalises a path, and offers look-alikes for a missing file.
    if not target.isprintable() or target != unicodedata.normalize("NFC", target.strip()):
        raise ToolError(f"{path!r} is not a path that this tool takes.")
    if tool == "Read":
        workspace.open(path).close()
    return target


# These two stand in for Claude Code's own, whose matches and counts would betray hidden files.


@tool(read_only=True, open_world=False)
def Glob(context: ToolContext, pattern: str, path: str = ".") -> str:
    """Find files by name. The results are relative to the working directory.

    Args:
        pattern: A glob such as *.py or src/**/*.{js,ts}.
        path: The folder to search.
    """
    return reading.search(files_of(context), pattern, path)


@tool(read_only=True, open_world=False)
def Grep(
    context: ToolContext, pattern: str, path: str = ".", glob: str = "", ignore_case: bool = False
) -> str:
    """Find the lines of text files that match a regular expression.

    Args:
        pattern: A regular expression, in Python's syntax.
        path: The folder or file to search.
        glob: Search only the files that match this, such as *.py.
    """
    return reading.grep(files_of(context), pattern, path, glob, ignore_case, context.is_denied)
