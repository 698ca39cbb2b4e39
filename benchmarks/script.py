"""What the upstream is to answer. It travels in the prompt, so it crosses any gateway."""

import base64
from functools import lru_cache
from typing import Any

import msgspec

ANSWER = "The tide turns at noon."
WORD = "wave@"
"""Starts each streamed piece of text. The time at which it was sent follows."""

_START, _END = "[script ", "]"


class Script(msgspec.Struct, frozen=True, omit_defaults=True):
    chunks: int = 1
    """Pieces of text in a stream."""
    gap: float = 0
    """Seconds between those pieces."""
    tool: str | None = None
    """Call the offered tool whose name ends like this, `rounds` times; then repeat its result."""
    arguments: dict[str, Any] = {}
    rounds: int = 1
    then: str | None = None
    """A tool to call after those rounds, in place of an answer."""
    padding: int = 0
    """Characters in one more argument, `padding`."""

    def __str__(self) -> str:
        return _START + base64.b64encode(msgspec.json.encode(self)).decode() + _END


def find(body: bytes) -> tuple[Script, bytes]:
    """The last script in a request, and what follows it. A large prompt is never parsed."""
    start = body.rfind(_START.encode())
    if start < 0:
        return Script(), b""
    encoded, _, rest = body[start + len(_START) :].partition(_END.encode())
    return _decode(encoded), rest


@lru_cache(256)
def _decode(encoded: bytes) -> Script:
    return msgspec.json.decode(base64.b64decode(encoded), type=Script)
