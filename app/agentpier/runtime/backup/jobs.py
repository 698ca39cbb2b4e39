"""A backup and a restore, from start to end. Each has a process to itself, so both may block."""

import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from agentpier.config.setup import Setup
from agentpier.core.errors import AgentpierError, StateUnavailable
from agentpier.runtime.backup.records import RecordMerge, Side
from agentpier.runtime.backup.sealing import KeyMover, sealed_key
from agentpier.state.backup import file
from agentpier.state.backup.contents import RestoreTarget
from agentpier.state.backup.from_valkey import ValkeyCopy
from agentpier.state.backup.into_sqlite import opened
from agentpier.state.backup.into_valkey import ValkeyTarget, connected
from agentpier.state.backup.merge import Merge
from agentpier.state.local.database import scalar
from agentpier.state.local.migrations import MIGRATIONS
from agentpier.state.local.store import FILE_NAME
from agentpier.state.shared.client import Client
from agentpier.state.shared.space import SharedSpace
from agentpier.telemetry import outbox

_COUNTED = {"runs": "runs", "values": "entries", "detached": "detached"}


@dataclass
class Restored:
    made_at: float
    added: Counter[str]
    records: RecordMerge
    is_too_large: bool


async def back_up(setup: Setup, path: Path) -> Counter[str]:
    """Says how much the backup holds of each kind, and of each collection of records."""
    manifest = file.Manifest(time.time(), sealed_key(setup))
    with file.draft_beside(path) as draft:
        if url := setup.settings.valkey_url:
            async with connected(url) as client, opened(draft) as target:
                await ValkeyCopy(client, target).make()
        elif (store := setup.data_dir / FILE_NAME).exists():
            file.copy_store(store, draft)
        else:
            raise AgentpierError(
                f"There is no {store} to back up. Run this in the server's folder, or with its "
                "AP_DATA_DIR or AP_VALKEY_URL."
            )
        await file.migrate(draft)
        with closing(file.read_only(draft)) as db:
            held = Counter(dict(db.execute("SELECT collection, count(*) FROM records GROUP BY 1")))
            held.update({k: scalar(db, f"SELECT count(*) FROM {t}") for k, t in _COUNTED.items()})
        file.seal(draft, manifest, path)
    return held


async def restore(setup: Setup, path: Path, prefer: Side | None) -> Restored:
    manifest, size = file.verify(path)
    async with AsyncExitStack() as stack:
        if manifest.schema < len(MIGRATIONS):
            path = Path(shutil.copyfile(path, f"{stack.enter_context(TemporaryDirectory())}/db"))
            await file.migrate(path)
        backup = stack.enter_context(closing(file.read_only(path)))
        target = await stack.enter_async_context(_target(setup, size))
        records = RecordMerge(backup, target.records, KeyMover(setup, manifest.sealed_key), prefer)
        if prefer is None and (clashes := await records.clashes()):
            more = f" and {len(clashes) - 10} more" if len(clashes) > 10 else ""
            raise AgentpierError(
                f"The store and the backup each have their own of {', '.join(clashes[:10])}{more}. "
                "Nothing was changed. Choose with `--prefer store` or `--prefer backup`; the key "
                "that stays gets the runs and spend of both."
            )
        merge = Merge(backup, target)
        try:
            # No key may work before its spend is there, and no notice go out before its approval.
            await merge.add_sums()
            await records.add_data_keys()
            await records.add(name for name in records.collections if name != outbox.COLLECTION)
            await merge.add_runs()
            await records.add([outbox.COLLECTION])
        except StateUnavailable as error:
            raise AgentpierError(
                f"{error.message} The restore is incomplete. Run it again: nothing is added twice."
            ) from error
    is_too_large = size > setup.config.history.max_size_mb * 2**20
    return Restored(manifest.made_at, merge.added + records.written, records, is_too_large)


@asynccontextmanager
async def _target(setup: Setup, size: int) -> AsyncIterator[RestoreTarget]:
    if url := setup.settings.valkey_url:
        async with connected(url) as client:
            await _check_room(client, size)
            yield ValkeyTarget(client)
    else:
        async with opened(setup.data_dir / FILE_NAME) as target:
            yield target


async def _check_room(client: Client, size: int) -> None:
    space = SharedSpace(client)
    space.limit(size)
    await space.measure()
    if space.room < size:
        raise AgentpierError(
            f"The backup has {size / 2**20:,.0f} MB, and the gateway uses at most half of Valkey's "
            "`maxmemory`. Nothing was changed. Raise that to three times the backup's size."
        )
