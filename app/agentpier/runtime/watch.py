"""Notices edits by polling, which also works on bind mounts and swapped symlinks."""

from collections.abc import Iterable
from pathlib import Path

POLL_SECONDS = 0.15


class Stamps:
    """How some files looked when they were about to be read."""

    def __init__(self) -> None:
        self._stamps: dict[Path, tuple[int, ...] | None] = {}

    def add(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._stamps.setdefault(path, _stamp(path))

    def have_changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.copy().items())


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
