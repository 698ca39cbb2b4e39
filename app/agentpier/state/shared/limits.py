"""Rates, holds and spend, each changed by one script so that replicas cannot race."""

import asyncio
import math
import re
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from typing import Any

from msgspec import json

from agentpier.core.errors import StateUnavailable
from agentpier.core.messages import Json
from agentpier.formats.codec import encode
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.buckets import allowance
from agentpier.state.interface import Allowance, Demand, Hold, Standing
from agentpier.state.peers import Peers
from agentpier.state.shared.carry_over import CarryOver, Cell, in_parts
from agentpier.state.shared.client import Argument, Client
from agentpier.state.shared.layout import SHARES, SPEND, USAGE
from agentpier.state.shared.sums import own_origins
from agentpier.state.usage import OTHER

HOLD_SECONDS = 20.0
"""How long a hold outlives its replica. A live one renews it four times as often."""
_WRITE_DELAY = 0.1
_CHANGES = 500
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
local account, period, id, seconds, limit, least, most = unpack(ARGV)
local spent, held = standing(account, period)
local free, amount = limit - spent - held, 0
if free >= tonumber(least) then
  amount = math.min(math.max(math.floor(free / 4), least), most)
  keep(account, id, int(amount), seconds)
end
return {amount, spent, held}
"""
)
_SETTLE = (
    _HOLDS
    + SPEND
    + """
local spent, released, renewed = unpack(cjson.decode(ARGV[1]))
local last_batch = prefix .. 'settled:' .. ARGV[2]
if #spent > 0 and call('GET', last_batch) ~= ARGV[3] then
  call('SET', last_batch, ARGV[3], 'EX', 86400)
  for _, s in ipairs(spent) do
    call('HINCRBY', prefix .. 'spend:' .. s[1], s[2], s[3])
    note_spend(s[1], s[2])
  end
end
for _, hold in ipairs(released) do drop(hold[1], hold[2]) end
for _, hold in ipairs(renewed) do keep(hold[1], hold[2], hold[3], ARGV[4]) end
local totals, changes = {}, call('ZRANGEBYSCORE', prefix .. 'spend-changes',
  '(' .. (ARGV[5] == epoch and ARGV[6] or 0), '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[7])
for i = 1, #changes, 2 do
  local period, account = string.match(changes[i], '(%S*) (.*)')
  local total = call('HGET', prefix .. 'spend:' .. account, period) or '0'
  totals[#totals + 1] = cjson.encode({account, period, total, changes[i + 1]})
end
-- As one text, because the client's parser takes long over each value.
return '[' .. table.concat(totals, ',') .. ']'
"""
)
# What a key spent on a day that Valkey forgot goes back into the usage sums too, under no name.
_REMIND = (
    _HOLDS
    + SPEND
    + SHARES
    + USAGE
    + """
call('SET', prefix .. 'epoch', ARGV[3], 'NX')
for _, s in ipairs(cjson.decode(ARGV[1])) do
  local account, period, amount, day, field = unpack(s)
  local lost = amount - (call('HGET', prefix .. 'spend:' .. account, period) or 0)
  if lost > 0 then
    call('HSET', prefix .. 'spend:' .. account, period, amount)
    note_spend(account, period)
    for _, dimension in ipairs(day and {'model', 'served_model', 'user'} or {}) do
      add_usage(dimension, day, field, {0, 0, 0, 0, lost / 1e9, 0, 0})
    end
  end
end
local epoch = call('GET', prefix .. 'epoch')
-- Within its epoch a replica's holds are there, and one that it has just released must stay away.
for _, hold in ipairs(epoch ~= ARGV[5] and cjson.decode(ARGV[2]) or {}) do
  keep(hold[1], hold[2], hold[3], ARGV[4])
end
return epoch
"""
)
_IN_EPOCH = """
local epoch = call('GET', prefix .. 'epoch')
if epoch ~= ARGV[#ARGV] then return end
"""
"""The epoch vanishes with the rest of the data, so no script acts on a server that forgot."""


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

    Each replica follows every sum. Whoever finds that Valkey may have forgotten has all replicas
    repeat their holds and the sums that they know, before it goes on.
    """

    def __init__(self, client: Client, peers: Peers, local: CarryOver | None) -> None:
        self._client = client
        self._peers = peers
        self._local = local
        self._id = secrets.token_hex(8)
        self._holds: dict[str, Hold] = {}
        """Until their release is saved, since they stand for the spend that is saved with it."""
        self._unsaved: Counter[Cell] = Counter()
        self._released: dict[str, str] = {}
        self._batch: tuple[bytes, list[str]] | None = None
        self._serial = 0
        self._renewed_at = time.monotonic()
        self._seen: dict[Cell, int] = local.seen if local else {}
        self._followed = (b"", b"0")
        """The epoch and number of the last change to a sum that this replica has seen."""
        self._epoch = b""
        self._regrouping = asyncio.Lock()
        self._regrouped_at = -math.inf
        self.on_spend: Callable[[], None] = lambda: None
        self.writer = BatchWriter("Spend", self._write, _WRITE_DELAY, min(HOLD_SECONDS / 4, 1))
        client.on_return = self._doubt
        peers.answerers["remind"] = self._answer_remind

    async def hold(self, account: str, demand: Demand) -> Hold:
        self._client.line.check()
        if self.writer.problem:
            await self.writer.commit()
        id = secrets.token_hex(8)
        terms = (HOLD_SECONDS, demand.limit, demand.least, demand.most)
        try:
            amount, *before = await self._run(_HOLD, account, demand.period or "", id, *terms)
        except BaseException:  # It may have been granted all the same.
            self._released[id] = account
            self.writer.nudge()
            raise
        hold = Hold(id, account, amount, Standing(*before))
        if demand.period:
            self._see({(account, demand.period): hold.before.spent})
        if amount:
            self._holds[id] = hold
        return hold

    def spend(self, account: str, periods: Iterable[str], amount: int) -> None:
        for period in periods:
            self._unsaved[account, period] += amount
        self.writer.nudge()
        self.on_spend()

    async def release(self, hold: Hold) -> None:
        if hold.id in self._holds:
            self._released[hold.id] = hold.account
            await self.writer.flush()

    async def standing(self, account: str, period: str | None) -> Standing:
        await self.writer.commit()
        return Standing(*await self._run(_STANDING, account, period or ""))

    async def _run(self, script: str, *arguments: Argument) -> Any:
        while True:
            epoch = self._epoch
            answer = await self._client.run(_IN_EPOCH + script, *arguments, epoch)
            if answer is not None:
                return answer
            async with self._regrouping:
                if self._epoch in (epoch, b""):
                    await self._regroup()

    def _doubt(self) -> None:
        """A server that restarted may have lost its last writes, and kept its epoch."""
        self._epoch, self._followed = b"", (b"", b"0")
        self._regrouped_at = time.monotonic() + _REGROUP_SECONDS
        self.writer.nudge()

    async def _regroup(self) -> None:
        epoch = await self._remind()
        await asyncio.sleep(max(self._regrouped_at - time.monotonic(), 0))
        await self._peers.ask("remind", {})
        own = await own_origins(self._client)
        if self._local:
            await self._local.send(self._client, own)
        self._epoch = epoch

    async def _remind(self) -> bytes:
        terms = (secrets.token_hex(8), HOLD_SECONDS, self._epoch)
        sums = [(*cell, n) for cell, n in self._seen.items()]
        epoch: bytes = await self._client.run(_REMIND, "[]", encode(self._held()), *terms)
        for some in in_parts(sums):
            await repeat_sums(self._client, some)
        return epoch

    async def _answer_remind(self, question: Json) -> None:
        with suppress(StateUnavailable):
            await self._remind()

    def _held(self) -> list[tuple[str, str, str]]:
        return [(hold.account, id, str(hold.amount)) for id, hold in self._holds.items()]

    def _see(self, sums: dict[Cell, int]) -> None:
        self._seen.update(sums)
        if self._local:
            self._local.keep(sums)

    async def _write(self) -> None:
        if self._batch:
            await self._send(*self._batch)
        renewed = []
        if time.monotonic() - self._renewed_at > HOLD_SECONDS / 5:
            self._renewed_at = time.monotonic()
            renewed = [hold for hold in self._held() if hold[1] not in self._released]
        spent = [(*cell, str(amount)) for cell, amount in self._unsaved.items()]
        released = [(account, id) for id, account in self._released.items()]
        self._batch = (encode((spent, released, renewed)), list(self._released))
        self._unsaved, self._released = Counter(), {}
        self._serial += 1
        await self._send(*self._batch)

    async def _send(self, batch: bytes, released: list[str]) -> None:
        """A batch whose answer is lost goes again; its serial stops it from counting twice."""
        terms = (self._id, self._serial, HOLD_SECONDS, *self._followed, _CHANGES)
        totals = json.decode(await self._run(_SETTLE, batch, *terms))
        self._batch = None
        for id in released:
            self._holds.pop(id, None)
        self._see({(account, period): int(n) for account, period, n, _ in totals})
        if totals:
            self._followed = (self._epoch, totals[-1][3].encode())
        if len(totals) == _CHANGES:
            self.writer.hurry()


async def repeat_sums(client: Client, sums: Iterable[tuple[str, str, int]]) -> None:
    """Raise Valkey's sums to what they were once seen to be."""
    cells = [
        (account, period, str(n), *_usage_cell(account, period)) for account, period, n in sums
    ]
    await client.run(_REMIND, encode(cells), "[]", secrets.token_hex(8), HOLD_SECONDS, "")


def _usage_cell(account: str, period: str) -> tuple[int, str] | tuple[()]:
    """The day and field in the usage sums, if this is what a key spent on one day."""
    kind, _, key = account.partition(":")
    if kind != "usd" or not re.fullmatch(r"\d{4}-\d\d-\d\d", period):
        return ()
    return (date.fromisoformat(period) - date(1970, 1, 1)).days, encode((key, OTHER)).decode()
