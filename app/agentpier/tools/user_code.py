"""Loads the Python files that a config names, and the files beside them that they import.

Neither `sys.path` nor Python's own table of modules decides what such an import finds. Each folder
has a table of its own, so two folders' `helpers.py` do not clash, and a new build starts afresh.
"""

import builtins
import hashlib
import importlib.util
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from agentpier.core.errors import ConfigError
from agentpier.tools.compiling import Compiler, Import

Watch = Callable[[Iterable[Path]], None]
Load = Callable[[Path], ModuleType]

_OURS = ("agentpier", "__main__")
_INSTALLED = {"site-packages", "dist-packages"}


class ModuleNames:
    """Dataclasses, pydantic and pickle look a class's module up in `sys.modules`.

    So while an engine runs, its files are there under names that nothing else can have. A file has
    the same name in each build, which lets each load free the one before.
    """

    def __init__(self) -> None:
        self._entered: dict[str, ModuleType] = {}

    def enter(self, name: str, module: ModuleType) -> None:
        sys.modules[name] = self._entered[name] = module

    def remove_all(self) -> None:
        while self._entered:
            name, module = self._entered.popitem()
            if sys.modules.get(name) is module:
                del sys.modules[name]


class UserCode:
    """One build's files. Each runs once, so tools, gates and prompts in one share its globals."""

    def __init__(self, names: ModuleNames | None = None, watch: Watch = lambda _: None) -> None:
        self._names = names or ModuleNames()
        self._watch = watch
        self._folders: dict[Path, _Folder] = {}
        self._compiler = Compiler()

    def read(self, paths: Iterable[Path], previous: "UserCode | None" = None) -> list[Path]:
        """Read, and run nothing. Gives every file that could be imported, even if it is missing.

        A file that does not parse hides its imports, so those of the `previous` build stay.
        """
        if previous:
            self._compiler.follow(previous._compiler)
        for path in paths:
            self._folder(path).read(path)
        for place, folder in self._folders.items():
            if folder.has_broken_file and previous and place in previous._folders:
                for path in previous._folders[place].sources:
                    folder.read(path)
        return [path for folder in self._folders.values() for path in folder.sources]

    def load(self, path: Path) -> ModuleType:
        folder = self._folder(path)
        folder.read(path)
        if isinstance(failure := folder.sources[path], OSError):
            is_many = isinstance(failure, IsADirectoryError) or "*" in path.name
            hint = " Name each Python file on its own." if is_many else ""
            raise ConfigError(f"{path} cannot be read: {failure.strerror}.{hint}") from failure
        try:
            return folder.run(path.stem.replace(".", "_"), path)
        except (Exception, SystemExit) as error:
            raise ConfigError(_describe(path, error, folder.sources)) from error

    def _folder(self, path: Path) -> "_Folder":
        if path.parent not in self._folders:
            self._folders[path.parent] = _Folder(
                path.parent, self._names, self._watch, self._compiler
            )
        return self._folders[path.parent]


def load_module(path: Path) -> ModuleType:
    return UserCode().load(path)


class _Folder:
    """Only what `read` has found can be imported, so all of that is watched and guarded.

    Files run from their source, because bytecode would miss a second edit within one second.
    """

    def __init__(self, path: Path, names: ModuleNames, watch: Watch, compiler: Compiler) -> None:
        self.sources: dict[Path, bytes | OSError] = {}
        self.has_broken_file = False
        self._path = path
        self._names = names
        self._watch = watch
        self._prefix = f"agentpier_user_{hashlib.sha256(bytes(path.absolute())).hexdigest()[:12]}"
        self._root = ModuleType(self._prefix)
        self._root.__path__ = []
        self._modules: dict[Path, ModuleType] = {}
        self._compiler = compiler
        self._is_own: dict[str, bool] = {}
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._lock = threading.RLock()

    def read(self, path: Path) -> None:
        if path in self.sources:
            return
        self._watch([path])
        try:
            self.sources[path] = source = path.read_bytes()
            _, imports = self._compiler.compile(source, str(path))
        except OSError as error:
            self.sources[path] = error.with_traceback(None)  # Its frames hold the last build.
        except (SyntaxError, ValueError, RecursionError):  # Running it will report the cause.
            self.has_broken_file = True
        else:
            for parts in self._own_imports(imports, path.parent.relative_to(self._path).parts):
                self._read_module(parts)

    def run(self, name: str, path: Path) -> ModuleType:
        """`path` is a module, a package's `__init__.py`, or a folder that has none."""
        with self._lock:
            if path in self._modules:
                return self._modules[path]
            module = self._modules[path] = ModuleType(f"{self._prefix}.{name}")
            source = self.sources.get(path)
            if source is None or path.name == "__init__.py":
                module.__path__, module.__package__ = [], module.__name__
            else:
                module.__package__ = module.__name__.rpartition(".")[0]
            vars(module).update(__file__=str(path), __builtins__=self._builtins)
            previous = sys.modules.get(module.__name__, module)
            self._names.enter(self._prefix, self._root)
            self._names.enter(module.__name__, module)
            try:
                if isinstance(source, OSError):
                    raise source
                code, _ = self._compiler.compile(source or b"", str(path))
                exec(code, vars(module))
            except BaseException:
                del self._modules[path]
                self._names.enter(module.__name__, previous)
                raise
            return module

    def _own_imports(self, imports: list[Import], package: Sequence[str]) -> Iterator[list[str]]:
        """The names that a file may import from this folder, also from inside a function."""
        for level, module, names in imports:
            parts = module.split(".") if module else []
            if level > len(package) + 1 or not (level or self._owns(parts[0])):
                continue
            if level:
                parts = [*package[: len(package) + 1 - level], *parts]
            yield from ([*parts, name] for name in names) if names else [parts]

    def _read_module(self, parts: Sequence[str]) -> None:
        place = self._path
        for part in parts:
            if part == "*" or not place.is_dir():
                return
            place /= part
            self.read(place / "__init__.py")
            self.read(place.with_suffix(".py"))

    def _owns(self, name: str) -> bool:
        if name not in self._is_own:
            self._is_own[name] = not _is_the_programs(name, self._path)
        return self._is_own[name]

    def _find(self, parts: Sequence[str]) -> Path | None:
        place = self._path.joinpath(*parts)
        files = (place / "__init__.py", place.with_suffix(".py"))
        for file in files:
            found = self.sources.get(file, FileNotFoundError())
            if not isinstance(found, (FileNotFoundError, NotADirectoryError)):
                return file
        # As in Python, a plain folder is a package only if nothing else has its name.
        is_package = files[0] in self.sources and place.is_dir()
        is_taken = is_package and len(parts) == 1 and _has_code_elsewhere(parts[0], self._path)
        return place if is_package and not is_taken else None

    def _module(self, parts: Sequence[str]) -> ModuleType:
        if not parts:
            return self._root
        parent, name = self._module(parts[:-1]), ".".join(parts)
        if (path := self._find(parts)) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        is_new = path not in self._modules
        module = self.run(name, path)
        if is_new or not hasattr(parent, parts[-1]):
            setattr(parent, parts[-1], module)
        return module

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level:
            name = importlib.util.resolve_name("." * level + name, globals["__package__"])
        parts = name.split(".")
        if parts[0] == self._prefix:
            del parts[0]
        elif not (self._is_own.get(parts[0]) and self._find(parts[:1])):
            return builtins.__import__(name, globals, locals, fromlist or (), 0)
        module = self._module(parts)
        for item in fromlist or ():
            if not hasattr(module, item) and self._find([*parts, item]):
                self._module([*parts, item])
        return module if fromlist else self._module(parts[:1])


def _is_the_programs(name: str, folder: Path) -> bool:
    """Whether `import name` keeps its usual meaning.

    It does for the standard library and installed packages, which no neighbour may shadow. It also
    does for a neighbour that is a part of the host program, of which a second copy would be wrong.
    """
    if name in sys.stdlib_module_names or name in _OURS:
        return True
    # The path's first entry is only the folder that Python was started in.
    specs = (
        getattr(sys.modules.get(name), "__spec__", None),
        PathFinder.find_spec(name, sys.path[1:]),
    )
    for spec in filter(None, specs):
        for place in map(Path, spec.submodule_search_locations or filter(None, [spec.origin])):
            is_beside = spec.origin and place.parent.resolve() == folder.resolve()
            if is_beside or not _INSTALLED.isdisjoint(place.parts):
                return True
    return False


def _has_code_elsewhere(name: str, folder: Path) -> bool:
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            own = (folder / name).resolve()
            places = spec.submodule_search_locations or ()
            return bool(spec.origin) or all(Path(place).resolve() != own for place in places)
    return False


def _describe(path: Path, error: BaseException, files: Iterable[Path]) -> str:
    """Names the last of the user's own lines on the way to an error."""
    own = set(map(str, files))
    frames = traceback.walk_tb(error.__traceback__)
    places: list[tuple[str, int | None]] = [(f.f_code.co_filename, line) for f, line in frames]
    problem = str(error)
    if isinstance(error, SyntaxError) and error.filename in own:
        places.append((error.filename, error.lineno))
        problem = error.msg
    file, line = next((place for place in reversed(places) if place[0] in own), (str(path), None))
    at = file + (f", line {line}" if line else "")
    at = at if file == str(path) else f"{path} imports {at}"
    return f"{at}: {type(error).__name__}: {problem}"
