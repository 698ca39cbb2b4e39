"""Frees the copies of prompts and answers that litellm leaves in reference cycles."""

import asyncio
import gc

_MOST_BYTES = 8 << 20
_SETTLING_SECONDS = 0.05
"""The call's error, and litellm's own logging task, hold on to it for a moment."""


class Litter:
    """Python collects by the count of objects, which a few huge strings never reach."""

    def __init__(self) -> None:
        self._bytes = 0

    def add(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            self._bytes = 0
            asyncio.get_running_loop().call_later(_SETTLING_SECONDS, gc.collect)


litter = Litter()
