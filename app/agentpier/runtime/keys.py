"""Who a key belongs to, and which models it may use."""

import hashlib
from contextlib import suppress
from fnmatch import fnmatchcase

from agentpier.config.schema import KeyConfig
from agentpier.config.setup import Setup
from agentpier.core.errors import ConfigError, Forbidden, ProviderNotConfigured, Unauthorized
from agentpier.core.request import ADMIN, Caller
from agentpier.providers.vendors import TIERS
from agentpier.routing.ladder import tier_model
from agentpier.routing.resolver import AUTO
from agentpier.routing.route import Route, Snapshot


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _configured(key: str, where: str) -> str:
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(
            f"{where} has a character that clients cannot send, such as a curly quote, an accent "
            "or a line break. Use printable ASCII."
        )
    return digest(key)


class Keyring:
    def __init__(self, setup: Setup, *, may_be_open: bool = True) -> None:
        self._snapshot = Snapshot(setup, {})
        self.limits: dict[str, KeyConfig] = setup.config.keys
        self._callers: dict[str, Caller] = {}
        if setup.settings.api_key:
            self._callers[_configured(setup.settings.api_key, "AP_API_KEY")] = ADMIN
        for name, key in self.limits.items():
            if name == ADMIN.name:
                raise ConfigError(f"keys.{name}: that name is AP_API_KEY's. Choose another.")
            hashed = key.sha256 or _configured(key.key or "", f"keys.{name}.key")
            if other := self._callers.get(hashed):
                raise ConfigError(f"keys.{name} has the same key as `{other.name}`.")
            self._callers[hashed] = Caller(name, False, key.can_approve, key.can_scrape)
        self.is_open = may_be_open and not self._callers
        self.has_several = len(self._callers) > 1

    def identify(self, hashed: str | None) -> Caller:
        """The owner of the key with this digest. On an open server, everyone is the admin."""
        if self.is_open:
            return ADMIN
        if hashed is None:
            raise Unauthorized("This server needs a key: send `Authorization: Bearer <key>`.")
        if hashed not in self._callers:
            raise Unauthorized("That key is not valid here. Ask the server's operator for one.")
        return self._callers[hashed]

    def revoked_in(self, newer: "Keyring") -> set[str]:
        return {c.name for hashed, c in self._callers.items() if hashed not in newer._callers}

    def allows(self, caller: Caller, asked: str, route: Route) -> bool:
        if caller.is_admin:
            return True
        patterns = key.models if (key := self.limits.get(caller.name)) else ()
        target = route.targets[0]
        names = [route.name] if route.profile else [route.name, f"{target.provider}/{route.name}"]
        if asked.lower() in (AUTO, *TIERS) and not route.profile:
            with suppress(ProviderNotConfigured):  # That provider has no tiers.
                names += [
                    tier
                    for tier in TIERS
                    if tier in patterns
                    and tier not in self._snapshot.setup.config.profiles
                    and tier_model(target.provider, tier, self._snapshot) == route.name
                ]
        return asked in patterns or any(fnmatchcase(n, p) for n in names for p in patterns)

    def check(self, caller: Caller, asked: str, route: Route) -> None:
        if not self.allows(caller, asked, route):
            raise Forbidden(
                f"The key `{caller.name}` may not use `{route.name}`. "
                "GET /v1/models lists what it may use.",
                code="model_not_allowed",
                param="model",
            )
