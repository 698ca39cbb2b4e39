"""The SQLite file, reached only from threads of its own."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from agentpier.core.errors import ConfigError, StateUnavailable
from agentpier.state.local.migrations import MIGRATIONS

T = TypeVar("T")
Connection = sqlite3.Connection

# Each page is written by itself, so large ones take a fifth off the cost of storing a long prompt.
_NEW_FILE_PRAGMAS = ("page_size = 16384", "auto_vacuum = INCREMENTAL")
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = NORMAL",
    "journal_size_limit = 16777216",
    "wal_autocheckpoint = 1000",
    "secure_delete = FAST",
    "recursive_triggers = ON",  # Or REPLACE would skip the delete trigger.
    "temp_store = MEMORY",
)
_ROWS_A_STATEMENT = 256
_HANDOVER_INTERVAL = 0.002
_HANDOVER_SECONDS = 0.00005


class Database:
    """One connection on one thread. It connects when it can, so a fixed disk needs no restart."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread = ThreadPoolExecutor(1, "agentpier-sqlite")
        self._connection: Connection | None = None

    async def read(self, job: Callable[[Connection], T]) -> T:
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def make_way() -> None:
            # A saturated loop drops the GIL too briefly for a waiting thread to take it, yet often
            # enough that Python never forces a switch. A write could then wait for seconds.
            nonlocal timer
            time.sleep(_HANDOVER_SECONDS)
            timer = loop.call_later(_HANDOVER_INTERVAL, make_way)

        timer = loop.call_later(_HANDOVER_INTERVAL, make_way)
        try:
            return await loop.run_in_executor(self._thread, self._attempt, job)
        finally:
            timer.cancel()

    async def write(self, job: Callable[[Connection], T]) -> T:
        """Run `job` as one transaction."""

        def transaction(connection: Connection) -> T:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return job(connection)

        return await self.read(transaction)

    async def aclose(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._disconnect)
        self._thread.shutdown(wait=False)

    def _attempt(self, job: Callable[[Connection], T]) -> T:
        try:
            self._connection = self._connection or self._connect()
            return job(self._connection)
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_READONLY"):
                self._disconnect()  # A connection that was opened read-only stays so.
            cause = error.strerror if isinstance(error, OSError) else error
            raise StateUnavailable(
                f"The gateway cannot use {self.path.name}: {cause}. "
                "Check the free space and permissions of AP_DATA_DIR."
            ) from error

    def _connect(self) -> Connection:
        if not self.path.exists():
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.touch(0o600)  # SQLite gives its side files the same mode.
        connection = sqlite3.connect(self.path, timeout=2, isolation_level=None)
        try:
            is_current = self._version(connection) == len(MIGRATIONS)
            for pragma in _PRAGMAS if is_current else _NEW_FILE_PRAGMAS + _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            if not is_current:
                self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _version(self, connection: Connection) -> int:
        version: int = scalar(connection, "PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise ConfigError(
                f"{self.path} was written by a newer Agentpier (schema {version}; this one knows "
                f"{len(MIGRATIONS)}). Upgrade, or set AP_DATA_DIR to another directory."
            )
        return version

    def _migrate(self, connection: Connection) -> None:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for statement in chain.from_iterable(MIGRATIONS[self._version(connection) :]):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def scalar(connection: Connection, sql: str, *parameters: object) -> Any:
    row = connection.execute(sql, parameters).fetchone()
    return row[0] if row else None


def insert(connection: Connection, sql: str, rows: Sequence[Sequence[object]]) -> None:
    """Run `sql` with many rows at a time in place of its `{rows}`.

    `executemany` gives up the GIL for each row, and then waits up to 5 ms for a busy event loop to
    give it back. Counts are powers of two so that few statements need preparing.
    """
    start = 0
    while left := len(rows) - start:
        count = min(1 << left.bit_length() - 1, _ROWS_A_STATEMENT)
        marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
        values = list(chain.from_iterable(rows[start : start + count]))
        connection.execute(sql.format(rows=marks), values)
        start += count
