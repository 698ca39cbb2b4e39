"""This process's copy of the stored keys, so that no request waits for the store to know a key.

No record is ever deleted, and none goes back in time. So a store that lacks a key, or has an older
version of it, has lost a write, and is given it again.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import json

from agentpier.runtime.stored_key import StoredKey
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.interface import RecordChange, Records

log = logging.getLogger(__name__)

KEYS = "keys"
CONFIG_NAMES = "config_key_names"
MARK_NAME = "has-keys"
_AT_ONCE = 200

_decode = json.Decoder(StoredKey).decode


def has_stored_keys(data_dir: Path) -> bool:
    """As far as can be told without the store, from the mark that a server leaves."""
    with suppress(OSError):
        return (data_dir / MARK_NAME).exists()
    return False


class KeyStore:
    def __init__(self, records: Records, data_dir: Path, on_change: Callable[[str], None]) -> None:
        self.keys: dict[str, StoredKey] = {}
        self.is_loaded = False
        self.has_had_keys = False
        """Once true, it stays so until the process ends."""
        self._records = records
        self._on_change = on_change
        self._mark = data_dir / MARK_NAME
        self._is_marked = False
        self._lost: dict[str, bytes | None] = {}
        """What the store has in place of the keys that it has lost."""
        self._config_names: set[str] = set()
        self._unsaved_names: set[str] = set()
        self._writer = BatchWriter("Keys", self._write, delay=0)

    async def start(self) -> None:
        self._is_marked = await asyncio.to_thread(has_stored_keys, self._mark.parent)
        await self._records.watch(KEYS, self._read)
        # Only a store that shows its keys to be revoked can overrule the mark.
        self.has_had_keys |= self._is_marked and not (self.is_loaded and self.keys)

    async def aclose(self) -> None:
        await self._writer.aclose()

    def note_config_names(self, names: Iterable[str]) -> None:
        """What a key of the config leaves behind must not pass to a stored key of its name."""
        if new := {*names} - self._config_names - {""}:
            self._config_names |= new
            self._unsaved_names |= new
            self._writer.nudge()

    async def was_in_config(self, name: str) -> bool:
        return name in self._config_names or await self._records.get(CONFIG_NAMES, name) is not None

    async def fetch(self, name: str) -> bytes | None:
        """Bring one key up to date, and return its record for `replace`."""
        record = await self._records.get(KEYS, name)
        self._take(name, record)
        return record

    async def replace(self, record: bytes | None, key: StoredKey, also: RecordChange) -> bool:
        """False if another change came first."""
        new = json.encode(key)
        if not await self._records.write([RecordChange(KEYS, key.name, record, new), also]):
            return False
        self._take(key.name, new)
        await self._writer.flush()
        return True

    async def _read(self, names: set[str] | None) -> None:
        if names is not None:
            await asyncio.gather(*map(self.fetch, names))
            return
        missing, after = {*self.keys}, ""
        while page := await self._records.page(KEYS, after, _AT_ONCE):
            for record in page:
                self._take(after := record.name, record.value)
                missing.discard(record.name)
        for name in missing:
            self._take(name, None)
        self.is_loaded = True

    def _take(self, name: str, record: bytes | None) -> None:
        known = self.keys.get(name)
        self._lost.pop(name, None)
        try:
            found = None if record is None else _decode(record)
            is_newer = found is not None and (known is None or found.changed_at > known.changed_at)
            if found and is_newer and not found.is_revoked:
                _ = found.config
        except ValueError:
            # Whatever the change was, the key must not go on as if there had been none.
            log.error("The stored key `%s` is refused: this version cannot read it.", name)
            self.has_had_keys = True
            self.keys.pop(name, None)
            self._on_change(name)
            return
        if found and is_newer:
            self.keys[name] = found
            self.has_had_keys |= not found.is_revoked
            self._on_change(name)
            self._writer.nudge()
        elif known and (found is None or found.changed_at < known.changed_at):
            self._lost[name] = record
            self._writer.nudge()

    async def _write(self) -> None:
        await self._keep_mark()
        while lost := list(islice(self._lost.items(), _AT_ONCE)):
            changes = [RecordChange(KEYS, n, old, json.encode(self.keys[n])) for n, old in lost]
            await self._records.write(changes)
            await self._read({name for name, _ in lost})
        while self._unsaved_names:
            saved = await self._records.all(CONFIG_NAMES)
            self._unsaved_names -= {record.name for record in saved}
            names = list(self._unsaved_names)
            for start in range(0, len(names), _AT_ONCE):
                some = names[start : start + _AT_ONCE]
                await self._records.write([RecordChange(CONFIG_NAMES, n, None, b"") for n in some])

    async def _keep_mark(self) -> None:
        """The file keeps a server closed that starts while its store is down or empty."""
        is_due = any(not key.is_revoked for key in reversed(self.keys.values()))
        if self.is_loaded and self.keys and is_due != self._is_marked:
            self._is_marked = is_due
            with suppress(OSError):  # A replica may well have no disk to write to.
                await asyncio.to_thread(_set_mark, self._mark, is_due)


def _set_mark(path: Path, is_due: bool) -> None:
    if is_due:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch()
    else:
        path.unlink(missing_ok=True)
