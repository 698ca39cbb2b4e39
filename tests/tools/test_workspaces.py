"""With `${caller}` in `workspace`, each key has its own files."""

from tests.support.file_agent import results_of, start_with_files, write
from tests.support.upstream import Call

KEYS = {"ann": {"key": "a"}, "bob": {"key": "b"}, "../ann": {"key": "c"}}
PEEK = """
from agentpier import ToolContext, tool
@tool
def peek(context: ToolContext): return context.files.read("note")
"""


async def test_each_key_has_its_own_files_through_every_kind_of_tool(start, upstream):
    extra = {"workspace": "work/${caller}", "keys": KEYS, "python_tools": "own.py"}
    gateway = await start_with_files(start, upstream, {"own.py": PEEK}, extra, tools="*")

    def factory(files):
        def made():
            return files.read("note")

        return [made]

    gateway.engine.contributions.add_tool_factory(factory)
    await gateway.engine.rebuild()
    work = gateway.directory / "work"
    assert not work.exists()
    for key in "abc":
        await results_of(gateway, upstream, write("note", f"of {key}"), key=key)
    reads = [Call("read_file", {"path": "note"}), Call("peek", {}), Call("made", {})]
    for key in "abc":
        assert await results_of(gateway, upstream, *reads, key=key) == [f"of {key}"] * 3

    (work / "bob/link").symlink_to("../ann")
    paths = ["../ann/note", "link/note", str(work / "ann/note")]
    reads = [Call("read_file", {"path": path}) for path in paths]
    told = await results_of(gateway, upstream, *reads, *map(write, paths), key="b")
    assert all(text.startswith("Error") for text in told)
    assert (work / "ann/note").read_text() == "of a"


async def test_a_workspace_that_cannot_be_made_fails_only_its_key(start, upstream):
    extra = {"workspace": "work/${caller}", "keys": KEYS}
    gateway = await start_with_files(start, upstream, {"work/ann": "A file."}, extra)
    response = await gateway.post("helper", headers={"authorization": "Bearer a"})
    assert response.status_code == 503 and str(gateway.directory) not in response.text
    assert await results_of(gateway, upstream, write("a"), key="b") == ["Wrote a."]
