"""The deliveries that are still to be made, each with a timer and no task.

A stored delivery is known to every replica. Whichever moves its `due` on first makes the attempt,
and if that replica dies, the delivery simply comes due again.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from msgspec import DecodeError, Struct, json

from agentpier.core.errors import StateUnavailable
from agentpier.state.interface import RecordChange, Records
from agentpier.telemetry.notices import AnyNotice

COLLECTION = "notices"
MAX_DELIVERIES = 20_000
KEEP_SECONDS = 24 * 3600
_ONE_KEYS_SHARE = 0.75


class Delivery(Struct, frozen=True, gc=False):
    webhook: str
    notice: AnyNotice
    created_at: float
    due: float
    attempts: int = 0

    @property
    def name(self) -> str:
        return f"{self.notice.id}:{self.webhook}"

    @property
    def expires_at(self) -> float:
        return self.created_at + KEEP_SECONDS


class _Held(Struct):
    delivery: Delivery
    stored: bytes | None
    """The delivery's bytes in the store, or None if only this process has it."""
    timer: asyncio.TimerHandle


class Outbox:
    def __init__(self, records: Records, on_due: Callable[[Delivery], None]) -> None:
        self._records = records
        self._on_due = on_due
        self._held: dict[str, _Held] = {}
        self._by_key: Counter[str] = Counter()

    async def watch(self) -> None:
        await self._records.watch(COLLECTION, self._read)

    def counts(self) -> Counter[str]:
        """How many deliveries are pending for each webhook."""
        return Counter(held.delivery.webhook for held in self._held.values())

    def has_room(self, key: str) -> bool:
        is_within_share = self._by_key[key] < MAX_DELIVERIES * _ONE_KEYS_SHARE
        return is_within_share and len(self._held) < MAX_DELIVERIES

    def add(self, delivery: Delivery) -> None:
        if delivery.name not in self._held:
            self._hold(delivery, None)

    async def store(self, delivery: Delivery) -> None:
        """Save a delivery in the store. If the store is down, this process keeps it instead."""
        try:
            await self._write(delivery, None, json.encode(delivery))
        except StateUnavailable:
            self.add(delivery)

    async def replace(self, old: Delivery, new: Delivery | None) -> bool:
        """False if `old` is not the latest: another replica has taken it or finished it."""
        if (held := self._latest(old)) is None:
            return False
        if held.stored is not None:
            return await self._write(old, held.stored, json.encode(new) if new else None)
        if new is None:
            self._forget(old.name)
        else:
            self._hold(new, None)
        return True

    def put_off(self, delivery: Delivery, seconds: float) -> None:
        """Look at it again later, without changing it for the other replicas."""
        if (held := self._latest(delivery)) is None:
            return
        if time.time() > delivery.expires_at:
            self._forget(delivery.name)
        else:
            held.timer.cancel()
            held.timer = asyncio.get_running_loop().call_later(seconds, self._on_due, delivery)

    def close(self) -> None:
        for name in list(self._held):
            self._forget(name)

    def _latest(self, delivery: Delivery) -> _Held | None:
        held = self._held.get(delivery.name)
        return held if held and held.delivery == delivery else None

    async def _write(self, delivery: Delivery, old: bytes | None, new: bytes | None) -> bool:
        change = RecordChange(COLLECTION, delivery.name, old, new, delivery.expires_at)
        return await self._records.write([change])

    async def _read(self, names: set[str] | None) -> None:
        found: dict[str, bytes | None]
        if names is None:
            stored = await self._records.all(COLLECTION)
            found = dict.fromkeys(self._held) | {record.name: record.value for record in stored}
        else:
            found = {name: await self._records.get(COLLECTION, name) for name in names}
        for name, value in found.items():
            if value == (self._held[name].stored if name in self._held else None):
                continue
            self._forget(name)
            if value is not None:
                with suppress(DecodeError):  # A newer replica knows more kinds of notice.
                    self._hold(json.decode(value, type=Delivery), value)

    def _hold(self, delivery: Delivery, stored: bytes | None) -> None:
        name, wait = delivery.name, delivery.due - time.time()
        self._forget(name)
        timer = asyncio.get_running_loop().call_later(wait, self._on_due, delivery)
        self._held[name] = _Held(delivery, stored, timer)
        self._by_key[delivery.notice.key] += 1

    def _forget(self, name: str) -> None:
        if held := self._held.pop(name, None):
            held.timer.cancel()
            self._by_key[key := held.delivery.notice.key] -= 1
            if not self._by_key[key]:
                del self._by_key[key]
