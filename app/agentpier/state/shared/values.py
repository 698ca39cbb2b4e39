"""Values that expire, as plain keys, each listed in its owner's share."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress

from agentpier.core.errors import StateUnavailable
from agentpier.state import shares
from agentpier.state.shared.client import PREFIX, Client
from agentpier.state.shared.layout import SHARES, VALUES
from agentpier.state.shared.space import SharedSpace

_VALUE = f"{PREFIX}value:"

_SET = (
    SHARES
    + VALUES
    + """
local key, value, millis, share = unpack(ARGV)
if call('SET', prefix .. 'value:' .. key, value, 'PX', millis, unpack(ARGV, 5)) then
  return list_value(key, share, #value, millis)
end
"""
)
_DELETE = (
    SHARES
    + VALUES
    + """
local deleted = call('DEL', prefix .. 'value:' .. ARGV[1])
unlist_value(ARGV[1])
return deleted
"""
)


class SharedValues:
    def __init__(self, client: Client, space: SharedSpace) -> None:
        self._client = client
        self._space = space
        self._one_large = asyncio.Lock()

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._client.call("MGET", *[_VALUE + key for key in keys]) if keys else []

    async def put(self, key: str, value: bytes, ttl: float, owner: str) -> None:
        await self._set(key, value, ttl, (owner, shares.kind_of(key, value, False)))

    async def put_durably(self, key: str, value: bytes, ttl: float, owner: str) -> None:
        await self._set(key, value, ttl, (owner, shares.kind_of(key, value, True)))

    async def claim(self, key: str, value: bytes, ttl: float, owner: str) -> bool:
        return await self._set(key, value, ttl, (owner, shares.kind_of(key, value, True)), "NX")

    async def delete(self, key: str) -> bool:
        return bool(await self._client.run(_DELETE, key))

    async def _set(
        self, key: str, value: bytes, ttl: float, share: shares.Share, *options: str
    ) -> bool:
        """Large values go one at a time, each making its room, so no burst fills the server."""
        shares.check_fits(value, self._space.value_bytes)
        millis = max(math.ceil(min(ttl, 1e12) * 1000), 1)
        owner, kind = share
        async with self._one_large if len(value) > self._space.room // 512 else nullcontext():
            held = await self._client.run(_SET, key, value, millis, f"{kind}:{owner}", *options)
            if held and held > self._space.share_bytes:
                with suppress(StateUnavailable):
                    await self._space.evict()
        return held is not None
