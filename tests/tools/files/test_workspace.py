import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import ConfigError
from agentpier.tools.files.workspace import MAX_FILE_BYTES, Workspace
from agentpier.tools.toolset import ToolError
from tests.support.toolsets import FilesIn, call, put

PRIVATE = [
    "../outside.txt", "config/agentpier.yaml", "data/state.db", ".env", ".env.local",
    ".git/config", "src/deep/.env", "src/.settings/a", "vault/gate.py",
]  # fmt: skip
ALIASES = [
    "CONFIG/Agentpier.YAML", ".ENV", ".env ", ".Git/config", "src/../.env", "to_outside",
    "to_parent/outside.txt", "to_env", "to_data/state.db", "hard_config", "hard_env", "hard_git",
    "hard_state", "loop/../to_env", "through_loop", "gates/gate.py", "later/new.py",
]  # fmt: skip


def build(folder):
    root = folder / "root"
    put(root, {"notes.txt": "public\n", "src/a.py": "public\n"})
    put(root, dict.fromkeys(PRIVATE, "SECRET\n"))
    links = {
        "to_outside": "../outside.txt", "to_parent": "..", "to_env": ".env", "to_data": "data",
        "loop": "loop", "through_loop": "loop/../to_env", "gates": "current", "current": "vault",
        "to_notes": "notes.txt",
    }  # fmt: skip
    for name, target in links.items():
        (root / name).symlink_to(target)
    hard = {
        "hard_config": "config/agentpier.yaml", "hard_env": "src/deep/.env",
        "hard_git": ".git/config", "hard_state": "data/state.db", "hard_notes": "notes.txt",
    }  # fmt: skip
    for name, target in hard.items():
        (root / name).hardlink_to(root / target)
    hidden = ["config/agentpier.yaml", "data", "gates/gate.py", "later/new.py"]
    return Workspace(root, [root / name for name in hidden])


@pytest.fixture
def workspace(tmp_path):
    return build(tmp_path)


def assert_untouched(workspace):
    for name in [*PRIVATE, "gates/gate.py"]:
        assert (workspace.root / name).read_text() == "SECRET\n"
    assert not os.path.lexists(workspace.root / "later/new.py")


@pytest.mark.parametrize("path", PRIVATE + ALIASES)
def test_a_private_path_is_out_of_every_operations_reach(workspace, path):
    for operation in (
        lambda: workspace.resolve(path),
        lambda: workspace.read(path),
        lambda: workspace.list(path),
        lambda: workspace.write(path, "x"),
        lambda: workspace.edit(path, "SECRET", "x"),
        lambda: workspace.move(path, "moved"),
        lambda: workspace.move("notes.txt", path),
        lambda: workspace.delete(path, recursive=True),
    ):
        with pytest.raises(ToolError) as caught:
            operation()
        assert str(workspace.root) not in str(caught.value)
    assert not workspace.exists(path)
    assert_untouched(workspace)


@pytest.mark.parametrize("path", [".env", "config/agentpier.yaml", "hard_env", "missing.txt"])
def test_hidden_and_missing_read_alike(workspace, path):
    with pytest.raises(ToolError) as caught:
        workspace.read(path)
    assert str(caught.value) == f"{path} does not exist in the workspace."


async def test_listings_and_searches_show_only_what_is_public(workspace):
    visible = [
        "config/", "current/", "gates/", "hard_notes", "notes.txt", "src/", "src/a.py",
        "src/deep/", "to_notes", "vault/",
    ]  # fmt: skip
    tools = FilesIn(workspace)
    assert workspace.list(recursive=True) == visible
    found = await call(tools, "search_files", pattern="*")
    assert [line.split()[0] for line in found.splitlines()] == visible
    assert await call(tools, "grep_files", pattern="SECRET") == "[No matches.]"


@pytest.mark.parametrize(
    "path", [".", "", "config", "src", "src/deep", "gates", "current", "vault"]
)
def test_a_parent_of_something_hidden_stays_put(workspace, path):
    with pytest.raises(ToolError, match="as a whole"):
        workspace.move(path, "moved")
    with pytest.raises(ToolError, match="as a whole"):
        workspace.delete(path, recursive=True)
    assert_untouched(workspace)


def test_a_hidden_file_cannot_be_planted_by_moving_its_parent_in(workspace):
    workspace.write("draft/new.py", "x")
    for name in ("later", "LATER"):
        with pytest.raises(ToolError, match="cannot be written"):
            workspace.move("draft", name)
    workspace.write("later/other.txt", "x")
    assert_untouched(workspace)


def test_links_stay_where_they_are_and_deleting_one_spares_its_target(workspace):
    workspace.write("box/a", "x")
    (workspace.root / "box/up").symlink_to("../..")
    for path in ("box", "to_notes"):
        with pytest.raises(ToolError, match="symbolic link"):
            workspace.move(path, "moved")
        workspace.delete(path, recursive=True)
    assert workspace.read("notes.txt") == "public\n"
    assert_untouched(workspace)


NAMES = sorted({part for path in PRIVATE + ALIASES for part in path.split("/")} | {"new", "."})
PATHS = st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map("/".join)


@given(st.lists(st.tuples(st.sampled_from("rwmd"), PATHS, PATHS), min_size=5, max_size=40))
def test_no_sequence_of_operations_reaches_a_secret(tmp_path_factory, steps):
    workspace = build(tmp_path_factory.mktemp("sequence"))
    for kind, path, other in steps:
        with suppress(ToolError):
            match kind:
                case "r":
                    assert "SECRET" not in workspace.read(path)
                case "w":
                    workspace.write(path, "x")
                case "m":
                    workspace.move(path, other)
                case "d":
                    workspace.delete(path, recursive=True)
    assert_untouched(workspace)
    assert sorted(os.listdir(workspace.root.parent)) == ["outside.txt", "root"]  # noqa: PTH208


def test_an_absolute_path_works_only_inside(workspace):
    assert workspace.read(workspace.root / "notes.txt") == "public\n"
    with pytest.raises(ToolError, match="outside the workspace"):
        workspace.write(f"{workspace.root}-sibling/a", "x")


@pytest.mark.parametrize("path", ["a\0b", "\ud800", "a" * 300, "a/" * 600, "notes.txt/a", "loop"])
def test_an_impossible_path_is_a_tool_error(workspace, path):
    for operation in (workspace.read, workspace.list, lambda path: workspace.write(path, "x")):
        with pytest.raises(ToolError):
            operation(path)


async def test_a_named_pipe_hangs_nothing(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    workspace = Workspace(tmp_path)
    for operation in (workspace.read, workspace.list, lambda path: workspace.write(path, "x")):
        with pytest.raises(ToolError, match="a pipe"):
            operation("pipe")
    assert await call(FilesIn(workspace), "grep_files", pattern="") == "[No matches.]"


def test_the_gateways_own_python_is_hidden(tmp_path, monkeypatch):
    put(tmp_path, {".venv/lib/site.py": ""})
    monkeypatch.setattr(sys, "prefix", str(tmp_path / ".venv"))
    assert Workspace(tmp_path).list() == []


def test_a_workspace_may_be_inside_a_hidden_folder_but_not_be_one(tmp_path):
    inside = Workspace(tmp_path / "work", [tmp_path])
    inside.write("a", "x")
    assert inside.list() == ["a"]
    with pytest.raises(ConfigError, match="a folder of its own"):
        Workspace(tmp_path, [tmp_path])
    with pytest.raises(ConfigError, match="is not a folder"):
        Workspace(tmp_path / "work/a")


def test_a_write_replaces_the_file_whole_and_keeps_its_mode(tmp_path):
    path = put(tmp_path, {"run.sh": "old"})
    path.chmod(0o750)
    with path.open() as reader:
        Workspace(tmp_path).write("run.sh", "new")
        assert reader.read() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o750)
    assert list(tmp_path.iterdir()) == [path]


def test_edits_made_at_once_all_land(tmp_path):
    path = put(tmp_path, {"a": "".join(f"<{n}>" for n in range(20))})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: Workspace(tmp_path).edit("a", f"<{n}>", "."), range(20)))
    assert path.read_text() == "." * 20


def test_nothing_grows_past_the_size_limit(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.write("a", "x" * 10_000)
    with pytest.raises(ToolError, match="too large"):
        workspace.edit("a", "x", "y" * 1_000_000, replace_all=True)
    os.truncate(tmp_path / "a", MAX_FILE_BYTES + 1)
    with pytest.raises(ToolError, match="too large"):
        workspace.read("a")
