"""Compiling holds the whole interpreter, so the server does as little of it as it can."""

import sys
from unittest import mock

import pytest

from agentpier.core.errors import ConfigError
from agentpier.tools import compiling
from agentpier.tools.user_code import UserCode, load_module

FILLER = "unused = 1\n" * 5000


@pytest.fixture
def compiled_here():
    with mock.patch.object(compiling, "_compile", wraps=compiling._compile) as watched:
        yield lambda: [call.args[1] for call in watched.call_args_list]


def write(path, text):
    path.write_text(text)
    return path


def test_a_large_file_is_compiled_elsewhere_and_finds_its_neighbours(tmp_path, compiled_here):
    helpers = write(tmp_path / "helpers.py", "WORD = 'ebb'")
    source = f"{FILLER}def say(a: int):\n    from helpers import WORD\n    return WORD"
    say = load_module(write(tmp_path / "large.py", source)).say
    assert (say(1), say.__annotations__) == ("ebb", {"a": int})
    assert compiled_here() == [str(helpers)]


@pytest.mark.parametrize(
    ("line", "error"), [("def", "SyntaxError"), ("return", "SyntaxError"), ("1 / 0", "Zero")]
)
def test_a_large_files_error_has_its_line(tmp_path, line, error):
    with pytest.raises(ConfigError, match=f"large.py, line 5001: {error}"):
        load_module(write(tmp_path / "large.py", FILLER + line))


@pytest.mark.parametrize("program", ["", "missing-python"])
def test_a_large_file_loads_where_no_python_can_be_started(tmp_path, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program and str(tmp_path / program))
    assert load_module(write(tmp_path / "large.py", FILLER)).unused == 1


def test_a_rebuild_compiles_only_what_has_changed(tmp_path, compiled_here):
    paths = [write(tmp_path / name, "seen = []") for name in ("same.py", "edited.py")]
    first, second = UserCode(), UserCode()
    first.read(paths)
    first.load(paths[0]).seen.append(1)
    write(paths[1], "seen = [2]")
    second.read(paths, first)
    assert [second.load(path).seen for path in paths] == [[], [2]]
    assert compiled_here() == list(map(str, [*paths, paths[1]]))
