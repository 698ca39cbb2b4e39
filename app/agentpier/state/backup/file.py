"""The backup file: an SQLite database, a manifest, its length, a mark, and a checksum of them all.

SQLite ignores what follows its last page, so any of its tools can read a backup.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from msgspec import Struct, json

from agentpier.core.errors import AgentpierError
from agentpier.state.local.database import Connection, Database, scalar
from agentpier.state.local.migrations import MIGRATIONS, NAME_THE_FILE

_MARK = b"agentpier backup"
_LENGTH_BYTES, _DIGEST_BYTES = 4, 32
_CHUNK_BYTES = 1 << 20


class Manifest(Struct):
    made_at: float
    sealed_key: bytes | None = None
    """The data folder's `encryption.key`, which only the server's own secrets open."""
    schema: int = len(MIGRATIONS)


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """A name in a private folder on the same disk, so that no half-made backup is ever seen."""
    with TemporaryDirectory(prefix=".agentpier-backup-", dir=path.parent) as folder:
        yield Path(folder) / "state.db"


def copy_store(store: Path, draft: Path) -> None:
    """One moment of the file and its log, without the free pages that held deleted content."""
    draft.touch(0o600)
    with closing(sqlite3.connect(store, timeout=10, isolation_level=None)) as db:
        if scalar(db, "PRAGMA user_version") == 1:
            with suppress(sqlite3.OperationalError), db:  # It may be read-only.
                for statement in ("BEGIN IMMEDIATE", *NAME_THE_FILE):
                    db.execute(statement)
        db.execute("VACUUM INTO ?", (str(draft),))


async def migrate(draft: Path) -> None:
    database = Database(draft)
    try:
        await database.read(lambda db: db.execute("PRAGMA journal_mode = DELETE").fetchall())
    finally:
        await database.aclose()


def seal(draft: Path, manifest: Manifest, path: Path) -> None:
    text = json.encode(manifest)
    with draft.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(text + len(text).to_bytes(_LENGTH_BYTES) + _MARK)
        file.write(_digest(file, file.tell()))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def verify(path: Path) -> tuple[Manifest, int]:
    """Also gives the size of the database."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END) - _DIGEST_BYTES
        end = file.seek(max(size - len(_MARK) - _LENGTH_BYTES, 0))
        length = int.from_bytes(file.read(_LENGTH_BYTES))
        if file.read(len(_MARK)) != _MARK:
            raise AgentpierError(
                f"{path} is cut off, or was not made by `agentpier backup`. Nothing was changed. "
                "If it is a state.db, back it up first, with AP_DATA_DIR set to its folder."
            )
        if file.read() != _digest(file, size):
            raise AgentpierError(f"{path} is damaged: its checksum is wrong. Nothing was changed.")
        file.seek(end - length)
        manifest = json.decode(file.read(length), type=Manifest)
    if manifest.schema > len(MIGRATIONS):
        raise AgentpierError(f"{path} was made by a newer Agentpier. Upgrade, and try again.")
    return manifest, end - length


def read_only(path: Path) -> Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)


def _digest(file: BinaryIO, size: int) -> bytes:
    digest = hashlib.sha256()
    file.seek(0)
    while chunk := file.read(min(_CHUNK_BYTES, size - file.tell())):
        digest.update(chunk)
    return digest.digest()
