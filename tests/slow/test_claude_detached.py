"""Detached runs on the real Claude Code, whose process does not wait for an approval."""

import pytest

from tests.runners.claude.conftest import claude, proxy, scratch, serve
from tests.support.claude import children, results
from tests.support.detached import decide, ended, submit, waiting
from tests.support.gateway import eventually
from tests.support.upstream import Call, Reply

__all__ = ["claude", "proxy", "scratch", "serve"]


@pytest.mark.parametrize("runner", ["claude-api", "claude-code"])
async def test_our_tools_wait_without_a_process(serve, claude, scratch, runner):
    gateway = await serve(runner, tools=["kit.*"], approve=["kit.write"], files={"work/a": ""})
    calls = [Call("write", {"path": "a"}), Call("add", {"a": 1, "b": 2})]
    claude.script(Reply("First.", calls=calls), Reply("Done."))
    response = await submit(gateway, model="c")
    (approval,) = await waiting(gateway)
    await eventually(lambda: not gateway.engine.active)
    assert not children(scratch)
    await decide(gateway, approval)
    assert (await ended(gateway, response)).output_text == "First.\n\nDone."
    assert [result.split("\n")[0] for result in results(claude.last)] == ["wrote a", "3"]


async def test_its_own_tools_run_after_the_wait_and_in_order(serve, claude):
    files = {"work/notes.txt": "trout\n"}
    gateway = await serve("claude-code", tools=["claude.*"], approve=["claude.Edit"], files=files)
    edit = Call("Edit", {"file_path": "notes.txt", "old_string": "trout", "new_string": "carp"})
    claude.script(
        Reply(calls=[Call("Read", {"file_path": "notes.txt"})]),
        Reply(calls=[edit, Call("Bash", {"command": "cat notes.txt"})]),
        Reply("Done."),
    )
    response = await submit(gateway, model="c")
    (approval,) = await waiting(gateway)
    await eventually(lambda: not gateway.engine.active)
    notes = gateway.directory / "work/notes.txt"
    assert notes.read_text() == "trout\n"
    await decide(gateway, approval)
    assert (await ended(gateway, response, timeout=60)).output_text == "Done."
    assert notes.read_text() == "carp\n", results(claude.last)
    assert "carp" in results(claude.last)[2]
    assert len(claude.requests) == 3
