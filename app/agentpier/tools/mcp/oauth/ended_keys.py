"""Revokes the sign-ins of keys that have ended.

Only a revoked stored key is gone for good. One that left the config may be back with the next
save of the file, and an expired one may be extended, so their sign-ins are kept for a while.
"""

import asyncio
import time
from collections.abc import Collection, Coroutine
from contextlib import suppress

from agentpier.core.errors import StateUnavailable, ToolsetUnavailable
from agentpier.tools.mcp.oauth.accounts import key_prefix
from agentpier.tools.mcp.oauth.sign_ins import SignIns

GRACE_SECONDS = 24 * 3600
CHECK_SECONDS = 60.0
_RETRY_SECONDS = 5
_ENDED = "sign_ins_ended"
"""When each key was found missing, by the prefix of its accounts' ids."""


class EndedKeys:
    def __init__(self, sign_ins: SignIns) -> None:
        self._sign_ins = sign_ins
        self._records = sign_ins.state.records
        self._chores: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        """Only for a server, since a command or a library may have been given fewer keys."""
        self._spawn(self._keep_looking())

    def note(self, names: Collection[str]) -> None:
        self._spawn(self._look_at([*map(key_prefix, names)]))

    async def aclose(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        chore = asyncio.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    async def _keep_looking(self) -> None:
        await self._look_at([""])  # Keys may have ended while no server ran.
        while True:
            with suppress(StateUnavailable, ToolsetUnavailable):
                await self._sign_ins.follow_secrets()
            with suppress(StateUnavailable):
                for record in await self._records.all(_ENDED):
                    if record.name not in self._working():
                        if time.time() < float(record.value) + GRACE_SECONDS:
                            continue
                        await self._sign_ins.revoke_all(record.name)
                    await self._records.delete(_ENDED, record.name)
            await asyncio.sleep(CHECK_SECONDS)

    async def _look_at(self, prefixes: list[str]) -> None:
        while True:
            with suppress(StateUnavailable):
                found = {owner for each in prefixes for owner in await self._sign_ins.owners(each)}
                for owner in found and found - self._working():
                    if await self._is_revoked(owner):
                        await self._sign_ins.revoke_all(owner)
                    else:
                        await self._records.put(_ENDED, owner, b"%d" % time.time(), expected=None)
                return
            await asyncio.sleep(_RETRY_SECONDS)

    async def _is_revoked(self, owner: str) -> bool:
        with suppress(ToolsetUnavailable):
            async for sign_in in self._sign_ins.each(owner):
                key, is_stored = sign_in.account.key or "", not sign_in.account.fingerprint
                return is_stored and self._sign_ins.surroundings().keys.was_revoked(key)
        return False

    def _working(self) -> set[str]:
        keys = self._sign_ins.surroundings().keys
        own = {key_prefix(id, keys.fingerprint_of(id) or "") for id in keys.working_ids()}
        return own | {key_prefix(None, "")}
