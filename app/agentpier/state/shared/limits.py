"""Rates, holds and spend, each changed by one script so that replicas cannot race."""

import asyncio
import math
import secrets
import time
from collections import Counter
from collections.abc import Iterable

from agentpier.formats.codec import encode
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.buckets import allowance
from agentpier.state.interface import Allowance, Demand, Hold, Standing
from agentpier.state.shared.client import Client

HOLD_SECONDS = 20.0
"""How long a hold outlives its replica. A live one renews it four times as often."""
_WRITE_DELAY = 0.1
_REGROUP_SECONDS = 1.0
"""How long, once Valkey is back, the other replicas get to tell it what they hold and spent."""

_TAKE = """
local key, amount, limit = prefix .. 'rate:' .. ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local now, last = micros(), call('HMGET', key, 'used', 'at')
local used = math.max((last[1] or 0) - math.max(now - (last[2] or now), 0) * limit / 6e7, 0)
if ARGV[4] == 'take' and used + amount > limit then return {0, tostring(used)} end
used = math.max(used + amount, 0)
call('HSET', key, 'used', used, 'at', int(now))
call('PEXPIRE', key, int(math.min(used / limit * 6e4, 1e12) + 1000))
return {1, tostring(used)}
"""

# An account's holds are a hash of amounts with their `total`, and a sorted set of their expiries.
_HOLDS = """
local function keep(account, id, amount, seconds)
  if call('HSETNX', prefix .. 'held:' .. account, id, amount) == 1 then
    call('HINCRBY', prefix .. 'held:' .. account, 'total', amount)
  end
  call('ZADD', prefix .. 'expiry:' .. account, int(micros() + seconds * 1e6), id)
end
local function drop(account, id)
  local amount = call('HGET', prefix .. 'held:' .. account, id)
  call('ZREM', prefix .. 'expiry:' .. account, id)
  if amount then
    call('HDEL', prefix .. 'held:' .. account, id)
    call('HINCRBY', prefix .. 'held:' .. account, 'total', '-' .. amount)
  end
end
local function standing(account, period)
  local expired = call('ZRANGEBYSCORE', prefix .. 'expiry:' .. account, 0, int(micros()))
  for _, id in ipairs(expired) do drop(account, id) end
  return tonumber(call('HGET', prefix .. 'spend:' .. account, period) or 0),
    tonumber(call('HGET', prefix .. 'held:' .. account, 'total') or 0)
end
"""
_STANDING = _HOLDS + "return {standing(ARGV[1], ARGV[2])}"
_HOLD = (
    _HOLDS
    + """
local account, period, id, seconds, limit, least, enough, most = unpack(ARGV)
local spent, held = standing(account, period)
local free, amount = limit - spent - held, 0
if free >= tonumber(held > 0 and enough or least) then
  amount = math.min(math.max(math.floor(free / 4), enough), most, free)
  keep(account, id, int(amount), seconds)
end
return {amount, spent, held}
"""
)
_SETTLE = (
    _HOLDS
    + """
local spent, released, renewed = unpack(cjson.decode(ARGV[1]))
local last_batch = prefix .. 'settled:' .. ARGV[2]
if #spent > 0 and call('GET', last_batch) ~= ARGV[3] then
  call('SET', last_batch, ARGV[3], 'EX', 86400)
  for _, s in ipairs(spent) do call('HINCRBY', prefix .. 'spend:' .. s[1], s[2], s[3]) end
end
for _, hold in ipairs(released) do drop(hold[1], hold[2]) end
for _, hold in ipairs(renewed) do keep(hold[1], hold[2], hold[3], ARGV[4]) end
local totals = {}
for i, s in ipairs(spent) do
  totals[i] = {s[1], s[2], call('HGET', prefix .. 'spend:' .. s[1], s[2]) or 0}
end
return totals
"""
)
_REMIND = """
for _, s in ipairs(cjson.decode(ARGV[1])) do
  local key = prefix .. 'spend:' .. s[1]
  if tonumber(call('HGET', key, s[2]) or 0) < tonumber(s[3]) then call('HSET', key, s[2], s[3]) end
end
"""


class SharedRates:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def take(self, name: str, amount: int, per_minute: int) -> Allowance:
        granted, used = await self._client.run(_TAKE, name, amount, per_minute, "take")
        return allowance(bool(granted), float(used), amount, per_minute)

    async def adjust(self, name: str, amount: int, per_minute: int) -> None:
        await self._client.run(_TAKE, name, amount, per_minute, "adjust")


class SharedLedger:
    """While Valkey is away, spend and releases wait in memory and no hold is granted.

    It may come back having forgotten, so each replica then repeats its holds and the sums it saw.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._id = secrets.token_hex(8)
        self._holds: dict[str, Hold] = {}
        self._unsaved: Counter[tuple[str, str]] = Counter()
        self._released: list[tuple[str, str]] = []
        self._batch: bytes | None = None
        self._serial = 0
        self._renewed_at = time.monotonic()
        self._seen: dict[tuple[str, str], int] = {}
        self._must_remind = False
        self._regrouped_at = -math.inf
        self.writer = BatchWriter("Spend", self._write, _WRITE_DELAY, idle=HOLD_SECONDS / 4)
        client.on_return = self._regroup

    async def hold(self, account: str, demand: Demand) -> Hold:
        self._client.line.check()
        if (wait := self._regrouped_at - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if self.writer.problem:
            await self.writer.commit()
        id = secrets.token_hex(8)
        terms = (HOLD_SECONDS, demand.limit, demand.least, demand.enough, demand.most)
        try:
            amount, *before = await self._client.run(
                _HOLD, account, demand.period or "", id, *terms
            )
        except BaseException:  # It may have been granted all the same.
            self._released.append((account, id))
            self.writer.nudge()
            raise
        hold = Hold(id, account, amount, Standing(*before))
        if demand.period:
            self._seen[account, demand.period] = hold.before.spent
        if amount:
            self._holds[id] = hold
        return hold

    def spend(self, account: str, periods: Iterable[str], amount: int) -> None:
        for period in periods:
            self._unsaved[account, period] += amount
        self.writer.nudge()

    async def release(self, hold: Hold) -> None:
        if self._holds.pop(hold.id, None):
            self._released.append((hold.account, hold.id))
            await self.writer.flush()

    async def standing(self, account: str, period: str | None) -> Standing:
        await self.writer.commit()
        return Standing(*await self._client.run(_STANDING, account, period or ""))

    def _regroup(self) -> None:
        self._must_remind, self._renewed_at = True, -math.inf
        self._regrouped_at = time.monotonic() + _REGROUP_SECONDS
        self.writer.nudge()

    async def _write(self) -> None:
        if self._must_remind:
            sums = [(*cell, str(amount)) for cell, amount in self._seen.items()]
            await self._client.run(_REMIND, encode(sums))
            self._must_remind = False
        if self._batch:
            await self._send(self._batch)
        renewed = []
        if time.monotonic() - self._renewed_at > HOLD_SECONDS / 5:
            self._renewed_at = time.monotonic()
            renewed = [(hold.account, id, str(hold.amount)) for id, hold in self._holds.items()]
        spent = [(*cell, str(amount)) for cell, amount in self._unsaved.items()]
        if spent or self._released or renewed:
            batch = encode((spent, self._released, renewed))
            self._unsaved, self._released = Counter(), []
            self._serial += 1
            await self._send(batch)

    async def _send(self, batch: bytes) -> None:
        """A batch whose answer is lost goes again; its serial stops it from counting twice."""
        self._batch = batch
        totals = await self._client.run(_SETTLE, batch, self._id, self._serial, HOLD_SECONDS)
        self._batch = None
        for account, period, total in totals:
            self._seen[account.decode(), period.decode()] = int(total)
