"""Bounds the time that checking a call can take. Whoever prompts a model chooses its arguments."""

import asyncio
import re
import time
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from agentpier.core.per_loop import per_loop
from agentpier.tools.threads import in_thread

if TYPE_CHECKING:
    from regex import Match, Pattern

T = TypeVar("T")

MAX_SECONDS = 2
SMALL_CHARS = 16_000
"""Arguments of up to this length are tried on the event loop first."""

_LOOP_SECONDS = 0.003
_UNNOTICED_SECONDS = 0.0005
_THREADS = 2

# For each repeat of a group, a search keeps about 80 bytes a group to go back to. That can come
# to 2 GB a second, and the timeout is the only limit that `regex` takes.
_REPEATED_GROUP = re.compile(r"\)\s*[*+{]")
_MAX_GROUP_REPEATS = 1_000_000
_GREEDY_SECONDS = 0.04


class Deadline:
    """Every method raises `TimeoutError` once the time is up."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        if (seconds := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds

    def search(self, expression: "Pattern[str]", text: str, start: int = 0) -> "Match[str] | None":
        seconds = self.left()
        if len(text) * _repeated_groups(expression.pattern) > _MAX_GROUP_REPEATS:
            seconds = min(seconds, _GREEDY_SECONDS)
        # The event loop keeps the interpreter, because getting it back can take longer.
        return expression.search(text, start, concurrent=seconds > _LOOP_SECONDS, timeout=seconds)


def repeats_a_group(pattern: str) -> bool:
    return _repeated_groups(pattern) > 0


@lru_cache(maxsize=1024)
def _repeated_groups(pattern: str) -> int:
    return pattern.count("(") + 1 if _REPEATED_GROUP.search(pattern) else 0


async def bounded(key: str, check: Callable[[Deadline], T], *, is_small: bool) -> T:
    """Run a check that does not block at once, and any other in one of the key's threads."""
    if is_small:
        async with per_loop((key, "checks on the loop"), asyncio.Lock):
            started = time.monotonic()
            try:
                return check(Deadline(_LOOP_SECONDS))
            except TimeoutError:
                pass
            finally:
                if time.monotonic() - started > _UNNOTICED_SECONDS:
                    # The key's other checks queue at the lock, and get one turn of the loop each.
                    await asyncio.sleep(0)
    return await in_thread((key, "checks"), lambda: check(Deadline(MAX_SECONDS)), _THREADS)
