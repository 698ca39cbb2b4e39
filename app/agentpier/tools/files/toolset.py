"""The `files` toolset. The docstrings here are what the model reads."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from agentpier.core.messages import Image, Json, Text
from agentpier.tools.files import reading
from agentpier.tools.files.places import Place, place_of, places_of_move
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.python import FunctionToolset, tool
from agentpier.tools.threads import in_thread
from agentpier.tools.toolset import Locate, ToolContext, ToolError

Positive = Annotated[int, Field(ge=1, le=2**31)]

_SEARCHES_AT_ONCE = 2
_OTHERS_AT_ONCE = 4


class FileTools(FunctionToolset):
    """The gateway's own functions on files. All of one key's calls share a few threads."""

    def __init__(
        self,
        functions: Iterable[Callable[..., Any]],
        locators: Mapping[str, Locate],
        searches: Iterable[Callable[..., Any]] = (),
    ) -> None:
        super().__init__(functions)
        self._searches = {function.__name__ for function in searches}
        self.locators = locators

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        is_search = name in self._searches
        lane = (context.caller.name, "searches" if is_search else "files")
        limit = _SEARCHES_AT_ONCE if is_search else _OTHERS_AT_ONCE
        work = partial(self._functions[name], arguments, context)
        blocks: list[Text | Image] = await in_thread(lane, work, limit)
        return blocks


def files_toolset() -> FileTools:
    searches = (list_files, search_files, grep_files)
    tools = (read_file, *searches, write_file, edit_file, move_file, delete_file)
    locators: dict[str, Locate] = {function.__name__: locate_path for function in tools}
    locators |= {"move_file": _locate_move, "delete_file": partial(locate_path, is_removed=True)}
    return FileTools(tools, locators, searches)


def files_of(context: ToolContext) -> Workspace:
    if context.files is None:
        raise ToolError("There is no workspace.")
    return context.files


def locate_path(
    arguments: Json, context: ToolContext, *, is_removed: bool = False
) -> dict[str, Place]:
    return {"path": place_of(files_of(context), arguments.get("path", "."), is_removed=is_removed)}


def _locate_move(arguments: Json, context: ToolContext) -> dict[str, Place]:
    ends = places_of_move(files_of(context), arguments["source"], arguments["destination"])
    return dict(zip(("source", "destination"), ends, strict=True))


@tool(title="Read a file", read_only=True, open_world=False)
def read_file(
    context: ToolContext,
    path: str,
    start_line: Positive = 1,
    line_count: Positive = reading.MAX_LINES,
) -> str | Image:
    """Read a text file or an image. All paths are relative to the workspace.

    Args:
        start_line: The first line to read, counting from 1.
        line_count: The most lines to read.
    """
    return reading.read(files_of(context), path, start_line, line_count)


@tool(title="List files", read_only=True, open_world=False)
def list_files(context: ToolContext, path: str = ".", recursive: bool = False) -> str:
    """List the files and folders in a folder of the workspace."""
    return reading.listing(files_of(context), path, recursive)


@tool(title="Find files by name", read_only=True, open_world=False)
def search_files(context: ToolContext, pattern: str, path: str = ".") -> str:
    """Find files and folders by name, in any letter case.

    Args:
        pattern: A part of the name, or a glob such as *.py or src/**/*.{js,ts}.
        path: The folder to search.
    """
    return reading.search(files_of(context), pattern, path)


@tool(title="Search in files", read_only=True, open_world=False)
def grep_files(
    context: ToolContext, pattern: str, path: str = ".", glob: str = "", ignore_case: bool = False
) -> str:
    """Find the lines of text files that match a regular expression.

    Args:
        pattern: A regular expression, in Python's syntax.
        path: The folder or file to search.
        glob: Search only the files that match this, such as *.py.
    """
    return reading.grep(files_of(context), pattern, path, glob, ignore_case, context.is_denied)


@tool(title="Write a file", read_only=False, destructive=True, idempotent=True, open_world=False)
def write_file(context: ToolContext, path: str, content: str) -> str:
    """Create a text file, or replace all of one. Missing folders are created."""
    files_of(context).write(path, content)
    return f"Wrote {path}."


@tool(title="Edit a file", read_only=False, destructive=True, idempotent=False, open_world=False)
def edit_file(
    context: ToolContext, path: str, old_text: str, new_text: str, replace_all: bool = False
) -> str:
    """Replace a piece of text in a file.

    Args:
        old_text: The exact text to replace. It must occur once, unless replace_all is set.
    """
    count = files_of(context).edit(path, old_text, new_text, replace_all=replace_all)
    return f"Replaced {count} occurrence{'s' * (count > 1)} in {path}."


@tool(title="Move a file", read_only=False, destructive=True, idempotent=False, open_world=False)
def move_file(context: ToolContext, source: str, destination: str) -> str:
    """Move or rename a file or folder.

    Args:
        destination: The full new path. Nothing may be there yet.
    """
    files_of(context).move(source, destination)
    return f"Moved {source} to {destination}."


@tool(title="Delete a file", read_only=False, destructive=True, idempotent=False, open_world=False)
def delete_file(context: ToolContext, path: str, recursive: bool = False) -> str:
    """Delete a file or an empty folder, permanently.

    Args:
        recursive: Delete a folder with everything in it.
    """
    files_of(context).delete(path, recursive=recursive)
    return f"Deleted {path}."
