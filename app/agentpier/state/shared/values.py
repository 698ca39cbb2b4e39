"""Values that expire, as plain keys."""

import math
from collections.abc import Sequence

from agentpier.state.shared.client import PREFIX, Client

_VALUE = f"{PREFIX}value:"


class SharedValues:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._client.call("MGET", *[_VALUE + key for key in keys]) if keys else []

    async def put(self, key: str, value: bytes, ttl: float, owner: str = "") -> None:
        await self._client.call("SET", _VALUE + key, value, "PX", _millis(ttl))

    put_durably = put

    async def claim(self, key: str, value: bytes, ttl: float, owner: str = "") -> bool:
        return bool(await self._client.call("SET", _VALUE + key, value, "PX", _millis(ttl), "NX"))

    async def delete(self, key: str) -> bool:
        return bool(await self._client.call("DEL", _VALUE + key))


def _millis(ttl: float) -> int:
    return max(math.ceil(min(ttl, 1e12) * 1000), 1)
