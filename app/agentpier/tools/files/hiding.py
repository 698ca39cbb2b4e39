"""Decides which paths of a workspace are out of sight."""

import os
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from stat import S_ISREG

from agentpier.core.errors import ConfigError

DRAFT_PREFIX = ".agentpier-draft-"
"""Starts the name of a file that is being written."""

_NAMES = frozenset({".git", ".settings", ".env"})
_PREFIXES = (".env.", DRAFT_PREFIX)


def fold(path: str | Path) -> str:
    """One spelling for all that macOS or a shared drive would take for the same name."""
    return unicodedata.normalize("NFC", str(path).casefold()).rstrip(". ")


def _is_hidden_name(name: str) -> bool:
    return name.startswith(".") and ((name := fold(name)) in _NAMES or name.startswith(_PREFIXES))


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `Path.resolve`, it bears a loop of links.


def scan(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries, or none if it has gone or is closed to us."""
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def descend(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    """Everything below a folder, hidden or not, without following links."""
    pending = scan(folder)
    while pending:
        yield (entry := pending.pop())
        if entry.is_dir(follow_symlinks=False):
            pending += scan(entry.path)


def _routes(paths: Sequence[Path]) -> set[Path]:
    """Every folder and link that the system passes on its way to any of these paths."""
    places: set[Path] = set()
    steps = set(paths)
    while steps := steps.union(*(step.parents for step in steps)):
        found = {real(step.parent) / step.name for step in steps} - places
        places |= found
        steps = set()
        for place in found:
            with suppress(OSError):
                steps.add(place.parent / place.readlink())
    return places


class Hiding:
    def __init__(self, root: Path, hidden: Sequence[Path]) -> None:
        if root in map(real, hidden):
            raise ConfigError(
                f"The workspace {root} is a folder that the gateway keeps from models (its data "
                "or skills). Give the workspace a folder of its own."
            )
        # Whoever can write to the gateway's own code can run anything.
        own_code = [real(sys.prefix), real(Path(__file__).parents[2])]
        paths = [*hidden, *(path for path in own_code if path.is_relative_to(root))]
        # A workspace that was put inside a hidden folder is meant to be seen.
        paths = [path.absolute() for path in paths if not root.is_relative_to(real(path))]
        self.root = root
        self.targets = [real(path) for path in paths]
        self._paths = {fold(path) for path in self.targets}
        self._paths |= {fold(real(path.parent) / path.name) for path in paths}
        self._pinned = {fold(place) for place in _routes(paths)}

    def hides(self, path: Path) -> bool:
        """Whether a path is outside the root, hidden, or inside something hidden."""
        if not path.is_relative_to(self.root):
            return True
        place = str(self.root)
        for name in path.relative_to(self.root).parts:
            place = os.path.join(place, name)  # noqa: PTH118 (linear, even for a long path)
            if self.hides_entry(place, name):
                return True
        return False

    def hides_entry(self, path: str, name: str) -> bool:
        """Whether an entry of a visible folder is hidden."""
        return _is_hidden_name(name) or fold(path) in self._paths

    def pins(self, path: Path) -> bool:
        """Whether a hidden path, existing or not, is reached through this one."""
        return path == self.root or fold(path) in self._pinned


class HardLinks:
    """Recognises a hidden file under another name. Each operation makes a fresh one."""

    def __init__(self, hiding: Hiding) -> None:
        self._hiding = hiding

    def hides(self, status: os.stat_result) -> bool:
        is_linked = status.st_nlink > 1 and S_ISREG(status.st_mode)
        return is_linked and (status.st_dev, status.st_ino) in self._hidden_files

    @cached_property
    def _hidden_files(self) -> set[tuple[int, int]]:
        named = [entry.path for entry in descend(self._hiding.root) if _is_hidden_name(entry.name)]
        found = set()
        for top in (*map(str, self._hiding.targets), *named):
            for path in (top, *(entry.path for entry in descend(top))):
                with suppress(OSError):
                    status = os.stat(path)  # noqa: PTH116 (there may be very many)
                    found.add((status.st_dev, status.st_ino))
        return found
