"""Adds another store's spend and usage to Valkey's, each amount once: see `local/origins.py`.

For spend the notes are sums like any other, so replicas restore them with the rest.
"""

import secrets
from datetime import date, timedelta

from agentpier.formats.codec import encode
from agentpier.state.local.origins import Row
from agentpier.state.shared.client import Client
from agentpier.state.shared.layout import SHARES, SPEND, USAGE
from agentpier.state.usage import DIMENSIONS, OTHER

_OWN = (
    SPEND
    + """
if call('EXISTS', prefix .. 'spend:origin') == 0 then
  call('HSET', prefix .. 'spend:origin', ARGV[1], int(micros() / 1e6))
  note_spend('origin', ARGV[1])
end
if call('EXISTS', prefix .. 'epoch') == 0 then call('SET', prefix .. 'epoch', ARGV[2]) end
local ids = call('HKEYS', prefix .. 'spend:origin')
local function born(id) return tonumber(call('HGET', prefix .. 'spend:origin', id)) end
table.sort(ids, function(a, b) return born(a) > born(b) end)
return {call('GET', prefix .. 'epoch'), unpack(ids)}
"""
)
_ADD_SPEND = (
    SPEND
    + """
for _, cell in ipairs(cjson.decode(ARGV[2])) do
  local account, period, amount = unpack(cell)
  local names = ARGV[1] == '' and {account} or {'carried:' .. ARGV[1] .. ':' .. account, account}
  local more = amount - (call('HGET', prefix .. 'spend:' .. names[1], period) or 0)
  for _, name in ipairs(more > 0 and names or {}) do
    call('HINCRBY', prefix .. 'spend:' .. name, period, int(more))
    note_spend(name, period)
  end
end
"""
)
# `earlier` is a note, or with no origin the cell itself, unless names have given way there.
_ADD_USAGE = (
    SHARES
    + USAGE
    + """
local function weight(sums) return math.abs(sums[1]) + math.abs(sums[3] + sums[4] + sums[5]) end
for _, cell in ipairs(cjson.decode(ARGV[2])) do
  local dimension, day, field, text, other = unpack(cell)
  local notes, name = prefix .. 'carried:' .. ARGV[1], day .. ':' .. dimension .. ':' .. field
  local sums, is_folded = cjson.decode(text), false
  if ARGV[1] == '' then
    notes, name = prefix .. 'usage:' .. day .. ':' .. dimension, field
    is_folded = cjson.decode(call('HGET', notes, other) or '[0]')[1] > 0
  end
  local earlier = cjson.decode(call('HGET', notes, name) or '[]')
  if not is_folded and (#earlier == 0 or weight(sums) > weight(earlier)) then
    if ARGV[1] ~= '' then call('HSET', notes, name, text) end
    for i, sum in ipairs(earlier) do sums[i] = sums[i] - sum end
    add_usage(dimension, day, field, sums)
  end
end
"""
)
_NAME_COSTS = (
    SHARES
    + USAGE
    + f"""
local day, period, dimension = unpack(ARGV)
local key, costs, others = prefix .. 'usage:' .. day .. ':' .. dimension, {{}}, {{}}
local cells = call('HGETALL', key)
for i = 1, #cells, 2 do
  local owner, name = unpack(cjson.decode(cells[i]))
  local sums = cjson.decode(cells[i + 1])
  costs[owner] = (costs[owner] or 0) + sums[5]
  if name == '{OTHER}' then others[owner] = {{cells[i], sums[1], sums[5]}} end
end
for owner, other in pairs(others) do
  local field, runs, cost = unpack(other)
  local spent = call('HGET', prefix .. 'spend:usd:' .. owner, period)
  local excess = spent and math.min(costs[owner] - spent / 1e9, cost) or 0
  if excess > 1e-7 and runs == 0 and cost - excess < 1e-7 then
    call('HDEL', key, field)
  elseif excess > 1e-7 then
    add_usage(dimension, day, field, {{0, 0, 0, 0, -excess, 0, 0}})
  end
end
"""
)


async def own_origins(client: Client) -> list[str]:
    """The origin of what this Valkey has counted of usage, and then those of spend, latest first.

    They differ because replicas restore spend to a server that was emptied, and usage is lost.
    """
    return [
        id.decode() for id in await client.run(_OWN, secrets.token_hex(8), secrets.token_hex(8))
    ]


class SharedSums:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def add_spend(self, origin: str | None, rows: list[Row]) -> None:
        await self._client.run(_ADD_SPEND, origin or "", encode(rows))

    async def add_usage(self, origin: str | None, rows: list[Row]) -> None:
        cells = [
            (*row[:2], *(encode(part).decode() for part in (row[2:4], row[4:], (row[2], OTHER))))
            for row in rows
        ]
        await self._client.run(_ADD_USAGE, origin or "", encode(cells))

    async def name_costs(self, day: int) -> None:
        period = (date(1970, 1, 1) + timedelta(day)).isoformat()
        for dimension in DIMENSIONS:
            await self._client.run(_NAME_COSTS, day, period, dimension)
