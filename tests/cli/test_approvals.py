import asyncio
import json
import socket

import pytest
from typer.testing import CliRunner

from agentpier.cli import deciding
from agentpier.cli.main import app
from tests.support import kitchen
from tests.support.gateway import eventually
from tests.support.upstream import Call, Reply

SLY = {"path": "a\x1b[2J\u202e\u200b\n.txt"}


@pytest.fixture
async def waiting(start, upstream, tmp_path, monkeypatch):
    """A gateway with three calls that wait, their ids, and the request that made them."""
    keys = {"boss": {"key": "boss-key", "approves": "helper"}}
    gateway = await kitchen.start_kitchen(
        start, upstream, env={"AP_API_KEY": "admin-key"}, extra={"keys": keys}, approve=["kit.*"]
    )
    (tmp_path / ".env").write_text(f"AGENTPIER_URL={gateway.url}\nAGENTPIER_KEY=boss-key\n")
    monkeypatch.chdir(tmp_path)
    upstream.script(Reply(calls=[Call("write", SLY)] * 3), Reply("ok"))
    request = asyncio.create_task(gateway.chat("helper"))
    await eventually(lambda: len(gateway.events_of("agent.input.request")) == 3)
    ids = [call["id"] for call in (await gateway.http.get("/approvals")).json()["data"]]
    yield gateway, ids
    for id in ids:
        await gateway.http.post(f"/approvals/{id}", json={"decision": "deny"})
    await request


def approvals(*args, **options):
    """In this process, since a new one would take longer than all of these tests."""
    return asyncio.to_thread(CliRunner().invoke, app, ["approvals", *args], **options)


async def test_calls_are_listed_and_shown_with_nothing_hidden(waiting, monkeypatch):
    _, ids = waiting
    monkeypatch.setattr(deciding, "_PAGE", 2)
    heading, *rows = (await approvals()).stdout.splitlines()
    assert heading.split()[0] == "ID" and [row.split()[0] for row in rows] == ids
    shown = (await approvals("show", f"https://ai.test/#/approvals/{ids[0]}")).stdout
    assert all(json.dumps(SLY["path"]) in text for text in (*rows, shown))
    listed = json.loads((await approvals("--json", "list", "--limit", "1")).stdout)
    assert ([call["arguments"] for call in listed["data"]], listed["total"]) == ([SLY], 3)


async def test_calls_are_approved_edited_and_denied(waiting):
    gateway, (first, second, third) = waiting
    for wrong, code in (('{"path": 3}', 1), ("[1]", 2), ("{", 2)):
        ended = await approvals("approve", first, "--arguments", wrong)
        assert ended.exit_code == code and "still waits" in ended.stderr
    await approvals("edit", first, "--arguments", "-", input='{"path": "b"}')
    await approvals("--key", "admin-key", "deny", second, "--reason", "No.")
    assert (await approvals("approve", third)).stdout == f"Approved {third}.\n"
    again = await approvals("approve", third)
    assert again.exit_code == 1 and "No such call" in again.stderr
    decisions = gateway.events_of("agent.gate.decision")
    assert [(event["outcome"], event["settled_by"]) for event in decisions] == [
        *(("edited", "boss"), ("denied", "admin"), ("allowed", "boss"))
    ]


async def test_an_editor_approves_only_what_was_changed(waiting, monkeypatch):
    gateway, (id, *_) = waiting
    monkeypatch.setattr(deciding.terminal, "is_terminal", lambda: True)
    assert "still waits" in (await approvals("edit", id, env={"EDITOR": "true"})).stderr
    await approvals("edit", id, env={"EDITOR": """echo '{"path": "c"}' >"""})
    assert await eventually(lambda: kitchen.started(gateway)) == [("write", {"path": "c"})]


async def test_each_failure_to_reach_the_server_says_what_to_do(waiting, upstream):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = await approvals("--url", f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert closed.exit_code == 1 and "agentpier serve" in closed.stderr
    assert "not as Agentpier does" in (await approvals("--url", upstream.url)).stderr
    refused = (await approvals("--key", "wrong-key")).stderr
    assert "AGENTPIER_KEY" in refused and "wrong-key" not in refused
