"""`import`. tests/slow/test_moving_in.py compares what it makes with LiteLLM's own router."""

import json
import stat

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from agentpier.cli.importing.draft import ConfigDraft
from agentpier.cli.importing.editors import import_editor
from agentpier.cli.importing.litellm_config import LitellmImport
from agentpier.cli.main import app
from agentpier.cli.offline import snapshot_of
from agentpier.config.environment import Environment
from agentpier.config.setup import Sources
from agentpier.providers import catalogue
from agentpier.providers.configured import configured_providers
from agentpier.routing.resolver import resolve
from agentpier.runtime.keys import Keyring, digest


class Imported:
    def __init__(self, folder, result, env):
        assert result.exit_code == 0, result.output
        assert "hush" not in result.output
        self.report = result.output
        self.setup = Sources(folder, env).read()
        self.config = self.setup.config
        self.snapshot = snapshot_of(self.setup)

    def reaches(self, name):
        """Each deployment and then each fallback, as its address, key and model."""
        found = [
            (self.snapshot.providers[t.provider], t) for t in resolve(name, self.snapshot).targets
        ]
        return [(p.endpoints[0].base_url, p.endpoints[0].api_key, t.model) for p, t in found]

    def models(self, name):
        return [model for _, _, model in self.reaches(name)]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, *options, name="config.yaml", **env):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        (tmp_path / name).write_text(text)
        return CliRunner().invoke(app, ["import", name, *options], env=env, catch_exceptions=False)

    return run


@pytest.fixture
def imported(run, tmp_path):
    def imported(content, name="config.yaml", **env):
        return Imported(tmp_path, run(content, name=name, **env), env)

    return imported


def model(name, model, info=None, **params):
    return {"model_name": name, "litellm_params": {"model": model, **params}, "model_info": info}


def local(name, own, **params):
    return model(name, f"hosted_vllm/{own}", api_base="http://box:8000/v1", **params)


def test_each_deployment_keeps_its_address_key_and_model(imported):
    models = [
        model("proxied", "gpt-4o", api_base="https://llm.example/v1/", api_key="hush-proxy"),
        model("first", "openai/gpt-4o", api_key="os.environ/OPENAI_API_KEY"),
        model("second", "gpt-4o", api_key="os.environ/OTHER"),
        model("gpt-4", "anthropic/claude-x", api_base="https://c.example/v1/messages", api_key="c"),
        model("flash", "gemini/gemini-2.5-flash", litellm_credential_name="google"),
        model("llama", "ollama_chat/llama3:8b", api_base="os.environ/BOX"),
        model("qwen", "os.environ/QWEN", api_base="https://api.groq.com/v1"),
    ]
    document = {
        "model_list": models,
        "credential_list": [{"credential_name": "google", "credential_values": {"api_key": "g"}}],
        "environment_variables": {"BOX": "http://box:11434", "AWS_REGION": "hush"},
    }
    moved = imported(document, OPENAI_API_KEY="hush-1", OTHER="hush-2", QWEN="openai/a/b")
    assert [moved.reaches(each["model_name"])[0] for each in models] == [
        ("https://llm.example/v1", "hush-proxy", "gpt-4o"),
        ("https://api.openai.com/v1", "hush-1", "gpt-4o"),
        ("https://api.openai.com/v1", "hush-2", "gpt-4o"),
        ("https://c.example", "c", "claude-x"),
        ("https://generativelanguage.googleapis.com", "g", "gemini-2.5-flash"),
        ("http://box:11434", None, "llama3:8b"),
        ("https://api.groq.com/v1", "hush-1", "a/b"),
    ]
    second = moved.snapshot.providers[resolve("second", moved.snapshot).targets[0].provider]
    assert catalogue.describe(second, "gpt-4o", moved.config).rates is not None
    assert "environment_variables.AWS_REGION" in moved.report
    assert "hush-2" not in moved.setup.config_path.read_text()


def test_weights_order_fallbacks_and_aliases(imported):
    document = {
        "model_list": [
            *(local("a", "a1", weight=3, rpm=1), local("a", "a2", weight=1), local("a", "a3")),
            *(local("b", "b1", rpm=10), local("b", "b2", rpm=30)),
            *(local("c", "c2", order=2), local("c", "c1", order=1), local("d", "d1")),
        ],
        "router_settings": {
            "fallbacks": [{"a": ["b", "gone"]}, {"b": ["a", "c"]}],
            "model_group_alias": {"old": "a", "hidden": {"model": "d"}, "lost": "gone"},
        },
        "litellm_settings": {"default_fallbacks": ["d"]},
    }
    moved = imported(document)
    assert [resolve(name, moved.snapshot).weights for name in "ab"] == [(3, 1, 0), (10, 30)]
    assert moved.models("a") == ["a1", "a2", "a3", "b2", "b1", "c1", "c2", "d1"]
    assert moved.models("old") == moved.models("a")
    assert (moved.models("c"), moved.models("hidden")) == (["c1", "c2", "d1"], ["d1"])
    for place in ("fallbacks.a", "model_group_alias.lost", "model_list[b].rpm"):
        assert place in moved.report


def test_wildcards(imported):
    models = [
        model("plain", "gemini/gemini-2.5-pro", api_key="one"),
        model("gemini/*", "gemini/*", api_key="two"),
        model("Box/*", "openai/*", api_base="http://box/v1", api_key="b"),
        model("claude-*", "anthropic/claude-*", api_key="c"),
        model("*-fast", "groq/*"),
    ]
    fallbacks = [{"plain": ["claude-9"]}, {"Box/big": ["plain"]}]
    moved = imported({"model_list": models, "router_settings": {"fallbacks": fallbacks}})
    assert [key for _, key, _ in moved.reaches("plain")] == ["one", "c"]
    assert moved.reaches("gemini/any")[0][1:] == ("two", "any")
    assert moved.reaches("Box/a/b") == [("http://box/v1", "b", "a/b")]
    assert moved.models("Box/big") == ["big", "gemini-2.5-pro", "claude-9"]
    assert "model_list[*-fast]" in moved.report


def test_prices_parameters_and_limits(imported):
    info = {"output_cost_per_token": 0.0000003, "max_input_tokens": 8192, "supports_vision": True}
    tuning = {"temperature": 0.2, "top_p": "high", "extra_body": {"min_p": 0.1}, "timeout": 30}
    models = [
        local("a", "a", info=info, input_cost_per_token="1e-7", **tuning),
        local("b", "b", info={"base_model": "gpt-4o"}),
    ]
    moved = imported({"model_list": models, "litellm_settings": {"num_retries": 50}})
    config = moved.config
    assert (config.prices["box/a"].input, config.prices["box/a"].output) == (0.1, 0.3)
    assert config.prices["box/b"].input == 2.5
    assert config.capabilities == {"box/a": {"max_input_tokens": 8192, "supports_vision": True}}
    assert config.profiles["a"].params == {"temperature": 0.2, "min_p": 0.1}
    assert (config.profiles["a"].turn_timeout, config.providers["box"].retries) == (30, 10)
    assert "model_list[a].top_p" in moved.report


@pytest.mark.parametrize("written", ["sk-hush", "os.environ/MASTER"])
def test_the_master_key_keeps_the_gateway_closed(imported, tmp_path, written):
    moved = imported({"model_list": [local("a", "a")], "general_settings": {"master_key": written}})
    assert not Keyring(moved.setup).is_open and "hush" not in moved.setup.config_path.read_text()
    later = Keyring(Sources(tmp_path, {"MASTER": "sk-hush"}).read())
    assert later.identify(digest("sk-hush")).name == "master"


def test_includes_repeated_keys_and_unset_variables(imported, tmp_path):
    (tmp_path / "more").mkdir()
    more = {"include": ["../config.yaml"], "model_list": [local("b", "b")]}
    (tmp_path / "more/models.yaml").write_text(yaml.safe_dump(more))
    moved = imported(
        "\ufeffinclude: [more/models.yaml, absent.yaml]\r\nmodel_list:\r\n"
        "- model_name: a\r\n  litellm_params: {model: x, model: openai/y, api_key:hush,\r\n"
        "    api_base: os.environ/BASE}\r\n"
    )
    assert moved.reaches("a") == [("http://unset.invalid", None, "y")] and moved.models("b")
    assert "include.absent.yaml" in moved.report and "BASE, OPENAI_API_KEY" in moved.report
    later = configured_providers(Sources(tmp_path, {"BASE": "http://here/v1"}).read())
    assert "http://here/v1" in [spec.endpoints[0].base_url for spec in later.values()]


def test_litellms_servers(imported):
    url = {"url": "https://mcp.example/mcp"}
    servers = {
        "keyed": url
        | {"auth_type": "api_key", "auth_value": "os.environ/K", "allowed_tools": ["a"]},
        "basic": url | {"auth_type": "basic", "auth_value": "a:hush", "transport": "sse"},
        "machine": url | {"auth_type": "oauth2", "client_id": "me", "client_secret": "hush"},
        "spec": url | {"spec_path": "api.json"},
    }
    moved = imported({"mcp_servers": servers}, K="hush")
    keyed, basic, machine = moved.config.mcp_servers.values()
    assert keyed.headers == {"X-API-Key": "hush"}
    assert (basic.headers, basic.type) == ({"Authorization": "Basic YTpodXNo"}, "sse")
    assert machine.oauth.grant == "client_credentials"
    assert moved.config.profiles["tools"].tools == ("keyed.a", "basic.*", "machine.*")
    assert "mcp_servers.spec" in moved.report


def test_vs_code_with_comments_and_inputs(imported, tmp_path):
    text = """// Ours.
    {
    \t"inputs": [{"id": "api-key", "password": true}, {"id": "level", "default": "info"},],
    \t"servers": {
          "io.github/a": { /* local */ "command": "node", "cwd": "tools",
            "args": ["${workspaceFolder}/a.js", 8, "http://x//y"],
            "env": {"KEY": "${input:api-key}", "LEVEL": "${input:level}", "OWN": "hush"},
            "envFile": ".env"},
          "far": {"type": "http", "url": "https://${input:name}.example.com/mcp"},
          "off": {"command": "x", "disabled": true},
          "broken": {"url": "ftp://hush"},
        },
    }"""
    moved = imported(text, "project/.vscode/mcp.json", API_KEY="hush-key")
    own, far, off = moved.config.mcp_servers.values()
    assert own.args == (f"{tmp_path}/project/a.js", "8", "http://x//y")
    assert own.env == {"KEY": "hush-key", "LEVEL": "info", "OWN": "hush"}
    assert own.cwd == tmp_path / "project/tools" and own.optional and off.disabled
    assert far.url.startswith("https://unset.invalid/")
    assert moved.config.profiles["tools"].tools == ("io-github-a.*", "far.*")
    for words in ("servers.broken", ".envFile", "NAME", "`io-github-a`"):
        assert words in moved.report


PLAIN = {"command": "run", "args": ["now"], "env": {"A": "${B}"}}


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": {"it": PLAIN}, "globalShortcut": "😀"},
        {"mcpServers": {"it": PLAIN | {"env": {"A": "$B"}}}},
        {"mcpServers": [PLAIN | {"name": "it"}]},
        {"mcp": {"servers": {"it": PLAIN | {"env": {"A": "${env:B}"}}}}},
        {"mcp": {"it": {"command": ["run", "now"], "environment": {"A": "{env:B}"}}}},
        {
            "context_servers": {
                "it": {"command": {"path": "run", "args": ["now"], "env": {"A": "b"}}}
            }
        },
        {
            "projects": {
                "HERE": {"mcpServers": {"it": PLAIN}},
                "/else": {"mcpServers": {"x": PLAIN}},
            }
        },
        {"it": PLAIN},
        '[mcp_servers.it]\ncommand = "run"\nargs = ["now"]\nenv = {A = "b"}',
    ],
)
def test_each_editors_form(imported, tmp_path, document):
    is_toml = isinstance(document, str)
    text = document if is_toml else json.dumps(document).replace("HERE", str(tmp_path))
    [(name, server)] = imported(
        text, f"a.{'toml' if is_toml else 'json'}", B="b"
    ).config.mcp_servers.items()
    assert (name, server.command, server.args, server.env) == ("it", "run", ("now",), {"A": "b"})


def test_nothing_is_overwritten(run, tmp_path):
    document, existing = {"model_list": [local("a", "a")]}, tmp_path / "config/agentpier.yaml"
    existing.parent.mkdir()
    existing.write_text("# Mine")
    for options in ([], ["-o", "config.yaml"]):
        refused = run(document, *options)
        assert refused.exit_code == 2 and "already exists" in refused.stderr
    assert existing.read_text() == "# Mine" and not (tmp_path / "agentpier.yaml").exists()
    assert run(document, "-o", "new.yaml").exit_code == 0
    assert stat.S_IMODE((tmp_path / "new.yaml").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no settings"),
        ("services: {a: hush}", "neither a LiteLLM config"),
        ("model_list: []", "no model or MCP server"),
        ("model_list:\n- api_key: hush: x", "line 2"),
        ("model_list: &a [*a]", "nested too deeply"),
    ],
)
def test_a_file_that_cannot_be_imported_is_refused(run, tmp_path, text, cause):
    refused = run(text)
    assert refused.exit_code == 2 and cause in refused.stderr and "hush" not in refused.output
    assert not (tmp_path / "agentpier.yaml").exists()


TEXTS = [
    "",
    "*",
    "a",
    "a/*",
    "openai/*",
    "os.environ/X",
    "${input:x}",
    "${caller}",
    "http://[",
    "é ",
]
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.sampled_from(TEXTS),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(TEXTS), inner, max_size=2)
    ),
    max_leaves=3,
)


def some(names, **fixed):
    chosen = st.dictionaries(st.sampled_from(names.split()), JUNK, max_size=3)
    return st.builds(lambda base, junk: base | junk, st.fixed_dictionaries(fixed), chosen)


PARAMS = some(
    "api_base api_key weight order timeout extra_headers extra_body stop input_cost_per_token",
    model=st.sampled_from(["openai/a", "openai/*", "anthropic/b", "ollama/c"]),
)
ENTRY = some("model_name model_info", model_name=st.sampled_from(TEXTS), litellm_params=PARAMS)
SERVER = some("command args env url headers cwd oauth auth_type tools", command=st.just("x"))
DOCUMENT = some(
    "general_settings credential_list environment_variables inputs projects",
    model_list=st.lists(ENTRY, max_size=3),
    router_settings=some("fallbacks default_fallbacks model_group_alias num_retries timeout"),
    mcp_servers=st.dictionaries(st.sampled_from(TEXTS), SERVER, max_size=2),
)


@given(DOCUMENT)
def test_whatever_comes_in_what_comes_out_loads(tmp_path_factory, document):
    folder = tmp_path_factory.getbasetemp()
    for_litellm, for_editor = (ConfigDraft(Environment({}), folder) for _ in range(2))
    LitellmImport(for_litellm, document).run()
    import_editor(for_editor, document, folder / "mcp.json")
    for draft in (for_litellm, for_editor):
        setup = draft.load(yaml.safe_load(yaml.safe_dump(draft.config)))
        assert configured_providers(setup) and Keyring(setup)
