"""Lets sign-ins, which are stored encrypted, move to a store that has other secrets."""

import secrets
from collections.abc import Iterable
from contextlib import suppress

from agentpier.config.setup import Setup
from agentpier.core.errors import ToolsetUnavailable
from agentpier.state.durable import RecordTable
from agentpier.state.interface import RecordChange
from agentpier.tools.mcp.oauth.accounts import short_digest
from agentpier.tools.mcp.oauth.data_keys import KEY_FILE, data_key_in, secrets_in, stretched
from agentpier.tools.mcp.oauth.sign_ins import DATA_KEYS
from agentpier.tools.mcp.oauth.vault import seal, unseal

_MOST_KEYS = 1000


def sealed_key(setup: Setup) -> bytes | None:
    """The data folder's key, encrypted so that a backup alone opens no sign-in."""
    path = setup.data_dir / KEY_FILE
    if not (path.exists() and (given := _given(setup))):
        return None
    return seal(given[0], KEY_FILE, path.read_bytes().strip())


class KeyMover:
    """Adds a backup's data keys to the store's, so that its sign-ins can be copied as they are."""

    def __init__(self, setup: Setup, sealed_key: bytes | None) -> None:
        self._setup = setup
        self._sealed_key = sealed_key
        self._opened: list[bytes] = []

    def opens(self, name: str, sealed: bytes) -> bool:
        return unseal(self._opened, name, sealed) is not None

    async def move(self, records: Iterable[bytes], table: RecordTable) -> None:
        """One that no secret here opens goes in as it is, for when its secret is given."""
        stored = [record.value for record in await table.page(DATA_KEYS, "", _MOST_KEYS)]
        for record in records:
            value, identity = record, record
            with suppress(ToolsetUnavailable):
                ours = secrets_in(self._setup)
                if key := data_key_in(record, [*ours.keys, *self._earlier_secrets()]):
                    self._opened.append(key)
                    if any(data_key_in(each, ours.keys) == key for each in stored):
                        continue
                    value, identity = ours.record_of(key), key
            if value not in stored:
                # It sorts before the store's own, so that new sign-ins stay under that one.
                name = f"000000-{short_digest(identity.hex())}"
                change = RecordChange(DATA_KEYS, name, await table.get(DATA_KEYS, name), value)
                await table.write([change], secrets.token_hex(8))

    def _earlier_secrets(self) -> list[bytes]:
        given = _given(self._setup)
        folders = self._sealed_key and unseal(given, KEY_FILE, self._sealed_key)
        return [*given, stretched(folders.decode(errors="replace"))] if folders else given


def _given(setup: Setup) -> list[bytes]:
    settings = setup.settings
    return [stretched(each) for each in (*settings.encryption_key, settings.api_key) if each]
