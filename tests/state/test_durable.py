"""Durable records, on SQLite, Valkey and Redis."""

import asyncio
import time

from agentpier.state import durable
from agentpier.state.interface import RecordChange, StoredRecord
from tests.support.gateway import eventually


async def test_of_several_writers_one_wins_and_its_record_outlives_a_restart(deployment):
    first, second = await deployment.pair()
    puts = [s.records.put("c", "a b", b"\xff", expected=None) for s in (first, second, first)]
    assert sorted(await asyncio.gather(*puts)) == [False, False, True]
    assert not await second.records.put("c", "a b", b"", expected=b"")
    assert await second.records.put("c", "a b", b"", expected=b"\xff")
    assert not await second.records.put("c", "a b", b"x", expected=None)
    both = [RecordChange("d", "new", None, b"1"), RecordChange("c", "a b", b"wrong", None)]
    assert not await first.records.write(both)
    await first.aclose()

    records = (await deployment.open()).records
    assert await records.collections() == ["c"]
    assert await records.all("c") == [StoredRecord("a b", b"")]
    assert [await records.delete("c", "a b") for _ in range(2)] == [True, False]
    assert await records.collections() == []


async def test_records_come_in_pages_and_expire_only_if_asked_to(state):
    later = round(time.time() + 60)
    ends = {"é": None, "b": later, "gone": time.time() - 1, "a": None}
    await state.records.write([RecordChange("c", n, None, b"1", end) for n, end in ends.items()])
    assert await state.records.page("c", "a", 1) == [StoredRecord("b", b"1", later)]
    assert [record.name for record in await state.records.all("c")] == ["a", "b", "é"]
    assert await state.records.put("c", "gone", b"2", expected=None)


async def test_a_watcher_hears_of_every_change_even_one_that_nobody_told_it_of(
    deployment, monkeypatch
):
    monkeypatch.setattr(durable, "POLL_SECONDS", 0.01)
    first, second = await deployment.pair()
    heard = []

    async def watcher(names):
        heard.append(names)

    await first.records.put("c", "old", b"1", expected=None)
    await second.records.watch("c", watcher)
    await first.records.write([RecordChange("c", name, None, b"1") for name in "ab"])
    await first.records.delete("c", "a")
    await first.records.put("other", "x", b"1", expected=None)
    many = range(durable.LOGGED_CHANGES + 1)
    await first.records.write([RecordChange("c", str(n), None, b"1") for n in many])
    assert heard == [None, {"a", "b"}, {"a"}, None]

    if deployment.server:
        await deployment.server.call("FLUSHALL")
    else:
        await (await deployment.open()).records.delete("c", "b")
    await eventually(lambda: heard[4:] == [None if deployment.server else {"b"}])
