"""The `files` toolset. The docstrings here are what the model reads."""

from typing import Annotated

from pydantic import Field

from agentpier.core.messages import Image
from agentpier.tools.files import reading
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.python import FunctionToolset
from agentpier.tools.toolset import Toolset

Positive = Annotated[int, Field(ge=1, le=2**31)]


def files_toolset(workspace: Workspace) -> Toolset:
    def read_file(
        path: str, start_line: Positive = 1, line_count: Positive = reading.MAX_LINES
    ) -> str | Image:
        """Read a text file or an image. All paths are relative to the workspace.

        Args:
            start_line: The first line to read, counting from 1.
            line_count: The most lines to read.
        """
        return reading.read(workspace, path, start_line, line_count)

    def list_files(path: str = ".", recursive: bool = False) -> str:
        """List the files and folders in a folder of the workspace."""
        return reading.listing(workspace, path, recursive)

    def search_files(pattern: str, path: str = ".") -> str:
        """Find files and folders by name, in any letter case.

        Args:
            pattern: A part of the name, or a glob such as *.py or src/**/*.{js,ts}.
            path: The folder to search.
        """
        return reading.search(workspace, pattern, path)

    def grep_files(pattern: str, path: str = ".", glob: str = "", ignore_case: bool = False) -> str:
        """Find the lines of text files that match a regular expression.

        Args:
            pattern: A regular expression, in Python's syntax.
            path: The folder or file to search.
            glob: Search only the files that match this, such as *.py.
        """
        return reading.grep(workspace, pattern, path, glob, ignore_case)

    def write_file(path: str, content: str) -> str:
        """Create a text file, or replace all of one. Missing folders are created."""
        workspace.write(path, content)
        return f"Wrote {path}."

    def edit_file(path: str, old_text: str, new_text: str, replace_all: bool = False) -> str:
        """Replace a piece of text in a file.

        Args:
            old_text: The exact text to replace. It must occur once, unless replace_all is set.
        """
        count = workspace.edit(path, old_text, new_text, replace_all=replace_all)
        return f"Replaced {count} occurrence{'s' * (count > 1)} in {path}."

    def move_file(source: str, destination: str) -> str:
        """Move or rename a file or folder.

        Args:
            destination: The full new path. Nothing may be there yet.
        """
        workspace.move(source, destination)
        return f"Moved {source} to {destination}."

    def delete_file(path: str, recursive: bool = False) -> str:
        """Delete a file or an empty folder, permanently.

        Args:
            recursive: Delete a folder with everything in it.
        """
        workspace.delete(path, recursive=recursive)
        return f"Deleted {path}."

    looking = (read_file, list_files, search_files, grep_files)
    return FunctionToolset([*looking, write_file, edit_file, move_file, delete_file])
