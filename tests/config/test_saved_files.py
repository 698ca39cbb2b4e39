"""Files as people and their editors save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.cli.cases import read_suite
from agentpier.config.dotenv_file import write_variables
from agentpier.config.environment import Environment
from agentpier.config.file import read_config
from agentpier.core.errors import ConfigError


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="file", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return saved


@pytest.mark.parametrize("text", ["3.10", "0123", "12:30", "no", "true", "2024-10-21", "1e3", "="])
def test_text_that_looks_like_something_else_stays_text(saved, text):
    yaml = f"mcp_servers:\n  s:\n    command: x\n    args:\n    - {text}\n    env:\n      A: {text}"
    server = read_config(saved(yaml), Environment({})).mcp_servers["s"]
    assert (server.args, server.env) == ((text,), {"A": text})
    [case] = read_suite(saved(f"- prompt: a\n  expect:\n    equals: {text}")).cases
    assert case.expect.equals == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("profiles:\n\ta: {}", "Line 2 has a tab"),
        ("profiles:\n  a:\n    model:\xa0b\n    runner: mock", "Line 3 has a no-break space"),
        ("```yaml\nprofiles: {}\n```", "Line 1 is a Markdown fence"),
    ],
)
def test_a_slip_that_is_hard_to_see_is_named(saved, text, message):
    with pytest.raises(ConfigError, match=message):
        read_config(saved(text), Environment({}))


def test_numbers_and_switches_are_read_where_they_are_meant(saved):
    yaml = """
    profiles:
      a: &shared
        max_turns: 010
        token_budget: 200_000
        client_tools: No
        params: {temperature: 0.70, think: no, stop: [1], since: 2024-10-21}
      no: {<<: *shared, max_turns: 3}
    """
    first, second = read_config(saved(yaml), Environment({})).profiles.values()
    assert (first.max_turns, first.token_budget, first.client_tools) == (10, 200_000, False)
    assert first.params == {"temperature": 0.7, "think": False, "stop": [1], "since": "2024-10-21"}
    assert (second.max_turns, second.params) == (3, first.params)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "A=new\n"),
        ("B=1", "B=1\nA=new\n"),
        ("# top\r\n\r\nB=1\r\n", "# top\r\n\r\nB=1\r\nA=new\r\n"),
        ("\ufeffA=old\r\nB=1", "\ufeffA=new\r\nB=1"),
        ("\n  export a = old  # why\nB=1\n", "\n  export A=new  # why\nB=1\n"),
        ("A='x # y\nz'# why\n", "A=new # why\n"),
        ("A= # fill in\n", "A=new # fill in\n"),
        ("A=1\n# A=2\nA=3\n", "A=new\n# A=2\nA=new\n"),
        ('B="x\nA=1"\n', 'B="x\nA=1"\nA=new\n'),
    ],
)
def test_setting_a_variable_keeps_everything_else(saved, before, after):
    path = saved(before)
    write_variables(path, {"A": "new"})
    assert path.read_bytes().decode() == after
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_removing_a_variable_keeps_the_lines_around_it(saved):
    path = saved("# top\n\nA=1\nB=2\n")
    write_variables(path, {"A": None, "C": None})
    assert path.read_text() == "# top\n\nB=2\n"


@given(st.text(" #$\\'\"=é{}n", max_size=12))
def test_any_value_reads_back(tmp_path_factory, middle):
    path, value = tmp_path_factory.getbasetemp() / "round-trip.env", f"a{middle}\\"
    write_variables(path, {"A": value, "B": "1"})
    assert dict(Environment({}, path)) == {"A": value, "B": "1"}


def test_a_link_stays_a_link(saved, tmp_path):
    (tmp_path / ".env").symlink_to(target := saved("A=1\n"))
    write_variables(tmp_path / ".env", {"A": "2"})
    assert target.read_text() == "A=2\n"


@pytest.mark.parametrize(
    ("text", "encoding", "message"), [("A='open\n", "utf-8", "line 1"), ("A=1", "utf-16", "UTF-8")]
)
def test_a_file_that_cannot_be_read_is_left_alone(saved, text, encoding, message):
    path = saved(text, encoding=encoding)
    with pytest.raises(ConfigError, match=message):
        write_variables(path, {"B": "1"})
    assert path.read_bytes() == text.encode(encoding)
