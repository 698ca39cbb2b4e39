"""Tells which processes on one file are alive: each holds a lock, which its death frees."""

import os
import secrets
from pathlib import Path

from agentpier.state.local.limits import try_lock

_PATTERN = "holder-{}.lock"


class Holder:
    def __init__(self, directory: Path) -> None:
        self.name = secrets.token_hex(8)
        self._directory = directory
        self._lock: int | None = None

    def enter(self) -> str:
        """Call this within a write transaction, so that nobody sweeps away the new file."""
        if self._lock is None:
            for path in self._directory.glob(_PATTERN.format("*")):
                if _is_free(path):
                    path.unlink(missing_ok=True)
            self._lock = try_lock(self._path(self.name))
        return self.name

    def leave(self) -> None:
        if self._lock is not None:
            self._path(self.name).unlink(missing_ok=True)
            os.close(self._lock)
            self._lock = None

    def is_alive(self, name: str) -> bool:
        return (path := self._path(name)).exists() and not _is_free(path)

    def _path(self, name: str) -> Path:
        return self._directory / _PATTERN.format(name)


def _is_free(path: Path) -> bool:
    if (lock := try_lock(path)) is not None:
        os.close(lock)
    return lock is not None
