"""Keeps one key's request bodies from taking all the memory, or all the time, of the process."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from agentpier.core.errors import RateLimited, Unavailable
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.runs.active import ActiveRuns

T = TypeVar("T")

_ONE_KEYS_SHARE = 2 / 3
_RUN_BYTES = 35_000
"""What a run takes beside its body: two connections, a task and its events."""
_FEW_RUNS = 1000
_REST_FACTOR = 3
"""For each second spent reading a key's bodies, this many pass before it is read from again."""
_BURST_SECONDS = 0.1


class _Reader:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.ready_at = 0.0


class Workload:
    def __init__(self, active: ActiveRuns) -> None:
        self._active = active
        self._total = 0
        self._held: defaultdict[str, int] = defaultdict(int)
        self._readers: defaultdict[str, _Reader] = defaultdict(_Reader)

    def hold(self, key: str, before: int, size: int, megabytes: float) -> None:
        """Let one of a key's requests hold `size` bytes in place of `before`, or refuse it.

        A request that is alone always fits, so that raising AP_MAX_BODY_MB is enough.
        """
        limit = megabytes * 2**20
        own, everyones = self._held[key] - before, self._total - before
        beside = own + self._taken_by_runs(key) if size > 3 * LARGE_BYTES else own
        if beside and beside + size > limit * _ONE_KEYS_SHARE:
            raise RateLimited(
                f"The requests of the key `{key}` that are under way take too much memory: one key "
                f"gets {megabytes * _ONE_KEYS_SHARE:.0f} MB of AP_MAX_IN_FLIGHT_MB. Try again "
                "when some have ended.",
                retry_after=1,
            )
        if everyones and everyones + size > limit:
            raise Unavailable(
                f"The requests under way take all of the server's {megabytes:g} MB "
                "(AP_MAX_IN_FLIGHT_MB). Try again shortly.",
                code="server_overloaded",
                retry_after=1,
            )
        self._held[key], self._total = own + size, everyones + size

    def _taken_by_runs(self, key: str) -> int:
        """Thousands of small streams leave a key less room for large bodies."""
        runs = sum(run.caller.name == key for run in self._active)
        return runs * _RUN_BYTES if runs > _FEW_RUNS else 0

    def release(self, key: str, size: int) -> None:
        self._held[key] -= size
        self._total -= size

    async def read(self, key: str, is_large: bool, work: Callable[..., T], *args: object) -> T:
        """Parse or translate a body, in turn with the key's others and with rests between them."""
        reader = self._readers[key]
        async with reader.turn:
            if (wait := reader.ready_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            started = time.monotonic()
            try:
                return await in_thread_if(is_large, work, *args)
            finally:
                rest = (time.monotonic() - started) * _REST_FACTOR
                reader.ready_at = max(reader.ready_at, started - _BURST_SECONDS) + rest
