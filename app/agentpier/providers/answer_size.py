"""Bounds the memory that providers' answers take, each alone and all together."""

import asyncio
import re

from agentpier.core.errors import UpstreamError
from agentpier.core.threads import working_for

SMALL_BYTES = 1 << 20
"""An answer up to this size is not counted."""
MOST_BYTES = 64 << 20
"""This is the limit for one answer.

When all answers together hold this much, only each key's largest one is read further, and the
others wait.
"""

_WIDE_FACTOR = 3
_WIDE_ESCAPE = re.compile(rb"\\u(?!00)")


def width(json: bytes | bytearray) -> int:
    """How many times its length this JSON counts for.

    Python stores a whole string in wide characters as soon as it holds one emoji.
    """
    return 1 if json.isascii() and not _WIDE_ESCAPE.search(json) else _WIDE_FACTOR


def check_weight(size: int) -> None:
    if size > MOST_BYTES:
        raise UpstreamError(
            f"The answer is over {MOST_BYTES >> 20} MB. One that is not all ASCII counts "
            f"{_WIDE_FACTOR} times.",
            code="upstream_bad_response",
        )


class AnswerSizes:
    """The large answers that are being read."""

    def __init__(self) -> None:
        self._sizes: dict[object, int] = {}
        self._keys: dict[object, str] = {}
        self._one_ended = asyncio.Event()

    async def grow(self, answer: object, size: int) -> None:
        """Note what an answer holds now, and wait until there is room for more."""
        check_weight(size)
        sizes = self._sizes
        sizes[answer] = max(size, sizes.get(answer, 0))
        key = self._keys[answer] = working_for.get()
        while sum(sizes.values()) > MOST_BYTES and answer is not self._largest_of(key):
            await self._one_ended.wait()

    def _largest_of(self, key: str) -> object:
        """Each key's largest answer goes on, so a client that stops reading blocks no other."""
        return max((a for a in self._sizes if self._keys[a] == key), key=self._sizes.__getitem__)

    def forget(self, answer: object) -> None:
        if self._sizes.pop(answer, 0):
            del self._keys[answer]
            self._one_ended.set()
            self._one_ended = asyncio.Event()
