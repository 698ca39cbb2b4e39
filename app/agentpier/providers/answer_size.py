"""Bounds the memory that providers' answers take, each alone and all together."""

import asyncio
import re

from agentpier.core.errors import UpstreamError

SMALL_BYTES = 1 << 20
"""An answer up to this size is not counted."""
MOST_BYTES = 64 << 20
"""For one answer. When all hold as much together, only the largest is read on until it ends."""

_WIDE_FACTOR = 3
_WIDE_ESCAPE = re.compile(rb"\\u(?!00)")


def width(json: bytes | bytearray) -> int:
    """How many times an answer with this in it counts. One emoji widens a whole string."""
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
        self._one_ended = asyncio.Event()

    async def grow(self, answer: object, size: int) -> None:
        """Note what an answer holds now, and wait until there is room for more."""
        check_weight(size)
        sizes = self._sizes
        sizes[answer] = max(size, sizes.get(answer, 0))
        while sum(sizes.values()) > MOST_BYTES and answer is not max(sizes, key=sizes.__getitem__):
            await self._one_ended.wait()

    def forget(self, answer: object) -> None:
        if self._sizes.pop(answer, 0):
            self._one_ended.set()
            self._one_ended = asyncio.Event()
