"""Compiles a user's Python file, and lists its imports.

Python's compiler lets no other thread run until it is done, which takes about half a second for
each megabyte. So a large file goes to another process, which runs this file as a script. That
process sees only the standard library.
"""

import ast
import marshal
import subprocess
import sys
from contextlib import suppress
from types import CodeType

_LARGE_BYTES = 20_000
_SECONDS = 60

Import = tuple[int, str, list[str]]
"""The number of leading dots, the module, and the names that are taken from it."""
Compiled = tuple[CodeType, list[Import]]


class Compiler:
    """One build's. It compiles only what has changed since the build that it follows."""

    def __init__(self) -> None:
        self._done: dict[tuple[bytes, str], Compiled] = {}
        self._earlier: dict[tuple[bytes, str], Compiled] = {}

    def follow(self, previous: "Compiler") -> None:
        self._earlier = previous._done

    def compile(self, source: bytes, path: str) -> Compiled:
        """Runs none of it. Raises what Python's `compile` does."""
        if (file := (source, path)) not in self._done:
            self._done[file] = self._earlier.get(file) or _compile_elsewhere_if_large(*file)
        return self._done[file]


def _compile_elsewhere_if_large(source: bytes, path: str) -> Compiled:
    if len(source) > _LARGE_BYTES and sys.executable:
        command = [sys.executable, "-I", "-S", __file__, path, str(sys.flags.optimize)]
        # After any failure it is done here, which also raises the file's own error in full.
        with suppress(OSError, subprocess.SubprocessError, EOFError, ValueError):
            child = subprocess.run(
                command, input=source, capture_output=True, timeout=_SECONDS, check=True
            )
            code, imports = marshal.loads(child.stdout)
            return code, imports
    return _compile(source, path, sys.flags.optimize)


def _compile(source: bytes, path: str, optimize: int) -> Compiled:
    code = compile(source, path, "exec", dont_inherit=True, optimize=optimize)
    imports: list[Import] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name, []) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports.append((node.level, node.module or "", [alias.name for alias in node.names]))
    return code, imports


if __name__ == "__main__":
    compiled = _compile(sys.stdin.buffer.read(), sys.argv[1], int(sys.argv[2]))
    sys.stdout.buffer.write(marshal.dumps(compiled))
