"""Who a key belongs to, and which models it may use."""

import hashlib
import heapq
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from agentpier.config.schema import KeyConfig
from agentpier.config.setup import Setup
from agentpier.core.errors import (
    ConfigError,
    Forbidden,
    ProviderNotConfigured,
    StateUnavailable,
    Unauthorized,
)
from agentpier.core.key_ids import config_id, exact_id, id_in_config, name_of
from agentpier.core.request import ADMIN, Caller
from agentpier.providers.vendors import TIERS
from agentpier.routing.ladder import tier_model
from agentpier.routing.resolver import AUTO
from agentpier.routing.route import Route, Snapshot
from agentpier.runtime.key_store import KeyStore
from agentpier.runtime.stored_key import StoredKey


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _configured(key: str, where: str) -> str:
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(
            f"{where} has a character that clients cannot send, such as a curly quote, an accent "
            "or a line break. Use printable ASCII."
        )
    return digest(key)


def has_expired(key: KeyConfig) -> bool:
    return key.expires_at is not None and key.expires_at <= time.time()


class WorkingKey(NamedTuple):
    """A key that works now."""

    caller: Caller
    key: KeyConfig
    digests: list[str]


class Keyring:
    """The keys that work now. Whoever keeps it current calls `renew` and `renew_due`.

    So a request costs one lookup, however many keys there are and whenever they expire.
    """

    def __init__(self, setup: Setup, *, may_be_open: bool = True) -> None:
        self._snapshot = Snapshot(setup, {})
        self.configured = setup.config.keys
        self.holders: dict[str, WorkingKey] = {}
        """By the key's name."""
        self.limits: dict[str, KeyConfig] = {}
        """By the caller's name, which is the key's id."""
        self._store: KeyStore | None = None
        self._callers: dict[str, Caller] = {}
        self._expired: set[str] = set()
        self._due: list[tuple[float, str]] = []
        """A heap of the times at which a key or one of its secrets expires."""
        self._digests: dict[str, str] = {}
        self._names: dict[str, str] = {}
        """The key's name for each secret in the setup, by the secret's digest."""
        self._has_admin = bool(setup.settings.api_key)
        if setup.settings.api_key:
            hashed = _configured(setup.settings.api_key, "AP_API_KEY")
            self._callers[hashed], self._names[hashed] = ADMIN, ADMIN.name
        for name, key in self.configured.items():
            if name == ADMIN.name:
                raise ConfigError(f"keys.{name}: that name is AP_API_KEY's. Choose another.")
            if name_of(name) != name:
                raise ConfigError(f"keys.{name}: that ending is kept for ids. Leave out the `~`.")
            hashed = key.sha256 or _configured(key.key or "", f"keys.{name}.key")
            if other := self._names.get(hashed):
                raise ConfigError(f"keys.{name} has the same key as `{other}`.")
            self._digests[name], self._names[hashed] = hashed, name
            self._admit(name)
        self.is_open = may_be_open and not self._names

    @property
    def has_stored(self) -> bool:
        return self._store is not None and self._store.has_had_keys

    @property
    def has_several(self) -> bool:
        return len(self.holders) + self._has_admin > 1

    @property
    def next_due(self) -> float | None:
        return self._due[0][0] if self._due else None

    def identify(self, hashed: str | None) -> Caller:
        """The owner of the key with this digest. On an open server, everyone is the admin."""
        if self.is_open:
            return ADMIN
        if hashed is None:
            raise Unauthorized("This server needs a key: send `Authorization: Bearer <key>`.")
        if hashed not in self._callers:
            if hashed in self._expired:
                raise Unauthorized("That key has expired. Ask the server's operator for another.")
            self.check_loaded()
            raise Unauthorized("That key is not valid here. Ask the server's operator for one.")
        return self._callers[hashed]

    def still_has(self, caller: Caller, hashed: str | None) -> bool:
        """Whether the key that started a run works now. A stored key outlives its rotation."""
        with suppress(Unauthorized):
            return self.identify(hashed).name == caller.name
        is_stored = id_in_config(caller.name) not in self.configured
        return is_stored and caller.name in self.limits

    def check_loaded(self) -> None:
        if self._store and not self._store.is_loaded:
            raise StateUnavailable(
                "The stored keys are not known yet, because the store has been unavailable since "
                "the server started. Try again shortly.",
                retry_after=1,
            )

    def id_of(self, name: str) -> str:
        """The id of the latest key of this name, unless `name` spells out an id itself."""
        if id := exact_id(name):
            return id
        if (stored := self._stored(name)) is None:
            return name
        if name not in self.configured or self._digests[name] == stored.sha256:
            return stored.id
        return name if stored.follows_config else config_id(name)

    def fingerprint_of(self, id: str) -> str | None:
        """What tells a working key from an earlier one with its id: in the config, its secret."""
        if id == ADMIN.name:
            # The operator stays the same person when AP_API_KEY is replaced.
            return ADMIN.name if self._has_admin or self.is_open else None
        if id not in self.limits:
            return None
        return self._digests.get(name_of(id), "")

    def was_revoked(self, id: str) -> bool:
        """Whether the stored key of this id can never work again."""
        stored = self._stored(name_of(id))
        return stored is not None and (stored.is_revoked or stored.id != id)

    def working_ids(self) -> list[str]:
        self.check_loaded()
        return [ADMIN.name, *self.limits]

    def clashes(self) -> list[str]:
        """Where a name in the config is not the key that the operator may take it for."""
        servers = self._snapshot.setup.config.mcp_servers
        passed_over = [
            f"mcp_servers.{server}.headers_by_key.{name} was for an earlier key of that name. "
            f"For today's, write `{id}`."
            for server, config in servers.items()
            for name in config.headers_by_key
            if (id := self.id_of(name)) in self.limits
            and name_of(name) == name
            and id_in_config(id) not in config.headers_by_key
        ]
        return passed_over + [
            f"The config's key `{name}` displaces the stored key of that name, which works again "
            f"if it leaves the config. `agentpier keys revoke {name}` ends the stored one."
            for name in self.configured
            if (stored := self._stored(name)) and not stored.is_revoked
        ]

    def take_in(self, store: KeyStore) -> None:
        self._store = store
        self.is_open &= not store.has_had_keys
        for name in store.keys:
            self.renew(name)

    def renew(self, name: str) -> set[str]:
        """Look at one key again. Returns its caller's name if that has ended."""
        self.is_open &= not self.has_stored
        if (old := self.holders.pop(name, None)) is not None:
            del self.limits[old.caller.name]
            for hashed in old.digests:
                del self._callers[hashed]
        self._admit(name)
        return {old.caller.name} if old and old.caller.name not in self.limits else set()

    def renew_due(self) -> set[str]:
        names = set()
        while self._due and self._due[0][0] <= time.time():
            names.add(heapq.heappop(self._due)[1])
        return set().union(*map(self.renew, names))

    def revoked_in(self, newer: "Keyring") -> set[str]:
        """In the config, a new secret is a new key."""
        replaced = self._names.keys() - newer._callers.keys()
        gone = self.limits.keys() - newer.limits.keys()
        return gone | {self._callers[hashed].name for hashed in replaced & self._callers.keys()}

    def _stored(self, name: str) -> StoredKey | None:
        return self._store.keys.get(name) if self._store else None

    def _admit(self, name: str) -> None:
        ends: dict[str, float | None]
        if key := self.configured.get(name):
            ends = {self._digests[name]: None}
        elif (stored := self._stored(name)) and not stored.is_revoked:
            key = stored.config
            ends = {old.sha256: old.expires_at for old in stored.old_secrets} | {
                stored.sha256: None
            }
            ends = {hashed: end for hashed, end in ends.items() if hashed not in self._names}
        else:
            return
        now = time.time()
        if has_expired(key):
            self._expired.update(ends)
            return
        digests = [hashed for hashed, end in ends.items() if end is None or end > now]
        caller = Caller(
            self.id_of(name),
            can_approve=key.can_approve,
            can_scrape=key.can_scrape,
            user_header=key.user_header,
        )
        self.holders[name], self.limits[caller.name] = WorkingKey(caller, key, digests), key
        self._callers.update(dict.fromkeys(digests, caller))
        if coming := [end for end in (key.expires_at, *ends.values()) if end and end > now]:
            heapq.heappush(self._due, (min(coming), name))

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
