"""Keeps Valkey within `history.max_size_mb` and its own `maxmemory`, and rids it of what is old."""

import asyncio
import re
import time
from contextlib import suppress

from msgspec import convert

from agentpier.core.errors import StateUnavailable
from agentpier.state import records, shares
from agentpier.state.shared.client import PREFIX, Client
from agentpier.state.shared.layout import RUNS, SHARES, USAGE, VALUES
from agentpier.state.shared.upgrade import Upgrade
from agentpier.state.usage import OTHER

MAX_EVENT_BYTES = 32 << 20
_SWEEP_SECONDS = 5.0
SHARES_AT_ONCE = 250
_START = b"0"
_MEASURE_SECONDS = 0.5
_MEMORY = re.compile(rb"^(used_memory|maxmemory|mem_not_counted_for_evict):(\d+)", re.MULTILINE)

# Each of these deletes before it writes, which is what lets it run on a full server.
_DROP = (
    SHARES
    + VALUES
    + RUNS
    + USAGE
    + f"""
local function drop(share, item)
  local kind, owner = string.match(share, '^(%a+):(.*)')
  if kind == 'run' or kind == 'refusal' then
    drop_run(string.match(item, '^[^:]*'))
    unlist_run(share, item)
  elseif kind == 'names' then
    local day, dimension, field = string.match(item, '^(%d+):([%a_]+):(.*)')
    local key = prefix .. 'usage:' .. day .. ':' .. dimension
    local sums = call('HGET', key, field)
    call('ZREM', prefix .. 'share:' .. share, item)
    call('HDEL', key, field)
    count(share, -name_size(item))
    local other = cjson.encode({{owner, '{OTHER}'}})
    if sums then add_usage(dimension, day, other, cjson.decode(sums)) end
  else
    call('ZREM', prefix .. 'share:' .. share, item)
    call('DEL', prefix .. 'value:' .. item)
    unlist_value(item)
  end
end
"""
)
# A level, unlike an amount, can be asked for by several replicas at once.
_EVICT = (
    _DROP
    + """
local share, level = ARGV[1], tonumber(ARGV[2])
for _ = 1, 500 do
  local bytes = tonumber(call('HGET', prefix .. 'shares', share) or 0)
  if bytes <= level then break end
  local item = call('ZRANGE', prefix .. 'share:' .. share, 0, 0)[1]
  if item then drop(share, item) else count(share, -bytes) end
end
"""
)
# It looks at a page of shares, and gives the next page's cursor, or nothing if this one has more.
_SWEEP = (
    _DROP
    + """
local before, first_day, left = ARGV[1], ARGV[2], 500
local cursor, page = unpack(call('HSCAN', prefix .. 'shares', ARGV[3], 'COUNT', ARGV[4]))
for i = 1, #page, 2 do
  local share = page[i]
  local kind, key = string.match(share, '^%a+'), prefix .. 'share:' .. share
  local function drop_range(command, low, high)
    for _, item in ipairs(call(command, key, low, high, 'LIMIT', 0, left)) do
      if command == 'ZRANGEBYSCORE' and kind ~= 'names' then
        -- Only unlisted, as a replica of format 1 may have given it a longer life.
        unlist_value(item)
      else
        drop(share, item)
      end
      left = left - 1
    end
  end
  if kind == 'run' or kind == 'refusal' then
    drop_range('ZRANGEBYLEX', '-', '(' .. before)
  elseif kind == 'names' then
    for _, rank in pairs(ranks) do drop_range('ZRANGEBYSCORE', rank, rank + first_day - 1) end
  else
    drop_range('ZRANGEBYSCORE', 0, int(micros() / 1000))
  end
  if left == 0 then return end
end
for _, key in ipairs(call('ZRANGEBYSCORE', prefix .. 'usage', '-inf', '(' .. first_day)) do
  call('UNLINK', key)
  call('ZREM', prefix .. 'usage', key)
end
return cursor
"""
)


class SharedSpace:
    """The gateway takes half of `maxmemory` at most: the rest is for buffers and for Valkey."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._upgrade = Upgrade(client)
        self._max_bytes = 0
        self._max_memory = 2**62
        self._crowded_limit = 2**62
        """What the shares may take while something else fills the server."""
        self._sweep_at = self._measure_at = 0.0
        self._cursor = _START
        self._evicting = asyncio.Lock()

    def limit(self, max_bytes: int) -> None:
        self._max_bytes, self._sweep_at = max_bytes, 0

    @property
    def room(self) -> int:
        return min(self._max_bytes, self._max_memory // 2)

    @property
    def event_bytes(self) -> int:
        return min(self.room // 8, MAX_EVENT_BYTES)

    @property
    def event_batch_bytes(self) -> int:
        """The server holds a batch once more for each replica that reads it."""
        return self._max_memory // 32

    @property
    def value_bytes(self) -> int:
        """The largest value. On its way in, the server holds it several times."""
        return min(self._max_bytes // 2, self._max_memory // 8)

    @property
    def share_bytes(self) -> int:
        """What the shares may take in all. The allocator rounds each size up."""
        return min(int((self.room - self.event_bytes) * 0.85), self._crowded_limit)

    async def prune(self, before: float, first_day: int) -> bool:
        """A short stretch of work. Says whether more is due."""
        await self.measure()
        is_more = await self._upgrade.step()
        if is_more or time.monotonic() >= self._sweep_at:
            cursor = await self._sweep(before, first_day, self._cursor)
            is_more, self._cursor = is_more or cursor is None, cursor or self._cursor
            is_done = cursor == _START and not is_more
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS if is_done else 0
        return await self.evict() or is_more

    async def measure(self) -> None:
        if time.monotonic() < self._measure_at:
            return
        with suppress(StateUnavailable):  # Some hosted servers do not allow INFO.
            figures = dict(_MEMORY.findall(await self._client.call("INFO", "memory")))
            self._measure_at = time.monotonic() + _MEASURE_SECONDS
            self._max_memory = int(figures.get(b"maxmemory", 0)) or 2**62
            used = int(figures[b"used_memory"]) - int(figures.get(b"mem_not_counted_for_evict", 0))
            self._crowded_limit = 2**62
            if (excess := used - int(self._max_memory * 0.8)) > 0:
                self._crowded_limit = max(await self._held() - excess, self._max_memory // 8)

    async def evict(self) -> bool:
        """Start on dropping any excess. Says whether there was some."""
        async with self._evicting:
            if await self._held() <= self.share_bytes:
                return False
            cursor = await self._sweep(0, 0, _START)
            while cursor and cursor != _START:
                cursor = await self._sweep(0, 0, cursor)
            if cursor is None:
                return True
            flat = await self._client.run("return call('HGETALL', prefix .. 'shares')")
            sizes = zip(flat[::2], flat[1::2], strict=True)
            held = {_share(name.decode()): int(size) for name, size in sizes}
            cuts = shares.cuts(held, sum(held.values()) - int(self.share_bytes * 0.98))
            for (owner, kind), cut in cuts.items():
                await self._client.run(_EVICT, f"{kind}:{owner}", held[owner, kind] - cut)
            return bool(cuts)

    async def _sweep(self, before: float, first_day: int, cursor: bytes) -> bytes | None:
        terms = (records.position(before), first_day, cursor, SHARES_AT_ONCE)
        following: bytes | None = await self._client.run(_SWEEP, *terms)
        return following

    async def _held(self) -> int:
        return int(await self._client.call("GET", f"{PREFIX}shares-size") or 0)


def _share(name: str) -> shares.Share:
    kind, _, owner = name.partition(":")
    share: shares.Share = convert((owner, kind), shares.Share)
    return share
