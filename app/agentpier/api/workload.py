"""Keeps one key's requests and answers from taking all of the process's memory or time."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from agentpier.core.errors import RateLimited, Unavailable
from agentpier.core.threads import LARGE_BYTES, in_thread_if, working_for
from agentpier.formats.codec import too_large
from agentpier.runs.engine import Engine

T = TypeVar("T")

_ONE_KEYS_SHARE = 2 / 3
_RUN_BYTES = 35_000
"""What a run takes beside its body: two connections, a task and its events."""
_FEW_RUNS = 1000
_REST_FACTOR = 3
"""For each second spent reading a key's bodies, this many pass before it is read from again."""
_BURST_SECONDS = 0.1
_ANSWERS_SHARE = 1 / 2
"""Answers that are only expected leave their key some room for other requests."""
_POLL_SECONDS = 0.02


class _Reader:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.ready_at = 0.0


class Workload:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._total = 0
        self._held: defaultdict[str, int] = defaultdict(int)
        self._readers: defaultdict[str, _Reader] = defaultdict(_Reader)
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.expecting: Counter[str] = Counter()
        """For each key, how many of its requests hold room for their answers."""

    def hold(self, key: str, before: int, size: int, megabytes: float) -> None:
        """Let one of a key's requests hold `size` bytes in place of `before`, or refuse it.

        A request that is alone always fits, so that raising AP_MAX_BODY_MB is enough.
        """
        limit = megabytes * 2**20
        own, everyones = self._held[key] - before, self._total - before
        beside = own + self._taken_by_runs(key) if size > 3 * LARGE_BYTES else own
        if size > before and beside and beside + size > limit * _ONE_KEYS_SHARE:
            raise RateLimited(
                f"The requests of the key `{key}` that are under way take too much memory: one key "
                f"gets {megabytes * _ONE_KEYS_SHARE:.0f} MB of AP_MAX_IN_FLIGHT_MB. Try again "
                "when some have ended.",
                retry_after=1,
            )
        if size > before and everyones and everyones + size > limit:
            raise Unavailable(
                f"The requests under way take all of the server's {megabytes:g} MB "
                "(AP_MAX_IN_FLIGHT_MB). Try again shortly.",
                code="server_overloaded",
                retry_after=1,
            )
        self._held[key], self._total = own + size, everyones + size

    def _taken_by_runs(self, key: str) -> int:
        """Thousands of small streams leave a key less room for large bodies."""
        runs = self._engine.active.count(key)
        return runs * _RUN_BYTES if runs > _FEW_RUNS else 0

    def release(self, key: str, size: int) -> None:
        self._held[key] -= size
        self._total -= size

    @contextmanager
    def borrow(self, size: int) -> Iterator[None]:
        """Count what litellm makes of the present run's request, beside the request itself."""
        key, megabytes = working_for.get(), self._engine.runtime.setup.settings.max_in_flight_mb
        if size > (most := megabytes * _ONE_KEYS_SHARE / 2) * 2**20:
            raise too_large(
                f"This provider is reached through litellm, which would take {size >> 20} MB for "
                f"this request. The limit is {most:.0f} MB, a third of AP_MAX_IN_FLIGHT_MB."
            )
        self.hold(key, 0, size, megabytes)
        try:
            yield
        finally:
            self.release(key, size)

    async def wait_for_room(self, key: str, size: int, megabytes: float) -> None:
        """Until an answer of this size fits, or none of the key's others will make way for it."""
        most = megabytes * 2**20 * _ANSWERS_SHARE - size
        async with self._queues[key]:
            while self.expecting[key] and self._held[key] > most:  # noqa: ASYNC110 - an event would tax every request
                await asyncio.sleep(_POLL_SECONDS)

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
