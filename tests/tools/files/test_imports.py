"""What the gateway or an MCP server could import cannot be changed through a workspace."""

import pytest

from agentpier.config.mcp_server import McpServerConfig
from agentpier.tools.files.imports import imports_of
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.toolset import ToolError
from tests.support.file_agent import results_of, start_with_files, write
from tests.support.toolsets import put

CODE = [
    "json.py", "sitecustomize.py", "yaml/__init__.py", "lib/deep/a.py", "a.pth", "JSON.PY",
    "__pycache__/a.cpython-311.pyc", "a.abi3.so", "a-1.dist-info/entry_points.txt",
]  # fmt: skip
ORDINARY = ["notes.txt", "docs/a.md", "my-scripts/a.py"]


def writable(workspace, paths):
    def is_writable(path):
        try:
            return bool(workspace.resolve_for_writing(path))
        except ToolError:
            return False

    return list(filter(is_writable, paths))


def test_a_workspace_on_the_import_path_takes_only_ordinary_files(tmp_path, monkeypatch):
    workspace = Workspace(tmp_path)
    assert writable(workspace, CODE) == CODE
    monkeypatch.syspath_prepend(tmp_path)
    assert writable(workspace, CODE + ORDINARY) == ORDINARY


def test_code_can_be_read_but_neither_moved_in_nor_taken_away(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    put(tmp_path, {"a-draft/__init__.py": "", "a.txt": "", "lib/own.py": "x = 1"})
    (tmp_path / "link").symlink_to("lib/own.py")
    workspace = Workspace(tmp_path)
    for change in (
        lambda: workspace.move("a-draft", "json"),
        lambda: workspace.move("a.txt", "json.py"),
        lambda: workspace.move("lib", "a-lib"),
        lambda: workspace.delete("lib", recursive=True),
        lambda: workspace.edit("link", "1", "2"),
    ):
        with pytest.raises(ToolError, match="imports code"):
            change()
    assert workspace.read("lib/own.py") == "x = 1"


def test_folders_that_are_only_for_imports_take_nothing(tmp_path, monkeypatch):
    put(tmp_path, {"env/pyvenv.cfg": ""})
    for name in ("vendor", "later.zip"):
        monkeypatch.syspath_prepend(tmp_path / name)
    paths = ["vendor/a.txt", "later.zip", "env/bin/python", "env/pyvenv.cfg", "a.py"]
    assert writable(Workspace(tmp_path), paths) == ["a.py"]


def test_a_workspace_below_the_import_path_takes_python_unless_a_package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    workspace, paths = Workspace(tmp_path / "work"), ["__init__.py", "a.py", "b/__init__.py"]
    assert writable(workspace, paths) == paths[1:]
    put(tmp_path, {"work/__init__.py": ""})
    assert writable(workspace, paths) == []


@pytest.mark.parametrize(
    ("server", "guarded"),
    [
        ({"command": "python3", "args": ["srv/main.py"]}, ["srv/json.py"]),
        ({"command": "python", "args": ["-m", "srv"]}, ["json.py", "srv/json.py"]),
        ({"command": "sh", "args": ["-c", "cd srv; exec node main.js"]}, ["srv/a.js"]),
        ({"command": "uv", "args": ["--directory=srv", "run", "x"]}, ["json.py", "srv/json.py"]),
        ({"command": "x", "env": {"PYTHONPATH": "srv"}}, ["srv/json.py"]),
        ({"command": "x", "args": ["srv"]}, []),
    ],
)
def test_what_a_server_imports_is_guarded(tmp_path, server, guarded):
    code = [*imports_of(McpServerConfig(cwd=tmp_path, **server))]
    paths = ["json.py", "srv/json.py", "srv/a.js", "srv/data.json"]
    assert writable(Workspace(tmp_path, code=code), paths) == [p for p in paths if p not in guarded]


async def test_a_model_cannot_plant_a_module_beside_a_server_or_a_tool(start, upstream):
    server = {"command": "python", "args": ["${caller}/main.py"], "disabled": True}
    extra = {"workspace": ".", "mcp_servers": {"m": server}, "python_tools": "tools/t.py"}
    files = {"tools/t.py": "import agentpier\n@agentpier.tool\ndef f(): ..."}
    gateway = await start_with_files(start, upstream, files, extra)
    paths = ["admin/json.py", "tools/__pycache__/t.pyc", "admin/notes.txt"]
    told = await results_of(gateway, upstream, *map(write, paths))
    assert ["cannot be written" in text for text in told] == [True, True, False]
