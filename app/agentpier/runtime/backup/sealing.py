"""Lets sign-ins, which are stored encrypted, move to a store that has another key."""

from contextlib import suppress
from functools import cached_property

from agentpier.config.setup import Setup
from agentpier.core.errors import ToolsetUnavailable
from agentpier.tools.mcp.oauth.vault import KEY_FILE, Vault, open_vault


def sealed_key(setup: Setup) -> bytes | None:
    """The data folder's key, encrypted so that a backup alone opens no sign-in."""
    path = setup.data_dir / KEY_FILE
    if not (path.exists() and (secrets := _secrets(setup))):
        return None
    return Vault(secrets[:1]).seal(KEY_FILE, path.read_bytes().strip())


class Resealer:
    def __init__(self, setup: Setup, sealed_key: bytes | None) -> None:
        self._setup = setup
        self._sealed_key = sealed_key

    def reseal(self, name: str, sealed: bytes, stored: bytes | None) -> bytes | None:
        """The record as this store's servers can read it, or None if no key here opens it."""
        if (own := self._own) is None:
            return None
        if own.open(name, sealed) is not None:
            return sealed
        if (plain := self._earlier.open(name, sealed)) is None:
            return None
        return stored if own.open(name, stored) == plain else own.seal(name, plain)

    @cached_property
    def _own(self) -> Vault | None:
        with suppress(ToolsetUnavailable):
            return open_vault(self._setup)
        return None

    @cached_property
    def _earlier(self) -> Vault:
        secrets = _secrets(self._setup)
        key = Vault(secrets).open(KEY_FILE, self._sealed_key)
        return Vault([*secrets, key.decode(errors="replace")] if key else secrets)


def _secrets(setup: Setup) -> list[str]:
    return [*setup.settings.encryption_key, *filter(None, [setup.settings.api_key])]
