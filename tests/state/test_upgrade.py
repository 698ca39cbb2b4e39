"""What version 0.1.0 stored. `answers.json` is what that version answered about the same data."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agentpier.config.schema import HistoryConfig
from agentpier.state import history
from agentpier.state.interface import RunQuery
from agentpier.state.shared import upgrade
from tests.support.gateway import eventually
from tests.support.state import Deployment, usage_in
from tests.support.valkey import ValkeyServer

DATA = Path(__file__).with_name("format_1")
ANSWERS = json.loads((DATA / "answers.json").read_text())
VALUES = {
    "response:3:b:o:resp_1": b"\x82\x00\xff",
    "continuation:abc:ann": b'{"turns":[]}',
    "started:0f": b"run_1",
}
SHARES = {
    *("run:ann", "run:b:o", "names:ann", "names:b:o"),
    *("response:b:o", "durable:ann", "mark:"),
}


@pytest.fixture(autouse=True)
def _keep_old_runs(tmp_path):
    (tmp_path / "agentpier.yaml").write_text("history: {max_age_days: 100000}")


def write_file(directory):
    (directory / ".agentpier").mkdir(parents=True)
    with closing(sqlite3.connect(directory / ".agentpier" / "state.db")) as db:
        db.executescript((DATA / "sqlite.sql").read_text())


async def write_keys(server):
    for line in (DATA / "valkey.jsonl").read_text().splitlines():
        command, *arguments = json.loads(line)
        await server.call(command, *[each.encode("latin-1") for each in arguments])


async def open_old(deployment):
    if deployment.server:
        await write_keys(deployment.server)
    else:
        write_file(deployment.directory)
    return await deployment.open()


async def sums_in(state, grouping):
    rows = [vars(row) for row in await usage_in(state, grouping)]
    assert {row.pop("estimated_runs") for row in rows} == {0}
    return rows


async def assert_same_sums(state):
    for grouping, rows in ANSWERS["usage"].items():
        assert await sums_in(state, grouping) == rows
    for account in ("usd:ann", "usd:b:o"):
        assert (await state.ledger.standing(account, "total")).spent == 250_000_000


async def shares_in(server):
    return {name.decode() for name in await server.call("HKEYS", "agentpier:shares")}


async def test_it_opens_whole(deployment):
    await (await open_old(deployment)).aclose()
    state = await deployment.open()
    assert [await state.history.get(run["id"]) for run in ANSWERS["runs"]] == ANSWERS["runs"]
    page = await state.history.page(RunQuery(key="ann", outcome="error"))
    assert [run.id for run in page.data] == [ANSWERS["runs"][1]["id"]]
    assert await state.values.get(list(VALUES)) == list(VALUES.values())
    await assert_same_sums(state)
    assert state.problem is None


async def test_all_of_it_is_counted_for_its_owner_and_can_be_evicted(deployment, monkeypatch):
    state = await open_old(deployment)
    await state.history.writer.flush()
    if deployment.server:
        assert await shares_in(deployment.server) == SHARES
    else:
        with closing(sqlite3.connect(deployment.directory / ".agentpier" / "state.db")) as db:
            sql = "SELECT kind || ':' || owner FROM shares UNION SELECT 'run:' || key FROM facets"
            assert {name for (name,) in db.execute(sql)} == SHARES
    monkeypatch.setattr(history, "MIN_STORE_BYTES", 0)
    state.history.configure(HistoryConfig(max_age_days=1e5, max_size_mb=1e-5))

    async def is_empty():
        runs = (await state.history.page(RunQuery())).data
        return not runs and not any(await state.values.get(list(VALUES)))

    await eventually(is_empty)
    assert await sums_in(state, "key") == ANSWERS["usage"]["key"]


async def test_what_an_old_replica_writes_beside_a_new_one_is_taken_in(tmp_path, monkeypatch):
    monkeypatch.setattr(upgrade, "PAUSE_SECONDS", 0)
    async with Deployment(tmp_path, server := ValkeyServer(tmp_path / "server")) as deployment:
        state = await deployment.open()
        await state.history.writer.flush()
        await write_keys(server)
        await state.history.writer.flush()
        assert await shares_in(server) == SHARES
        await state.ledger.writer.flush()
        await server.call("FLUSHALL")
        assert (await state.ledger.standing("usd:ann", "total")).spent == 250_000_000


async def test_copies_of_an_old_file_are_carried_over_once(tmp_path):
    async with Deployment(tmp_path, ValkeyServer(tmp_path / "server")) as deployment:
        for name in ("first", "second"):
            write_file(tmp_path / name)
            (tmp_path / name / "agentpier.yaml").symlink_to(tmp_path / "agentpier.yaml")
            deployment.directory = tmp_path / name
            await assert_same_sums(await deployment.open())
