"""Finds what the gateway and its MCP servers could import. Whoever writes that can run anything."""

import os
import re
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from agentpier.config.mcp_server import McpServerConfig
from agentpier.tools.files.hiding import fold, real

_PYTHON_FILE = re.compile(r"\.(py|pyc|so|pth)$")
_PYTHON_METADATA = re.compile(r"\.(dist-info|egg-info|egg-link|egg)$|^pyvenv\.cfg$")
_UV_FILES = ("pyproject.toml", "uv.toml", "uv.lock", ".python-version", ".venv")
_NODE_FILE = re.compile(r"\.([cm]?[jt]s|node)$|^package\.json$")
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|uv")
_IMPORTS_FROM_CWD = re.compile(r"-[A-Za-z]*[mc]|-m\S+")


@dataclass(frozen=True)
class Tree:
    """A file or folder that is there only to be imported from."""

    path: Path

    def holds(self, path: Path, root: Path) -> bool:
        return _below(self.path, path) is not None and _below(self.path, root) in (None, [])


@dataclass(frozen=True)
class PythonFolder:
    """A folder on an import path that holds ordinary files too, such as the working folder."""

    path: Path

    def holds(self, path: Path, root: Path) -> bool:
        if not (names := _below(self.path, path)):
            return False
        *packages, name = names
        is_module = bool(_PYTHON_FILE.search(name)) and all(map(str.isidentifier, packages))
        if not _below(self.path, root):
            return is_module or bool(_PYTHON_METADATA.search(names[0]))
        # The workspace is further down. Its files are code only if it is, or becomes, a package.
        top = path.parts[len(self.path.parts)]
        is_package = os.path.lexists(self.path / top / "__init__.py") or (
            str(self.path / top) in getattr(sys.modules.get(top), "__path__", ())
        )
        return is_module and (is_package or (len(packages) == 1 and name.startswith("__init__.")))


@dataclass(frozen=True)
class NodeFolder:
    path: Path

    def holds(self, path: Path, root: Path) -> bool:
        if _below(self.path, root) or not (names := _below(self.path, path)):
            return False
        return bool(_NODE_FILE.search(names[-1]))


Importable = Tree | PythonFolder | NodeFolder


class Imports:
    """Each operation makes its own, since a tool may add to `sys.path` at any time."""

    def __init__(self, root: Path, others: Sequence[Importable]) -> None:
        self._root = root
        places = {type(place)(real(place.path)) for place in (*_our_own(root), *others)}
        self._places = [place for place in places if _overlap(place.path, root)]
        self._environments: dict[Path, bool] = {}

    def hold(self, path: Path) -> bool:
        """Whether a real path within the root is one that could be imported or run."""
        is_listed = any(place.holds(path, self._root) for place in self._places)
        return is_listed or self._is_in_environment(path.parent)

    def _is_in_environment(self, folder: Path) -> bool:
        """Any virtual environment may be that of a server, or of the gateway's next start."""
        if not folder.is_relative_to(self._root):
            return False
        if folder not in self._environments:
            inner = folder.relative_to(self._root)
            self._environments[folder] = any(
                os.path.lexists(self._root / each / "pyvenv.cfg")
                for each in (inner, *inner.parents)
                if each.name or inner.parts[:1] in (("bin",), ("lib",))
            )
        return self._environments[folder]


def imports_of(server: McpServerConfig) -> Iterator[Importable]:
    """Where a server's program would look for code, as far as its command line tells."""
    words = list(_words(server))
    names = [Path(word).name for word in words]
    folders = _working_folders(server, words)
    for entry in server.env["PYTHONPATH"].split(os.pathsep) if "PYTHONPATH" in server.env else ():
        yield PythonFolder(server.cwd / entry)
    is_python = any(map(_INTERPRETER.fullmatch, names))
    for folder in folders:
        if is_python and any(map(_IMPORTS_FROM_CWD.fullmatch, words)):
            yield PythonFolder(folder)
            modules = (word for before, word in pairwise(words) if before == "-m")
            yield from (PythonFolder(folder / module.partition(".")[0]) for module in modules)
        if "uv" in names and "run" in words:
            yield PythonFolder(folder)
            yield from (Tree(folder / name) for name in _UV_FILES)
        if "npx" in names:
            yield from _node_modules(folder)
        for word in words:
            path = folder / word
            may_be_script = word == server.command or (is_python and not path.suffix)
            if word.endswith((".js", ".mjs", ".cjs", ".ts")):
                yield NodeFolder(real(path).parent)
                yield from _node_modules(real(path).parent)
            elif word.endswith(".py") or (may_be_script and _is_file(path)):
                yield PythonFolder(real(path).parent)
            elif is_python and _is_file(path / "__main__.py"):
                yield PythonFolder(path)


def programs_of(server: McpServerConfig) -> Iterator[Path]:
    """The files that a server's command line names."""
    words = list(_words(server))
    paths = (folder / word for folder in _working_folders(server, words) for word in words)
    return filter(_is_file, paths)


def _words(server: McpServerConfig) -> Iterator[str]:
    """Each argument, and its parts, should it be `--name=value` or a line for a shell."""
    for argument in filter(None, (server.command, *server.args)):
        parts = (argument, *argument.partition("=")[::2], *argument.split())
        yield from filter(None, dict.fromkeys(part.strip("'\";") for part in parts))


def _working_folders(server: McpServerConfig, words: Sequence[str]) -> list[Path]:
    moves = ("--directory", "--project", "cd")
    after = [word for before, word in pairwise(words) if before in moves]
    return [server.cwd, *(server.cwd / word for word in after)]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib's raises if a word is too long for a name)


def _node_modules(folder: Path) -> Iterable[Tree]:
    return (Tree(each / "node_modules") for each in (folder, *folder.parents))


def _our_own(root: Path) -> Iterator[Importable]:
    script = getattr(sys.modules.get("__main__"), "__file__", None) or "."
    mixed = (real("."), real(script).parent)
    # Python reads the user's folder at its next start, even if there is none yet.
    for entry in map(real, (*sys.path, site.getusersitepackages())):
        yield PythonFolder(entry) if entry in mixed or root.is_relative_to(entry) else Tree(entry)
    yield Tree(Path(sys.executable).parent)
    yield from (Tree(Path(folder)) for folder in (sys.base_prefix, sys.pycache_prefix) if folder)


def _overlap(one: Path, other: Path) -> bool:
    return _below(one, other) is not None or _below(other, one) is not None


def _below(top: Path, path: Path) -> list[str] | None:
    """The names that lead from `top` down to `path`, or None if it is elsewhere."""
    start, whole = f"{fold(top).rstrip('/')}/", f"{fold(path)}/"
    return whole[len(start) :].split("/")[:-1] if whole.startswith(start) else None
