"""Takes over the spend and usage of the local file, and leaves it the spend for the way back.

Valkey notes how much of each sum it has taken from which file, and adds only what has come since.
For spend these notes are sums like any other, so they are restored with the rest.
"""

import asyncio
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from agentpier.core.errors import ConfigError, StateUnavailable
from agentpier.formats.codec import encode
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.local.database import Connection, Database, insert, scalar
from agentpier.state.shared.client import PREFIX, Client
from agentpier.state.shared.layout import SHARES, SPEND, USAGE

log = logging.getLogger(__name__)

T = TypeVar("T")
Cell = tuple[str, str]

_ROWS = 1000
_WRITE_DELAY = 0.5

_CARRY_USAGE = (
    SHARES
    + USAGE
    + """
for _, cell in ipairs(cjson.decode(ARGV[2])) do
  local dimension, day, field, text = unpack(cell)
  local notes, name = prefix .. 'carried:' .. ARGV[1], day .. ':' .. dimension .. ':' .. field
  local sums, taken = cjson.decode(text), call('HGET', notes, name)
  if taken ~= text then
    call('HSET', notes, name, text)
    for i, sum in ipairs(cjson.decode(taken or '[]')) do sums[i] = sums[i] - sum end
    add_usage(dimension, day, field, sums)
  end
end
"""
)
_CARRY_SPEND = (
    SPEND
    + """
for _, cell in ipairs(cjson.decode(ARGV[2])) do
  local account, period, amount = unpack(cell)
  local notes = 'carried:' .. ARGV[1] .. ':' .. account
  local more = amount - (call('HGET', prefix .. 'spend:' .. notes, period) or 0)
  for _, name in ipairs(more > 0 and {notes, account} or {}) do
    call('HINCRBY', prefix .. 'spend:' .. name, period, int(more))
    note_spend(name, period)
  end
end
"""
)
_RUNS: Cell = ("runs", "total")
"""Beside its spend, a file has the count of its runs carried, which shows if usage is new."""
_KEEP = """INSERT INTO shared_spend VALUES {rows}
    ON CONFLICT DO UPDATE SET amount = max(amount, excluded.amount)"""


class CarryOver:
    def __init__(self, database: Database, id: str, own: list[Any], seen: list[Any]) -> None:
        self.seen: dict[Cell, int] = {(account, period): n for account, period, n in seen}
        """Valkey's sums, as the file last knew them."""
        self._database = database
        self._id = id
        self._own = own
        self._unsaved: dict[Cell, int] = {}
        self._writer = BatchWriter("The local copy of spend", self._write, _WRITE_DELAY)

    @classmethod
    async def open(cls, path: Path) -> Self | None:
        """None if there is no file, or it cannot be used."""

        def read(db: Connection) -> tuple[str, list[Any], list[Any]]:
            runs = scalar(db, "SELECT total(runs) FROM usage WHERE dimension = 'model'")
            own = [*db.execute("SELECT * FROM spend"), (*_RUNS, int(runs))]
            seen = db.execute("SELECT * FROM shared_spend").fetchall()
            return scalar(db, "SELECT id FROM file"), own, seen

        if not await asyncio.to_thread(os.path.exists, path):
            return None
        database = Database(path)
        try:
            return cls(database, *await database.read(read))
        except (StateUnavailable, ConfigError) as error:
            log.error("The spend in %s cannot be carried over to Valkey. %s", path, error.message)
            await database.aclose()
            return None

    async def send(self, client: Client) -> None:
        """Safe to repeat, and to run on several replicas at once."""
        account, period = _RUNS
        taken = await client.call("HGET", f"{PREFIX}spend:carried:{self._id}:{account}", period)
        if int(taken or 0) != self._own[-1][2]:
            rows = await self._database.read(lambda db: [*db.execute("SELECT * FROM usage")])
            for some in in_parts(rows):
                cells = [(*r[:2], encode(r[2:4]).decode(), encode(r[4:]).decode()) for r in some]
                await client.run(_CARRY_USAGE, self._id, encode(cells))
        for some in in_parts(self._own):
            await client.run(_CARRY_SPEND, self._id, encode(some))

    def keep(self, sums: Mapping[Cell, int]) -> None:
        if sums:
            self._unsaved.update(sums)
            self._writer.nudge()

    async def aclose(self) -> None:
        await self._writer.aclose()
        await self._database.aclose()

    async def _write(self) -> None:
        batch, self._unsaved = self._unsaved, {}
        rows = [(*cell, amount) for cell, amount in batch.items()]
        try:
            await self._database.write(lambda db: insert(db, _KEEP, rows))
        except StateUnavailable:
            self._unsaved = batch | self._unsaved
            raise


def in_parts(rows: list[T]) -> Iterator[list[T]]:
    """Valkey serves nobody else while a script runs."""
    return (rows[start : start + _ROWS] for start in range(0, len(rows), _ROWS))
