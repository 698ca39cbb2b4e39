"""Who a key belongs to, and which models it may use."""

import hashlib
from fnmatch import fnmatchcase

from agentpier.config.schema import KeyConfig
from agentpier.config.setup import Setup
from agentpier.core.errors import ConfigError, Forbidden, Unauthorized
from agentpier.core.request import ADMIN, Caller
from agentpier.routing.route import Route


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


class Keyring:
    def __init__(self, setup: Setup) -> None:
        self.limits: dict[str, KeyConfig] = setup.config.keys
        self._callers: dict[str, Caller] = {}
        if setup.settings.api_key:
            self._callers[digest(setup.settings.api_key)] = ADMIN
        for name, key in self.limits.items():
            if name == ADMIN.name:
                raise ConfigError(f"keys.{name}: that name is AP_API_KEY's. Choose another.")
            hashed = key.sha256 or digest(key.key or "")
            if other := self._callers.get(hashed):
                raise ConfigError(f"keys.{name} has the same key as `{other.name}`.")
            self._callers[hashed] = Caller(name, False, key.can_approve, key.can_scrape)

    @property
    def is_open(self) -> bool:
        return not self._callers

    def identify(self, hashed: str | None) -> Caller:
        """The owner of the key with this digest. Without any keys, everyone is the admin."""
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
        return asked in patterns or any(fnmatchcase(n, p) for n in names for p in patterns)

    def check(self, caller: Caller, asked: str, route: Route) -> None:
        if not self.allows(caller, asked, route):
            raise Forbidden(
                f"The key `{caller.name}` may not use `{route.name}`. "
                "GET /v1/models lists what it may use.",
                code="model_not_allowed",
                param="model",
            )
