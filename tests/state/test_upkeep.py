"""How often the SQLite file is pruned and checkpointed, and how rows are put into it."""

import sqlite3
from contextlib import aclosing, closing
from unittest.mock import AsyncMock, Mock

import pytest

from agentpier.core.errors import StateUnavailable
from agentpier.state.local import database, space


@pytest.fixture
async def file(tmp_path):
    async with aclosing(database.Database(tmp_path / "state.db")) as file:
        file.read = AsyncMock(wraps=file.read)
        yield file


async def test_pruning_makes_a_trip_only_when_something_can_be_due(file, monkeypatch):
    monkeypatch.setattr(space, "_SWEEP_SECONDS", 600)
    room = space.LocalSpace(file)
    room.max_bytes = 1 << 30

    async def makes_a_trip(before=0):
        file.read.reset_mock()
        await room.prune(before, 0)
        return file.read.called

    assert await makes_a_trip()
    room.expect(1000)
    assert not await makes_a_trip()
    room.expect(room.write_bytes)
    assert await makes_a_trip()
    room.max_bytes //= 2
    assert await makes_a_trip()
    assert await makes_a_trip(before=1000)

    room.expect(room.write_bytes)
    file.read.side_effect = StateUnavailable("The disk is full.")
    with pytest.raises(StateUnavailable):
        await makes_a_trip(before=1000)
    file.read.side_effect = None
    assert await makes_a_trip(before=1000)


async def test_a_quiet_file_is_made_whole_with_one_trip(file, monkeypatch):
    monkeypatch.setattr(database, "_QUIET_SECONDS", 0)
    await file.write(lambda db: db.execute("INSERT INTO spend VALUES ('a', 'total', 7)").rowcount)
    file.read.reset_mock()
    for _ in range(5):
        await file.settle()
    assert file.read.call_count == 1
    # An immutable file is read without its log.
    with closing(sqlite3.connect(f"{file.path.as_uri()}?immutable=1", uri=True)) as alone:
        assert database.scalar(alone, "SELECT amount FROM spend") == 7


@pytest.mark.parametrize(("count", "pauses"), [(0, 0), (31, 0), (100, 3), (255, 7), (1000, 0)])
def test_only_a_batch_of_middling_size_pauses_for_the_event_loop(count, pauses, monkeypatch):
    monkeypatch.setattr(database, "time", clock := Mock())
    rows = [(n,) for n in range(count)]
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE numbers (n)")
        database.insert(db, "INSERT INTO numbers VALUES {rows}", rows)
        assert db.execute("SELECT n FROM numbers").fetchall() == rows
    assert clock.sleep.call_count == pauses
