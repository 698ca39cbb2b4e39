"""Backups, and their way from either store into either store."""

import asyncio
import os
import re
import shutil
import sqlite3
from contextlib import AsyncExitStack, aclosing, closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

import agentpier.state.shared
from agentpier.config.setup import Sources
from agentpier.core.errors import AgentpierError
from agentpier.runtime.backup.jobs import back_up, restore
from agentpier.state.backup import merge
from agentpier.state.interface import RunQuery
from agentpier.state.local.database import Database
from agentpier.state.local.migrations import MIGRATIONS
from agentpier.tools.mcp.oauth.data_keys import DataKeys
from tests.state.test_upgrade import VALUES, write_file, write_keys
from tests.support.detached import (
    ADMIN,
    Site,
    as_key,
    calling,
    charges,
    decide,
    ended,
    submit,
    waiting,
)
from tests.support.gateway import eventually
from tests.support.state import Deployment, finished_run, usage_in
from tests.support.upstream import Reply
from tests.support.valkey import ValkeyServer

STORES = ["sqlite", "valkey"]
each_source = pytest.mark.parametrize("source", STORES)
each_target = pytest.mark.parametrize("target", STORES)


class Store:
    """A data folder, and perhaps a Valkey."""

    def __init__(self, directory, server):
        self.directory, self.server = directory, server

    def setup(self, **variables):
        variables |= {"AP_VALKEY_URL": self.server.url} if self.server else {}
        variables = {"AP_API_KEY": ADMIN, **variables}
        if (self.directory / "data").exists():
            variables["AP_DATA_DIR"] = "data"
        return Sources(self.directory, variables).read()

    async def backup(self, name="backup"):
        await back_up(self.setup(), path := self.directory / name)
        return path

    async def restore(self, path, prefer=None, **variables):
        return await restore(self.setup(**variables), path, prefer)

    def site(self, upstream):
        (self.directory / "data").mkdir(exist_ok=True)
        return Site(self.directory, upstream, self.server)

    async def use(self, work):
        async with AsyncExitStack() as stack:
            deployment = Deployment(self.directory, self.server)
            stack.push_async_callback(deployment.closing.aclose)
            return await work(await deployment.open())

    async def vault(self, **variables):
        async def load(state):
            keys = DataKeys(state.records)
            await keys.load(self.setup(**variables), replaces_copies=True)
            return keys.vault

        return await self.use(load)

    async def spend(self, dollars):
        await self.use(lambda state: spend(state, dollars))

    async def totals(self):
        return await self.use(totals)


async def spend(state, dollars):

    today = datetime.now(UTC).date().isoformat()
    state.ledger.spend("usd:team", ["total", today], dollars * 10**9)
    state.history.add(finished_run(cost=dollars))
    await state.history.commit()


async def totals(state):
    """The balance, the usage sums' cost and their runs."""
    spent = (await state.ledger.standing("usd:team", "total")).spent / 1e9
    (row,) = await usage_in(state, "key")
    return spent, round(row.cost_usd, 6), row.runs


@pytest.fixture
async def store(tmp_path):
    async with AsyncExitStack() as stack:

        async def store(kind, directory=None):
            number = len(list(tmp_path.iterdir()))
            (own := tmp_path / str(number)).mkdir()
            server = None
            if kind == "valkey":
                server = await stack.enter_async_context(ValkeyServer(own / "valkey"))
            return Store(directory or own, server)

        yield store


async def shown(gateway, *paths):
    return [(await gateway.http.get(path)).raise_for_status().json() for path in paths]


@each_source
@each_target
async def test_everything_moves_between_running_servers(
    store, upstream, source, target, monkeypatch
):
    monkeypatch.setattr(merge, "POLL_SECONDS", 0)
    old, new = await store(source), await store(target)
    before, after = old.site(upstream), new.site(upstream)
    upstream.script(Reply("Noted."), calling("risky"), Reply("Done."))
    async with before.gateway() as gateway:
        for name in ("cat", "dan"):
            (await gateway.http.post("/keys", json={"name": name})).raise_for_status()
        await gateway.http.delete("/keys/dan")
        stored = await as_key(gateway).responses.create(model="helper", input="Note this")
        held = await submit(gateway)
        (approval,) = await waiting(gateway)
        state = gateway.engine.state
        await eventually(lambda: not gateway.engine.active)
        await state.values.put_durably("turn", b"\x00\xff", 500, "ann")
        await state.records.put("other", "brief", b"\x00", expected=None, ttl=500)
        brief = await state.records.all("other")
        run = f"/runs/{stored.id.replace('resp_', 'run_')}"
        paths = ("/keys", "/key-changes", "/usage?group_by=key,model,user,day", "/approvals", run)
        expected = await shown(gateway, *paths)
        path = await old.backup()
    assert path.stat().st_mode & 0o777 == 0o600

    async with after.gateway() as gateway:
        assert (await new.restore(path)).records.new_keys == ["cat"]
        assert not +(await new.restore(path)).added
        await gateway.engine.state.records._catch_up("keys")  # As it would within a second.
        assert await shown(gateway, *paths) == expected
        assert await gateway.engine.state.values.get(["turn"]) == [b"\x00\xff"]
        assert await gateway.engine.state.records.all("other") == brief
        assert (await as_key(gateway).responses.retrieve(stored.id)).output_text == "Noted."
        await decide(gateway, approval)
        assert (await ended(gateway, held)).output_text == "Done."
        await eventually(lambda: not gateway.engine.active)
        assert await charges(gateway) == ({0.06}, 2)

    # The first store still has the run as it waited, and must not run its tool again.
    await old.restore(await new.backup())
    async with before.gateway() as gateway:
        assert await shown(gateway, "/approvals") == [{"data": [], "next_cursor": None, "total": 0}]
        assert await gateway.engine.state.detached.count() == 0
        assert await charges(gateway) == ({0.06}, 2)
    assert (before.starts, after.starts) == ([], ["risky it"])
    with closing(sqlite3.connect(f"file:{await new.backup('again')}?immutable=1", uri=True)) as db:
        sql = "SELECT expires - strftime('%s') FROM entries WHERE key = 'turn'"
        assert 400 < db.execute(sql).fetchone()[0] < 502


@each_source
@each_target
async def test_a_run_that_was_under_way_goes_on(store, upstream, source, target, monkeypatch):
    monkeypatch.setattr(merge, "POLL_SECONDS", 0)
    old, new = await store(source), await store(target)
    before, after = old.site(upstream), new.site(upstream)
    upstream.script(calling("risky", "slow"), Reply("Done."))
    async with before.gateway() as gateway:
        response = await submit(gateway)
        await decide(gateway, *await waiting(gateway))
        await eventually(lambda: before.starts)
        await gateway.engine.state.history.commit()
        await new.restore(await old.backup())
    async with after.gateway() as gateway:
        assert (await ended(gateway, response)).output_text == "Done."
        await eventually(lambda: not gateway.engine.active)
        assert await charges(gateway) == ({0.04}, 1)
    assert after.starts == []


@each_source
@each_target
async def test_each_amount_counts_once_on_any_path(store, source, target):
    one, other = await store(source), await store(target)
    await one.spend(1)
    early = await one.backup("early")
    await one.spend(2)
    late = await one.backup("late")
    await other.spend(4)
    for path in (early, late, early):
        await other.restore(path)
    assert await other.totals() == (7, 7, 3)
    await one.spend(8)
    for path in (await other.backup(), late):
        await one.restore(path)
    assert await one.totals() == (15, 15, 4)


async def test_a_restore_and_the_carrying_over_of_a_file_agree(store):
    file = await store("sqlite")
    valkey = await store("valkey", file.directory)
    await file.spend(1)
    await valkey.restore(await file.backup())
    await valkey.spend(2)
    assert await valkey.totals() == (3, 3, 2)
    assert await file.totals() == (3, 3, 1)
    third = await store("valkey")
    await third.restore(await file.backup())
    assert await third.totals() == (3, 3, 1)
    await file.restore(path := await valkey.backup())
    await third.restore(path)
    assert await third.totals() == (3, 3, 2)
    await file.spend(4)
    assert [await each.totals() for each in (file, valkey, file)] == [(7, 7, 3)] * 3


async def test_an_emptied_valkey_gets_its_usage_back(store):
    valkey = await store("valkey")

    async def work(state):
        await spend(state, 1)
        path = await valkey.backup()
        await valkey.server.call("FLUSHALL")
        await spend(state, 2)
        assert await totals(state) == (3, 3, 1)
        await valkey.restore(path)
        assert [row.group for row in await usage_in(state)] == ["gpt-4o"]
        return await totals(state)

    assert await valkey.use(work) == (3, 3, 2)


async def test_an_earlier_copy_of_the_file_catches_up(store):
    file, copy = await store("sqlite"), await store("sqlite")
    await file.spend(1)
    shutil.copytree(file.directory / ".agentpier", copy.directory / ".agentpier")
    await file.spend(2)
    await copy.restore(await file.backup())
    assert await copy.totals() == (3, 3, 2)


async def test_a_revoked_key_stays_so_and_a_namesake_needs_a_choice(store, upstream):
    one, other = await store("sqlite"), await store("sqlite")
    async with one.site(upstream).gateway() as gateway:
        secret = (await gateway.http.post("/keys", json={"name": "cat"})).json()["key"]
        path = await one.backup()
        await gateway.http.delete("/keys/cat")
    await one.restore(path, "backup")
    headers = {"authorization": f"Bearer {secret}"}
    async with one.site(upstream).gateway() as gateway:
        assert (await gateway.http.get("/runs", headers=headers)).status_code == 401

    async with other.site(upstream).gateway() as gateway:
        await gateway.http.post("/keys", json={"name": "cat"})
        with pytest.raises(AgentpierError, match=r"the key `cat`.*--prefer"):
            await other.restore(path)
        assert (await other.restore(path, "store")).records.changed_keys == []
        assert (await other.restore(path, "backup")).records.changed_keys == ["cat"]
        await gateway.engine.state.records._catch_up("keys")
        assert (await gateway.http.get("/runs", headers=headers)).status_code == 200


async def test_sign_ins_move_to_another_key_only_with_the_admin_key(store):
    old, new, thief = await store("sqlite"), await store("valkey"), await store("sqlite")
    await old.spend(1)
    sealed = (await old.vault()).seal("ann", b"token")
    own = (await new.vault()).seal("bob", b"other")
    await old.use(lambda state: state.records.put("sign_ins", "ann", sealed, expected=None))
    path = await old.backup()
    assert (old.setup().data_dir / "encryption.key").read_bytes() not in path.read_bytes()
    assert (await thief.restore(path, AP_API_KEY="another")).records.locked == 1
    assert (await new.restore(path)).records.locked == 0
    moved = await new.use(lambda state: state.records.get("sign_ins", "ann"))
    await new.restore(path)
    vault = await new.vault()
    assert (vault.open("ann", moved), vault.open("bob", own)) == (b"token", b"other")
    assert len(vault.keys) == 2
    assert (await thief.vault(AP_API_KEY="another")).open("ann", moved) is None
    folders = (old.setup().data_dir / "encryption.key").read_text()
    assert (await thief.vault(AP_ENCRYPTION_KEY=folders)).open("ann", moved) == b"token"


async def test_a_damaged_backup_changes_nothing(store):
    old, new = await store("sqlite"), await store("sqlite")
    await old.spend(1)
    whole = (path := await old.backup()).read_bytes()
    for content in (b"", whole[:-1], whole[:65536], whole.replace(b"gpt-4o", b"gpt-5o", 1)):
        path.write_bytes(content)
        with pytest.raises(AgentpierError, match=r"cut off|damaged"):
            await new.restore(path)
    assert not any(new.directory.iterdir())


@each_source
async def test_the_first_format_is_backed_up_and_known_again(store, source):
    old, new = await store(source), await store("sqlite")
    for each in (old, new):
        (each.directory / "agentpier.yaml").write_text("history: {max_age_days: 100000}")
    await (write_keys(old.server) if old.server else asyncio.to_thread(write_file, old.directory))
    path = await old.backup()

    async def look(state):
        runs = (await state.history.page(RunQuery())).data
        spent = await state.ledger.standing("usd:ann", "total")
        return runs, spent.spent, await usage_in(state), await state.values.get(list(VALUES))

    expected = await old.use(look)
    assert all(expected)
    for each in (new, old):
        await each.restore(path)
        assert await each.use(look) == expected


async def test_a_plain_copy_of_a_quiet_file_is_whole(store, tmp_path):
    file = await store("sqlite")

    def runs_in_a_copy():
        copy = shutil.copyfile(file.setup().data_dir / "state.db", tmp_path / "copy")
        with closing(sqlite3.connect(copy)) as db:
            return db.execute("SELECT count(*) FROM runs").fetchone()[0]

    async def work(state):
        assert runs_in_a_copy() == 0
        await spend(state, 1)
        await eventually(runs_in_a_copy)

    await file.use(work)


async def test_a_checkpoint_by_another_process_is_not_taken_for_damage(tmp_path):
    """A server that took it so would check the whole file, and write all its sums again."""
    async with aclosing(Database(tmp_path / "state.db")) as database:
        connection = await database.read(lambda db: db)
        with closing(sqlite3.connect(database.path, isolation_level=None)) as other:
            other.execute("INSERT INTO spend VALUES ('a', 'total', 1)")
            for moment in (1, 2):
                os.utime(database.path, (moment, moment))
                assert await database.read(lambda db: db) is connection


def test_backup_knows_every_table():
    """If this fails, teach `state/backup/` what is new, and only then list it here."""
    moved = "runs facets usage spend entries records detached detached_entries approvals"
    origins = "file shared_spend carried_spend carried_usage"
    remade = "shares record_changes detached_loads"
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(";".join(sql for migration in MIGRATIONS for sql in migration))
        tables = {
            name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type='table'")
        }
    assert tables == {*f"{moved} {origins} {remade}".split()}


def test_backup_knows_every_kind_of_valkey_key():
    """If this fails, teach `state/backup/` what is new, and only then list it here."""
    moved = "run usage spend carried epoch value records detached"
    remade = """runs facets runs-size runs-size-listed listed share shares shares-size value-shares
        spend-change spend-changes runs-named"""
    passing = "deployment events rate held expiry settled stored"
    of_detached = "run checkpoints output approval asked due held loads open overlap"
    folder = Path(agentpier.state.shared.__file__).parent
    source = "".join(path.read_text() for path in folder.glob("*.py"))
    kinds = re.findall(r"""(?:prefix \.\. '|\{PREFIX\})([\w-]+)""", source)
    assert {*kinds} == {*f"{moved} {remade} {passing}".split()}
    assert {*re.findall(r"(?:space \.\. '|\{_SPACE\})([\w-]+)", source)} == {*of_detached.split()}
