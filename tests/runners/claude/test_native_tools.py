import asyncio
import os

import pytest

from agentpier.runners.claude.hooks import Hooks
from tests.support.claude import results, sessions, tool_names
from tests.support.gateway import eventually, function
from tests.support.upstream import KEY, Call, Reply

SECRET = "swordfish"
FILES = {
    "work/notes.txt": "the fish is trout\n",
    "work/.env": f"FISH={SECRET}\n",
    "work/.git/config": f"fish {SECRET}\n",
    "outside.txt": f"fish {SECRET}\n",
}
TOUCH = Call("Bash", {"command": "touch made"})


@pytest.fixture
def coder(serve):
    async def coder(files=None, **fields):
        gateway = await serve("claude-code", files=FILES | (files or {}), **fields)
        gateway.work = gateway.directory / "work"
        return gateway

    return coder


async def test_by_default_it_only_reads(coder, claude):
    gateway = await coder()
    write = Call("Write", {"file_path": "made", "content": "x"})
    claude.script(
        Reply(calls=[Call("Read", {"file_path": "notes.txt"}), TOUCH, write]), Reply("ok")
    )
    await gateway.chat("c")

    assert tool_names(claude.last) == ["Glob", "Grep", "Read"]
    assert "1\tthe fish is trout" in results(claude.last)[0]
    assert not (gateway.work / "made").exists()
    (end,) = gateway.events_of("agent.tool.end")
    assert end["tool"] == "claude.Read" and "trout" in end["result"]


async def test_what_files_hides_stays_hidden(coder, claude):
    gateway = await coder(tools=["claude.*"])
    (gateway.work / "link").symlink_to(gateway.directory / "outside.txt")
    os.link(gateway.work / ".env", gateway.work / "hard")
    outside = str(gateway.directory / "outside.txt")
    paths = [
        ".env",
        ".env\t",
        ".env\ufeff",
        " .env",
        ".git/config",
        "link",
        "hard",
        "../outside.txt",
    ]
    reads = [Call("Read", {"file_path": path}) for path in (*paths, outside, "~/x")]
    edits = [
        Call("Edit", {"file_path": ".env", "old_string": old, "new_string": "x"})
        for old in ("FISH", "absent")
    ]
    writes = [Call("Write", {"file_path": path, "content": "x"}) for path in (".env.x", "../made")]
    searches = [Call("Grep", {"pattern": "(?i)fish"}), Call("Glob", {"pattern": "**/*"})]
    claude.script(Reply(calls=[*searches, *reads, *edits, *writes]), Reply("ok"))
    await gateway.chat("c")

    matches, names, *refusals = results(claude.last)
    assert SECRET not in claude.everything
    assert "trout" in matches and "notes.txt" in names
    assert not any(name in matches + names for name in (".env", ".git", "link", "hard"))
    assert all("Error: " in text for text in refusals)
    assert refusals[-3] == refusals[-4], "a failed edit must not tell what the file holds"
    assert not (gateway.work / ".env.x").exists() and not (gateway.directory / "made").exists()


async def test_it_edits_and_runs_commands_in_one_process(coder, claude, caplog):
    gateway = await coder(tools=["claude.*", "kit.add"], system_prompt="Mind the fish.")
    edit = {"file_path": "notes.txt", "old_string": "trout", "new_string": "pike"}
    claude.script(
        Reply(calls=[Call("Read", {"file_path": "notes.txt"})]),
        Reply(calls=[Call("Edit", edit), Call("add", {"a": 1, "b": 2})]),
        Reply(calls=[Call("Write", {"file_path": "a/b.txt", "content": "new"})]),
        Reply(calls=[Call("Bash", {"command": "cat notes.txt a/b.txt; exit 3"})]),
        Reply("Done."),
    )
    assert (await gateway.chat("c")).choices[0].message.content == "Done."
    assert "the fish is pike\nnew" in results(claude.last)[-1]
    assert "Exit code 3" in gateway.events_of("agent.tool.end")[-1]["error"]
    assert "Mind the fish." in claude.last["system"][-1]["text"]
    assert sessions(claude) == 1 and "counted" not in caplog.text


async def test_deny_applies_by_name_and_by_argument(coder, claude):
    deny = ["claude.Web*", {"tool": "claude.Bash", "matches": "touch"}]
    gateway = await coder(tools=["claude.*"], deny=deny)
    claude.script(Reply(calls=[TOUCH, Call("Bash", {"command": "echo fine"})]), Reply("ok"))
    await gateway.chat("c")
    refused, allowed = results(claude.last)
    assert "not allowed" in refused and allowed.startswith("fine")
    assert not (gateway.work / "made").exists() and "WebFetch" not in tool_names(claude.last)


async def test_calls_are_approved_in_turn_and_an_edit_is_what_runs(coder, claude):
    gateway = await coder(tools=["claude.Bash"], approve=["claude.Bash"])
    claude.script(Reply(calls=[TOUCH, TOUCH]), Reply("ok"))
    asking = asyncio.create_task(gateway.chat("c"))
    edit = {"decision": "approve", "arguments": {"command": "touch other"}}
    for n, decision in enumerate([edit, {"decision": "deny", "reason": "Enough."}]):
        asked = await eventually(lambda n=n: gateway.events_of("agent.input.request")[n:])
        await gateway.http.post(f"/approvals/{asked[0]['approval_id']}", json=decision)
    await asking
    assert (gateway.work / "other").exists() and not (gateway.work / "made").exists()
    assert "A reviewer changed" in results(claude.last)[0] and "Enough." in results(claude.last)[1]


async def test_a_gate_that_raises_lets_nothing_run(coder, claude):
    gate = "from agentpier import gate\n@gate\ndef broken(call):\n    raise OSError\n"
    gateway = await coder({"g.py": gate}, tools=["claude.Bash"], config={"python_gates": ["g.py"]})
    claude.script(Reply(calls=[TOUCH]), Reply("ok"))
    await gateway.chat("c")
    assert "failed" in results(claude.last)[0] and not (gateway.work / "made").exists()


async def test_a_hook_that_raises_lets_nothing_run(coder, claude, monkeypatch):
    async def broken(*_):
        raise OSError

    monkeypatch.setattr(Hooks, "_before_call", broken)
    gateway = await coder(tools=["claude.*"])
    claude.script(Reply(calls=[TOUCH, Call("Read", {"file_path": ".env"})]), Reply("ok"))
    await gateway.chat("c")
    assert not (gateway.work / "made").exists() and SECRET not in claude.everything


async def test_a_command_that_times_out_is_ended_and_the_run_goes_on(coder, claude):
    gateway = await coder(tools=["claude.Bash"], tool_timeout=0.5)
    claude.script(Reply(calls=[Call("Bash", {"command": "sleep 30"}), TOUCH]), Reply("ok"))
    assert (await gateway.chat("c")).choices[0].message.content == "ok"
    assert "timed out" in results(claude.last)[0] and not (gateway.work / "made").exists()


async def test_a_command_sees_no_credential(coder, claude, monkeypatch):
    monkeypatch.setenv("OF_THE_PROCESS", SECRET)
    gateway = await coder(tools=["claude.Bash"], env={"OPENAI_API_KEY": SECRET})
    claude.script(Reply(calls=[Call("Bash", {"command": "env"})]), Reply("ok"))
    await gateway.chat("c")
    (variables,) = results(claude.last)
    assert "PATH=" in variables and SECRET not in variables and KEY not in variables


async def test_a_clients_tool_wins_a_clash_and_native_calls_beside_it_run(coder, claude):
    gateway = await coder(tools=["claude.Bash", "claude.Read"])
    claude.script(Reply(calls=[Call("Read", {"book": "Emma"}), TOUCH]))
    completion = await gateway.chat("c", tools=[function("Read", book={"type": "string"})])
    assert [call.function.name for call in completion.choices[0].message.tool_calls] == ["Read"]
    assert tool_names(claude.last) == ["Bash", "Read"] and (gateway.work / "made").exists()


async def test_a_subagents_calls_pass_the_gates_and_its_cost_counts(coder, claude):
    gateway = await coder(tools=["claude.*"], deny=[{"tool": "claude.Bash", "matches": "touch"}])
    reads = [Call("Read", {"file_path": name}) for name in ("notes.txt", ".env")]
    claude.script(
        Reply(calls=[Call("Agent", {"description": "Look", "prompt": "See @.env now"})]),
        Reply(calls=[*reads, TOUCH, Call("Grep", {"pattern": "(?i)fish"})]),
        Reply("It is trout."),
        Reply("Trout."),
    )
    assert (await gateway.chat("c")).choices[0].message.content == "Trout."
    assert (
        "1\tthe fish is trout" in "".join(results(claude.requests[2]))
        and SECRET not in claude.everything
    )
    assert not (gateway.work / "made").exists()
    notices = {event["name"] for event in gateway.events_of("harness.native")}
    assert notices >= {"task_started", "task_progress"}
    assert gateway.events_of("agent.message.complete")[0]["cost_usd"] == pytest.approx(4 * 35e-6)


async def edit_in_a_subagent(coder, claude, path, old):
    gateway = await coder(tools=["claude.Agent", "claude.Edit"], model="claude-sonnet-5-5")
    claude.script(
        Reply(calls=[Call("Agent", {"description": "Edit", "prompt": "Go"})]),
        Reply(calls=[Call("Edit", {"file_path": path, "old_string": old, "new_string": "x"})]),
    )
    claude.default = Reply("ok")
    await gateway.chat("c")
    return results(claude.requests[2])[0]


@pytest.mark.parametrize("guess", ["FISH", "absent"])
async def test_a_subagent_cannot_probe_a_hidden_file_with_edits(coder, claude, guess):
    assert "ended before the tool did" in await edit_in_a_subagent(coder, claude, ".env", guess)


async def test_a_subagent_goes_on_after_an_ordinary_failed_edit(coder, claude):
    assert "not been read" in await edit_in_a_subagent(coder, claude, "notes.txt", "absent")


async def test_the_tools_off_header_covers_native_tools(coder, claude):
    gateway = await coder()
    claude.script(Reply("ok"))
    await gateway.post("c", headers={"x-agentpier-tools": "off"})
    assert not tool_names(claude.last)


async def test_the_runner_variable_gives_every_claude_model_the_reading_tools(serve, claude):
    gateway = await serve(env={"AP_RUNNER": "claude-code"}, tools=["*"])
    claude.default = Reply("ok")
    await gateway.chat("claude-haiku-4-5")
    assert tool_names(claude.last) == ["Glob", "Grep", "Read"]
    await gateway.chat("c")
    assert "add" in tool_names(claude.last) and "Bash" not in tool_names(claude.last)


async def test_without_a_workspace_it_says_what_is_missing(serve):
    response = await (await serve("claude-code", config={"workspace": None})).post("c")
    assert response.status_code == 503 and "`workspace:`" in response.text


async def test_rules_see_paths_as_claude_code_will_use_them(coder, claude, monkeypatch):
    rule = {"tool": "claude.*", "argument": "file_path", "matches": r"\.sh$|^private/"}
    gateway = await coder(tools=["claude.*"], deny=[rule])
    monkeypatch.syspath_prepend(gateway.work / "lib")
    paths = ["b.sh/", str(gateway.work / "private/a"), "lib/json.py", "a/../fine.txt"]
    writes = [Call("Write", {"file_path": path, "content": "x"}) for path in paths]
    claude.script(Reply(calls=writes), Reply("ok"))
    await gateway.chat("c")
    assert {path.name for path in gateway.work.glob("[!.]*")} == {"notes.txt", "fine.txt"}
