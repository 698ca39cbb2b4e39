"""`${caller}`, which stands for a key's name in an MCP server's settings and in `workspace`."""

import hashlib
import re

_CALLER = re.compile(r"\$(\$?)\{caller\}")
_SAFE = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")


def names_caller(text: str) -> bool:
    return any(not match[1] for match in _CALLER.finditer(text))


def for_caller(text: str, key_name: str) -> str:
    """Put the key's name in place of `${caller}`. `$${caller}` is the text itself."""
    return _CALLER.sub(lambda match: match[0][1:] if match[1] else _safe_name(key_name), text)


def _safe_name(name: str) -> str:
    """One step of a path, which no other name has, even where letter case does not count."""
    if _SAFE.fullmatch(name):
        return name
    readable = re.sub(r"[^a-z0-9]", "_", name.lower())[:40]
    return f"{readable}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"
