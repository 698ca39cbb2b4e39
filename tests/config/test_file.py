import pytest

from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError


@pytest.fixture
def read(tmp_path):
    def read(text, name="agentpier.yaml", **variables):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return Sources(tmp_path, variables).read()

    return read


def test_paths_are_relative_to_the_file(read, tmp_path):
    config = read("workspace: w\nmcpServers: {t: {command: x}}", "config/agentpier.yaml").config
    assert (config.workspace, config.mcp_servers["t"].cwd) == (
        tmp_path / "config/w",
        tmp_path / "config",
    )


def test_variables_expand_as_text_and_never_as_structure(read):
    text = 'profiles: {p: {model: "${A}", max_turns: "${B:-3}", description: "$${A}"}}'
    profile = read(text, A="x, tools: [files]").config.profiles["p"]
    assert (profile.model, profile.max_turns, profile.description) == (
        "x, tools: [files]",
        3,
        "${A}",
    )


@pytest.mark.parametrize(("variables", "first"), [({}, "data/ann"), ({"DIR": "set"}, "set")])
def test_caller_is_left_for_each_key_to_fill_in(read, variables, first):
    words = "['${DIR:-data/${caller}}', '${caller:-nobody}', '$${caller}']"
    config = read(f"mcpServers: {{m: {{command: x, args: {words}}}}}", **variables).config
    assert config.mcp_servers["m"].for_key("ann").args == (first, "ann", "${caller}")


def test_the_process_wins_over_dotenv_and_an_empty_variable_is_unset(read):
    settings = read("AP_PORT=1\nAP_MODEL=a", ".env", AP_PORT="2", AP_MODEL="").settings
    assert (settings.port, settings.model) == (2, "a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mcp_servers: {m: {command: x, scope: all}}", "m.scope: Input should be 'key', 'user'"),
        ("mcp_servers: {m: {command: x, cwd: '${caller}', scope: shared}}", "m: with `scope: sh"),
        ("profiles: {p: {description: '${caller}'}}", "names a key only under `mcp_servers`"),
        ("profils: {}", "agentpier.yaml: unknown key `profils`; did you mean `profiles`"),
        (
            "profiles: {p: {max_turns: many}}",
            "profiles.p.max_turns: Input should be a valid integer",
        ),
        ("profiles: {p: {deny: [a], deny: [b]}}", "line 1: the key `deny` is given twice"),
        ('keys: {k: {key: "${NOT_THERE}"}}', "keys.k.key: NOT_THERE is not set"),
        ("mcp_servers: {t: {}}", "mcp_servers.t: give either `command` or `url`"),
        ("providers: {v: {base_url: localhost}}", "providers.v.base_url: expected an address"),
        ("profiles: {p: {deny: [{tool: a, matches: (}]}}", "not a regular expression"),
        ("a: &a [*a]", "nested too deeply"),
        pytest.param("[" * 200_000, "depth", id="deep"),
        ("a: 'open\nb: 1\n", "line 2: .* quoted scalar from line 1"),
        ("a: \0", "not valid YAML"),
        ("deny: [*.delete_file]", "line 1: .* quotes around a pattern"),
        (r'matches: "\.sh$"', "line 1: .* single quotes"),
        (r'profiles: {p: {deny: [{tool: a, matches: "\brm"}]}}', "is a backspace"),
        ("system_prompt: Say: hi", "quotes around text"),
        ("workspace: ~no-such-user/a", "workspace: `~no-such-user` is nobody's home"),
        ("skills: [{name: a, body: b}]", r"^[^\n]*: skills.0.description: Field required$"),
    ],
)
def test_a_mistake_is_reported_with_file_and_key(read, text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


@pytest.mark.parametrize(("written", "meant"), [("' rm '", " rm "), ("|\n        rm\n", "rm")])
def test_a_regular_expression_keeps_its_spaces(read, written, meant):
    text = f"profiles:\n  p:\n    deny:\n    - tool: a\n      matches: {written}"
    assert read(text).config.profiles["p"].deny[0].matches == meant


def test_a_bad_setting_names_its_variable(read):
    with pytest.raises(ConfigError, match="AP_PORT: "):
        read("", AP_PORT="eighty")
    with pytest.raises(ConfigError, match="AP_CORS_ORIGINS: name each origin"):
        read("", AP_CORS_ORIGINS="*")
