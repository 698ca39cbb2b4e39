"""What `connect` prints. tests/clients/agents gives it to the real programs."""

import json
import subprocess
import tomllib
from urllib.parse import quote

import pytest
from typer.testing import CliRunner

from agentpier.cli.client_settings import CLIENTS
from agentpier.cli.main import app
from agentpier.cli.mcp_settings import MCP_CLIENTS
from tests.support.upstream import KEY

ODD = """it's "a" \\ `touch x`; é😀"""
CONFIG = {
    "providers": {"box": {"base_url": "http://127.0.0.1:9/v1", "api_key": KEY}},
    "capabilities": {"box/small": {"max_input_tokens": 32768}},
    "profiles": {
        "coder": {"provider": "box", "model": "small"},
        ODD: {"provider": "box", "model": "small"},
    },
}


@pytest.fixture
def connect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agentpier.yaml").write_text(json.dumps(CONFIG, ensure_ascii=False))
    return lambda *arguments, **env: CliRunner().invoke(
        app, ["connect", *arguments], env=env, catch_exceptions=False
    )


def exported(script, **env):
    done = subprocess.run(["/bin/sh", "-ec", f"{script}\nenv -0"], env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return dict(pair.split("=", 1) for pair in done.stdout.decode().split("\0") if pair)


def test_codex_gets_the_address_the_model_and_its_window(connect):
    settings = tomllib.loads(connect("codex", "-m", ODD, AP_HOST="::", AP_PORT="9000").stdout)
    provider = settings["model_providers"][settings["model_provider"]]
    assert (settings["model"], settings["model_context_window"]) == (ODD, 32768)
    assert provider["base_url"] == "http://[::1]:9000/v1" and "env_key" not in provider


def test_claude_code_gets_every_tier_and_room_in_a_small_window(connect):
    script = connect("claude-code", "-m", ODD, AP_HOST="0.0.0.0").stdout
    variables = exported(script, AGENTPIER_KEY="my key")
    assert variables["ANTHROPIC_BASE_URL"] == "http://127.0.0.1:8000"
    assert variables["ANTHROPIC_MODEL"] == variables["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == ODD
    assert variables["ANTHROPIC_AUTH_TOKEN"] == "my key"
    assert variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "32768"
    assert variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] == "8192"
    assert exported(script)["ANTHROPIC_AUTH_TOKEN"] == "any"


def test_gemini_compacts_at_half_of_the_real_window(connect):
    script, brace, rest = connect("gemini", "--context-window", "131072").stdout.partition("\n{")
    assert json.loads(brace + rest)["model"] == {"name": "Auto", "compressionThreshold": 0.0625}
    assert exported(script)["GOOGLE_GEMINI_BASE_URL"] == "http://127.0.0.1:8000"


def test_opencode_gets_the_limits_from_the_catalogue(connect):
    settings = json.loads(connect("opencode", "-m", "gpt-4o", OPENAI_API_KEY=KEY).stdout)
    model = settings["provider"]["agentpier"]["models"]["gpt-4o"]
    assert model["limit"] == {"context": 128000, "output": 16384}
    assert model["modalities"]["input"] == ["text", "image"]


@pytest.mark.parametrize(("model", "tasks"), [("coder", "coder:no-tools"), ("box/x", "box/x")])
def test_open_webui_makes_titles_without_server_tools(connect, model, tasks):
    ended = connect("open-webui", "-m", model, "--url", "http://agentpier:8000/v1/")
    variables = exported(ended.stdout)
    assert variables["OPENAI_API_BASE_URL"] == "http://agentpier:8000/v1"
    assert variables["AUDIO_STT_OPENAI_API_BASE_URL"] == "http://agentpier:8000/v1"
    assert variables["RAG_EXTERNAL_RERANKER_URL"] == "http://agentpier:8000/v1/rerank"
    assert variables["TASK_MODEL_EXTERNAL"] == tasks and "warning" not in ended.stderr


@pytest.mark.parametrize("client", CLIENTS)
def test_no_secret_is_shown(connect, client):
    secrets = {"AP_API_KEY": "made-up-admin-key-0123456789", "AGENTPIER_KEY": "made-up-own-key"}
    ended = connect(client, "-m", "coder", **secrets)
    assert ended.exit_code == 0 and "made-up" not in ended.output
    assert "AGENTPIER_KEY" in ended.stdout or "your key" in ended.stdout


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        (["cursor"], "public HTTPS address"),
        (["codex", "-m", "box/other"], "Give it with --context-window"),
        (["codex", "-m", "theirs", "--url", "https://gateway.example"], "would not run"),
        (["codex", "-m", "gpt-4o"], "would not run"),
    ],
)
def test_what_may_not_work_is_printed_with_a_warning(connect, arguments, warning):
    ended = connect(*arguments)
    assert ended.exit_code == 0 and "/v1" in ended.stdout and warning in ended.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["vim"], "Choose from codex, claude-code"),
        (["codex", "-m", "codr"], "Did you mean `coder`?"),
        (["codex", "-m", "box/a\nb"], "control characters"),
        (["codex", "--url", "gateway:8000"], "needs an address"),
        (["codex", "--url", "http://gateway:port"], "needs an address"),
        (["codex", "--url", "https://me:hunter2@gateway"], "no login"),
        (["codex", "--context-window", "0"], "--context-window"),
        (["gemini", "-m", "box/$HOME"], "would replace the name"),
        (["opencode", "-m", "box/{file:x}"], "would replace the name"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_printed(connect, arguments, complaint):
    ended = connect(*arguments)
    assert (ended.exit_code, ended.stdout) == (2, "")
    assert complaint in ended.stderr and "hunter2" not in ended.stderr


def test_a_port_that_is_picked_at_the_start_cannot_be_known(connect):
    assert "--url" in connect("codex", AP_PORT="0").stderr


@pytest.mark.parametrize("client", MCP_CLIENTS)
def test_mcp_settings_hold_the_profiles_address_and_no_key(connect, client):
    shown = connect(client, "--mcp", ODD, AP_API_KEY=KEY)
    assert f"http://127.0.0.1:8000/mcp/{quote(ODD, safe='')}" in shown.stdout
    assert KEY not in shown.output
    if client != "open-webui":
        assert (tomllib.loads if client == "codex" else json.loads)(shown.stdout)
        assert "AGENTPIER_KEY" in shown.stdout
        assert "AGENTPIER_KEY" not in connect(client, "--mcp", "coder").output


def test_mcp_settings_need_a_profile(connect):
    refused = connect("codex", "--mcp", "codr")
    assert refused.exit_code == 2 and "coder" in refused.stderr
    elsewhere = connect("codex", "--mcp", "codr", "--url", "https://gateway.example.com/v1")
    [server] = tomllib.loads(elsewhere.stdout)["mcp_servers"].values()
    assert server["url"] == "https://gateway.example.com/mcp/codr"
    assert server["tool_timeout_sec"] > 180 and "no profile" in elsewhere.stderr
