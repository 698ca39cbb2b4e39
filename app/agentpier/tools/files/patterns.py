"""The globs and regular expressions that models write, made safe to run."""

import fnmatch
import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from agentpier.tools.errors import ToolError

if TYPE_CHECKING:
    import regex

MAX_PATTERN_CHARS = 500

_MAX_COMPILED_SIZE = 200_000
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")
_REPEAT = re.compile(r"(\)?)(?:\{(\d+)|\+)")
# Two extensions of `regex` whose memory has no bound here: recursion, and full case folding.
_UNSUPPORTED = re.compile(r"\(\?(?:R|[+-]?\d|&|P[>&]|\w*[fV])")


def compile_glob(pattern: str) -> Callable[[str], bool]:
    """A test of a relative path, in any letter case. Without a slash, only the name counts."""
    _check_length(pattern)
    pending, globs = [pattern.removeprefix("./").strip("/")], []
    while pending:
        if choice := _CHOICE.search(glob := pending.pop()):
            before, after = glob[: choice.start()], glob[choice.end() :]
            pending += [before + option + after for option in choice[1].split(",")]
        else:
            globs.append(_compile_one(glob))
        if len(pending) + len(globs) > 64:
            raise ToolError("The pattern has more than 64 alternatives.")
    return globs[0] if len(globs) == 1 else lambda path: any(test(path) for test in globs)


def _compile_one(glob: str) -> Callable[[str], bool]:
    # fnmatch's expressions never backtrack far, and `**` is matched by sets of positions.
    steps = [
        None if part == "**" else re.compile(fnmatch.translate(part), re.IGNORECASE).match
        for part in glob.split("/")
    ]

    def test(path: str) -> bool:
        if steps[-1] is not None and not steps[-1](path.rpartition("/")[2]):
            return False
        if len(steps) == 1:
            return True
        names, reached = path.split("/"), [0]
        for step in steps:
            if step is None:
                reached = list(range(reached[0], len(names) + 1))
            elif not (reached := [n + 1 for n in reached if n < len(names) and step(names[n])]):
                return False
        return reached[-1] == len(names)

    return test


def compile_for_lines(pattern: str, ignore_case: bool) -> "regex.Pattern[str]":
    _check_length(pattern)
    if "\n" in pattern:
        raise ToolError("The pattern is matched against one line at a time, so cannot span lines.")
    return compile_regex(pattern, re.MULTILINE | (re.IGNORECASE if ignore_case else 0))


def compile_regex(pattern: str, flags: int = 0) -> "regex.Pattern[str]":
    """Matching has a timeout. This refuses what could use up memory before that runs out."""
    import regex  # Slow to import, so a runtime's build does it, and only if it has tools.

    compact = "".join(pattern.split())  # Verbose mode allows spaces anywhere.
    if found := _UNSUPPORTED.search(compact):
        raise ToolError(f"`{found[0]}` is not supported. Use the syntax of Python's `re`.")
    # `regex` compiles a repeat to a copy for each required match and one more, so nested ones
    # multiply: twenty levels of `(…)+` take 2 GB. This bound assumes that every group is nested.
    copies = [(group, int(least or 1) + 1) for group, least in _REPEAT.findall(compact)]
    single = max((count for group, count in copies if not group), default=1)
    nested = math.prod(count for group, count in copies if group)
    if len(pattern) * single * nested > _MAX_COMPILED_SIZE:
        raise ToolError("The pattern repeats too much. Use fewer repeated groups or lower counts.")
    try:
        return regex.compile(pattern, flags, cache_pattern=False)
    except (regex.error, ValueError, KeyError, RecursionError) as error:
        raise ToolError(f"The pattern is not a valid regular expression: {error}.") from None


def _check_length(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN_CHARS:
        raise ToolError(f"A pattern can have at most {MAX_PATTERN_CHARS} characters.")
