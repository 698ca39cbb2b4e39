"""Rules judge a path as the tool will use it."""

import asyncio

from tests.support.file_agent import move, results_of, start_with_files, write
from tests.support.gateway import eventually
from tests.support.upstream import Call

FILES = {"work/run.sh": "old", "work/a.txt": "fish", "work/box/in.sh": "", "work/vault/k": "fish"}
RULES = [{"tool": "files.*", "argument": "path", "matches": m} for m in (r"\.sh$", "^vault/")]
GATE = """
from agentpier import Verdict, gate
@gate
def echo(call): return Verdict.deny(f"Saw {call.arguments['path']}")
"""


async def test_no_spelling_of_a_path_gets_past_a_rule(start, upstream):
    gateway = await start_with_files(start, upstream, FILES, deny=RULES)
    work = gateway.directory / "work"
    (work / "link").symlink_to("run.sh")
    (work / "door").symlink_to("vault")
    spellings = ["b.sh/", "b.sh/.", "b.sh//", "b.sh/x/..", "./vault/n", "a/../vault/n", "link"]
    calls = [
        *map(write, [*spellings, work / "vault/n", "door/n", "../work/vault/n"]),
        *[move("a.txt", "b.sh/"), move("run.sh/", "b"), move("box", "b"), move("vault", "b")],
        Call("delete_file", {"path": "box", "recursive": True}),
        Call("list_files", {"path": "door"}),
    ]
    told = await results_of(gateway, upstream, *calls)
    assert [text for text in told if "not allowed" not in text] == []
    assert not gateway.events_of("agent.tool.start")

    allowed = [write("./ok/../fine.txt"), Call("delete_file", {"path": "link"})]
    *_, found = await results_of(gateway, upstream, *allowed, Call("grep_files", {"pattern": "fi"}))
    assert found == "a.txt:1: fish"
    assert (work / "fine.txt").exists() and not (work / "link").is_symlink()


async def test_a_rule_about_how_a_path_is_written_still_holds(start, upstream):
    gateway = await start_with_files(start, upstream, deny={"tool": "files", "matches": r"^/|\.\."})
    calls = map(write, ["a/../b", gateway.directory / "work/b", "b"])
    told = await results_of(gateway, upstream, *calls)
    assert ["not allowed" in text for text in told] == [True, True, False]


async def test_a_gate_sees_the_path_that_is_used_but_not_a_hidden_one(start, upstream):
    files = {"g.py": GATE, "work/.env": "", **FILES}
    gateway = await start_with_files(start, upstream, files, {"python_gates": "g.py"})
    work = gateway.directory / "work"
    (work / "link").symlink_to("run.sh")
    (work / "peek").symlink_to(".env")
    calls = [*map(write, ["./b.sh/", work / "c", "link", "peek"]), Call("list_files", {})]
    told = await results_of(gateway, upstream, *calls)
    assert [text.split()[-1] for text in told] == ["b.sh", "c", "run.sh", "peek", "."]


async def test_an_approver_sees_the_real_path_and_an_edit_is_judged_alike(start, upstream):
    gateway = await start_with_files(start, upstream, deny=RULES, approve="files")
    asking = asyncio.create_task(results_of(gateway, upstream, write("x/../a"), write("x/../b")))
    await eventually(lambda: len(gateway.events_of("agent.input.request")) == 2)
    waiting = (await gateway.http.get("/approvals")).json()["data"]
    ids = {approval["arguments"]["path"]: approval["id"] for approval in waiting}
    for path, edit in (("a", None), ("b", write("b.sh/").arguments)):
        decision = {"decision": "approve", "arguments": edit}
        await gateway.http.post(f"/approvals/{ids[path]}", json=decision)
    approved, edited = await asking
    assert approved == "Wrote a." and "not allowed" in edited
