"""The SDK's store, on the gateway's records. Its compare-and-set makes one replica refresh."""

import time

from mcp.client.oauth import AuthContext, AuthStatus, StoredTokens, StoreKey

from agentpier.state.interface import RecordChange, Records
from agentpier.tools.mcp.oauth.accounts import Account, short_digest
from agentpier.tools.mcp.oauth.sign_ins import TOKENS
from agentpier.tools.mcp.oauth.vault import Vault


class TokenStore:
    def __init__(self, records: Records, vault: Vault) -> None:
        self._records = records
        self._vault = vault

    async def get(self, key: StoreKey, /) -> str | None:
        return (await self._read(_name(key)))[1]

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        name = _name(key)
        sealed, current = await self._read(name)
        if current != expected:
            return False
        new = None if value is None else self._vault.seal(name, value.encode())
        expires_at = None if ttl is None else time.time() + ttl
        return await self._records.write([RecordChange(TOKENS, name, sealed, new, expires_at)])

    async def status(self, account: Account) -> AuthStatus:
        context = AuthContext(server_url=account.url, user_id=account.id)
        if stored := await self.get(StoreKey(kind="tokens", context=context)):
            return StoredTokens.model_validate_json(stored).status
        return AuthStatus(state="not_authorized")

    async def _read(self, name: str) -> tuple[bytes | None, str | None]:
        sealed = await self._records.get(TOKENS, name)
        value = self._vault.open(name, sealed)
        return sealed, None if value is None else value.decode()


def _name(key: StoreKey) -> str:
    """An account's values start with its id, so that they can be deleted without the vault."""
    return f"{key.context.user_id if key.context else 'pending'}/{short_digest(str(key))}"
