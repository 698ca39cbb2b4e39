"""Who shares an instance of a server, how long it lives, and how many there may be."""

import asyncio
import itertools
import json

import pytest

from agentpier.core.errors import ToolsetUnavailable
from agentpier.core.messages import text_of
from agentpier.core.request import Caller
from agentpier.tools.toolset import ToolContext, ToolError
from tests.support.mcp_client import process_state, shell, until
from tests.support.mcp_notes import notes_server, started

RUN_IDS = (f"run_{number}" for number in itertools.count())


def run_of(key, user=None, conversation=None):
    return ToolContext(next(RUN_IDS), Caller(key), conversation, user=user)


async def note(toolset, run, text="", **arguments):
    return text_of(await toolset.call("note", {"text": text, **arguments}, run))


def alive(folder):
    return [pid for pid in started(folder) if process_state(pid)]


@pytest.mark.parametrize(
    ("scope", "readers"),
    [
        ("shared", {"same", "other key", "other user", "other conversation", "nameless"}),
        ("key", {"same", "other user", "other conversation", "nameless"}),
        ("user", {"same", "other conversation"}),
        ("conversation", {"same"}),
    ],
)
async def test_the_scope_says_who_reads_a_note(connect, tmp_path, scope, readers):
    toolset = connect(notes_server(tmp_path, scope=scope))
    await note(toolset, run_of("a", "ann", "1"), "secret")
    runs = {
        "same": run_of("a", "ann", "1"),
        "other key": run_of("b", "ann", "1"),
        "other user": run_of("a", "bob\ud83d", "1"),
        "other conversation": run_of("a", "ann", "2"),
        "nameless": run_of("a"),
    }
    assert {who for who, run in runs.items() if await note(toolset, run)} == readers


@pytest.mark.parametrize("scope", ["user", "conversation"])
async def test_a_run_without_an_id_has_an_instance_until_it_ends(connect, running, tmp_path, scope):
    toolset = connect(notes_server(tmp_path, scope=scope))
    first = run_of("a")
    running.add(first.run_id)
    await note(toolset, first, "mine")
    assert await note(toolset, run_of("a", "", "")) == ""
    await until(lambda: len(alive(tmp_path)) == 1)
    assert await note(toolset, first) == "mine"
    running.clear()
    await until(lambda: not alive(tmp_path))


async def test_reports_start_nothing_and_the_first_key_takes_the_spare(connect, tmp_path):
    toolset = connect(notes_server(tmp_path))
    tools = await toolset.list_tools()
    await asyncio.gather(*(note(toolset, run_of("a"), "x") for _ in range(5)))
    assert await toolset.list_tools() is tools
    assert len(started(tmp_path)) == 1

    listings = await asyncio.gather(*(toolset.list_tools(run_of("b")) for _ in range(5)))
    assert all(listing is tools for listing in listings)
    assert len(started(tmp_path)) == toolset.status()["instances"] == 2


async def test_an_idle_instance_ends_but_not_during_a_call_or_a_run(connect, running, tmp_path):
    toolset = connect(notes_server(tmp_path, idle_timeout=0.05))
    waiting = run_of("a")
    running.add(waiting.run_id)
    await note(toolset, waiting, "kept")
    assert await note(toolset, run_of("b"), "slow", seconds=0.3) == "slow"
    await until(lambda: len(alive(tmp_path)) == 1)
    assert await note(toolset, waiting) == "kept"

    running.clear()
    await until(lambda: not alive(tmp_path))
    assert len(await toolset.list_tools()) == 3
    assert toolset.status().items() >= {"status": "ready", "tools": 3, "instances": 0}.items()
    assert await note(toolset, run_of("a")) == ""


async def test_an_unused_spare_ends_and_a_shared_server_stays(connect, tmp_path):
    shared = connect(notes_server(tmp_path, scope="shared", idle_timeout=0.01))
    await note(shared, run_of("a"), "kept")
    unused = connect(notes_server(tmp_path, idle_timeout=0.1))
    await until(lambda: len(started(tmp_path)) == 2 and len(alive(tmp_path)) == 1)
    assert len(await unused.list_tools()) == 3
    assert await note(shared, run_of("b")) == "kept"


async def test_a_broken_server_is_still_reported_after_its_instance_has_ended(connect):
    toolset = connect(shell("exit 7", scope="user"))
    with pytest.raises(ToolsetUnavailable, match="status 7"):
        await toolset.list_tools(run_of("a"))
    await asyncio.sleep(0.1)
    assert toolset.status()["status"] != "ready"
    with pytest.raises(ToolsetUnavailable, match="status 7"):
        await toolset.list_tools()


async def test_a_key_that_cycles_ids_pushes_out_only_its_own(connect, tmp_path):
    toolset = connect(notes_server(tmp_path, scope="user", max_instances=4))
    await note(toolset, run_of("b", "bob"), "kept")
    await note(toolset, run_of("a", "regular"), "often")
    for number in range(5):
        await note(toolset, run_of("a", str(number)))
        assert await note(toolset, run_of("a", "regular")) == "often"
        assert len(alive(tmp_path)) == 3
    assert await note(toolset, run_of("b", "bob")) == "kept"


async def test_a_key_at_its_limit_is_refused_and_others_are_served(connect, running, tmp_path):
    toolset = connect(notes_server(tmp_path, scope="user", max_instances=3))
    runs = [run_of("a", str(number)) for number in range(50)]
    running.update(run.run_id for run in runs)
    answers = await asyncio.gather(*map(toolset.list_tools, runs), return_exceptions=True)
    assert sum("max_instances_per_key" in str(answer) for answer in answers) == 49
    assert await note(toolset, run_of("b", "bob"), "served") == "served"
    assert len(started(tmp_path)) == 2


async def test_a_new_key_gets_room_from_whoever_holds_most(connect, running, tmp_path):
    entry = notes_server(tmp_path, scope="user", max_instances=3, max_instances_per_key=2)
    toolset = connect(entry)
    runs = [run_of("b", "bob"), run_of("a", "1"), run_of("a", "2"), run_of("c", "cy")]
    for run in runs:
        await note(toolset, run, "kept")
    assert len(alive(tmp_path)) == 3
    del runs[1]
    running.update(run.run_id for run in runs)
    assert [await note(toolset, run) for run in runs] == ["kept"] * 3
    with pytest.raises(ToolError, match=r"did not run.*all 3 are taken \(`max_instances`\)"):
        await note(toolset, run_of("d", "di"))


async def test_caller_names_the_key_in_every_setting(connect, tmp_path):
    settings = {"env": {"OWNER": "${caller} $${caller}"}, "cwd": f"{tmp_path}/data/${{caller}}"}
    toolset = connect(notes_server(tmp_path, "for_${caller}", **settings))
    report = asyncio.create_task(toolset.list_tools())
    await asyncio.sleep(0)
    seen = json.loads(text_of(await toolset.call("settings", {}, run_of("ann"))))
    assert seen == [["for_ann"], "ann ${caller}", str(tmp_path / "data" / "ann")]
    assert (await report)[-1].name == "for_ann"
    assert (await toolset.list_tools(run_of("bob")))[-1].name == "for_bob"

    *_, cwd = json.loads(text_of(await toolset.call("settings", {}, run_of("../ann"))))
    assert cwd.startswith(f"{tmp_path}/data/___ann~")
    assert len(alive(tmp_path)) == 3


async def test_a_crash_is_told_only_to_its_own_key(connect, tmp_path):
    toolset = connect(notes_server(tmp_path))
    await note(toolset, run_of("a"), "private")
    await note(toolset, run_of("b"), "other")
    with pytest.raises(ToolError, match="private"):
        await toolset.call("crash", {}, run_of("a"))
    assert toolset.status()["status"] == "ready"
    assert toolset.status()["error"].startswith("for the key `a`, it exited")
    assert await note(toolset, run_of("b")) == "other"


async def test_a_server_that_cannot_start_for_one_key_serves_the_others(connect, tmp_path):
    entry = notes_server(tmp_path)
    (tmp_path / "ann").symlink_to(entry["command"])
    toolset = connect(entry | {"command": f"{tmp_path}/${{caller}}"})
    with pytest.raises(ToolsetUnavailable, match="unavailable for the key `admin`"):
        await toolset.list_tools()
    assert await note(toolset, run_of("ann"), "served") == "served"
    with pytest.raises(ToolsetUnavailable, match=r"for the key `bob`.*could not be run"):
        await toolset.list_tools(run_of("bob"))
    assert len(await toolset.list_tools()) == 3


async def test_new_limits_keep_the_instances_and_closing_ends_them_all(pool, connect, tmp_path):
    toolset = connect(notes_server(tmp_path, max_instances=1))
    await note(toolset, run_of("a"), "kept")
    assert connect(notes_server(tmp_path, max_instances=3)) is toolset
    for key in "bc":
        await note(toolset, run_of(key), "kept")
    pool.forget({"b"})
    assert [await note(toolset, run_of(key)) for key in "abc"] == ["kept", "", "kept"]

    pool.forget({"c"})
    await pool.aclose()
    assert not alive(tmp_path)
    with pytest.raises(ToolsetUnavailable, match="closed"):
        await toolset.list_tools(run_of("d"))
