"""A folder as models and users' tools see it: nothing outside it, and nothing hidden."""

import os
import secrets
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from stat import S_IMODE, S_ISDIR, S_ISREG
from typing import BinaryIO
from weakref import WeakValueDictionary

from agentpier.core.errors import ConfigError
from agentpier.tools.errors import ToolError
from agentpier.tools.files.edits import replace_text
from agentpier.tools.files.hiding import DRAFT_PREFIX, HardLinks, Hiding, descend, real, scan
from agentpier.tools.files.imports import Importable, Imports

MAX_FILE_BYTES = 10_000_000
"""The most that is read or written whole. `open` has no limit."""

_MAX_PATH_CHARS = 1024
# Without O_NONBLOCK, opening a named pipe waits for a writer.
_READ_FLAGS = os.O_NONBLOCK | os.O_NOFOLLOW

# A turn's calls run at once, and two edits of one file must both land. A lock is its folder's
# because runs on an old and a new runtime share the folder.
_locks: "WeakValueDictionary[Path, threading.RLock]" = WeakValueDictionary()


@contextmanager
def _explained(path: str | Path) -> Iterator[None]:
    """The system's errors, without the server's own paths."""
    try:
        yield
    except FileNotFoundError:
        raise _absent(path) from None
    except (NotADirectoryError, FileExistsError):
        raise ToolError(f"{path} cannot be reached: a part of that path is a file.") from None
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from None


def _absent(path: str | Path) -> ToolError:
    return ToolError(f"{path} does not exist in the workspace.")


def _open(path: str | Path, shown: str | Path) -> BinaryIO:
    with _explained(shown):
        return open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | _READ_FLAGS))


def _require_file(status: os.stat_result, path: str | Path) -> None:
    if not S_ISREG(status.st_mode):
        kind = "a folder" if S_ISDIR(status.st_mode) else "a pipe, socket or device"
        raise ToolError(f"{path} is {kind}, not a file.")


class WalkEntry:
    """A file or folder that a walk came to."""

    __slots__ = ("_links", "is_folder", "location", "name", "path")

    def __init__(self, path: str, name: str, location: str, is_folder: bool, links: HardLinks):
        self.path = path
        """Relative to the workspace, with forward slashes."""
        self.name = name
        self.is_folder = is_folder
        self.location = location
        self._links = links

    def size(self) -> int | None:
        """Its size in bytes, or None if it turns out to be hidden or has gone."""
        try:
            status = os.stat(self.location)  # noqa: PTH116 (there may be very many)
        except OSError:
            return None
        return None if self._links.hides(status) else status.st_size

    def open(self) -> BinaryIO:
        if self.size() is None:
            raise _absent(self.path)
        return _open(self.location, self.path)


class Workspace:
    """Paths are relative to `root`. Every method blocks, and raises `ToolError` on failure."""

    def __init__(
        self, root: Path, hidden: Sequence[Path] = (), code: Sequence[Importable] = ()
    ) -> None:
        """What is in `code`, or on the gateway's own import path, can be read but not changed."""
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"The workspace {root} is not a folder: {error.strerror}.") from error
        self.root = real(root)
        self._hiding = Hiding(self.root, hidden)
        self._code = code
        self._changing = _locks.setdefault(self.root, threading.RLock())

    def resolve(self, path: str | Path) -> Path:
        """Where a path really leads, whether or not anything is there yet."""
        if (found := self._locate(path, HardLinks(self._hiding))) is None:
            raise _absent(path)
        return found

    def resolve_for_writing(self, path: str | Path) -> Path:
        target = self._locate(path, HardLinks(self._hiding))
        if target is None or self._hiding.pins(target):
            raise ToolError(f"{path} cannot be written. Choose another path.")
        self._refuse_code(path, [target, self._unfollowed(path)])
        return target

    def entry(self, path: str | Path) -> Path:
        """The entry that a path names, which may be a link."""
        self.resolve(path)
        place = self._unfollowed(path)
        if self._hiding.hides(place) or not os.path.lexists(place):
            raise _absent(path)
        return place

    def exists(self, path: str | Path) -> bool:
        try:
            return self.resolve(path).exists()
        except (ToolError, OSError):
            return False

    def open(self, path: str | Path) -> BinaryIO:
        """Open a regular file for reading, unbuffered."""
        target = self.resolve(path)
        with _explained(path):
            _require_file(target.stat(), path)
        return _open(target, path)

    def read_bytes(self, path: str | Path) -> bytes:
        with self.open(path) as file, _explained(path):
            _check_size(os.fstat(file.fileno()).st_size, path)
            return file.read()

    def read(self, path: str | Path) -> str:
        """A UTF-8 file's text, with its own line endings."""
        try:
            return self.read_bytes(path).decode("utf-8-sig")
        except UnicodeError:
            raise ToolError(f"{path} is not UTF-8 text.") from None

    def list(self, path: str | Path = ".", *, recursive: bool = False) -> Sequence[str]:
        """The paths in a folder, in order. A folder's ends with a slash."""
        entries = self.walk(path, recursive=recursive)
        return [entry.path + "/" * entry.is_folder for entry in entries if entry.size() is not None]

    def walk(self, path: str | Path = ".", *, recursive: bool = True) -> Iterator[WalkEntry]:
        """The candidates below a folder, in order; or a file itself.

        To be quick it looks at names only. Show an entry only if its `size` is not None.
        """
        top, links = self.resolve(path), HardLinks(self._hiding)
        relative = top.relative_to(self.root).as_posix()
        with _explained(path):
            if not S_ISDIR((status := top.stat()).st_mode):
                _require_file(status, path)
                yield WalkEntry(relative, top.name, str(top), False, links)
                return
            os.scandir(top).close()  # An unreadable folder is an error only if it was asked for.
        pending = [("" if top == self.root else f"{relative}/", _sorted(top))]
        while pending:
            prefix, entries = pending[-1]
            for found in entries:
                if (entry := self._entry(prefix, found, links)) is None:
                    continue
                yield entry
                if recursive and found.is_dir(follow_symlinks=False):
                    pending.append((f"{entry.path}/", _sorted(found.path)))
                    break
            else:
                pending.pop()

    def write(self, path: str | Path, content: str | bytes) -> None:
        """Create or replace a file, and any folders above it. No reader sees half of it."""
        data = content.encode(errors="replace") if isinstance(content, str) else content
        _check_size(len(data), path)
        with self._changing, _explained(path):
            target, mode = self.resolve_for_writing(path), None
            if os.path.lexists(target):
                _require_file(status := target.stat(), path)
                if not os.access(target, os.W_OK):  # Replacing would get round its permissions.
                    raise ToolError(f"{path} is read-only.")
                mode = S_IMODE(status.st_mode) & 0o777
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(DRAFT_PREFIX + secrets.token_hex(8))
            try:
                with draft.open("xb") as file:
                    if mode is not None:
                        draft.chmod(mode)
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)

    def edit(self, path: str | Path, old: str, new: str, *, replace_all: bool = False) -> int:
        """Replace text that occurs once, or everywhere, and say how often. Other bytes stay."""
        with self._changing:
            text = self.read_bytes(path).decode(errors="surrogateescape")
            edited, count = replace_text(text, old, new, replace_all, MAX_FILE_BYTES)
            self.write(path, edited.encode(errors="surrogateescape"))
        return count

    def move(self, source: str | Path, destination: str | Path) -> None:
        """Move a file or folder to a path where nothing is yet."""
        with self._changing:
            origin = self._removable(source)
            # Since links stay put, a path cannot come to lead elsewhere between check and use.
            if origin.is_symlink() or any(entry.is_symlink() for entry in descend(origin)):
                raise ToolError(f"{source} is or holds a symbolic link, which cannot be moved.")
            with _explained(destination):
                target = self.resolve_for_writing(destination)
                if os.path.lexists(target):
                    raise ToolError(f"{destination} already exists. Give the full new path.")
                if target.is_relative_to(origin):
                    raise ToolError(f"{source} cannot be moved into itself.")
                arriving = (target / each.relative_to(origin) for each in _with_contents(origin))
                self._refuse_code(destination, arriving)
                target.parent.mkdir(parents=True, exist_ok=True)
                origin.rename(target)

    def delete(self, path: str | Path, *, recursive: bool = False) -> None:
        """Delete a file, a link (not what it points to) or a folder."""
        with self._changing, _explained(path):
            target = self._removable(path)
            if target.is_symlink() or not target.is_dir():
                target.unlink()
            elif recursive or not scan(target):
                shutil.rmtree(target)
            else:
                raise ToolError(f"{path} is not empty. Set `recursive` to delete all of it.")

    def _locate(self, path: str | Path, links: HardLinks) -> Path | None:
        text = str(path)
        if len(text) > _MAX_PATH_CHARS:
            raise ToolError(f"A path can have at most {_MAX_PATH_CHARS} characters.")
        try:
            # `..` goes first: `realpath` would follow a hidden link to do it, and would give up
            # at a loop of links and leave the rest of the path unresolved.
            named = Path(os.path.normpath(self.root / text))
            target = real(named)
        except (ValueError, RecursionError):
            raise ToolError(f"{text!r} is not a valid path.") from None
        if not named.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the workspace. Use a path relative to it.")
        # A link's own target can still hold such a loop, which a second pass reveals.
        if self._hiding.hides(named) or self._hiding.hides(target) or real(target) != target:
            return None
        with suppress(OSError):
            if links.hides(target.stat()):
                return None
        return target

    def _unfollowed(self, path: str | Path) -> Path:
        named = Path(os.path.normpath(self.root / path))
        return real(named.parent) / named.name

    def _refuse_code(self, path: str | Path, changed: Iterable[Path]) -> None:
        if any(map(Imports(self.root, self._code).hold, changed)):
            raise ToolError(f"{path} cannot be written or removed: the server imports code there.")

    def _removable(self, path: str | Path) -> Path:
        """The entry that a path names, if nothing hidden and no code depends on it."""
        place = self.entry(path)
        links = HardLinks(self._hiding)
        if self._hiding.pins(place) or any(
            self._hiding.hides_entry(entry.path, entry.name)
            or links.hides(entry.stat(follow_symlinks=False))
            for entry in (() if place.is_symlink() else descend(place))
        ):
            raise ToolError(f"{path} cannot be moved or deleted as a whole.")
        self._refuse_code(path, _with_contents(place))
        return place

    def _entry(self, prefix: str, found: os.DirEntry[str], links: HardLinks) -> WalkEntry | None:
        name, location = found.name, found.path
        if self._hiding.hides_entry(location, name):
            return None
        try:
            if not ((is_folder := found.is_dir()) or found.is_file()):
                return None
            if found.is_symlink():
                if (target := self._locate(prefix + name, links)) is None:
                    return None
                location = str(target)
        except (OSError, ToolError):
            return None
        return WalkEntry(prefix + name, name, location, is_folder, links)


def _with_contents(place: Path) -> Iterator[Path]:
    yield place
    if not place.is_symlink():
        yield from (Path(entry.path) for entry in descend(place))


def _sorted(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    return iter(sorted(scan(folder), key=attrgetter("name")))


def _check_size(size: int, path: str | Path) -> None:
    if size > MAX_FILE_BYTES:
        raise ToolError(f"{path} is too large: the limit is {MAX_FILE_BYTES:,} bytes.")
