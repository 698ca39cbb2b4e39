"""Where the paths in a call lead, so that rules judge what the tool will really touch."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from agentpier.tools.errors import ToolError
from agentpier.tools.files.hiding import descend
from agentpier.tools.files.workspace import Workspace


@dataclass(frozen=True)
class Place:
    root: Path
    used: str
    """The path that the tool will use, relative to the root."""
    named: str
    """The same before links are followed."""
    is_folder: bool = False
    contents: Path | None = None
    """The folder whose files leave this place, or arrive at it."""
    is_shown_whole: bool = False
    """The tool takes absolute paths."""

    @property
    def argument(self) -> str:
        return str(self.root / self.used) if self.is_shown_whole else self.used

    def paths(self) -> Iterator[str]:
        """Every name of everything that the call touches here. This blocks."""
        for path in dict.fromkeys((self.used, self.named)):
            yield path
            if self.is_folder:
                yield f"{path}/"
            for entry in descend(self.contents) if self.contents else ():
                yield path + entry.path.removeprefix(str(self.contents))


def place_of(workspace: Workspace, path: str, *, is_removed: bool = False) -> Place:
    """What is removed takes its contents with it, but if it is a link, not its target."""
    root = workspace.root
    named = Path(os.path.normpath(root / path))
    if not named.is_relative_to(root):
        return Place(root, path, path)  # The tool refuses it.
    try:
        target = workspace.entry(path) if is_removed else workspace.resolve(path)
        is_folder = target != root and target.is_dir() and not target.is_symlink()
    except (ToolError, OSError):
        target, is_folder = named, False  # Where a link to something hidden leads is not told.
    used, contents = str(target.relative_to(root)), target if is_removed and is_folder else None
    return Place(root, used, str(named.relative_to(root)), is_folder, contents)


def places_of_move(workspace: Workspace, source: str, destination: str) -> tuple[Place, Place]:
    origin, target = place_of(workspace, source, is_removed=True), place_of(workspace, destination)
    return origin, replace(target, is_folder=origin.is_folder, contents=origin.contents)
