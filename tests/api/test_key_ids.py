"""What people see of a key whose name was used before, and of stored keys without their store."""

from dataclasses import replace

import pytest
from typer.testing import CliRunner

from agentpier.cli.main import app
from agentpier.cli.offline import inputs_of
from agentpier.config.caller import for_caller
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError
from agentpier.runtime.key_store import MARK_NAME
from agentpier.runtime.loading import load_setup
from tests.api.test_keys import ADMIN, bearer, make, status
from tests.support.team import env, server

__all__ = ["env", "server"]


async def test_a_filter_takes_a_name_for_its_latest_key_and_an_id_for_any(start, env):
    gateway = await start({}, env | ADMIN)
    await status(gateway, await make(gateway))
    await gateway.http.delete("/keys/ann")
    await status(gateway, secret := await make(gateway))

    async def owners(key, headers=None):
        paths = (f"/runs?key={key}", f"/usage?group_by=key&key={key}")
        pages = [(await gateway.http.get(path, headers=headers)).json() for path in paths]
        return [row["key"] for page in pages for row in page["data"]]

    assert await owners("ann") == await owners("ann~2") == ["ann~2", "ann~2"]
    assert await owners("ann~1") == ["ann", "ann"]
    assert await owners("ann", bearer(secret)) == ["ann~2", "ann~2"]
    assert await owners("ann~1", bearer(secret)) == []


@pytest.mark.parametrize("server", ["local"], indirect=True)
@pytest.mark.parametrize("entries", [["ann"], ["ann", "ann~2"]])
async def test_headers_for_an_earlier_key_of_a_name_are_pointed_out(start, env, upstream, entries):
    wiki = {"url": upstream.base_url, "headers_by_key": {id: {"x-who": id} for id in entries}}
    gateway = await start({"mcp_servers": {"wiki": wiki}}, env | ADMIN)
    await make(gateway)
    assert not gateway.engine.runtime.keys.clashes()
    await gateway.http.delete("/keys/ann")
    await make(gateway)
    warnings = (await gateway.http.get("/runtime")).json().get("warnings", [])
    assert any("write `ann~2`" in each for each in warnings) == ("ann~2" not in entries)


def test_each_id_has_a_folder_of_its_own_that_can_be_told_from_the_id():
    ids = ["ann", "ann~2", "ann~config", "Ann", "Ann~2", "ann_2", "../ann~2"]
    folders = [for_caller("${caller}", id) for id in ids]
    assert folders[:3] == ids[:3]
    assert len({folder.lower() for folder in folders}) == len(ids)
    assert "/" not in "".join(folders)


def leave_mark(directory):
    (directory / ".agentpier").mkdir()
    (directory / ".agentpier" / MARK_NAME).touch()


def test_stored_keys_are_enough_to_listen_beyond_loopback_and_keep_the_server_closed(tmp_path):
    inputs = replace(inputs_of(Sources(tmp_path, {})), listening=("0.0.0.0", 8000))
    with pytest.raises(ConfigError, match="without a key"):
        load_setup(inputs, lambda _: None)
    leave_mark(tmp_path)
    assert not load_setup(inputs, lambda _: None).keys.is_open


def test_commands_that_open_no_store_know_of_stored_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"AP_DISCOVER_OLLAMA": "false", "CLAUDE_CODE_OAUTH_TOKEN": "made-up"}

    def run(*arguments):
        return CliRunner().invoke(app, arguments, env=variables, catch_exceptions=False)

    assert "AGENTPIER_KEY" not in run("connect", "codex").stdout
    assert run("resolve").exit_code == 0
    leave_mark(tmp_path)
    assert "AGENTPIER_KEY" in run("connect", "codex").stdout
    assert run("resolve").exit_code != 0
