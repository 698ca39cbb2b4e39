"""Lua that adds and removes what keys hold, and keeps count of each share's bytes.

A share is named `<kind>:<owner>`. Its bytes are in the hash `shares`, and its items in a sorted
set `share:<name>`, in the order in which they are evicted.
"""

from agentpier.state.usage import ESTIMATED, JOINT, OTHER

SHARES = """
local function count(share, bytes)
  if call('HINCRBY', prefix .. 'shares', share, int(bytes)) <= 0 then
    call('HDEL', prefix .. 'shares', share)
  end
  return call('INCRBY', prefix .. 'shares-size', int(bytes))
end
"""

# `value-shares` has the size and share of each value, since one that expires leaves no trace.
VALUES = """
local function unlist_value(key)
  local size, share = string.match(call('HGET', prefix .. 'value-shares', key) or '', '^(%d+) (.*)')
  if size then
    call('HDEL', prefix .. 'value-shares', key)
    call('ZREM', prefix .. 'share:' .. share, key)
    count(share, -size)
  end
end
local function list_value(key, share, length, millis)
  unlist_value(key)
  local size = length + 3 * #key + 300
  call('HSET', prefix .. 'value-shares', key, int(size) .. ' ' .. share)
  call('ZADD', prefix .. 'share:' .. share, int(micros() / 1000 + millis), key)
  return count(share, size)
end
"""

# Replicas of format 1 prune by `runs-size`, and know nothing of shares. So an item carries its
# size, and `runs-size-listed` differs from `runs-size` by what they have added and removed.
RUNS = """
local function resize_runs(bytes)
  call('INCRBY', prefix .. 'runs-size', int(bytes))
  call('INCRBY', prefix .. 'runs-size-listed', int(bytes))
end
local function unlist_run(share, item)
  if call('ZREM', prefix .. 'share:' .. share, item) == 1 then
    count(share, -string.match(item, '%d+$'))
  end
end
local function name_indexes(facet, head)
  local run, index, found = cjson.decode(head), prefix .. 'runs:' .. facet, {}
  local user = run.user and ':user:' .. #run.user .. ':' .. run.user
  local served = run.served_model
  served = served and ':served_model:' .. #served .. ':' .. served
  if user then found[#found + 1] = index .. user end
  if served then found[#found + 1] = index .. served end
  if user and served then found[#found + 1] = index .. user .. served end
  return found
end
local function index_names(position, facet, head)
  for _, index in ipairs(name_indexes(facet, head)) do call('ZADD', index, 0, position) end
end
local function drop_run(position)
  local key = prefix .. 'run:' .. position:sub(17)
  local facet, size, share, head = unpack(call('HMGET', key, 'facet', 'size', 'share', 'head'))
  call('ZREM', prefix .. 'runs', position)
  if not facet then return end
  call('DEL', key)
  call('ZREM', prefix .. 'runs:' .. facet, position)
  for _, index in ipairs(name_indexes(facet, head)) do call('ZREM', index, position) end
  if call('EXISTS', prefix .. 'runs:' .. facet) == 0 then
    call('SREM', prefix .. 'facets', facet)
  end
  resize_runs(-size)
  if share then unlist_run(share, position .. ':' .. size) end
end
"""

# A cell's field is the JSON of its key and its name. The lowest rank gives way first.
USAGE = f"""
local ranks = {{{JOINT} = -1e7, user = 0, served_model = 1e7, model = 2e7, {ESTIMATED} = 3e7}}
local function name_size(item) return 2 * #item + 200 end
local function list_name(dimension, day, field)
  local owner, name = unpack(cjson.decode(field))
  local item, share = day .. ':' .. dimension .. ':' .. field, 'names:' .. owner
  if name == '' or name == '{OTHER}' then return end
  if call('ZADD', prefix .. 'share:' .. share, ranks[dimension] + day, item) == 1 then
    count(share, name_size(item))
  end
end
local function add_usage(dimension, day, field, sums)
  local key = prefix .. 'usage:' .. day .. ':' .. dimension
  local before, after = call('HGET', key, field), {{}}
  local earlier = before and cjson.decode(before) or {{}}
  for i, sum in ipairs(sums) do after[i] = string.format('%.17g', sum + (earlier[i] or 0)) end
  call('HSET', key, field, '[' .. table.concat(after, ',') .. ']')
  if not before then
    call('ZADD', prefix .. 'usage', day, key)
    list_name(dimension, day, field)
  end
end
"""

# `spend-changes` numbers the latest change of each sum, so that replicas can follow them all.
SPEND = """
local function note_spend(account, period)
  local number = call('INCR', prefix .. 'spend-change')
  call('ZADD', prefix .. 'spend-changes', number, period .. ' ' .. account)
end
"""
