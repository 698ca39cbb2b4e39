"""Encrypts what a sign-in stores. Opening the vault blocks."""

import logging
import os
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from agentpier.config.setup import Setup
from agentpier.core.errors import ToolsetUnavailable

log = logging.getLogger(__name__)

KEY_FILE = "encryption.key"
_NONCE_BYTES = 12


class Vault:
    """The first secret encrypts. The others only decrypt, so that one can be replaced."""

    def __init__(self, passphrases: Sequence[str]) -> None:
        self._ciphers = [AESGCM(_stretched(passphrase)) for passphrase in passphrases]
        self._has_warned = False

    def seal(self, name: str, value: bytes) -> bytes:
        """A value opens only under its `name`, so it cannot be copied to another account."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._ciphers[0].encrypt(nonce, value, name.encode())

    def open(self, name: str, sealed: bytes | None) -> bytes | None:
        if sealed is None:
            return None
        for cipher in self._ciphers:
            with suppress(InvalidTag, ValueError):
                return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], name.encode())
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "A stored sign-in cannot be decrypted, and counts as absent. Give every replica "
                "the same AP_ENCRYPTION_KEY."
            )
        return None


def open_vault(setup: Setup) -> Vault:
    """One machine makes a key of its own. Replicas need one that they all have."""
    settings, path = setup.settings, setup.data_dir / KEY_FILE
    passphrases = [*settings.encryption_key]
    if settings.valkey_url and settings.api_key:
        passphrases.append(settings.api_key)
    if settings.valkey_url and not passphrases:
        raise ToolsetUnavailable(
            "Sign-ins are stored encrypted, and with AP_VALKEY_URL that needs AP_ENCRYPTION_KEY. "
            "Give every replica the same one, such as the output of `openssl rand -hex 32`."
        )
    try:
        if not passphrases and not path.exists():
            _create(path)
        if path.exists() and (own := path.read_text(errors="replace").strip()):
            passphrases.append(own)
    except OSError as error:
        log.error("%s cannot be used: %s.", path, error.strerror)
    if not passphrases:
        raise ToolsetUnavailable(
            f"Sign-ins are stored encrypted, but `{KEY_FILE}` in the data folder is empty or out "
            "of reach. Correct that, or set AP_ENCRYPTION_KEY."
        )
    return Vault(passphrases)


def _create(path: Path) -> None:
    """Only its owner may read it, and of processes that start together the first one wins."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_hex(32))
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)


def _stretched(passphrase: str) -> bytes:
    """A person may have chosen it, so guessing is made slow."""
    return Scrypt(b"agentpier sign-ins", 32, n=2**14, r=8, p=1).derive(passphrase.encode())
