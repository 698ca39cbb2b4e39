"""Finished runs and their daily sums, in Valkey.

A run is the hash `run:<id>`. Its position is in the sorted set `runs` and in its facet's, where
every score is zero so that they sort as text. A facet has further such sets for each user and
served model. A day's sums are a hash for each dimension.
"""

import asyncio
import secrets
from collections.abc import Sequence

from msgspec import json, msgpack

from agentpier.core.run import RunSummary
from agentpier.formats.codec import encode
from agentpier.state import records, usage
from agentpier.state.archive import Batch
from agentpier.state.interface import RunQuery
from agentpier.state.shared.client import PREFIX, Client
from agentpier.state.shared.layout import RUNS, SHARES, USAGE
from agentpier.state.shared.limits import SharedLedger
from agentpier.state.shared.space import SharedSpace
from agentpier.state.usage_report import Stored

_RUN_OVERHEAD = 920  # Keys, index entries and the allocator's rounding.
_USER_OVERHEAD = 500  # At worst, each run has a user of its own, and so two more sets.

_STORE = (
    SHARES
    + RUNS
    + USAGE
    + """
local runs, cells = unpack(cmsgpack.unpack(ARGV[1]))
local last_batch = prefix .. 'stored:' .. ARGV[2]
if call('GET', last_batch) == ARGV[3] then return end
call('SET', last_batch, ARGV[3], 'EX', 86400)
local sizes, facets = {}, {}
local function store(id, position, facet, share, size, replaces, head, detail, fence, own_cells)
  if fence ~= '' and call('HGET', prefix .. 'detached:run:' .. id, 'fence') ~= fence then return end
  for _, cell in ipairs(own_cells) do add_usage(unpack(cell)) end
  if replaces then drop_run(position) end
  call('HSET', prefix .. 'run:' .. id,
    'facet', facet, 'share', share, 'size', size, 'head', head, 'detail', detail)
  call('ZADD', prefix .. 'runs', 0, position)
  call('ZADD', prefix .. 'runs:' .. facet, 0, position)
  index_names(position, facet, head)
  call('ZADD', prefix .. 'share:' .. share, 0, position .. ':' .. size)
  sizes[share], facets[facet] = (sizes[share] or 0) + size, true
end
for _, run in ipairs(runs) do store(unpack(run)) end
for facet in pairs(facets) do call('SADD', prefix .. 'facets', facet) end
for share, bytes in pairs(sizes) do
  count(share, bytes)
  resize_runs(bytes)
end
for _, cell in ipairs(cells) do add_usage(unpack(cell)) end
"""
)

_FACETS = "return '[' .. table.concat(call('SMEMBERS', prefix .. 'facets'), ',') .. ']'"

# Merges the indexes. `leads` holds each one's latest run that is not on the page yet, in order.
_PAGE = """
local indexes, low, high, count = cjson.decode(ARGV[1]), '[' .. ARGV[2], ARGV[3], tonumber(ARGV[4])
local model = ARGV[5]
local function latest(index, below)
  return call('ZREVRANGEBYLEX', prefix .. index, '(' .. below, low, 'LIMIT', 0, 1)[1]
end
local leads, heads = {}, {}
for _, index in ipairs(indexes) do
  local position = latest(index, high)
  if position then leads[#leads + 1] = {position, index} end
end
local function by_position(a, b) return a[1] < b[1] end
table.sort(leads, by_position)
while #leads > 0 and #heads < count do
  local position, index = unpack(table.remove(leads))
  local head = call('HGET', prefix .. 'run:' .. position:sub(#ARGV[2] + 1), 'head')
  if head and (not model or cjson.decode(head).model == model) then heads[#heads + 1] = head end
  local lead = {latest(index, position), index}
  if lead[1] then
    local at = #leads
    while at > 0 and by_position(lead, leads[at]) do at = at - 1 end
    table.insert(leads, at + 1, lead)
  end
end
return '[' .. table.concat(heads, ',') .. ']'
"""

# One script reads all of a day's dimensions, so that they show the same runs.
_USAGE = """
local found = {}
for d = 2, #ARGV do
  local cells, fields = {}, call('HGETALL', prefix .. 'usage:' .. ARGV[1] .. ':' .. ARGV[d])
  for i = 1, #fields, 2 do cells[#cells + 1] = '[' .. fields[i] .. ',' .. fields[i + 1] .. ']' end
  found[d - 1] = '[' .. table.concat(cells, ',') .. ']'
end
return found
"""


class SharedArchive:
    def __init__(
        self, client: Client, ledger: SharedLedger, space: SharedSpace, holder: str
    ) -> None:
        self.holder = holder
        """The channel that this replica alone listens on."""
        self._client = client
        self._ledger = ledger
        self._space = space
        self._id = secrets.token_hex(8)

    @property
    def room(self) -> int:
        return self._space.room

    def limit(self, max_bytes: int) -> None:
        self._space.limit(max_bytes)

    async def store(self, batch: Batch) -> None:
        if batch.records or batch.cells:
            await self._ledger.writer.flush()  # No crash may leave a run stored but not charged.
            await store_batch(self._client, batch, self._id)

    async def living(self, holders: set[str]) -> set[str]:
        counts = await self._client.call("PUBSUB", "NUMSUB", *holders)
        return {name.decode() for name, n in zip(counts[::2], counts[1::2], strict=True) if n}

    async def prune(self, before: float, first_day: int) -> bool:
        return await self._space.prune(before, first_day)

    async def page(self, query: RunQuery, count: int) -> list[RunSummary]:
        indexes = ["runs"]
        names = records.names_in(query).items()
        named = "".join(f":{field}:{len(name.encode())}:{name}" for field, name in names)
        parts = (query.key, query.source, query.outcome, query.model)
        if named or any(part is not None for part in parts):
            facets = await self._client.run(_FACETS)
            indexes = [
                f"runs:{encode(facet).decode()}{named}"
                for facet in json.decode(facets, type=list[records.Facet])
                if _covers(facet, query)
            ]
        model = [] if query.model is None else [query.model]
        heads = await self._client.run(
            _PAGE, encode(indexes), *records.bounds(query), count, *model
        )
        return json.decode(heads, type=list[RunSummary])

    async def get(self, run_id: str) -> tuple[str, str] | None:
        head, detail = await self._client.call("HMGET", f"{PREFIX}run:{run_id}", "head", "detail")
        return (head.decode(), detail.decode()) if head else None

    async def usage_days(self, first: int, last: int) -> list[int]:
        await self._ledger.writer.flush()  # It restores the costs if Valkey has forgotten them.
        hashes = await self._client.call("ZRANGEBYSCORE", f"{PREFIX}usage", first, last)
        return [int(hash.split(b":")[-2]) for hash in hashes]

    async def usage(
        self, days: Sequence[int], dimensions: Sequence[str], key: str | None
    ) -> Stored:
        found = await asyncio.gather(*(self._client.run(_USAGE, day, *dimensions) for day in days))
        return {
            (day, dimension): [cells]
            for day, parts in zip(days, found, strict=True)
            for dimension, cells in zip(dimensions, parts, strict=True)
        }


async def store_batch(client: Client, batch: Batch, writer: str) -> None:
    facets = {facet: encode(facet).decode() for facet in {r.facet for r in batch.records}}
    runs = [_row(record, facets[record.facet], batch) for record in batch.records]
    await client.run(_STORE, msgpack.encode((runs, _cells(batch.cells))), writer, batch.serial)


def _cells(cells: dict[usage.Cell, usage.Sums]) -> list[tuple[object, ...]]:
    return [(*cell[:2], encode(cell[2:]).decode(), sums) for cell, sums in cells.items()]


def _row(record: records.Record, facet: str, batch: Batch) -> tuple[object, ...]:
    owner, kind = record.share
    place = (record.id, record.position, facet, f"{kind}:{owner}")
    # Valkey's MessagePack has no type for bytes.
    texts = (record.head.decode(), record.detail.decode())
    user = record.user
    size = record.size + _RUN_OVERHEAD + (0 if user is None else _USER_OVERHEAD + 2 * len(user))
    own = batch.fenced_cells.get(record.id)
    fenced = (str(record.fence or ""), _cells(own) if own else ())
    return (*place, size, record.replaces, *texts, *fenced)


def _covers(facet: records.Facet, query: RunQuery) -> bool:
    key, source, outcome, model = facet
    return (
        query.key in (None, key)
        and query.source in (None, source)
        and (query.outcome is None or outcome in records.outcomes(query.outcome))
        and (query.model is None or model in (query.model, records.unserved(query.model)))
    )
