"""Encrypts what a sign-in stores."""

import logging
import secrets
from collections.abc import Iterable
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

log = logging.getLogger(__name__)

_NONCE_BYTES = 12


class Vault:
    def __init__(self) -> None:
        self.keys: list[bytes] = []
        """The last one encrypts, and all decrypt."""
        self._has_warned = False

    def seal(self, name: str, value: bytes) -> bytes:
        return seal(self.keys[-1], name, value)

    def open(self, name: str, sealed: bytes | None) -> bytes | None:
        if sealed is None:
            return None
        value = unseal(self.keys, name, sealed)
        if value is None and not self._has_warned:
            self._has_warned = True
            log.warning(
                "A stored sign-in cannot be decrypted, and counts as absent. To get it back, set "
                "AP_ENCRYPTION_KEY to `NEW,OLD` on every replica, where OLD is the earlier "
                "AP_ENCRYPTION_KEY or AP_API_KEY."
            )
        return value


def seal(key: bytes, name: str, value: bytes) -> bytes:
    """A value opens only under its `name`, so it cannot be copied to another account."""
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, value, name.encode())


def unseal(keys: Iterable[bytes], name: str, sealed: bytes) -> bytes | None:
    for key in keys:
        with suppress(InvalidTag, ValueError):
            return AESGCM(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], name.encode())
    return None
