"""Making, changing, rotating and revoking stored keys. Each change is saved with its record."""

import logging
import re
import secrets
import time
from collections.abc import Callable
from typing import Literal

from msgspec import Struct, json
from msgspec.structs import replace
from pydantic import ValidationError

from agentpier.config.file import describe
from agentpier.config.schema import KeyConfig
from agentpier.config.section import spelling
from agentpier.core.errors import Conflict, InvalidRequest, NotFound
from agentpier.core.events import KeyChanged
from agentpier.core.key_ids import can_mean, name_of
from agentpier.core.messages import Json
from agentpier.core.request import ADMIN
from agentpier.runs.engine import Engine
from agentpier.runtime.keys import digest
from agentpier.runtime.stored_key import OldSecret, StoredKey
from agentpier.state.interface import RecordChange, Records

log = logging.getLogger(__name__)

CHANGES = "key_changes"
MAX_NAMES = 100_000
KEPT_SECONDS = 400 * 86_400
NAME = r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,63}"
_MAX_SETTINGS_BYTES = 16 * 1024
_MAX_OLD_SECRETS = 4
_SECRET_FIELDS = {"key", "sha256"}

Action = Literal["created", "updated", "rotated", "revoked"]


class Author(Struct, kw_only=True):
    by: str
    """The key that made the change."""
    actor: str | None = None
    """Who held that key, by their own word."""
    address: str | None = None


class KeyChange(Author, kw_only=True):
    time: float
    action: Action
    name: str
    id: str
    before: Json
    after: Json
    """The settings that differ."""


class KeyEditor:
    def __init__(self, engine: Engine, author: Author) -> None:
        self._engine = engine
        self._store = engine.keys.store
        self._author = author

    async def create(self, name: object, settings: Json) -> tuple[StoredKey, str]:
        """Returns the secret too, which is kept nowhere."""
        if not (isinstance(name, str) and re.fullmatch(NAME, name)):
            raise InvalidRequest(
                "A key needs a `name` of up to 64 ASCII letters, digits and `_.@+-`, which starts "
                "with a letter or a digit.",
                param="name",
            )
        settings, secret, now = _checked(settings), _new_secret(), time.time()
        if settings.get("expires_at", now) < now:
            raise InvalidRequest("`expires_at` is in the past.", param="expires_at")
        if self._engine.runtime.keys.is_open:
            raise Conflict(
                "This server has no admin key, so its first key would lock you out. Set "
                "AP_API_KEY first: `agentpier config set AP_API_KEY` applies without a restart.",
                code="admin_key_needed",
            )
        # The spend tells of keys that left the config before their names were being noted.
        is_used = await self._store.was_in_config(name) or await self._has_spent(name)

        def make(old: StoredKey | None) -> StoredKey:
            if self._is_configured(name) or (old and not old.is_revoked):
                where = " in the config" if self._is_configured(name) else ""
                message = f"There is already a key named `{name}`{where}."
                raise Conflict(message, code="key_exists", param="name")
            if old is None and len(self._store.keys) >= MAX_NAMES:
                raise Conflict(f"{MAX_NAMES:,} names are taken. Use that of a revoked key.")
            return StoredKey(
                name=name,
                generation=old.generation + 1 if old else 1 + is_used,
                follows_config=old.follows_config if old else is_used,
                sha256=digest(secret),
                settings=settings,
                created_at=now,
                changed_at=now,
            )

        return await self._change(name, "created", make), secret

    async def update(self, name: str, changes: Json) -> StoredKey:
        """A field that is None goes back to its default."""
        if changes.get("name", name) not in (name, name_of(name)):
            raise InvalidRequest("A key cannot be renamed. Make a new one.", param="name")
        given = {field: value for field, value in changes.items() if field != "name"}
        spelt = set(map(spelling, given))

        def update(old: StoredKey | None) -> StoredKey:
            key = self._editable(name, old)
            kept = {f: value for f, value in key.settings.items() if spelling(f) not in spelt}
            return replace(key, settings=_checked(kept | given))

        return await self._change(name, "updated", update)

    async def rotate(self, name: str, overlap_seconds: float) -> tuple[StoredKey, str]:
        """No earlier secret outlasts the overlap, so an overlap of zero ends them all."""
        secret = _new_secret()

        def rotate(old: StoredKey | None) -> StoredKey:
            key, now = self._editable(name, old), time.time()
            end = now + overlap_seconds
            earlier = [OldSecret(s.sha256, min(s.expires_at, end)) for s in key.old_secrets]
            working = [s for s in (*earlier, OldSecret(key.sha256, end)) if s.expires_at > now]
            return replace(
                key, sha256=digest(secret), old_secrets=tuple(working[-_MAX_OLD_SECRETS:])
            )

        return await self._change(name, "rotated", rotate), secret

    async def revoke(self, name: str) -> StoredKey:
        def revoke(old: StoredKey | None) -> StoredKey:
            # A key that the config has displaced would come back if it could not be revoked.
            key = old if old and not old.is_revoked else self._editable(name, old)
            return replace(key, is_revoked=True, old_secrets=(), settings={})

        return await self._change(name, "revoked", revoke)

    async def _change(
        self, asked: str, action: Action, edit: Callable[[StoredKey | None], StoredKey]
    ) -> StoredKey:
        """`asked` is a name or an id. An earlier key's id must not reach its successor."""
        name = name_of(asked)
        while True:
            record = await self._store.fetch(name)
            old = self._store.keys.get(name)
            now = max(time.time(), old.changed_at + 1e-5 if old else 0)
            new = replace(edit(old if old and can_mean(asked, old.id) else None), changed_at=now)
            change = self._describe(action, old.settings if old else {}, new)
            entry = RecordChange(
                CHANGES, _place(now), None, json.encode(change), now + KEPT_SECONDS
            )
            if await self._store.replace(record, new, entry):
                break
        log.info("The key `%s` was %s by `%s` (%r).", name, action, change.by, self._who)
        self._engine.bus.publish(KeyChanged(name, action, change.by, time=now))
        return new

    def _describe(self, action: Action, before: Json, key: StoredKey) -> KeyChange:
        after, author = key.settings, self._author
        differing = [field for field in before | after if before.get(field) != after.get(field)]
        return KeyChange(
            by=author.by,
            actor=author.actor,
            address=author.address,
            time=key.changed_at,
            action=action,
            name=key.name,
            id=key.id,
            before={field: before[field] for field in differing if field in before},
            after={field: after[field] for field in differing if field in after},
        )

    @property
    def _who(self) -> str:
        return " at ".join(filter(None, (self._author.actor, self._author.address)))

    def _editable(self, asked: str, key: StoredKey | None) -> StoredKey:
        name = name_of(asked)
        is_known = key or can_mean(asked, self._engine.runtime.keys.id_of(name))
        if is_known and self._is_configured(name):
            where = "AP_API_KEY" if name == ADMIN.name else "the config"
            message = f"The key `{name}` is set in {where}, and can only be changed there."
            raise Conflict(message, code="key_read_only")
        if key is None or key.is_revoked:
            raise no_such_key()
        return key

    def _is_configured(self, name: str) -> bool:
        return name == ADMIN.name or name in self._engine.runtime.setup.config.keys

    async def _has_spent(self, name: str) -> bool:
        balance = await self._engine.key_limits.balance(
            name, KeyConfig(key="-", budget_period="total")
        )
        return bool(balance["spent_usd"])


async def recent_changes(
    records: Records, name: str | None, cursor: str, limit: int
) -> tuple[list[KeyChange], str | None]:
    """The latest first, and the cursor of the next page if there may be one."""
    found: list[KeyChange] = []
    while page := await records.page(CHANGES, cursor):
        for record in page:
            change = json.decode(record.value, type=KeyChange)
            if name is None or can_mean(name, change.id):
                if len(found) == limit:
                    return found, cursor
                found.append(change)
            cursor = record.name
    return found, None


def no_such_key() -> NotFound:
    return NotFound("There is no such key. GET /keys lists them.", code="key_not_found")


def settings_of(key: KeyConfig, *, only_given: bool = False) -> Json:
    return key.model_dump(mode="json", exclude=_SECRET_FIELDS, exclude_unset=only_given)


def _checked(settings: Json) -> Json:
    for field in settings:
        if spelling(field) in _SECRET_FIELDS:
            raise InvalidRequest(
                f"The gateway makes the secret, so leave `{field}` out. A secret of your own "
                "goes under `keys:` in the config.",
                param=field,
            )
    try:
        checked = settings_of(KeyConfig.model_validate(settings | {"key": "-"}), only_given=True)
    except ValidationError as error:
        problem = error.errors()[0]
        param = str(problem["loc"][0]) if problem["loc"] else None
        message = describe("Invalid key", problem)[:500]
        raise InvalidRequest(message + "." * (message[-1] != "?"), param=param) from None
    if len(json.encode(checked)) > _MAX_SETTINGS_BYTES:
        raise InvalidRequest("A key's settings may take 16 KB. Use patterns, such as `gpt-*`.")
    return checked


def _new_secret() -> str:
    """Some clients insist on `sk-`, and a double click selects the whole of what follows it."""
    return f"sk-ap{secrets.token_hex(24)}"


def _place(moment: float) -> str:
    """Records are listed by name, and the latest should come first."""
    return f"{10**16 - int(moment * 1e6):016d}{secrets.token_hex(4)}"
