"""Whom a sign-in belongs to."""

import hashlib

from msgspec import Struct


class Account(Struct, frozen=True, omit_defaults=True):
    """One party at one server. Without a `key`, it is the whole gateway."""

    server: str
    url: str
    key: str | None = None
    fingerprint: str = ""
    """Tells the key from a later one of the same name, which must inherit nothing."""
    user: str | None = None
    """The request's `user`, which only has a meaning within its key."""

    @property
    def id(self) -> str:
        """It leaves out the address, so that a sign-in at a new one replaces the old."""
        return f"{key_prefix(self.key, self.fingerprint)}{short_digest(self.server, self.user)}"

    @property
    def who(self) -> str:
        if self.key is None:
            return "the gateway"
        user = f"the user {self.user[:100]!r} of " if self.user else ""
        return f"{user}the key `{self.key}`"


def missing_scopes(challenge: dict[str, str] | None) -> set[str] | None:
    """None unless the server's challenge says that a valid token lacks some."""
    if challenge and challenge.get("error") == "insufficient_scope":
        return {*challenge.get("scope", "").split()}
    return None


def key_prefix(key: str | None, fingerprint: str | None = None) -> str:
    """What the ids of one key's accounts start with, or those of all keys of that name."""
    return f"{short_digest(key)}/" + (
        "" if fingerprint is None else f"{short_digest(fingerprint)}/"
    )


def short_digest(*parts: str | None) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
