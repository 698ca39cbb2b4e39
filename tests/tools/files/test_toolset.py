import asyncio
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.messages import Image
from agentpier.tools.files import reading
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.toolset import ToolError
from tests.support.toolsets import CONTEXT, FilesIn, call, put


@pytest.fixture
def files(tmp_path):
    return FilesIn(Workspace(tmp_path))


async def test_a_files_life(files):
    await call(files, "write_file", path="a/b.txt", content="one\n")
    await call(files, "edit_file", path="a/b.txt", old_text="one", new_text="twö")
    await call(files, "move_file", source="a", destination="c/d")
    assert await call(files, "list_files", recursive=True) == "c/\nc/d/\nc/d/b.txt (5 bytes)"
    assert await call(files, "read_file", path="c/d/b.txt") == "twö\n"
    await call(files, "delete_file", path="c", recursive=True)
    assert await call(files, "list_files") == "[The folder is empty.]"


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("read_file", {"path": "d"}, "is a folder"),
        ("read_file", {"path": "binary"}, "not UTF-8 text"),
        ("read_file", {"path": "a", "start_line": 9}, "fewer than 9 lines"),
        ("write_file", {"path": "d", "content": ""}, "is a folder"),
        ("edit_file", {"path": "a", "old_text": "y", "new_text": ""}, "not found"),
        ("edit_file", {"path": "a", "old_text": "x", "new_text": ""}, "occurs 3 times"),
        ("edit_file", {"path": "a", "old_text": "xx", "new_text": ""}, "occurs 2 times"),
        ("edit_file", {"path": "a", "old_text": "", "new_text": ""}, "is empty"),
        ("move_file", {"source": "a", "destination": "d/b"}, "already exists"),
        ("move_file", {"source": "d", "destination": "d/e"}, "into itself"),
        ("move_file", {"source": "gone", "destination": "e"}, "gone does not exist"),
        ("delete_file", {"path": "d"}, "not empty"),
        ("search_files", {"pattern": "a", "path": "gone"}, "gone does not exist"),
        ("search_files", {"pattern": "{a,b}" * 30}, "alternatives"),
        ("grep_files", {"pattern": "("}, "not a valid regular expression"),
        ("grep_files", {"pattern": "(" * 20 + "a" + ")+" * 20}, "repeats too much"),
        ("grep_files", {"pattern": "((a{999}){999}){999}"}, "repeats too much"),
        ("grep_files", {"pattern": "(?x)(a{9 999}) {9 999}"}, "repeats too much"),
        ("grep_files", {"pattern": "(?R)"}, "not supported"),
        ("grep_files", {"pattern": r"(?fi)[\w-]{9999}"}, "not supported"),
    ],
)
async def test_a_mistake_is_explained(files, tmp_path, tool, arguments, message):
    put(tmp_path, {"a": "xxx\n", "d/b": "", "binary": b"\0\1"})
    with pytest.raises(ToolError, match=message):
        await call(files, tool, **arguments)


async def test_a_range_says_where_to_go_on(files, tmp_path):
    put(tmp_path, {"a": "\ufeff1\r\n2\r\n3\r\n4"})
    first = await call(files, "read_file", path="a", line_count=2)
    assert first == "1\n2\n[Lines 1 to 2. For more, use start_line=3.]"
    assert await call(files, "read_file", path="a", start_line=3, line_count=2) == "3\n4"


async def test_a_huge_line_is_cut_and_can_be_passed(files, tmp_path):
    put(tmp_path, {"a": "x" * 2_500_000 + "needle" + "x" * 1000 + "\nend\n"})
    cut = await call(files, "read_file", path="a")
    assert cut == "x" * 50_000 + "\n[Line 1 is cut after 50,000 characters.]"
    assert await call(files, "read_file", path="a", start_line=2) == "end\n"
    found = await call(files, "grep_files", pattern="needle|end")
    assert found == f"a:1: …{'x' * 100}needle{'x' * 194}…\na:2: end"


async def test_an_image_is_an_image(files, tmp_path):
    put(tmp_path, {"a.PNG": b"\x89PNG"})
    blocks = await files.call("read_file", {"path": "a.PNG"}, CONTEXT)
    assert blocks == [Image("data:image/png;base64,iVBORw==")]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"0\na\nb\n", b"0\nx\ny\nz\n"),
        (b"\xef\xbb\xbf0\r\na\r\nb\r\n", b"\xef\xbb\xbf0\r\nx\r\ny\r\nz\r\n"),
        (b"\xe9\r\n0\na\r\nb\n1\n2", b"\xe9\r\n0\nx\ny\nz\n1\n2"),
    ],
)
async def test_an_edit_keeps_line_endings_and_every_other_byte(files, tmp_path, before, after):
    path = put(tmp_path, {"a": before})
    await call(files, "edit_file", path="a", old_text="a\nb", new_text="x\ny\nz")
    assert path.read_bytes() == after


TEXT = st.text("ab \n", max_size=30)


@given(TEXT, st.text("ab \n", min_size=1, max_size=3), TEXT, TEXT, st.sampled_from(["\n", "\r\n"]))
def test_an_edit_is_a_plain_replacement(tmp_path_factory, start, old, end, new, newline):
    text = f"{start}{old}{end}\n"
    path = put(tmp_path_factory.getbasetemp(), {"edit/a": text.replace("\n", newline)})
    assert Workspace(path.parent).edit("a", old, new, replace_all=True) == text.count(old)
    assert path.read_bytes().decode() == text.replace(old, new).replace("\n", newline)


@pytest.mark.parametrize(
    ("arguments", "paths"),
    [
        ({"pattern": "READ"}, ["readme.md"]),
        ({"pattern": "*.py"}, ["a.py", "src/b.py", "src/lib/c.py"]),
        ({"pattern": "**/*.py"}, ["a.py", "src/b.py", "src/lib/c.py"]),
        ({"pattern": "./src/*.py"}, ["src/b.py"]),
        ({"pattern": "src/**/*.{py,js}"}, ["src/b.py", "src/lib/c.py", "src/lib/d.js"]),
        ({"pattern": "lib/*.js", "path": "src"}, ["src/lib/d.js"]),
        ({"pattern": "src/lib/*.js", "path": "src"}, ["src/lib/d.js"]),
    ],
)
async def test_search_takes_a_glob_or_part_of_a_name(files, tmp_path, arguments, paths):
    names = ["a.py", "readme.md", "src/b.py", "src/lib/c.py", "src/lib/d.js"]
    put(tmp_path, dict.fromkeys(names, ""))
    found = await call(files, "search_files", **arguments)
    assert found.splitlines() == [f"{path} (0 bytes)" for path in paths]


async def test_grep_filters_and_skips_binary_files(files, tmp_path):
    put(tmp_path, {"a.py": "x\r\nTodo\r\n", "b.md": "todo", "c.py": b"todo\n\0"})
    found = await call(files, "grep_files", pattern="todo$", glob="*.py", ignore_case=True)
    assert found == "a.py:2: Todo"
    assert await call(files, "grep_files", pattern="todo", path="b.md") == "b.md:1: todo"


async def test_lines_are_counted_through_a_large_file(files, tmp_path):
    put(tmp_path, {"log": "an ordinary line\n" * 200_000 + "error\n"})
    assert await call(files, "grep_files", pattern="^error") == "log:200001: error"
    assert await call(files, "read_file", path="log", start_line=200_001) == "error\n"


@pytest.mark.parametrize(
    "pattern", ["", "^$", "a$", r"a\s+b", "[^a]b", r"\Aa", r"b\Z", r"a(?!\s)", r"a\s*+$", r"\bb"]
)
@given(lines=st.lists(st.text("ab ", max_size=4), max_size=8))
def test_grep_agrees_with_a_search_of_each_line(tmp_path_factory, pattern, lines):
    text = "".join(f"{line}\n" for line in lines)
    workspace = Workspace(put(tmp_path_factory.getbasetemp(), {"grep/a": text}).parent)
    expected = [f"a:{n}: {line}" for n, line in enumerate(lines, 1) if re.search(pattern, line)]
    found = reading.grep(workspace, pattern, ".", "", ignore_case=False)
    assert found == ("\n".join(expected) or "[No matches.]")


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        (r"(\d{1,3}\.){3}\d{1,3}", "10.0.0.1"),
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "12345678-1234-1234-1234-123456789abc"),
        (r"^.{250,}$", "x" * 250),
    ],
)
async def test_everyday_repeats_are_allowed(files, tmp_path, pattern, line):
    put(tmp_path, {"a": line})
    assert await call(files, "grep_files", pattern=pattern) == f"a:1: {line}"


async def test_a_runaway_pattern_times_out_while_the_loop_goes_on(files, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_MATCH_SECONDS", 0.3)
    put(tmp_path, {"a": "aa\n", "b": "a" * 200 + "!"})
    grep, turns = asyncio.create_task(call(files, "grep_files", pattern="^(a|aa)+$")), 0
    while not grep.done():
        await asyncio.sleep(0)
        turns += 1
    assert grep.result().startswith("a:1: aa\n[Out of time")
    assert turns > 100


async def test_long_results_say_that_they_were_cut(files, tmp_path):
    put(tmp_path, {f"{n}.txt": "x" for n in range(501)})
    for tool, arguments in [("list_files", {}), ("grep_files", {"pattern": "x"})]:
        lines = (await call(files, tool, **arguments)).splitlines()
        assert len(lines) == 501
        assert lines[-1].startswith("[Cut after 500 results.")


async def test_a_name_that_is_not_utf8_can_be_listed(files, tmp_path):
    try:
        put(tmp_path, {os.fsdecode(b"caf\xe9"): ""})
    except OSError:
        pytest.skip("This file system takes only UTF-8 names.")
    assert await call(files, "list_files") == "caf? (0 bytes)"
