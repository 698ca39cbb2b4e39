"""Durable records: for each collection a hash, its names in order, their ends, and a short log."""

from collections.abc import Sequence

from agentpier.state.durable import LOGGED_CHANGES
from agentpier.state.interface import RecordChange, StoredRecord
from agentpier.state.shared.client import PREFIX, Argument, Client

# Valkey's own expiry is for whole keys, and would let a `volatile-*` policy evict them.
_RECORDS = """
local function keys(collection)
  local key = prefix .. 'records:' .. collection
  return key .. ':values', key .. ':names', key .. ':ends', key .. ':log'
end
local function remove(collection, name)
  local values, names, ends = keys(collection)
  call('HDEL', values, name)
  call('ZREM', names, name)
  call('ZREM', ends, name)
  if call('EXISTS', values) == 0 then call('SREM', prefix .. 'records', collection) end
end
local function live_keys(collection)
  local _, _, ends = keys(collection)
  for _, name in ipairs(call('ZRANGEBYSCORE', ends, '-inf', micros() / 1e6)) do
    remove(collection, name)
  end
  return keys(collection)
end
"""
_GET = _RECORDS + "return call('HGET', (live_keys(ARGV[1])), ARGV[2])"
_PAGE = (
    _RECORDS
    + """
local values, names, ends = live_keys(ARGV[1])
local page = call('ZRANGEBYLEX', names, '(' .. ARGV[2], '+', 'LIMIT', 0, ARGV[3])
for i, name in ipairs(page) do
  page[i] = {name, call('HGET', values, name), call('ZSCORE', ends, name)}
end
return page
"""
)
# A value comes with `=` before it, so that an empty one differs from none. Removing the record
# first is what lets the script write on a full server.
_WRITE = (
    _RECORDS
    + f"""
for i = 2, #ARGV, 5 do
  local value = call('HGET', (live_keys(ARGV[i])), ARGV[i + 1])
  if (value and '=' .. value or '') ~= ARGV[i + 2] then return 0 end
end
for i = 2, #ARGV, 5 do
  local collection, name, _, value, expires = unpack(ARGV, i, i + 4)
  local values, names, ends, log = keys(collection)
  remove(collection, name)
  if value ~= '' then
    call('HSET', values, name, value:sub(2))
    call('ZADD', names, 0, name)
    call('SADD', prefix .. 'records', collection)
    if expires ~= '' then call('ZADD', ends, expires, name) end
  end
  call('LPUSH', log, ARGV[1] .. ' ' .. name)
  call('LTRIM', log, 0, {LOGGED_CHANGES - 1})
end
return 1
"""
)
_LOG = (
    _RECORDS
    + """
local _, _, _, log = keys(ARGV[1])
local found = {}
repeat
  local change = call('LINDEX', log, #found)
  if change then table.insert(found, {change:match('^(%S+) (.*)')}) end
until not change or found[#found][1] == ARGV[2]
return found
"""
)


class SharedRecords:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def get(self, collection: str, name: str) -> bytes | None:
        value: bytes | None = await self._client.run(_GET, collection, name)
        return value

    async def page(self, collection: str, after: str, limit: int) -> list[StoredRecord]:
        page = await self._client.run(_PAGE, collection, after, limit)
        return [StoredRecord(name.decode(), value, end and float(end)) for name, value, end in page]

    async def collections(self) -> list[str]:
        return [name.decode() for name in await self._client.call("SMEMBERS", f"{PREFIX}records")]

    async def write(self, changes: Sequence[RecordChange], stamp: str) -> bool:
        terms: list[Argument] = []
        for change in changes:
            values = (b"" if v is None else b"=" + v for v in (change.expected, change.value))
            terms += (change.collection, change.name, *values, change.expires_at or "")
        return bool(await self._client.run(_WRITE, stamp, *terms))

    async def log(self, collection: str, until: str) -> list[tuple[str, str]]:
        changes = await self._client.run(_LOG, collection, until)
        return [(stamp.decode(), name.decode()) for stamp, name in changes]
