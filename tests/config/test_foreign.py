import json

import pytest

from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError

URL = "http://127.0.0.1:9/mcp"


@pytest.fixture
def read(tmp_path):
    def read(document, name="mcp.json", **variables):
        text = document if isinstance(document, str) else json.dumps(document, indent="\t")
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return Sources(tmp_path, {"AP_CONFIG": name, **variables}).read().config

    return read


def test_a_desktop_clients_file_loads_and_says_what_is_ignored(read, caplog):
    servers = {
        "cline": {"command": "x", "autoApprove": [], "timeout": 60, "transportType": "stdio"},
        "roo": {"type": "streamableHttp", "url": URL, "alwaysAllow": ["a"], "watchPaths": []},
        "old": {"type": "sse", "serverUrl": URL, "enabled": False, "disabled": False},
    }
    config = read({"globalShortcut": "", "locale": "en", "mcpServers": servers})
    assert [(s.command, s.url, s.disabled) for s in config.mcp_servers.values()] == [
        ("x", None, False),
        (None, URL, False),
        (None, URL, True),
    ]
    assert config.mcp_servers["old"].type == "sse" and "old.type" not in caplog.text
    for name in ("globalShortcut", "locale", "cline.timeout", "roo.alwaysAllow"):
        assert name in caplog.text


def test_vs_codes_file_loads_with_its_comments_and_variables(read, tmp_path):
    text = """// Servers, "all" of them
    {"inputs": [{"id": "a", "default": "${env:UNSET}"}], /* more
    */ "servers": {"m": {
        "command": "x", // It's here.
        "args": ["${workspaceFolder}/a", "http://b/*c*/", "$${env:A}", "$${input:a}"],
        "env": {"COLOUR": "${env:MY_COLOUR}"},
    }}}"""
    server = read(text, ".vscode/mcp.json", MY_COLOUR="teal").mcp_servers["m"]
    assert server.env == {"COLOUR": "teal"}
    assert server.args == (f"{tmp_path}/a", "http://b/*c*/", "${env:A}", "${input:a}")


@pytest.mark.parametrize(
    ("entry", "beside", "message"),
    [
        ({"evn": {}}, {}, "did you mean `env`"),
        ({"scoep": "user"}, {}, "did you mean `scope`"),
        ({"disable": True}, {}, "did you mean `disabled`"),
        ({"startup_timout": 1}, {}, "did you mean `startup_timeout`"),
        ({"approve": ["write"]}, {}, "unknown key `approve`"),
        ({}, {"kyes": {}}, "did you mean `keys`"),
        ({}, {"profiles": {}, "auth": {}}, "unknown key `auth`"),
        ({"env": {"A": "${env:UNSET}"}}, {}, "m.env.A: UNSET is not set"),
        ({"env": {"A": "${input:api-key}"}}, {}, "m.env.A: only an editor can fill in"),
    ],
)
def test_a_mistake_is_still_an_error(read, entry, beside, message):
    with pytest.raises(ConfigError, match=message):
        read({"mcpServers": {"m": {"command": "x", **entry}}, **beside})
