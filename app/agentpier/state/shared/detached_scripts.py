"""The Lua behind detached runs in Valkey. Every key begins with `detached:`.

A run is the hash `run:<id>`, and its two logs are the streams `checkpoints:<id>` and `output:<id>`.
While nobody advances it, it is in the sorted set `due`. While a replica does, it is an entry of the
stream `held`, pending for that replica in a consumer group, from which others claim it once it has
been idle. An approval is the hash `approval:<id>`, and open ones are listed in sorted sets.
"""

from agentpier.state.shared.layout import SPEND

_COMMON = """
local space, group = prefix .. 'detached:', 'replicas'
local held, due, loads = space .. 'held', space .. 'due', space .. 'loads'
local channel, replica = ARGV[1], ARGV[2]
local function run_of(id) return space .. 'run:' .. id end
local function now() return micros() / 1e6 end
local function hold(id)
  if call('EXISTS', held) == 0 then call('XGROUP', 'CREATE', held, group, 0, 'MKSTREAM') end
  local entry = call('XADD', held, '*', 'run', id)
  call('XREADGROUP', 'GROUP', group, replica, 'STREAMS', held, '>')
  call('HSET', run_of(id), 'entry', entry, 'holder', replica)
end
local function let_go(id)
  local entry = call('HGET', run_of(id), 'entry')
  if entry then
    call('XACK', held, group, entry)
    call('XDEL', held, entry)
  end
  call('HDEL', run_of(id), 'entry', 'holder')
end
local function own_entry(id, fence)
  local found = call('HMGET', run_of(id), 'entry', 'holder', 'fence')
  return found[2] == replica and found[3] == fence and found[1]
end
local function make_due(id, moment)
  if call('HEXISTS', run_of(id), 'entry') == 1 then return call('HSET', run_of(id), 'woken', 1) end
  call('ZADD', due, moment, id)
  if tonumber(moment) <= now() then call('PUBLISH', channel, '') end
end
local function add_to(hash, field, amount)
  if amount == 0 then return end
  if call('HINCRBY', hash, field, int(amount)) <= 0 then call('HDEL', hash, field) end
end
local function add_load(key, figure, amount)
  add_to(loads, figure, amount)
  add_to(loads, figure .. ':' .. key, amount)
end
local function list(id, is_open)
  local found = call('HMGET', space .. 'approval:' .. id, 'key', 'profile', 'position')
  local key, profile, position = unpack(found)
  if not key then return end
  local moved
  for _, index in ipairs({'', ':key:' .. key, ':profile:' .. profile}) do
    index = space .. 'open' .. index
    moved = is_open and call('ZADD', index, 0, position) or call('ZREM', index, position)
  end
  add_to(space .. 'overlap:' .. key, profile, is_open and moved or -moved)
end
local function withdraw(run_id, id)
  list(id, false)
  call('DEL', space .. 'approval:' .. id)
  call('SREM', space .. 'asked:' .. run_id, id)
end
"""

# After the two common arguments come the change as JSON, and then the texts that it counts.
_STORE = (
    SPEND
    + """
local change = cjson.decode(ARGV[3])
local id, run = change.id, run_of(change.id)
local function store()
  local text, size = 3, 0
  for _, entry in ipairs(change.entries) do
    local log, position = space .. entry[1] .. ':' .. id, entry[2]
    text = text + 1
    if call('XLEN', log) == position then
      call('XADD', log, '0-' .. int(position + 1), 'entry', ARGV[text])
      size = size + #ARGV[text]
    end
  end
  for _, spend in ipairs(size > 0 and change.spent or {}) do
    for _, period in ipairs(spend[2]) do
      call('HINCRBY', prefix .. 'spend:' .. spend[1], period, spend[3])
      note_spend(spend[1], period)
    end
  end
  for _, asked in ipairs(change.asked) do
    text = text + 1
    if call('SADD', space .. 'asked:' .. id, asked[1]) == 1 then
      call('HSET', space .. 'approval:' .. asked[1], 'run', id, 'key', change.key,
        'profile', asked[2], 'position', asked[3], 'expires', asked[4], 'approval', ARGV[text])
      list(asked[1], true)
    end
  end
  for _, approval in ipairs(change.withdrawn) do withdraw(id, approval) end
  call('HSET', run, 'crashes', change.crashes)
  call('HINCRBY', run, 'bytes', size)
  add_load(change.key, 'bytes', size)
end
"""
)

ADD = (
    _COMMON
    + _STORE
    + """
local figures = {'runs', 'bytes', 'runs:' .. change.key, 'bytes:' .. change.key}
local after, fits = call('HMGET', loads, unpack(figures)), true
for i, more in ipairs({1, change.size, 1, change.size}) do
  after[i] = (after[i] or 0) + more
  fits = fits and after[i] <= change.bounds[i]
end
if fits then
  call('HSET', run, 'key', change.key, 'fence', change.fence)
  add_load(change.key, 'runs', 1)
  hold(id)
  store()
end
return after
"""
)

WRITE = (
    _COMMON
    + _STORE
    + """
local entry = own_entry(id, change.fence)
if not entry then return 0 end
-- A server that has lost its last writes would be left with a gap in a log.
for log, position in pairs(change.starts) do
  if call('XLEN', space .. log .. ':' .. id) < position then return 0 end
end
if change.is_last then
  let_go(id)
  for _, approval in ipairs(call('SMEMBERS', space .. 'asked:' .. id)) do withdraw(id, approval) end
  local bytes = call('HGET', run, 'bytes')
  call('DEL', run, space .. 'checkpoints:' .. id, space .. 'output:' .. id)
  add_load(change.key, 'runs', -1)
  add_load(change.key, 'bytes', -bytes)
else
  store()
  call('XCLAIM', held, group, replica, 0, entry, 'JUSTID')
  if change.wake_at then
    let_go(id)
    make_due(id, call('HDEL', run, 'woken') == 1 and now() or change.wake_at)
  end
end
if change.is_news then call('PUBLISH', channel, id) end
return 1
"""
)

TAKE = (
    _COMMON
    + """
local count, idle, taken = tonumber(ARGV[3]), tonumber(ARGV[4]), {}
local function take(id)
  let_go(id)
  call('ZREM', due, id)
  local key, crashes, cancelled = unpack(call('HMGET', run_of(id), 'key', 'crashes', 'cancelled'))
  if not key then return end
  hold(id)
  call('HDEL', run_of(id), 'woken')
  local fence = call('HINCRBY', run_of(id), 'fence', 1)
  taken[#taken + 1] = {id, key, fence, tonumber(crashes), cancelled and 1 or 0}
end
if call('EXISTS', held) == 1 then
  for _, pending in ipairs(call('XPENDING', held, group, 'IDLE', idle, '-', '+', count)) do
    for _, entry in ipairs(call('XCLAIM', held, group, replica, idle, pending[1])) do
      call('XACK', held, group, entry[1])
      call('XDEL', held, entry[1])
      take(entry[2][2])
    end
  end
  for _, consumer in ipairs(call('XINFO', 'CONSUMERS', held, group)) do
    if consumer[4] == 0 and consumer[6] > idle then
      call('XGROUP', 'DELCONSUMER', held, group, consumer[2])
    end
  end
end
for _, id in ipairs(call('ZRANGEBYSCORE', due, '-inf', now(), 'LIMIT', 0, count - #taken)) do
  take(id)
end
return taken
"""
)

RENEW = (
    _COMMON
    + """
local holds = {}
for i, tenure in ipairs(cjson.decode(ARGV[3])) do
  local entry = own_entry(tenure[1], tenure[2])
  if entry then call('XCLAIM', held, group, replica, 0, entry, 'JUSTID') end
  holds[i] = entry and 1 or 0
end
return holds
"""
)

READ = """
local space, id, log, first, count = prefix .. 'detached:', unpack(ARGV)
if call('EXISTS', space .. 'run:' .. id) == 0 then return end
local entries = call('XRANGE', space .. log .. ':' .. id, '0-' .. first, '+', 'COUNT', count)
for i, entry in ipairs(entries) do entries[i] = entry[2][2] end
return entries
"""

CANCEL = (
    _COMMON
    + """
local id, ends_tenure, scope = ARGV[3], ARGV[4] == '1', ARGV[5]
local key = call('HGET', run_of(id), 'key')
if not key or (scope and scope ~= key) then return 0 end
call('HSET', run_of(id), 'cancelled', 1)
for _, approval in ipairs(call('SMEMBERS', space .. 'asked:' .. id)) do
  if call('HEXISTS', space .. 'approval:' .. approval, 'decision') == 0 then
    withdraw(id, approval)
  end
end
if ends_tenure then let_go(id) end
make_due(id, 0)
return 1
"""
)

APPROVALS_OF = (
    _COMMON
    + """
local found = {}
for i, id in ipairs(call('SMEMBERS', space .. 'asked:' .. ARGV[3])) do
  local hash = space .. 'approval:' .. id
  if tonumber(call('HGET', hash, 'expires')) <= now() then
    call('HSETNX', hash, 'decision', 'null')
    list(id, false)
  end
  found[i] = call('HMGET', hash, 'approval', 'decision')
end
return found
"""
)

DECIDE = (
    _COMMON
    + """
local id, hash = ARGV[3], space .. 'approval:' .. ARGV[3]
local run_id, expires, decision = unpack(call('HMGET', hash, 'run', 'expires', 'decision'))
if not run_id or decision or tonumber(expires) <= now() then return 0 end
call('HSET', hash, 'decision', ARGV[4])
list(id, false)
make_due(run_id, now())
return 1
"""
)

# An approval of the asker's own key in one of its profiles is in two indexes, and counts once.
PAGE = """
local space, cursor, count, key = prefix .. 'detached:', ARGV[1], tonumber(ARGV[2]), ARGV[4]
local indexes, total, seen, positions, page = {key and ':key:' .. key or ''}, 0, {}, {}, {}
for _, profile in ipairs(key and cjson.decode(ARGV[3]) or {}) do
  indexes[#indexes + 1] = ':profile:' .. profile
  total = total - (call('HGET', space .. 'overlap:' .. key, profile) or 0)
end
for _, index in ipairs(indexes) do
  index = space .. 'open' .. index
  total = total + call('ZCARD', index)
  for _, position in ipairs(call('ZRANGEBYLEX', index, '(' .. cursor, '+', 'LIMIT', 0, count)) do
    if not seen[position] then seen[position], positions[#positions + 1] = true, position end
  end
end
table.sort(positions)
for i = 1, math.min(#positions, count) do
  page[i] = call('HGET', space .. 'approval:' .. positions[i]:sub(17), 'approval')
end
return {page, total}
"""

EXPORT = """
local space, id, logs, approvals = prefix .. 'detached:', ARGV[1], {}, {}
local run = call('HMGET', space .. 'run:' .. id, 'key', 'fence', 'crashes', 'cancelled')
if not run[1] then return end
for i, log in ipairs({'checkpoints:', 'output:'}) do
  logs[i] = call('XRANGE', space .. log .. id, '-', '+')
  for n, entry in ipairs(logs[i]) do logs[i][n] = entry[2][2] end
end
for i, asked in ipairs(call('SMEMBERS', space .. 'asked:' .. id)) do
  approvals[i] = call('HMGET', space .. 'approval:' .. asked, 'approval', 'decision')
end
return {run, call('ZSCORE', space .. 'due', id), logs, approvals}
"""

# It takes the place of an earlier state of the run, unless a replica is advancing that.
RESTORE = (
    _COMMON
    + _STORE
    + """
local key, fence, bytes, entry = unpack(call('HMGET', run, 'key', 'fence', 'bytes', 'entry'))
if entry or (key and tonumber(fence) >= tonumber(change.fence)) then return 0 end
if key then
  for _, approval in ipairs(call('SMEMBERS', space .. 'asked:' .. id)) do withdraw(id, approval) end
  call('DEL', run, space .. 'checkpoints:' .. id, space .. 'output:' .. id)
  call('ZREM', due, id)
  add_load(key, 'runs', -1)
  add_load(key, 'bytes', -bytes)
end
if change.is_last then return key and 1 or 0 end
call('HSET', run, 'key', change.key, 'fence', change.fence)
if change.is_cancelled then call('HSET', run, 'cancelled', 1) end
add_load(change.key, 'runs', 1)
store()
for approval, decision in pairs(change.decisions) do
  call('HSET', space .. 'approval:' .. approval, 'decision', decision)
  list(approval, false)
end
make_due(id, change.wake_at)
return 1
"""
)
