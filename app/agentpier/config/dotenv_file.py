"""Edits `.env`, and leaves all else in it as it was."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from agentpier.config.atomic import replace_file
from agentpier.config.environment import Environment
from agentpier.core.errors import ConfigError

_BOM = "\ufeff"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_LINE_END = re.compile(r"\r\n|\r|\n")
_ASSIGNMENT = re.compile(
    r"""(?P<above>\s*) (?P<export>(?:export[ \t]+)?) [^=]* =
    (?: [ \t]* (?P<quote>["']) (?:\\.|(?!(?P=quote))[^\\])* (?P=quote) (?P<touching>\#[^\r\n]*)?
      | [^\r\n]*? )
    (?P<rest> (?:[ \t]+\#[^\r\n]*)? [ \t]* (?:\r\n|\r|\n)? )""",
    re.VERBOSE | re.DOTALL,
)


def write_variables(path: Path, changes: Mapping[str, str | None]) -> None:
    """Set variables, or with None remove them. The file ends up readable only by its owner."""
    for name, value in changes.items():
        # Neither is repeated: a secret may have been pasted in the wrong place.
        if not _NAME.fullmatch(name):
            raise ConfigError("A variable's name has only letters, digits and underscores.")
        if value is not None and not value.isprintable():
            raise ConfigError(f"The value of {name} holds a line break or a control character.")
    Environment({}, path)  # Editing a file that cannot be parsed could lose some of it.
    try:
        text = path.read_bytes().decode() if path.exists() else ""
        replace_file(path.resolve(), _edited(text, {n.upper(): v for n, v in changes.items()}))
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from error


def _edited(text: str, changes: Mapping[str, str | None]) -> str:
    pieces, additions = [], dict(changes)
    for binding in parse_stream(io.StringIO(text.removeprefix(_BOM), newline="")):
        name, piece = (binding.key or "").upper(), binding.original.string
        if name in changes and (old := _ASSIGNMENT.fullmatch(piece)):
            additions.pop(name, None)
            if (value := changes[name]) is None:
                piece = old["above"].rstrip(" \t")
            else:
                comment = f" {old['touching']}" if old["touching"] else ""
                piece = old["above"] + old["export"] + _line(name, value) + comment + old["rest"]
        pieces.append(piece)
    kept = "".join(pieces)
    end = found[0] if (found := _LINE_END.search(text)) else os.linesep
    added = "".join(_line(n, value) + end for n, value in additions.items() if value is not None)
    if added and kept and not kept.endswith(("\r", "\n")):
        kept += end
    return (_BOM if text.startswith(_BOM) else "") + kept + added


def _line(name: str, value: str) -> str:
    """Single quotes, because shells and Compose expand `$` inside double ones."""
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"{name}={value}" if _NEEDS_NO_QUOTES.fullmatch(value) else f"{name}='{escaped}'"
