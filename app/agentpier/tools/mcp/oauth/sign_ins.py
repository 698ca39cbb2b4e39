"""Who is signed in to which server. The SDK is slow to import, so it is loaded at first use."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import msgspec
from msgspec import Struct

from agentpier.config.mcp_server import McpServerConfig, OAuthConfig
from agentpier.config.setup import Setup
from agentpier.core.errors import Conflict, InvalidRequest, ToolsetUnavailable
from agentpier.core.threads import imported
from agentpier.state.interface import State, StoredRecord
from agentpier.telemetry.hushing import hushed
from agentpier.tools.mcp.oauth.accounts import Account, key_prefix
from agentpier.tools.mcp.oauth.recent_records import RecentRecords

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth

    from agentpier.tools.mcp.oauth.data_keys import DataKeys
    from agentpier.tools.mcp.oauth.token_store import TokenStore
    from agentpier.tools.mcp.oauth.vault import Vault

log = logging.getLogger(__name__)

SIGN_INS, TOKENS, DATA_KEYS = "sign_ins", "oauth", "sign_in_keys"
MAX_PER_KEY = 10_000


class SignIn(Struct, frozen=True):
    account: Account
    signed_in_at: float
    """It also tells one sign-in of an account from the next."""
    began_at: float
    """When the sign-in that this one adds scopes to was made, or else `signed_in_at`."""


class KnownKeys(Protocol):
    def fingerprint_of(self, id: str) -> str | None: ...

    def was_revoked(self, id: str) -> bool: ...

    def working_ids(self) -> Collection[str]: ...


@dataclass(frozen=True)
class Surroundings:
    """What sign-ins need to know of the gateway as it is now."""

    setup: Setup
    public_url: str
    servers: Mapping[str, McpServerConfig]
    keys: KnownKeys


class SignIns:
    def __init__(
        self, state: State, surroundings: Callable[[], Surroundings], *, is_server: bool
    ) -> None:
        self.state = state
        self.surroundings = surroundings
        self._is_server = is_server
        self._recent = RecentRecords(state.records, SIGN_INS)
        self._recent_tokens = RecentRecords(state.records, TOKENS)
        self._data_keys: DataKeys | None = None
        self._secrets: object = None
        """Those that the data keys were last loaded with."""
        self._has_new_keys = False
        self._opening = asyncio.Lock()

    def account(self, server: str, config: McpServerConfig, key: str, user: str | None) -> Account:
        """The account that a request of this key and user acts under."""
        url = config.for_key(key).url if config.differs_by_key else config.url
        assert url and config.oauth
        is_personal = config.oauth.needs_person
        if config.scope == "shared" or not (is_personal or config.differs_by_key):
            return Account(server, url)
        user = user or None if is_personal and config.scope != "key" else None
        return Account(server, url, key, self.surroundings().keys.fingerprint_of(key) or "", user)

    def settings_of(self, account: Account) -> OAuthConfig | None:
        """None once the account's key is revoked, or its server is gone or has a new address."""
        now = self.surroundings()
        if account.key is not None and now.keys.fingerprint_of(account.key) != account.fingerprint:
            return None
        config = now.servers.get(account.server)
        own = config and config.for_key(account.key or "")
        return own.oauth if own and own.url == account.url else None

    async def vault(self) -> "Vault":
        setup = self.surroundings().setup
        secrets = (setup.settings.encryption_key, setup.settings.api_key)
        async with self._opening:
            if self._data_keys is None:
                await imported("agentpier.tools.mcp.oauth.client")
                make: type[DataKeys] = await imported(
                    "agentpier.tools.mcp.oauth.data_keys:DataKeys"
                )
                await self.state.records.watch(DATA_KEYS, self._note_new_keys)
                self._data_keys = make(self.state.records)
            is_changed, has_new_keys = secrets != self._secrets, self._has_new_keys
            if is_changed or has_new_keys:
                self._has_new_keys = False
                # Never in answer to another replica's write, or the two would take turns for ever.
                replaces_copies = is_changed and self._is_server
                try:
                    await self._data_keys.load(setup, replaces_copies=replaces_copies)
                except BaseException:
                    self._has_new_keys |= has_new_keys
                    raise
                self._secrets = secrets
            return self._data_keys.vault

    async def follow_secrets(self) -> None:
        """Put what is stored under a new secret now, even if nobody uses a sign-in for days."""
        if self._data_keys or await self.state.records.page(DATA_KEYS, limit=1):
            await self.vault()

    async def tokens(self) -> "TokenStore":
        vault = await self.vault()
        from agentpier.tools.mcp.oauth.token_store import TokenStore

        return TokenStore(self.state.records, self._recent_tokens, vault)

    async def auth(self, account: Account, settings: OAuthConfig) -> "UserAuth":
        tokens, public_url = await self.tokens(), self.surroundings().public_url
        from agentpier.tools.mcp.oauth.client import auth_for

        return await auth_for(account, settings, self.state.records, tokens, public_url)

    async def find(self, account: Account) -> SignIn | None:
        """The account's sign-in, which may be for an address that the server had before."""
        name = account.id
        return await self._read(name, await self._recent.get(name))

    async def current(self, account: Account) -> SignIn | None:
        found = await self.find(account)
        return found if found and found.account == account else None

    async def signed_in_at(self, account: Account) -> float | None:
        found = await self.current(account)
        return found.signed_in_at if found else None

    async def each(self, prefix: str = "", after: str = "") -> AsyncIterator[SignIn]:
        async for record in self._records(SIGN_INS, prefix, after):
            if sign_in := await self._read(record.name, record.value):
                yield sign_in

    async def check_room(self, account: Account) -> None:
        if account.user is None or await self.find(account):
            return
        prefix = key_prefix(account.key, account.fingerprint)
        if sum([1 async for _ in self._records(SIGN_INS, prefix)]) >= MAX_PER_KEY:
            raise Conflict(
                f"The key `{account.key}` has {MAX_PER_KEY} sign-ins, which is the most. "
                "Revoke some that are not used any more."
            )

    async def add(self, account: Account, *, adds_scopes: bool) -> None:
        """Note that the SDK has stored new tokens for this account."""
        records, name = self.state.records, account.id
        if (earlier := await self.find(account)) and earlier.account != account:
            await self._revoke_tokens(earlier.account)
        now = time.time()
        began_at = earlier.began_at if adds_scopes and earlier else now
        value = (await self.vault()).seal(name, msgspec.json.encode(SignIn(account, now, began_at)))
        while not await records.put(
            SIGN_INS, name, value, expected=await records.get(SIGN_INS, name)
        ):
            pass
        log.info("MCP server %s has a new sign-in, for %s", account.server, account.who)

    async def revoke(self, account: Account) -> bool:
        """Delete the tokens. Returns whether the provider has revoked them as well."""
        was_revoked = await self._revoke_tokens(account)
        await self._delete(account.id)
        return was_revoked

    async def revoke_all(self, prefix: str) -> None:
        with suppress(ToolsetUnavailable):  # What cannot be read is deleted unread.
            async for sign_in in self.each(prefix):
                await self.revoke(sign_in.account)
        await self._delete(prefix)

    async def owners(self, prefix: str) -> set[str]:
        """The `key_prefix` of each key that has sign-ins under `prefix`."""
        records = self._records(SIGN_INS, prefix)
        return {record.name[: record.name.rindex("/") + 1] async for record in records}

    async def _note_new_keys(self, names: object) -> None:
        self._has_new_keys = True

    async def _revoke_tokens(self, account: Account) -> bool:
        config = self.surroundings().servers.get(account.server)
        await self.vault()
        from mcp.client.oauth import OAuthError

        try:
            auth = await self.auth(account, (config and config.oauth) or OAuthConfig())
            with hushed():
                return await auth.delete_tokens()
        except OAuthError:
            return False

    async def _delete(self, prefix: str) -> None:
        for collection in (TOKENS, SIGN_INS):
            async for record in self._records(collection, prefix):
                await self.state.records.delete(collection, record.name)

    async def _read(self, name: str, sealed: bytes | None) -> SignIn | None:
        value = sealed and (await self.vault()).open(name, sealed)
        return msgspec.json.decode(value, type=SignIn) if value else None

    async def _records(
        self, collection: str, prefix: str = "", after: str = ""
    ) -> AsyncIterator[StoredRecord]:
        # A name that equals the prefix must be found too, so paging starts just before it.
        after = max(after, prefix[:-1])
        while page := await self.state.records.page(collection, after, 100):
            for record in page:
                if record.name.startswith(prefix):
                    yield record
                elif record.name > prefix:
                    return
            after = page[-1].name


def check_user(server: str, config: McpServerConfig, user: str | None) -> None:
    """Requests that name nobody may come from different people, so they cannot share a sign-in."""
    if config.scope == "user" and not user and config.oauth and config.oauth.needs_person:
        raise InvalidRequest(
            f"Each user signs in to the MCP server `{server}` as themselves, so say who this is, "
            "in `user`.",
            code="user_required",
            param="user",
        )
