"""What a tool is known by, and an alias for a name that a vendor refuses."""

import hashlib
import re

from agentpier.core.request import Tool

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_HEAD, _TAIL = 19, 35

Identity = tuple[str | None, str]
"""A tool's namespace and its name."""


def identity_of(tool: Tool) -> Identity:
    return tool.namespace.name if tool.namespace else None, tool.name


def alias(name: str, identity: str | None = None) -> str:
    """At most 64 characters. It depends on nothing else, so it is the same in every request.

    The end of a long name says the most, so the middle goes. The digest keeps aliases apart.
    """
    digest = hashlib.sha256((identity or name).encode(errors="replace")).hexdigest()[:8]
    if len(name) > _HEAD + _TAIL:
        name = name[:_HEAD] + name[-_TAIL:]
    legal = _ILLEGAL.sub("_", name)
    return f"{'' if legal[:1].isalpha() else '_'}{legal}_{digest}"
