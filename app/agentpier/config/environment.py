"""The variables that the gateway sees: its process's own, over those in `.env`."""

import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from agentpier.core.errors import ConfigError


def read_text(path: Path) -> str:
    """A file that a person edits: UTF-8, with or without a BOM, and any line ending."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from error


class Environment(Mapping[str, str]):
    """Names match in any letter case, values lose stray spaces, and an empty one is unset."""

    def __init__(
        self,
        variables: Mapping[str, str] | None = None,
        dotenv: Path | None = None,
        in_dotenv: Mapping[str, str] | None = None,
    ) -> None:
        """`in_dotenv` is what that file holds, if it has been read already."""
        self.dotenv = dotenv
        self._values: dict[str, str] = {}
        self._origins: dict[str, str] = {}
        if dotenv is not None and in_dotenv is not None:
            self._add(in_dotenv, dotenv.name)
        elif dotenv is not None and dotenv.is_file():
            self._add(_read_dotenv(dotenv), dotenv.name)
        self._add(os.environ if variables is None else variables, "environment")

    def __getitem__(self, name: str) -> str:
        return self._values[name.upper()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def origin(self, name: str) -> str | None:
        """Where a variable is set, even if to nothing."""
        return self._origins.get(name.upper())

    def is_empty(self, name: str) -> bool:
        return name not in self and self.origin(name) is not None

    def _add(self, variables: Mapping[str, str], origin: str) -> None:
        # Lower case sorts last, so going backwards lets the upper-case spelling win.
        for name in sorted(variables, reverse=True):
            if value := _unquoted(variables[name].strip()):
                self._values[name.upper()] = value
            if value or name not in self:
                self._origins[name.upper()] = origin


def _unquoted(value: str) -> str:
    """`docker run --env-file` and Windows' `set` keep the quotes that people write."""
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1].strip() if is_quoted else value


def parse_dotenv(text: str) -> tuple[dict[str, str], dict[int, str]]:
    """The variables, and by its number each line that is none."""
    variables, broken = {}, {}
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and binding.value is None):
            piece = binding.original.string
            blank_lines = piece[: len(piece) - len(piece.lstrip())].count("\n")
            broken[binding.original.line + blank_lines] = piece
        elif binding.key:
            variables[binding.key] = binding.value or ""
    return variables, broken


def _read_dotenv(path: Path) -> dict[str, str]:
    variables, broken = parse_dotenv(read_text(path))
    if line := min(broken, default=None):
        raise ConfigError(f"{path}, line {line}: expected NAME=value, with any quote closed.")
    return variables
