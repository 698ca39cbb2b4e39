import json
import sys

import pytest

from agentpier.core.errors import ConfigError
from agentpier.tools.user_code import load_module
from tests.support.gateway import eventually, openai_env
from tests.support.kitchen import results
from tests.support.upstream import Call, Reply

TOOL = """
import agentpier

@agentpier.tool
def {name}() -> str:
    import helpers
    return helpers.WORD
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


@pytest.mark.parametrize(
    "line",
    [
        "from plain import x",
        "from plain import *",
        "from . import plain; x = plain.x",
        "from .plain import x",
        "import pack.inner; x = pack.inner.x",
        "import pack.inner as it; x = it.x",
        "from pack import inner; x = inner.x",
        "from bare.inner import x",
        "from circle import x",
    ],
)
def test_each_way_to_import_a_neighbour(tmp_path, line):
    files = {
        "tool.py": line,
        "plain.py": "x = 1",
        "pack/__init__.py": "",
        "pack/inner.py": "from .other import x",
        "pack/other.py": "from plain import x",
        "bare/inner.py": "x = 1",
        "circle.py": "import tool\nx = 1",
    }
    path = list(sys.path)
    assert load_module(write(tmp_path, files)).x == 1
    assert sys.path == path and sys.modules.keys().isdisjoint({"plain", "pack", "bare"})
    assert not list(tmp_path.rglob("__pycache__"))


def test_no_neighbour_shadows_a_library(tmp_path):
    files = {"tool.py": "import json, pytest", "json.py": "1 / 0", "pytest.py": "1 / 0"}
    module = load_module(write(tmp_path, files))
    assert (module.json, module.pytest) == (json, pytest)


@pytest.mark.parametrize("text", ["\n1 / 0", "\ndef f(:"])
def test_a_neighbours_mistake_is_placed(tmp_path, text):
    with pytest.raises(ConfigError, match=r"tool\.py imports .*helpers\.py, line 2"):
        load_module(write(tmp_path, {"tool.py": "import helpers", "helpers.py": text}))


async def test_neighbours_stay_apart_reload_and_cannot_be_written(start, upstream):
    files = {f"{name}/{name}.py": TOOL.format(name=name) for name in "ab"}
    files |= {f"{name}/helpers.py": f"WORD = '{name}'\n" for name in "ab"}
    profile = {"model": "gpt-4o", "tools": ["a.*", "b.*", "files.*"]}
    config = {"python_tools": ["a/a.py", "b/b.py"], "workspace": ".", "profiles": {"p": profile}}
    gateway = await start(config, env=openai_env(upstream), files=files)

    async def answers(*calls):
        upstream.script(Reply(calls=list(calls)), Reply("ok"))
        await gateway.chat("p")
        return results(upstream.last)

    paths = ["a/helpers.py", "a/helpers/__init__.py", "a/unrelated.py"]
    said = await answers(*(Call("write_file", {"path": p, "content": "WORD = 0"}) for p in paths))
    assert [text.startswith("Error") for text in said] == [True, True, False]
    assert await answers(Call("a"), Call("b")) == ["a", "b"]
    runtimes = gateway.engine.runtimes
    builds = runtimes.builds
    write(gateway.engine.runtime.setup.directory, {"a/helpers.py": "WORD = 'new'\n"})
    await eventually(lambda: runtimes.builds > builds)
    assert await answers(Call("a"), Call("b")) == ["new", "b"]
