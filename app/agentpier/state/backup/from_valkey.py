"""Copies a Valkey store into a new SQLite file, in short steps while replicas go on writing.

Spend, the latest usage and the end of history are read in one step, so they agree. The rest is
read in the order in which a run writes it, so that no run falls between two kinds.
"""

import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from msgspec import json

from agentpier.core.errors import AgentpierError
from agentpier.state import shares
from agentpier.state.backup.contents import BATCH_BYTES, BATCH_ROWS, RunAtRest, StoredValue
from agentpier.state.backup.into_sqlite import SqliteTarget
from agentpier.state.backup.into_valkey import ValkeyTarget, scan
from agentpier.state.backup.merge import has_ended
from agentpier.state.detached import Tenure
from agentpier.state.local.database import insert
from agentpier.state.local.origins import OWN_SPEND, Row
from agentpier.state.records import Facet, restored
from agentpier.state.shared import detached_scripts
from agentpier.state.shared.client import PREFIX, Client
from agentpier.state.shared.upgrade import Upgrade
from agentpier.state.usage import DAY

_LATEST_RUNS = 20_000
"""A run that is stored after the sums were read has usually started within so many."""
_POSITION_DIGITS = 16

_MOMENT = f"""
local spend, usage = {{}}, {{}}
for i, change in ipairs(call('ZRANGEBYSCORE', prefix .. 'spend-changes', '(' .. ARGV[1], '+inf')) do
  local period, account = string.match(change, '(%S*) (.*)')
  spend[i] = {{account, period, call('HGET', prefix .. 'spend:' .. account, period) or 0}}
end
for i, key in ipairs(call('ZRANGEBYSCORE', prefix .. 'usage', ARGV[2], '+inf')) do
  usage[i] = {{key, call('HGETALL', key)}}
end
return {{spend, usage, table.concat(call('ZRANGE', prefix .. 'runs', -{_LATEST_RUNS}, -1), ' ')}}
"""
_SOME = f"""
local found, bytes = {{}}, 0
for i, name in ipairs(ARGV) do
  found[i] = read(name)
  bytes = bytes + #(found[i][1] or '')
  if bytes > {BATCH_BYTES} then break end
end
return found
"""
_RUNS = f"""local function read(position)
  local key = prefix .. 'run:' .. position:sub({_POSITION_DIGITS + 1})
  return call('HMGET', key, 'detail', 'head', 'facet')
end {_SOME}"""
_VALUES = f"""local function read(name)
  local key = prefix .. 'value:' .. name
  return {{call('GET', key), call('PTTL', key), call('HGET', prefix .. 'value-shares', name)}}
end {_SOME}"""
_NAME_OWN_SPEND = f"""INSERT INTO carried_spend
    SELECT account, period, ?, amount FROM ({OWN_SPEND}) WHERE amount > 0
    ON CONFLICT DO UPDATE SET amount = amount + excluded.amount"""


class ValkeyCopy:
    def __init__(self, client: Client, file: SqliteTarget) -> None:
        self._client = client
        self._store = ValkeyTarget(client)
        self._file = file

    async def make(self) -> None:
        upgrade = Upgrade(self._client)
        while await upgrade.step():
            pass
        origins = await self._store.origins()
        detached = await self._copy_detached()
        await self._copy_runs(await self._copy_sums(*origins[:2]))
        await self._drop_ended(detached)
        await self._copy_values()
        await self._copy_records()
        if (await self._store.origins())[0] != origins[0]:
            raise AgentpierError("Valkey was emptied during the backup, so none was made.")

    async def _copy_detached(self) -> list[str]:
        ids = await self._store.detached_ids()
        for id in ids:
            if found := await self._client.run(detached_scripts.EXPORT, id):
                (key, fence, crashes, cancelled), due, logs, approvals = found
                tenure = Tenure(id, key.decode(), int(fence), int(crashes or 0), bool(cancelled))
                await self._file.put_detached(RunAtRest(tenure, float(due or 0), logs, approvals))
        return ids

    async def _drop_ended(self, ids: list[str]) -> None:
        """A run that has ended meanwhile has left its answer among the values."""
        gone = list({*ids} - {*await self._store.detached_ids()})
        for id, head in (await self._file.heads(gone)).items():
            if has_ended(head):
                await self._file.drop_detached(id)

    async def _copy_sums(self, usage_origin: str, spend_origin: str) -> list[str]:
        """Returns the positions of the latest runs that the sums count."""
        call, today = self._client.call, int(time.time() // DAY)
        change = await call("GET", f"{PREFIX}spend-change") or 0
        async for origins in scan(self._client, "carried"):
            for origin in origins:
                async for cells in self._fields(f"{PREFIX}carried:{origin}"):
                    await self._replace("carried_usage", [_note(origin, *cell) for cell in cells])
        for key in await call("ZRANGEBYSCORE", f"{PREFIX}usage", "-inf", f"({today}"):
            async for cells in self._fields(key):
                await self._replace("usage", _usage_rows(key, cells))
        async for accounts in scan(self._client, "spend"):
            for account in accounts:
                async for cells in self._fields(f"{PREFIX}spend:{account}"):
                    await self._replace_spend([(account, period, int(n)) for period, n in cells])
        spend, usage, latest = await self._client.run(_MOMENT, change, today)
        await self._replace_spend([(a.decode(), period.decode(), int(n)) for a, period, n in spend])
        for key, flat in usage:
            await self._replace("usage", _usage_rows(key, _pairs(flat)))
        write = self._file.database.write
        await write(lambda db: db.execute("UPDATE file SET id = ?", (usage_origin,)).rowcount)
        await write(lambda db: db.execute(_NAME_OWN_SPEND, (spend_origin,)).rowcount)
        return list(latest.decode().split())

    async def _replace_spend(self, rows: list[Row]) -> None:
        notes = [
            (*row[0].split(":", 2)[1:], *row[1:]) for row in rows if row[0].startswith("carried:")
        ]
        notes = [(account, period, origin, n) for origin, account, period, n in notes]
        sums = [row for row in rows if not row[0].startswith("carried:")]
        for table, some in (("carried_spend", notes), ("spend", sums)):
            await self._replace(table, [row for row in some if row[0] not in ("origin", "runs")])

    async def _copy_runs(self, latest: list[str]) -> None:
        await self._copy_some_runs(latest)
        low, high = "-", f"({latest[0]}" if latest else "-"
        runs = f"{PREFIX}runs"
        while page := await self._client.call("ZRANGEBYLEX", runs, low, high, "LIMIT", 0, 5000):
            await self._copy_some_runs([position.decode() for position in page])
            low = f"({page[-1].decode()}"

    async def _copy_some_runs(self, positions: list[str]) -> None:
        async for found in self._read(_RUNS, positions):
            await self._file.add_runs(
                [
                    restored(position, json.decode(facet, type=Facet), head, detail)
                    for position, (detail, head, facet) in found
                ]
            )

    async def _copy_values(self) -> None:
        async for names in scan(self._client, "value"):
            async for found in self._read(_VALUES, names):
                await self._file.add_values([_value(name, *parts) for name, parts in found])

    async def _copy_records(self) -> None:
        records = self._store.records
        for collection in await records.collections():
            after = ""
            while page := await records.page(collection, after, BATCH_ROWS):
                rows = [(collection, each.name, each.value, each.expires_at) for each in page]
                await self._replace("records", rows)
                after = page[-1].name

    async def _read(self, script: str, names: list[str]) -> AsyncIterator[list[tuple[str, Any]]]:
        """A script stops once it has read enough bytes. What has vanished is left out."""
        start = 0
        while some := names[start : start + BATCH_ROWS]:
            found = await self._client.run(script, *some)
            start += len(found)
            yield [pair for pair in zip(some, found, strict=False) if pair[1][0] is not None]

    async def _fields(self, key: str | bytes) -> AsyncIterator[Iterator[tuple[str, bytes]]]:
        cursor = None
        while cursor != b"0":
            cursor, flat = await self._client.call("HSCAN", key, cursor or 0, "COUNT", 2000)
            yield _pairs(flat)

    async def _replace(self, table: str, rows: list[Row]) -> None:
        if rows:
            sql = f"REPLACE INTO {table} VALUES {{rows}}"
            await self._file.database.write(lambda db: insert(db, sql, rows))


def _pairs(flat: list[bytes]) -> Iterator[tuple[str, bytes]]:
    return zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True)


def _usage_rows(key: bytes, cells: Iterator[tuple[str, bytes]]) -> list[Row]:
    day, dimension = key.decode().split(":")[-2:]
    return [(dimension, int(day), *json.decode(field), *json.decode(sums)) for field, sums in cells]


def _note(origin: str, name: str, sums: bytes) -> Row:
    day, dimension, field = name.split(":", 2)
    return dimension, int(day), *json.decode(field), origin, *json.decode(sums)


def _value(key: str, value: bytes, millis: int, listed: bytes | None) -> StoredValue:
    """A replica of format 1 may have written it a moment ago, and lists nothing."""
    share = listed.decode().partition(" ")[2] if listed else f"{shares.kind_of(key, value, True)}:"
    kind, _, owner = share.partition(":")
    return StoredValue(key, time.time() + millis / 1000, owner, kind, value)
