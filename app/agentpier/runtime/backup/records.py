"""Restores the durable records: keys, sign-ins, webhooks' secrets and notices, and the like."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from typing import Literal

from msgspec import json
from msgspec.structs import replace

from agentpier.runtime.backup.sealing import KeyMover
from agentpier.runtime.key_store import KEYS
from agentpier.runtime.stored_key import StoredKey
from agentpier.state.durable import RecordTable
from agentpier.state.interface import RecordChange
from agentpier.state.local.database import Connection
from agentpier.telemetry.webhooks import SECRETS
from agentpier.tools.mcp.oauth.sign_ins import DATA_KEYS, SIGN_INS, TOKENS

Side = Literal["store", "backup"]

_AT_ONCE = 200
_LIVE = """SELECT name, value, expires FROM records
    WHERE collection = ? AND coalesce(expires > ?, true)"""
_key = json.Decoder(StoredKey).decode


class RecordMerge:
    def __init__(
        self, backup: Connection, table: RecordTable, key_mover: KeyMover, prefer: Side | None
    ) -> None:
        self.written: Counter[str] = Counter()
        self.new_keys: list[str] = []
        """The names of the keys that work now, and that the store did not have."""
        self.changed_keys: list[str] = []
        """Those of which the store had an earlier version."""
        self.locked = 0
        """Sign-ins that no key here decrypts."""
        self.kept = 0
        """Sign-ins of which the store has other tokens."""
        self._backup = backup
        self._table = table
        self._key_mover = key_mover
        self._prefer = prefer

    @property
    def collections(self) -> list[str]:
        """Those that `add` takes."""
        rows = self._backup.execute("SELECT DISTINCT collection FROM records")
        return [name for (name,) in rows if name != DATA_KEYS]

    async def add_data_keys(self) -> None:
        rows = self._backup.execute(_LIVE, (DATA_KEYS, time.time())).fetchall()
        await self._key_mover.move([value for _, value, _ in rows], self._table)

    async def clashes(self) -> list[str]:
        """What both sides have made by themselves under one name, so that only one can stay."""
        keys = [
            f"the key `{each.name}`"
            async for page in self._pages(KEYS)
            for each in page
            if each.expected
            and each.value
            and not _are_related(_key(each.expected), _key(each.value))
        ]
        return keys + [
            f"the secret of the webhook `{each.name}`"
            async for page in self._pages(SECRETS)
            for each in page
            if each.expected not in (None, each.value)
        ]

    async def add(self, collections: Iterable[str]) -> None:
        for collection in collections:
            async for page in self._pages(collection):
                changes = [change for each in page if (change := self._decide(each))]
                if changes and not await self._write(changes):
                    for each in page:
                        await self._add_one(each)

    async def _add_one(self, offer: RecordChange) -> None:
        """A running server has changed something on the page since it was read."""
        while True:
            stored = await self._table.get(offer.collection, offer.name)
            change = self._decide(replace(offer, expected=stored))
            if change is None or await self._write([change]):
                return

    async def _write(self, changes: list[RecordChange]) -> bool:
        if not await self._table.write(changes, secrets.token_hex(8)):
            return False
        for change in changes:
            self.written[change.collection] += 1
            if change.collection == KEYS and change.expected:
                self.changed_keys.append(change.name)
            elif change.collection == KEYS and not _key(change.value or b"").is_revoked:
                self.new_keys.append(change.name)
        return True

    def _decide(self, offer: RecordChange) -> RecordChange | None:
        stored, value = offer.expected, offer.value or b""
        if offer.collection == SIGN_INS:
            self.locked += not self._key_mover.opens(offer.name, value)
        if stored == value:
            return None
        if stored is not None and offer.collection == KEYS:
            key = self._later(_key(stored), _key(value))
            return replace(offer, value=json.encode(key)) if key else None
        is_asked_for = self._prefer == "backup" and offer.collection in (SECRETS, SIGN_INS, TOKENS)
        if stored is None or is_asked_for:
            return replace(offer, value=value)
        self.kept += offer.collection == TOKENS
        return None

    def _later(self, stored: StoredKey, saved: StoredKey) -> StoredKey | None:
        """None if the store's stays. A revocation on either side outlasts any other change."""
        if _are_related(stored, saved):
            ranks = [(key.generation, key.is_revoked, key.changed_at) for key in (stored, saved)]
            if ranks[0] >= ranks[1]:
                return None
        elif self._prefer != "backup":
            return None
        # Servers take a record that is older than their own copy for a lost write.
        return replace(saved, changed_at=max(saved.changed_at, stored.changed_at + 1e-5))

    async def _pages(self, collection: str) -> AsyncIterator[list[RecordChange]]:
        """The backup's records, each with what the store has in its place."""
        rows = self._backup.execute(_LIVE, (collection, time.time()))
        while page := rows.fetchmany(_AT_ONCE):
            stored = await asyncio.gather(*(self._table.get(collection, row[0]) for row in page))
            yield [
                RecordChange(collection, name, there, value, expires)
                for (name, value, expires), there in zip(page, stored, strict=True)
            ]


def _are_related(one: StoredKey, other: StoredKey) -> bool:
    """They are one key, or one was made after the other had been revoked."""
    first, second = sorted((one, other), key=lambda key: key.generation)
    if first.generation == second.generation:
        return first.created_at == second.created_at
    return first.changed_at < second.created_at
