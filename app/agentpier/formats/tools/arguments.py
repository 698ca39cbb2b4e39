"""Rewrites the text of a call's arguments: whole for the model, piece by piece for the client."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from agentpier.formats.codec import encode

TEXT_ARGUMENT = "input"

# The closing quote is optional, so that a string which was cut off is scanned only once.
_STRING = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*"?)(\s*:)?', re.DOTALL)
_ALIAS = re.compile(r'"([\w-]{0,55}_[0-9a-f]{8})"', re.ASCII)
_MAYBE_ALIAS = re.compile(r'"[\w-]{0,64}\Z', re.ASCII)
_OPENING = re.compile(rf'\s*\{{\s*"{TEXT_ARGUMENT}"\s*:\s*"')
_MAX_OPENING = 100
_WHOLE_TEXT = re.compile(r'(?:[^"\\]+|\\.)*', re.DOTALL)
# The first half of a surrogate pair waits until there has been room for the second.
_SETTLED_TEXT = re.compile(
    r'(?:[^"\\]+|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u\w{4}\\u\w{4}|\\u(?=.{10}))*', re.DOTALL
)
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def with_aliases(arguments: str, aliases: Mapping[str, str]) -> str:
    """`arguments` with these keys renamed, at any depth."""

    def rename(found: re.Match[str]) -> str:
        with suppress(ValueError):
            if found[2] and (alias := aliases.get(json.loads(found[1]))):
                return f'"{alias}"{found[2]}'
        return found[0]

    return _STRING.sub(rename, arguments)


def as_text_argument(text: str) -> str:
    return encode({TEXT_ARGUMENT: text}).decode()


class Rewriter(Protocol):
    def feed(self, piece: str) -> str:
        """What can be passed on now."""

    def flush(self) -> str:
        """What was held back."""


class OriginalKeys:
    """Gives renamed keys their original names.

    An alias ends in a digest, so it is recognised by its spelling alone.
    """

    def __init__(self, aliases: Mapping[str, str]) -> None:
        self._originals = {alias: encode(name).decode() for name, alias in aliases.items()}
        self._held = ""

    def feed(self, piece: str) -> str:
        text = _ALIAS.sub(lambda found: self._originals.get(found[1], found[0]), self._held + piece)
        tail = _MAYBE_ALIAS.search(text, max(len(text) - 65, 0))
        end = tail.start() if tail else len(text)
        self._held = text[end:]
        return text[:end]

    def flush(self) -> str:
        return self._held


class PlainText:
    """Takes the text out of `{"input": "…"}`, or out of what a weak model writes instead."""

    def __init__(self) -> None:
        self._before: list[str] = []
        self._rest: str | None = None
        """Once the text has begun, the part of it that has not been passed on."""
        self._is_over = False
        self._may_open = True

    def feed(self, piece: str) -> str:
        if self._is_over:
            return ""
        if self._rest is not None:
            return self._take(self._rest + piece, _SETTLED_TEXT)
        self._before.append(piece)
        if self._may_open and piece:
            start = "".join(self._before)
            if opening := _OPENING.match(start):
                return self._take(start[opening.end() :], _SETTLED_TEXT)
            self._may_open = len(start) < _MAX_OPENING
        return ""

    def flush(self) -> str:
        if self._rest is not None:
            return "" if self._is_over else self._take(self._rest, _WHOLE_TEXT)
        written = "".join(self._before)
        with suppress(ValueError, RecursionError):
            match json.loads(written, strict=False):
                case str(text) | {"input": str(text)}:
                    return _whole_characters(text)
                case dict(fields) if len(fields) < 2 and all(
                    type(v) is str for v in fields.values()
                ):
                    return _whole_characters("".join(fields.values()))
        return written

    def _take(self, text: str, ready: re.Pattern[str]) -> str:
        found = ready.match(text)
        assert found
        self._rest = text[found.end() :]
        self._is_over = self._rest.startswith('"')
        return _ESCAPES.sub(lambda run: _whole_characters(json.loads(f'"{run[0]}"')), found[0])


def _whole_characters(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()
