"""Writes into a Valkey store, which replicas may be using."""

import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agentpier.core.errors import AgentpierError
from agentpier.state.archive import Batch
from agentpier.state.backup.contents import RunAtRest, StoredValue
from agentpier.state.detached import Change, Tenure
from agentpier.state.local.origins import Row
from agentpier.state.records import Record
from agentpier.state.shared import detached_scripts
from agentpier.state.shared.archive import store_batch
from agentpier.state.shared.client import PREFIX, Address, Client
from agentpier.state.shared.detached import arguments_of
from agentpier.state.shared.durable import SharedRecords
from agentpier.state.shared.layout import SHARES, VALUES
from agentpier.state.shared.limits import repeat_sums
from agentpier.state.shared.sums import SharedSums, own_origins

_HEADS = """
local heads = {}
for i, id in ipairs(ARGV) do heads[i] = call('HGET', prefix .. 'run:' .. id, 'head') end
return heads
"""
_ADD_VALUES = (
    SHARES
    + VALUES
    + """
local added = 0
for i = 1, #ARGV, 4 do
  local key, expires, share, value = unpack(ARGV, i, i + 3)
  local millis = math.ceil(expires * 1000 - micros() / 1000)
  if millis > 0 and call('SET', prefix .. 'value:' .. key, value, 'PX', int(millis), 'NX') then
    list_value(key, share, #value, millis)
    added = added + 1
  end
end
return added
"""
)


@asynccontextmanager
async def connected(url: str) -> AsyncIterator[Client]:
    client = Client(Address(url))
    try:
        await client.line.tried.wait()
        if problem := client.line.problem:
            raise AgentpierError(problem.partition(" The gateway keeps")[0])
        yield client
    finally:
        await client.line.aclose()


async def scan(client: Client, kind: str) -> AsyncIterator[list[str]]:
    """The names of the keys `<kind>:<name>`. One may come twice."""
    start, cursor = f"{PREFIX}{kind}:", None
    while cursor != b"0":
        cursor, keys = await client.call("SCAN", cursor or 0, "MATCH", f"{start}*", "COUNT", 2000)
        if keys:
            yield [key.decode().removeprefix(start) for key in keys]


class ValkeyTarget(SharedSums):
    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self.records = SharedRecords(client)
        self._name = secrets.token_hex(8)
        self._batches = 0

    async def origins(self) -> list[str]:
        return await own_origins(self._client)

    async def add_seen(self, rows: list[Row]) -> None:
        await repeat_sums(self._client, rows)

    async def heads(self, ids: list[str]) -> dict[str, bytes]:
        heads = await self._client.run(_HEADS, *ids)
        return {id: head for id, head in zip(ids, heads, strict=True) if head}

    async def add_runs(self, runs: list[Record]) -> None:
        self._batches += 1
        await store_batch(self._client, Batch(runs, {}, self._batches), self._name)

    async def add_values(self, values: list[StoredValue]) -> int:
        rows = [(v.key, min(v.expires, 1e12), f"{v.kind}:{v.owner}", v.value) for v in values]
        return int(await self._client.run(_ADD_VALUES, *(part for row in rows for part in row)))

    async def detached_ids(self) -> list[str]:
        return list({id async for ids in scan(self._client, "detached:run") for id in ids})

    async def put_detached(self, run: RunAtRest) -> bool:
        decisions = {id: decision.decode() for id, decision in run.decisions.items()}
        return await self._put(
            run.change, is_cancelled=run.tenure.is_cancelled, decisions=decisions
        )

    async def drop_detached(self, id: str) -> None:
        await self._put(Change(Tenure(id, "", sys.maxsize), 0, is_last=True))

    async def _put(self, change: Change, **more: object) -> bool:
        # Nobody listens on this channel: replicas look for due runs by themselves.
        terms = (f"{PREFIX}restored", self._name, *arguments_of(change, **more))
        return bool(await self._client.run(detached_scripts.RESTORE, *terms))
