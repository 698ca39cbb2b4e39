"""The random key that encrypts sign-ins, which is stored under each of the operator's secrets.

So replacing a secret rewrites one record, and replicas that still have the old secret go on
working. Only when no secret opens any stored key is another made, beside the first.
"""

import asyncio
import logging
import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from agentpier.config.setup import Setup
from agentpier.core.errors import ToolsetUnavailable
from agentpier.state.interface import Records
from agentpier.tools.mcp.oauth.accounts import short_digest
from agentpier.tools.mcp.oauth.sign_ins import DATA_KEYS
from agentpier.tools.mcp.oauth.vault import Vault, seal, unseal

log = logging.getLogger(__name__)

KEY_FILE = "encryption.key"
_FOLDER = "folder "
_MOST_OTHER_FOLDERS = 32
_NAME = "data key"

_read_copies = msgspec.json.Decoder(dict[str, bytes]).decode
"""A record is one data key, sealed under several secrets, by the secrets' labels."""


@dataclass(frozen=True)
class Secrets:
    """Each is stretched into a key."""

    chosen: dict[str, bytes]
    """Those of `AP_ENCRYPTION_KEY`."""
    defaults: dict[str, bytes]

    @property
    def keys(self) -> list[bytes]:
        return [*self.chosen.values(), *self.defaults.values()]

    def record_of(self, data_key: bytes, earlier_record: bytes = b"{}") -> bytes:
        """The earlier copies that are still right stay as they are, so most starts write none."""
        own, earlier = self.chosen or self.defaults, _read_copies(earlier_record)
        others = [] if self.chosen else [n for n in earlier if n.startswith(_FOLDER)]
        copies = {n: earlier[n] for n in others[-_MOST_OTHER_FOLDERS:] if n not in own}
        for label, key in own.items():
            is_right = label in earlier and unseal([key], _NAME, earlier[label])
            copies[label] = earlier[label] if is_right else seal(key, _NAME, data_key)
        return earlier_record if copies == earlier else msgspec.json.encode(copies)


def data_key_in(record: bytes, keys: list[bytes]) -> bytes | None:
    opened = (unseal(keys, _NAME, copy) for copy in _read_copies(record).values())
    return next(filter(None, opened), None)


class DataKeys:
    def __init__(self, records: Records) -> None:
        self.vault = Vault()
        self._records = records
        self._opened: dict[str, bytes] = {}

    async def load(self, setup: Setup, *, replaces_copies: bool) -> None:
        """With `replaces_copies`, a secret that is not set any more ceases to open the keys."""
        ours = await asyncio.to_thread(secrets_in, setup)
        while not await self._try_load(ours, replaces_copies):
            pass
        self.vault.keys = [self._opened[name] for name in sorted(self._opened)]

    async def _try_load(self, ours: Secrets, replaces_copies: bool) -> bool:
        """False if another replica wrote first."""
        stored = await self._records.all(DATA_KEYS)
        for record in stored:
            name, value = record.name, record.value
            if key := data_key_in(value, ours.keys) or self._opened.get(name):
                self._opened[name] = key
                due = ours.record_of(key, value) if replaces_copies else value
                if due != value and not await self._put(name, due, value):
                    return False
        if self._opened.keys() & {record.name for record in stored}:
            return True
        name, key = f"{len(stored) + 1:06}", secrets.token_bytes(32)
        if is_first := await self._put(name, ours.record_of(key), None):
            self._opened[name] = key
        return is_first

    async def _put(self, name: str, value: bytes, earlier: bytes | None) -> bool:
        return await self._records.put(DATA_KEYS, name, value, expected=earlier)


def secrets_in(setup: Setup) -> Secrets:
    """Replicas need a secret that they all have. Each one's own file outlasts a change of that."""
    settings, path = setup.settings, setup.data_dir / KEY_FILE
    chosen = {f"key {at}": stretched(each) for at, each in enumerate(settings.encryption_key)}
    defaults = {}
    if settings.valkey_url and settings.api_key:
        defaults["admin"] = stretched(settings.api_key)
    if settings.valkey_url and not (chosen or defaults):
        raise ToolsetUnavailable(
            "Sign-ins are stored encrypted, and with AP_VALKEY_URL that needs AP_ENCRYPTION_KEY. "
            "Give every replica the same one, such as the output of `openssl rand -hex 32`."
        )
    try:
        if not chosen and not path.exists():
            _create(path)
        if path.exists() and (own := path.read_text(errors="replace").strip()):
            key = stretched(own)
            defaults[_FOLDER + short_digest(key.hex())] = key
    except OSError as error:
        log.warning("%s cannot be used: %s.", path, error.strerror)
    if not (chosen or defaults):
        raise ToolsetUnavailable(
            f"Sign-ins are stored encrypted, but `{KEY_FILE}` in the data folder is empty or out "
            "of reach. Correct that, or set AP_ENCRYPTION_KEY."
        )
    return Secrets(chosen, defaults)


def _create(path: Path) -> None:
    """Only its owner may read it, and of processes that start together the first one wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_hex(32))
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)


@lru_cache(maxsize=8)
def stretched(passphrase: str) -> bytes:
    """A person may have chosen it, so guessing is made slow."""
    return Scrypt(b"agentpier sign-ins", 32, n=2**14, r=8, p=1).derive(passphrase.encode())
