"""`${caller}`, which stands for a key's id in an MCP server's settings and in `workspace`."""

import hashlib
import re

from agentpier.core.key_ids import name_of

_CALLER = re.compile(r"\$(\$?)\{caller\}")
_SAFE = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")


def names_caller(text: str) -> bool:
    return any(not match[1] for match in _CALLER.finditer(text))


def for_caller(text: str, key_id: str) -> str:
    """Put the key's id in place of `${caller}`. `$${caller}` is the text itself."""
    name = name_of(key_id)
    safe = _safe_name(name) + key_id.removeprefix(name)
    return _CALLER.sub(lambda match: match[0][1:] if match[1] else safe, text)


def _safe_name(name: str) -> str:
    """One step of a path, which no other name has, even where letter case does not count."""
    if _SAFE.fullmatch(name):
        return name
    readable = re.sub(r"[^a-z0-9]", "_", name.lower())[:40]
    return f"{readable}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"
