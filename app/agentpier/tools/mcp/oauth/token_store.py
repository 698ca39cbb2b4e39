"""The SDK's store, on the gateway's records. Its compare-and-set makes one replica refresh."""

import time

from mcp.client.oauth import AuthContext, AuthStatus, StoredTokens, StoreKey

from agentpier.state.interface import RecordChange, Records
from agentpier.tools.mcp.oauth.accounts import Account, short_digest
from agentpier.tools.mcp.oauth.recent_records import RecentRecords
from agentpier.tools.mcp.oauth.sign_ins import TOKENS
from agentpier.tools.mcp.oauth.vault import Vault


class TokenStore:
    def __init__(self, records: Records, recent: RecentRecords, vault: Vault) -> None:
        self._recent = recent
        self._records = records
        self._vault = vault

    async def get(self, key: StoreKey, /) -> str | None:
        name = _name(key)
        if key.kind == "tokens":  # Each call reads these. The others expire, which nobody is told.
            return self._open(name, await self._recent.get(name))
        return self._open(name, await self._records.get(TOKENS, name))

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        name = _name(key)
        await self._recent.drop([name])  # After losing, the SDK must read what won.
        sealed = await self._records.get(TOKENS, name)
        if self._open(name, sealed) != expected:
            return False
        new = None if value is None else self._vault.seal(name, value.encode())
        expires_at = None if ttl is None else time.time() + ttl
        return await self._records.write([RecordChange(TOKENS, name, sealed, new, expires_at)])

    async def status(self, account: Account) -> AuthStatus:
        context = AuthContext(server_url=account.url, user_id=account.id)
        if stored := await self.get(StoreKey(kind="tokens", context=context)):
            return StoredTokens.model_validate_json(stored).status
        return AuthStatus(state="not_authorized")

    def _open(self, name: str, sealed: bytes | None) -> str | None:
        value = self._vault.open(name, sealed)
        return None if value is None else value.decode()


def _name(key: StoreKey) -> str:
    """An account's values start with its id, so that they can be deleted without the vault."""
    return f"{key.context.user_id if key.context else 'pending'}/{short_digest(str(key))}"
