"""Turns files and searches into answers of a bounded size, in a bounded time."""

import base64
import io
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING, BinaryIO

from agentpier.core.messages import Image
from agentpier.tools.checks import Deadline, repeats_a_group
from agentpier.tools.errors import ToolError
from agentpier.tools.files.patterns import compile_for_lines, compile_glob
from agentpier.tools.files.places import Place
from agentpier.tools.files.workspace import WalkEntry, Workspace

if TYPE_CHECKING:
    import regex

MAX_CHARS = 50_000
MAX_LINES = 2000
MAX_RESULTS = 500
MAX_IMAGE_BYTES = 3_750_000
"""In base64 this is 5 MB, the lowest limit among the providers."""
MAX_SECONDS = 20
MAX_MATCH_SECONDS = 3
"""How long one regular expression may take on one block of a file."""

_BLOCK_BYTES = 1 << 20
_EXCERPT_CHARS = 300
_SEES_NEIGHBOURS = re.compile(r"\\[ABZzGK]|\(\?(?:<?!|>|\w*-)|[*+?}]\+")
"""Syntax that can match in a line alone, yet fail when other lines surround it."""
_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def read(workspace: Workspace, path: str, start_line: int, line_count: int) -> str | Image:
    """A range of a text file's lines, or an image."""
    with io.BufferedReader(workspace.open(path)) as file:  # type: ignore[type-var]
        if kind := _IMAGES.get(PurePath(path).suffix.lower()):
            if len(data := file.read(MAX_IMAGE_BYTES + 1)) > MAX_IMAGE_BYTES:
                raise ToolError(f"{path} is too large: an image can be {MAX_IMAGE_BYTES:,} bytes.")
            return Image(f"data:image/{kind};base64,{base64.b64encode(data).decode()}")
        if b"\0" in file.peek():
            raise ToolError(f"{path} is not UTF-8 text.")
        try:
            _skip_lines(file, start_line - 1)
        except TimeoutError:
            raise ToolError(f"{path} is too large to read that far.") from None
        with io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="\n") as text:
            lines = iter(lambda: text.readline(MAX_CHARS + 2).replace("\r\n", "\n"), "")
            return _range(lines, start_line, line_count)


def _skip_lines(file: BinaryIO, count: int) -> None:
    deadline = Deadline(MAX_SECONDS)
    while count and deadline.left() and (block := file.read(_BLOCK_BYTES)):
        if (found := block.count(b"\n")) >= count:
            file.seek(-len(block.split(b"\n", count)[-1]), io.SEEK_CUR)
            return
        count -= found


def _range(lines: Iterable[str], first: int, count: int) -> str:
    shown: list[str] = []
    size = 0
    for number, line in enumerate(lines, first):
        size += len(line)
        if size > MAX_CHARS and not shown:
            return f"{line[:MAX_CHARS]}\n[Line {number} is cut after {MAX_CHARS:,} characters.]"
        if size > MAX_CHARS or len(shown) == count:
            note = f"[Lines {first} to {number - 1}. For more, use start_line={number}.]"
            return "".join(shown) + note
        shown.append(line)
    if not shown and first > 1:
        raise ToolError(f"The file has fewer than {first} lines.")
    return "".join(shown) or "[The file is empty.]"


def listing(workspace: Workspace, path: str, recursive: bool) -> str:
    entries = _in_time(workspace.walk(path, recursive=recursive), Deadline(MAX_SECONDS))
    return _results(_described(entries), "[The folder is empty.]")


def search(workspace: Workspace, pattern: str, path: str) -> str:
    if not any(mark in pattern for mark in "*?[{/"):
        pattern = f"*{pattern}*"
    return _results(
        _described(_matching(workspace, path, pattern, Deadline(MAX_SECONDS))), "[No matches.]"
    )


def grep(
    workspace: Workspace,
    pattern: str,
    path: str,
    glob: str,
    ignore_case: bool,
    is_denied: Callable[[Place], bool] | None = None,
) -> str:
    expression, deadline = compile_for_lines(pattern, ignore_case), Deadline(MAX_SECONDS)

    def matches() -> Iterator[str]:
        for entry in _matching(workspace, path, glob or "**", deadline):
            if entry.is_folder:
                continue
            used = entry.location.removeprefix(f"{workspace.root}/")
            if is_denied and is_denied(Place(workspace.root, used, entry.path)):
                continue
            try:
                file = entry.open()
            except ToolError:
                continue
            with file:
                for number, excerpt in _grep_file(file, expression, deadline):
                    yield f"{entry.path}:{number}: {excerpt}"

    return _results(matches(), "[No matches.]")


def _matching(
    workspace: Workspace, path: str, glob: str, deadline: Deadline
) -> Iterator[WalkEntry]:
    """Models write a glob from the folder that they search, or from the workspace's root."""
    test = compile_glob(glob)
    folder = f"{workspace.resolve(path).relative_to(workspace.root).as_posix()}/"
    has_two_readings = "/" in glob and folder != "./"
    for entry in _in_time(workspace.walk(path), deadline):
        if test(entry.path) or (has_two_readings and test(entry.path.removeprefix(folder))):
            yield entry


def _in_time(entries: Iterable[WalkEntry], deadline: Deadline) -> Iterator[WalkEntry]:
    return (entry for entry in entries if deadline.left())


def _described(entries: Iterable[WalkEntry]) -> Iterator[str]:
    for entry in entries:
        if (size := entry.size()) is not None:
            yield f"{entry.path}/" if entry.is_folder else f"{entry.path} ({size} bytes)"


def _results(lines: Iterable[str], when_empty: str) -> str:
    shown: list[str] = []
    size = 0
    try:
        for line in lines:
            size += len(line) + 1
            if len(shown) == MAX_RESULTS or size > MAX_CHARS:
                shown.append(f"[Cut after {len(shown)} results. Narrow the path or the pattern.]")
                break
            shown.append(line)
    except TimeoutError:
        shown.append("[Out of time: there may be more. Narrow the path or simplify the pattern.]")
    return "\n".join(shown) or when_empty


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    """A text file in pieces that end at a line's end, unless the line is longer than a piece."""
    held = b""
    while (data := file.read(_BLOCK_BYTES)) and b"\0" not in data:
        whole, newline, rest = (held + data).rpartition(b"\n")
        if newline or len(rest) < _BLOCK_BYTES:
            block, held = whole + newline, rest
        else:
            block, held = rest, b""
        if block:
            yield block
    if held:
        yield held


def _grep_file(
    file: BinaryIO, expression: "regex.Pattern[str]", deadline: Deadline
) -> Iterator[tuple[int, str]]:
    def find(text: str, start: int = 0) -> "regex.Match[str] | None":
        return Deadline(min(deadline.left(), MAX_MATCH_SECONDS)).search(expression, text, start)

    # A repeated group takes memory for as far as it matches, which might be a whole block.
    every_line = _SEES_NEIGHBOURS.search(expression.pattern) or repeats_a_group(expression.pattern)
    number = 1
    for block in _blocks(file):
        text = block.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n")
        counted = end = 0
        while end < len(text):
            position = end
            if not every_line:
                # Searching on through the block is far quicker, but the match may span lines.
                if (candidate := find(text, end)) is None:
                    break
                position = candidate.start()
            start = text.rfind("\n", 0, position) + 1
            end = text.find("\n", position) + 1 or len(text)
            if start < end and (match := find(line := text[start:end].removesuffix("\n"))):
                number, counted = number + text.count("\n", counted, start), start
                yield number, _excerpt(line, match.start())
        number += text.count("\n", counted)


def _excerpt(line: str, position: int) -> str:
    start = max(0, min(position - _EXCERPT_CHARS // 3, len(line) - _EXCERPT_CHARS))
    end = start + _EXCERPT_CHARS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
