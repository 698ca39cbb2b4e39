"""Values that expire, as plain keys."""

import math
from collections.abc import Sequence

from agentpier.state.shared.link import PREFIX, Link

_VALUE = f"{PREFIX}value:"


class SharedValues:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._link.call("MGET", *[_VALUE + key for key in keys]) if keys else []

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        await self._link.call("SET", _VALUE + key, value, "PX", _millis(ttl))

    secure = put

    async def claim(self, key: str, value: bytes, ttl: float) -> bool:
        return bool(await self._link.call("SET", _VALUE + key, value, "PX", _millis(ttl), "NX"))

    async def delete(self, key: str) -> bool:
        return bool(await self._link.call("DEL", _VALUE + key))


def _millis(ttl: float) -> int:
    return max(math.ceil(min(ttl, 1e12) * 1000), 1)
