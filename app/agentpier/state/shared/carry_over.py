"""Takes over the spend and usage of the local file, and leaves it the spend for the way back.

Valkey notes how much of each sum it has taken from where, and adds only what has come since.
"""

import asyncio
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from agentpier.core.errors import ConfigError, StateUnavailable
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.local import origins
from agentpier.state.local.database import Connection, Database, insert, scalar
from agentpier.state.periods import period_names, today
from agentpier.state.shared.client import PREFIX, Client
from agentpier.state.shared.sums import SharedSums

log = logging.getLogger(__name__)

T = TypeVar("T")
Cell = tuple[str, str]

PAST_SECONDS = 2.0
"""How long a start waits for the past, which is enough for all but a large one."""
RETRY_SECONDS = 30.0
_ROWS = 1000
_WRITE_DELAY = 0.5

_RUNS: Cell = ("runs", "total")
"""Beside its spend, a file has the count of its runs carried, which shows if usage is new."""


class CarryOver:
    def __init__(self, database: Database, id: str, runs: int, seen: list[Any]) -> None:
        self.seen: dict[Cell, int] = {(account, period): n for account, period, n in seen}
        """Valkey's sums, as the file last knew them."""
        self._database = database
        self._id = id
        self._runs = runs
        self._sending: asyncio.Task[None] | None = None
        self._unsaved: dict[Cell, int] = {}
        self._writer = BatchWriter("The local copy of spend", self._write, _WRITE_DELAY)

    @classmethod
    async def open(cls, path: Path) -> Self | None:
        """None if there is no file, or it cannot be used."""

        def read(db: Connection) -> tuple[str, int, list[Any]]:
            runs = scalar(db, "SELECT total(runs) FROM usage WHERE dimension = 'model'")
            seen = db.execute("SELECT * FROM shared_spend").fetchall()
            return scalar(db, "SELECT id FROM file"), int(runs), seen

        if not await asyncio.to_thread(os.path.exists, path):
            return None
        database = Database(path)
        try:
            return cls(database, *await database.read(read))
        except (StateUnavailable, ConfigError) as error:
            log.error("The spend in %s cannot be carried over to Valkey. %s", path, error.message)
            await database.aclose()
            return None

    async def send(self, client: Client, own: list[str]) -> None:
        """Safe to repeat, and to run on several replicas at once. `own` are Valkey's origins.

        Budgets need only the periods under way. A long past follows while the replica serves.
        """
        await self._stop_sending()
        sums, (account, period) = SharedSums(client), _RUNS
        await origins.carry_spend(self._database.read, sums, own, period_names(today()))
        taken = await client.call("HGET", f"{PREFIX}spend:carried:{self._id}:{account}", period)
        has_new_usage = int(taken or 0) != self._runs
        self._sending = asyncio.create_task(self._send_past(sums, own, has_new_usage))
        if has_new_usage:
            log.info("Carrying earlier usage over to Valkey. /usage lacks some until that is done.")
            await asyncio.wait([self._sending], timeout=PAST_SECONDS)

    async def _send_past(self, sums: SharedSums, own: list[str], has_new_usage: bool) -> None:
        while True:
            try:
                await origins.carry_spend(self._database.read, sums, own)
                if has_new_usage:
                    await origins.carry_usage(self._database.read, sums, own)
                    await sums.add_spend(self._id, [(*_RUNS, self._runs)])
                    log.info("Earlier usage has been carried over to Valkey.")
                return
            except StateUnavailable as error:
                log.warning("Earlier usage cannot be carried over to Valkey yet. %s", error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _stop_sending(self) -> None:
        if self._sending:
            self._sending.cancel()
            await asyncio.wait([self._sending])

    def keep(self, sums: Mapping[Cell, int]) -> None:
        if sums:
            self._unsaved.update(sums)
            self._writer.nudge()

    async def aclose(self) -> None:
        await self._stop_sending()
        await self._writer.aclose()
        await self._database.aclose()

    async def _write(self) -> None:
        batch, self._unsaved = self._unsaved, {}
        rows = [(*cell, amount) for cell, amount in batch.items()]
        try:
            await self._database.write(lambda db: insert(db, origins.NOTE_SEEN, rows))
        except StateUnavailable:
            self._unsaved = batch | self._unsaved
            raise


def in_parts(rows: list[T]) -> Iterator[list[T]]:
    """Valkey serves nobody else while a script runs."""
    return (rows[start : start + _ROWS] for start in range(0, len(rows), _ROWS))
