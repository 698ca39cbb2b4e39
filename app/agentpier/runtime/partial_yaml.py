"""Reads as much as can be read of YAML that has a syntax error."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentpier.config.file import parse_yaml
from agentpier.core.errors import ConfigError

_MAX_DEPTH = 5
_HEADER = re.compile(r"""\s*["']?([^\s"':#{\[-][^"':#]*)["']?\s*:(.*)""")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_NAME = re.compile(r"""([^\s"'{\[,:]+)["']?\s*:""")


class Partial(dict[Any, Any]):
    """The entries of a mapping that could be read. `unread` is the text of the rest."""

    unread = ""


def parse_partly(text: str, depth: int = 0) -> Any:
    """Where the whole does not parse, each block is tried alone, as its indentation shows them."""
    try:
        return parse_yaml(text, Path())
    except ConfigError:
        blocks = list(_blocks(text))
    if blocks and all(block[0].lstrip().startswith("- ") for block in blocks):
        items = (_parsed(block) for block in blocks)
        return [item[0] for item in items if isinstance(item, list)]
    found = Partial()
    for block in blocks:
        if not isinstance(entries := _parsed(block), dict):
            header = _HEADER.fullmatch(_COMMENT.sub("", block[0]))
            if not header:
                found.unread += _unread(block).unread
                continue
            is_nested = depth < _MAX_DEPTH and not header[2].strip()
            body = parse_partly("\n".join(block[1:]), depth + 1) if is_nested else _unread(block)
            entries = {header[1].strip(): body}
        for name, value in entries.items():
            found[name] = _joined(found.get(name), value)
    return found


def names_in(value: Any) -> set[str]:
    """All that looks like a mapping's key within a value, at any depth, read or not."""
    names: set[str] = set()
    waiting, seen = [value], set()
    while waiting:
        if isinstance(mapping := waiting.pop(), dict) and id(mapping) not in seen:
            seen.add(id(mapping))
            names.update(map(str, mapping), _NAME.findall(getattr(mapping, "unread", "")))
            waiting += mapping.values()
    return names


def _blocks(text: str) -> Iterator[list[str]]:
    block: list[str] = []
    for line in text.replace("\xa0", " ").expandtabs(8).splitlines():
        if not _COMMENT.sub("", line).strip():
            continue
        if block and _indent(line) <= _indent(block[0]):
            # A list may stand level with its key, and a bracket may close there.
            is_item = line.lstrip()[0] == "-" != block[0].lstrip()[0]
            if not (is_item or line.lstrip()[0] in "]}"):
                yield block
                block = []
        block.append(line)
    if block:
        yield block


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parsed(block: list[str]) -> Any:
    try:
        return parse_yaml("\n".join(block), Path())
    except ConfigError:
        return None


def _unread(block: list[str]) -> Partial:
    nothing = Partial()
    nothing.unread = "".join(f"{_COMMENT.sub('', line)}\n" for line in block)
    return nothing


def _joined(first: Any, second: Any) -> Any:
    """What a name that is given twice holds."""
    if isinstance(first, list) and isinstance(second, list):
        return first + second
    if isinstance(first, dict) and isinstance(second, dict):
        both = Partial(first | second)
        both.unread = getattr(first, "unread", "") + getattr(second, "unread", "")
        return both
    return second
