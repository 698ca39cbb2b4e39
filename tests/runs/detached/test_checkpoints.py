"""What is stored of a run, and that all of it comes back."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec import convert

from agentpier.core.approvals import Approval
from agentpier.core.events import IterationStart
from agentpier.core.messages import Message, Text
from agentpier.runs.detached import checkpoints, stint
from agentpier.state.detached import Bounds, Change, Load, Tenure
from tests.support.detached import decide, ended, on_sqlite, submit, waiting
from tests.support.gateway import eventually
from tests.support.kitchen import TOOLS, results
from tests.support.state import new_run
from tests.support.upstream import Call, Reply
from tests.support.wires import WIRES, config_for

VERSION_1 = Path(__file__).with_name("version_1.json")
"""A run that waits for an approval, as the first version stored it. It must never be changed."""


def test_a_checkpoint_does_not_grow_with_its_run():
    run = new_run(prompt="x" * 10_000)
    entries, differ = [checkpoints.first_entry(run, None, None, 60)], checkpoints.Differ(run)
    for turn in range(100, 400):
        run.iterations = turn
        run.transcript.append(Message("assistant", [Text("y" * 100)]))
        run.events.append(IterationStart(turn))
        entries.append(differ.everything())
    assert len({len(entry) for entry in entries[1:]}) == 1
    _, copy = checkpoints.load(entries, print, time.time())
    assert json.loads(checkpoints.first_entry(copy, None, None, 60)) == json.loads(
        checkpoints.first_entry(run, None, None, 60)
    )
    assert copy.events == run.events


async def put_back(gateway, version):
    stored = json.loads(VERSION_1.read_text())
    stored["checkpoints"][0]["version"] = version
    approval = convert(stored.pop("approval") | {"expires_at": time.time() + 60}, Approval)
    entries = [
        (log, n, json.dumps(e).encode()) for log in stored for n, e in enumerate(stored[log])
    ]
    store, tenure, room = (
        gateway.engine.state.detached,
        Tenure(approval.run_id, "ann", 1),
        Load(9, 10**6),
    )
    await store.add(Change(tenure, 0, entries, asked=[approval]), Bounds(room, room))
    await store.write(Change(tenure, 0, wake_at=approval.expires_at))
    await decide(gateway, *await waiting(gateway))
    return SimpleNamespace(id=approval.run_id.replace("run_", "resp_"))


@on_sqlite
async def test_a_run_of_the_first_version_goes_on(site, upstream):
    gateway = await site.start()
    upstream.script(Reply("Done."))
    response = await ended(gateway, await put_back(gateway, 1))
    assert response.output_text == "First.\n\nDone."
    assert results(upstream.last) == ["act did it", "risky did it"]
    assert site.starts == ["risky it"]


@on_sqlite
async def test_a_run_of_a_later_version_is_left_to_others(site, caplog):
    gateway = await site.start()
    await put_back(gateway, checkpoints.VERSION + 1)
    await eventually(lambda: "newer version" in caplog.text)
    assert (site.starts, await gateway.engine.state.detached.count()) == ([], 1)


@pytest.mark.parametrize("wire", WIRES)
async def test_each_provider_gets_its_reasoning_back_after_a_wait(start, wire):
    """The fakes refuse a turn that has lost its signature."""
    async with WIRES[wire][0]() as fake:
        config = config_for(wire, fake, tools=["kit.*"], approve=["kit.add"])
        gateway = await start(config | {"python_tools": ["kit.py"]}, files={"kit.py": TOOLS})
        fake.script(Reply(reasoning="Hm.", calls=[Call("add", {"a": 1, "b": 2})]), Reply("Three."))
        response = await submit(gateway, model="it", reasoning={"effort": "low"})
        await decide(gateway, *await waiting(gateway))
        assert (await ended(gateway, response)).output_text == "Three."
        assert wire == "openai" or not fake.refusals  # It is tried with reasoning once.


@on_sqlite
async def test_a_run_that_cannot_be_read_fails(site, monkeypatch):
    monkeypatch.setattr(stint, "MAX_TRIES", 0)
    gateway = await site.start()
    response = await ended(gateway, await put_back(gateway, "damaged"))
    assert (response.status, response.output_text) == ("failed", "First.")
    assert await gateway.engine.state.detached.count() == 0
