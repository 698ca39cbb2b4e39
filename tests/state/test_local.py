"""The SQLite file through crashes, bad disks and other versions."""

import asyncio
import resource
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from agentpier.config.schema import HistoryConfig
from agentpier.core.errors import ConfigError, StateUnavailable
from agentpier.state import history
from agentpier.state.interface import Demand, RunQuery
from agentpier.state.local import database, values
from tests.support.gateway import eventually
from tests.support.outside import ROOT, clean_environment
from tests.support.state import Deployment, finished_run, usage_in

CHILD = """
import asyncio, pathlib, sys
from tests.support.state import *

async def main():
    state = await Deployment(pathlib.Path(sys.argv[1])).open()
    for n in range(10**6):
        state.ledger.spend("a", ["total"], 1)
        state.history.add(finished_run())
        if n % 20 == 0:
            await state.values.put_durably(f"claim-{n}", b"1", 600, "team")
            print(n, flush=True)

asyncio.run(main())
"""


@pytest.fixture
async def deployment(tmp_path):
    async with Deployment(tmp_path) as deployment:
        yield deployment


@pytest.fixture
def file(tmp_path):
    return tmp_path / ".agentpier" / "state.db"


def sql(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


async def test_only_the_owner_can_read_the_files(state, file):
    await state.values.claim("a", b"1", 60, "team")
    modes = {path.name: path.stat().st_mode & 0o777 for path in file.parent.glob("state.db*")}
    assert modes == {"state.db": 0o600, "state.db-wal": 0o600, "state.db-shm": 0o600}
    assert state.relay is None


async def test_after_a_kill_the_file_opens_with_its_runs_and_every_claim(
    deployment, file, tmp_path
):
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", CHILD, tmp_path),
        cwd=ROOT,
        env=clean_environment(tmp_path),
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        while await child.stdout.readline() and not sql(file, "SELECT id FROM runs LIMIT 1"):
            pass
    finally:
        child.kill()
        last = int((b"0 " + (await child.communicate())[0]).split()[-1])
    state = await deployment.open()
    assert sql(file, "PRAGMA integrity_check") == [("ok",)]
    assert None not in await state.values.get([f"claim-{n}" for n in range(0, last + 1, 20)])
    (row,) = await usage_in(state)
    assert 0 < sql(file, "SELECT count(*) FROM runs")[0][0] <= row.runs
    assert (await state.ledger.standing("a", "total")).spent == row.runs


async def test_a_file_from_a_newer_version_is_refused_untouched(deployment, file):
    file.parent.mkdir()
    sql(file, "PRAGMA user_version = 999")
    before = file.read_bytes()
    with pytest.raises(ConfigError, match=r"newer Agentpier.*AP_DATA_DIR"):
        await deployment.open()
    assert file.read_bytes() == before


async def test_a_migration_applies_once_and_whole_or_not_at_all(deployment, file, monkeypatch):
    state = await deployment.open()
    state.history.add(run := finished_run())
    await state.aclose()
    current, step = database.MIGRATIONS, "ALTER TABLE runs ADD COLUMN note TEXT"
    monkeypatch.setattr(database, "MIGRATIONS", [*current, [step, "NOT SQL"]])
    state = await deployment.open()
    assert state.problem
    await state.aclose()
    monkeypatch.setattr(database, "MIGRATIONS", [*current, [step]])
    for _ in range(2):
        assert await (await deployment.open()).history.get(run.id)
    assert sql(file, "PRAGMA user_version") == [(len(current) + 1,)]


async def test_a_file_that_is_no_database_is_reported_and_left_alone(deployment, file):
    file.parent.mkdir()
    file.write_text("notes " * 1000)
    assert "not a database" in (await deployment.open()).problem
    assert file.read_text() == "notes " * 1000


async def test_an_unwritable_directory_costs_only_budgets_and_heals(deployment, file):
    file.parent.touch()
    state = await deployment.open()
    assert "AP_DATA_DIR" in state.problem
    state.history.add(run := finished_run())
    state.ledger.spend("a", ["total"], 5)
    await state.values.put("put", b"1", 60, "team")
    assert await state.values.claim("claimed", b"2", 60, "team")
    assert not await state.values.claim("claimed", b"3", 60, "team")
    assert await state.values.get(["put", "claimed", "none"]) == [b"1", b"2", None]
    assert await state.history.get(run.id)
    assert (await state.ledger.hold("slots", Demand(1))).amount
    with pytest.raises(StateUnavailable):
        await state.ledger.hold("a", Demand(10, period="total"))

    file.parent.unlink()
    await eventually(lambda: state.problem is None)
    await state.aclose()
    state = await deployment.open()
    assert await state.history.get(run.id)
    assert await state.values.get(["put", "claimed"]) == [b"1", b"2"]
    assert (await state.ledger.standing("a", "total")).spent == 5


async def test_a_full_disk_loses_nothing_once_there_is_room_again(state):
    runs = [finished_run() for _ in range(4000)]
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        for run in runs:
            state.history.add(run)
        await eventually(lambda: state.problem)
        assert (await state.history.page(RunQuery())).data[0].id == runs[-1].id
        assert (await usage_in(state))[0].runs == 4000
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    await eventually(lambda: state.problem is None)
    assert (await usage_in(state))[0].runs == 4000


async def test_while_nothing_can_be_written_a_flood_costs_only_its_own_key(
    deployment, file, monkeypatch, caplog
):
    monkeypatch.setattr(values, "MAX_PENDING_BYTES", 100_000)
    monkeypatch.setattr(history, "MAX_PENDING_BYTES", 100_000)
    file.parent.touch()
    state = await deployment.open()
    await state.values.put_durably("quiet", b"1", 60, "quiet")
    state.history.add(early := finished_run(key="quiet"))
    for n in range(200):
        await state.values.put(f"{n}", b"x" * 10_000, 60, "team")
        state.history.add(finished_run())
    state.history.add(late := finished_run(key="quiet"))
    quiet, *kept = await state.values.get(["quiet", *[f"{n}" for n in range(200)]])
    assert quiet and kept[-1] and not any(kept[:190])
    file.parent.unlink()
    assert (await usage_in(state))[0].runs == 202
    stored = [run.id for run in (await state.history.page(RunQuery(limit=200))).data]
    assert len(stored) < 100 and {early.id, late.id} < set(stored)
    assert f"History lost {202 - len(stored)} runs" in caplog.text


async def test_the_file_shrinks_when_its_limit_is_lowered(state, file):
    for n in range(100):
        await state.values.put_durably(f"{n}", b"x" * 100_000, 60, "team")
    state.history.configure(HistoryConfig(max_size_mb=2))
    await eventually(lambda: sum(path.stat().st_size for path in file.parent.iterdir()) < 2 << 20)
    assert [bool(each) for each in await state.values.get(["0", "99"])] == [False, True]


async def test_expired_and_deleted_values_leave_the_file(state, file):
    await state.values.claim("deleted", b"1", 60, "team")
    await state.values.put("expired", b"22", 1e-9, "team")
    await state.values.delete("deleted")
    left = "SELECT count(*), (SELECT sum(bytes) FROM shares) FROM entries"
    await eventually(lambda: sql(file, left) == [(0, 0)])


def delete_file(file):
    file.unlink()


def delete_log(file):
    file.with_name("state.db-wal").unlink()


def delete_folder(file):
    shutil.rmtree(file.parent)


def restore_backup(file):
    (file.parent.parent / "backup.db").replace(file)


def copy_backup_over(file):
    shutil.copyfile(file.parent.parent / "backup.db", file)


def empty(file):
    file.write_bytes(b"")


def scribble(file):
    file.write_bytes(b"?" * 100_000)


@pytest.mark.parametrize(
    "mishap",
    [delete_file, delete_log, delete_folder, restore_backup, copy_backup_over, empty, scribble],
)
@pytest.mark.parametrize("is_idle", [False, True])
async def test_a_file_that_leaves_its_place_takes_no_spend_with_it(
    deployment, state, file, tmp_path, mishap, is_idle
):
    async def spend():
        state.ledger.spend("a", ["total"], 5)
        state.history.add(finished_run())
        await usage_in(state)

    await spend()
    sql(file, f"VACUUM INTO '{tmp_path / 'backup.db'}'")
    await spend()
    mishap(file)
    if not is_idle:
        await spend()
    await state.aclose()
    restarted, runs = await deployment.open(), 2 if is_idle else 3
    assert (await restarted.ledger.standing("a", "total")).spent == 5 * runs
    assert (await usage_in(restarted))[0].runs == runs
    assert sql(file, "PRAGMA integrity_check") == [("ok",)]


async def test_spend_that_an_overwritten_file_no_longer_gives_up_is_saved_from_memory(
    deployment, state, file
):
    state.ledger.spend("a", ["total"], 5)
    await state.ledger.standing("a", "total")
    forget_pages = "PRAGMA wal_checkpoint(TRUNCATE); PRAGMA shrink_memory"
    await state._database.read(lambda db: db.executescript(forget_pages).close())
    scribble(file)
    assert (await state.ledger.standing("a", "total")).spent == 5
    await state.aclose()
    assert sql(file, "SELECT amount FROM spend") == [(5,)]


async def test_a_file_that_was_moved_away_keeps_its_latest_writes(state, file, tmp_path):
    await state.values.claim("a", b"1", 60, "team")
    moved = file.rename(tmp_path / "moved.db")
    await state.aclose()
    assert sql(moved, "SELECT key FROM entries") == [("a",)]


async def test_an_idle_server_notices_a_deleted_file(state, file, caplog):
    await state.history.writer.flush()
    delete_folder(file)
    await eventually(file.exists)
    assert "was deleted or replaced" in caplog.text


async def test_a_saturated_event_loop_does_not_starve_the_writer(state):
    async def write():
        for _ in range(20):
            state.history.add(finished_run())
            await usage_in(state)

    writing = asyncio.create_task(write())
    async with asyncio.timeout(60):
        while not writing.done():
            sum(range(100_000))
            await asyncio.sleep(0)
    assert (await usage_in(state))[0].runs == 20
