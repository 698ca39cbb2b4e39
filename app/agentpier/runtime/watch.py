"""Notices edits by polling, which also works on bind mounts and swapped symlinks."""

import asyncio
import fcntl
import os
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

POLL_SECONDS = 0.15


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int


class Version(NamedTuple):
    """A file at one moment. One that is missing has no stamp, and a folder has no text."""

    stamp: Stamp | None = None
    text: str = ""
    has_writer: bool | None = False
    """None where the system would not say."""


class Stamps:
    """How some files looked when they were about to be read."""

    def __init__(self) -> None:
        self.versions: dict[Path, Version] = {}

    def add(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if path not in self.versions:
                self.versions[path] = version_of(path)

    def have_changed(self) -> bool:
        return any(stamp_of(path) != seen.stamp for path, seen in self.versions.copy().items())


async def poll_while(is_quiet: Callable[[], bool]) -> None:
    """Ask from a thread, so that the event loop is not woken until there is news."""
    loop, has_news, is_over = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

    def poll() -> None:
        try:
            while not is_over.wait(POLL_SECONDS) and is_quiet():
                pass
        finally:
            with suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(has_news.set)

    threading.Thread(target=poll, name="agentpier-poll", daemon=True).start()
    try:
        await has_news.wait()
    finally:
        is_over.set()


def stamp_of(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def version_of(path: Path) -> Version:
    stamp = stamp_of(path)
    with suppress(OSError):
        if path.is_file():
            # Asking comes first: a writer that has gone by now has left all of its text.
            has_writer = _has_writer(path)
            return Version(stamp, path.read_text("utf-8-sig", errors="replace"), has_writer)
    return Version(stamp)


def _has_writer(path: Path) -> bool | None:
    """Linux grants a read lease only on a file that nobody, in any container, is writing."""
    if sys.platform != "linux":
        return False
    with path.open("rb") as file:
        try:
            # A writer that arrives meanwhile sends us a signal, and the usual one would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except BlockingIOError:
            return True
        except OSError:  # The file is another user's, or its file system has no leases.
            return None
    return False


def has_visible_writer(path: Path) -> bool:
    """Whether a process that /proc shows us has the file open for writing."""
    target = os.path.realpath(path)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError), os.scandir(process / "fd") as links:
            for link in links:
                with suppress(OSError):
                    is_same = os.readlink(link) == target  # noqa: PTH115
                    if is_same and link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        return True
    return False
