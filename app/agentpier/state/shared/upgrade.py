"""Takes in what format 1 stored, at an upgrade and for as long as such replicas still write.

Format 2 keeps every key of format 1 as it was, and adds the shares and the list of changes to
spend. So both can run side by side, and all that there is to do is to list what is not listed.
"""

import time

from agentpier.state.shared.client import Client
from agentpier.state.shared.layout import RUNS, SHARES, SPEND, USAGE, VALUES

PAUSE_SECONDS = 30.0

_UNLISTED = """
local sizes = call('MGET', prefix .. 'runs-size', prefix .. 'runs-size-listed', prefix .. 'listed')
local unlisted = int((sizes[1] or 0) - (sizes[2] or 0))
return unlisted ~= sizes[3] and unlisted
"""

_LIST = (
    SHARES
    + VALUES
    + RUNS
    + USAGE
    + SPEND
    + """
local function value_share(key)
  local owner = string.match(key, '^response:%d+:(.*):')
  if owner then return 'response:' .. owner end
  owner = string.match(key, '^continuation:[^:]*:(.*)')
  if owner then return 'durable:' .. owner end
  return key:match('^ticket:') and 'response:' or 'mark:'
end
local list = {}
function list.value(key, name)
  if call('HEXISTS', prefix .. 'value-shares', name) == 0 then
    list_value(name, value_share(name), call('STRLEN', key), call('PTTL', key))
  end
end
function list.run(key, id)
  local head, facet, size, share = unpack(call('HMGET', key, 'head', 'facet', 'size', 'share'))
  if share or not head then return end
  share = 'run:' .. cjson.decode(facet)[1]
  local position = string.format('%016.0f', math.floor(cjson.decode(head).started * 1e6)) .. id
  call('HSET', key, 'share', share)
  call('ZADD', prefix .. 'share:' .. share, 0, position .. ':' .. size)
  count(share, size)
end
function list.usage(key, name)
  local day, dimension = string.match(name, '(%d+):(.*)')
  for _, field in ipairs(call('HKEYS', key)) do list_name(dimension, day, field) end
end
function list.spend(key, account)
  for _, period in ipairs(call('HKEYS', key)) do note_spend(account, period) end
end
-- A full server lets a script write only once it has deleted something.
call('DEL', prefix .. 'listed')
local cursor, keys = unpack(call('SCAN', ARGV[1], 'MATCH', prefix .. '*', 'COUNT', 500))
for _, key in ipairs(keys) do
  local kind, name = string.match(key:sub(#prefix + 1), '^(%a+):(.*)')
  if list[kind] then list[kind](key, name) end
end
if cursor == '0' then call('SET', prefix .. 'listed', ARGV[2]) end
return cursor
"""
)

# `runs-named` says how far the runs from before the indexes of names have been added to them.
_INDEX_NAMES = (
    SHARES
    + RUNS
    + """
local below = call('GET', prefix .. 'runs-named') or ':'
if below == '' then return 0 end
call('DEL', prefix .. 'runs-named')
local positions = call('ZREVRANGEBYLEX', prefix .. 'runs', '(' .. below, '-', 'LIMIT', 0, 500)
for _, position in ipairs(positions) do
  local facet, head = unpack(call('HMGET', prefix .. 'run:' .. position:sub(17), 'facet', 'head'))
  if facet then index_names(position, facet, head) end
end
call('SET', prefix .. 'runs-named', positions[500] or '')
return positions[500] and 1 or 0
"""
)


class Upgrade:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._unlisted: bytes | None = None
        self._cursor = b"0"
        self._due_at = 0.0
        self._has_unnamed = True

    async def step(self) -> bool:
        """Says whether more is due."""
        if self._unlisted is None and time.monotonic() >= self._due_at:
            self._unlisted = await self._client.run(_UNLISTED)
            self._due_at = time.monotonic() + PAUSE_SECONDS
        if self._unlisted is not None:
            self._cursor = await self._client.run(_LIST, self._cursor, self._unlisted)
            if self._cursor == b"0":
                self._unlisted = None
        self._has_unnamed = self._has_unnamed and bool(await self._client.run(_INDEX_NAMES))
        return self._unlisted is not None or self._has_unnamed
