"""The SQLite file, reached only from threads of its own."""

import logging
import math
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from agentpier.core.errors import ConfigError, StateUnavailable
from agentpier.state.local import rescue
from agentpier.state.local.job_thread import JobThread
from agentpier.state.local.migrations import MIGRATIONS

log = logging.getLogger(__name__)

T = TypeVar("T")
Connection = sqlite3.Connection

# Each page is written by itself, so large ones take a fifth off the cost of storing a long prompt.
_NEW_FILE_PRAGMAS = ("page_size = 16384", "auto_vacuum = INCREMENTAL")
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = NORMAL",
    "wal_autocheckpoint = 64",  # Until the limit on the file's size is known.
    "secure_delete = FAST",
    "recursive_triggers = ON",  # Or REPLACE would skip the delete trigger.
    "temp_store = MEMORY",
)
_ROWS_A_STATEMENT = 256
_ROWS_BETWEEN_PAUSES = 32
_PAUSE_SECONDS = 0.00001
_QUIET_SECONDS = 0.9
_CHECKPOINT_SECONDS = 5.0
"""For so long after another process's last write, its checkpoint may still change the file."""


class Database:
    """One connection on one thread. It connects when it can, so a fixed disk needs no restart.

    SQLite goes on writing to a file that has been deleted, replaced or overwritten, so each job
    first looks whether the file is still as the last job left it.
    """

    def __init__(self, path: Path, patience: float = 2) -> None:
        """`patience` is how many seconds a write waits for that of another process."""
        self.path = path
        self._patience = patience
        self._files = [f"{path}{suffix}" for suffix in ("", "-wal", "-shm")]
        self._inodes: list[int | None] = []
        self._stamp: tuple[int, int] | None = None
        self._data_version = 0
        """SQLite changes it when another process writes to the file in the proper way."""
        self._shared_at = -math.inf
        self._changes = self._written = self._settled = 0
        """The connection's count of changes: now, at the last `settle`, and at its checkpoint."""
        self._settle_at = 0.0
        self._rescued: rescue.Rescued = {}
        self._thread = JobThread("agentpier-sqlite")
        self._reporter = JobThread("agentpier-reports")
        self._connection: Connection | None = None

    async def read(self, job: Callable[[Connection], T]) -> T:
        return await self._thread.do(lambda: self._attempt(job))

    async def report(self, job: Callable[[Connection], T]) -> T:
        """Read on another thread and connection, so that no request waits behind it."""

        def apart() -> T:
            address = f"{self.path.absolute().as_uri()}?mode=ro"
            try:
                with closing(sqlite3.connect(address, timeout=2, uri=True)) as connection:
                    return job(connection)
            except sqlite3.Error as error:
                raise self._unavailable(error) from error

        await self.read(lambda db: None)
        return await self._reporter.do(apart)

    async def settle(self) -> None:
        """Empty the log if nothing was written since the last call, so that the file is whole."""

        if time.monotonic() < self._settle_at:
            return
        self._settle_at = time.monotonic() + _QUIET_SECONDS
        if self._written != self._changes:
            self._written = self._changes
        elif self._settled != self._written:
            self._settled = self._written
            await self.read(lambda db: checkpoint(db, "PASSIVE"))

    async def write(self, job: Callable[[Connection], T]) -> T:
        """Run `job` as one transaction."""

        def transaction(connection: Connection) -> T:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return job(connection)

        return await self.read(transaction)

    async def aclose(self) -> None:
        self._reporter.close()
        await self._thread.do(self._disconnect)
        self._thread.close()

    def _attempt(self, job: Callable[[Connection], T]) -> T:
        try:
            if self._connection and list(map(_inode, self._files)) != self._inodes:
                self._leave(self._connection)
            elif self._connection and _stamp(self._files[0]) != self._stamp:
                self._examine(self._connection)
            self._connection = self._connection or self._connect()
            try:
                return job(self._connection)
            finally:
                self._stamp = _stamp(self._files[0])
                self._changes = self._connection.total_changes
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_READONLY"):
                self._disconnect()  # A connection that was opened read-only stays so.
            raise self._unavailable(error) from error

    def _unavailable(self, error: Exception) -> StateUnavailable:
        cause = error.strerror if isinstance(error, OSError) else error
        return StateUnavailable(
            f"The gateway cannot use {self.path.name}: {cause}. "
            "Check the free space and permissions of AP_DATA_DIR."
        )

    def _leave(self, connection: Connection) -> None:
        """Take what must not be lost from a file that is no longer in its place."""
        log.warning("%s was deleted or replaced. Spend and usage are written back.", self.path)
        self._rescued |= rescue.take(connection)
        with suppress(sqlite3.DatabaseError):  # It may have been replaced for being damaged.
            # The file may only have been moved, or only its log deleted: leave it whole.
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        # The old file's log would corrupt the new one.
        for path, inode in zip(self._files[1:], self._inodes[1:], strict=True):
            if _inode(path) == inode:
                Path(path).unlink(missing_ok=True)
        self._disconnect()

    def _examine(self, connection: Connection) -> None:
        """Something else has written to the file. Unless that was SQLite, it may be ruined."""
        with suppress(sqlite3.DatabaseError):
            if (version := scalar(connection, "PRAGMA data_version")) != self._data_version:
                self._data_version, self._shared_at = version, time.monotonic()
        if time.monotonic() - self._shared_at < _CHECKPOINT_SECONDS:
            return
        self._rescued |= rescue.take(connection)  # Its cache and its log still hold the old pages.
        if not _is_sound(connection):
            aside = self.path.replace(f"{self.path}.overwritten")
            log.warning("%s was overwritten while in use, and is now %s.", self.path, aside.name)
            for path in self._files[1:]:
                Path(path).unlink(missing_ok=True)
        self._disconnect()

    def _connect(self) -> Connection:
        if not self.path.exists():
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.touch(0o600)  # SQLite gives its side files the same mode.
        connection = sqlite3.connect(self.path, timeout=self._patience, isolation_level=None)
        try:
            is_current = self._version(connection) == len(MIGRATIONS)
            for pragma in _PRAGMAS if is_current else _NEW_FILE_PRAGMAS + _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            if not is_current:
                self._migrate(connection)
                checkpoint(connection, "PASSIVE")  # Or a copy of the file alone has no tables.
            if self._rescued:
                rescue.write_back(connection, self._rescued)
                self._rescued = {}
            # As a first read, this also creates the log.
            self._data_version = scalar(connection, "PRAGMA data_version")
            self._inodes = list(map(_inode, self._files))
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


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116 - a Path would double the cost
    except (FileNotFoundError, NotADirectoryError):
        return None


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116
        return status.st_mtime_ns, status.st_size
    return None


def _is_sound(connection: Connection) -> bool:
    try:
        connection.execute("PRAGMA shrink_memory")  # Or the cache would be checked, not the file.
        return bool(scalar(connection, "PRAGMA integrity_check(1)") == "ok")
    except sqlite3.OperationalError:  # A lock or a full disk says nothing about the file.
        raise
    except sqlite3.DatabaseError:
        return False


def checkpoint(connection: Connection, mode: str) -> None:
    """Move the log into the file, without waiting for a long reader such as a backup."""
    patience = scalar(connection, "PRAGMA busy_timeout")
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        connection.execute(f"PRAGMA wal_checkpoint({mode})")
    finally:
        connection.execute(f"PRAGMA busy_timeout = {patience}")


def scalar(connection: Connection, sql: str, *parameters: object) -> Any:
    row = connection.execute(sql, parameters).fetchone()
    return row[0] if row else None


def insert(connection: Connection, sql: str, rows: Sequence[Sequence[object]]) -> None:
    """Run `sql` with many rows at a time in place of its `{rows}`.

    `executemany` gives up the GIL for each row, and then waits up to 5 ms for a busy event loop to
    give it back. Counts are powers of two so that few statements need preparing.

    An event loop that shares this thread's core would wait for all the rows and the commit, so they
    go in short stretches. But many rows come from a busy loop, which pauses would only cost CPU.
    """
    is_paced = len(rows) < _ROWS_A_STATEMENT
    start, most = 0, _ROWS_BETWEEN_PAUSES if is_paced else _ROWS_A_STATEMENT
    while left := len(rows) - start:
        count = 1 << min(left, most).bit_length() - 1
        marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
        values = list(chain.from_iterable(rows[start : start + count]))
        connection.execute(sql.format(rows=marks), values)
        start += count
        if is_paced and count == most:
            time.sleep(_PAUSE_SECONDS)
