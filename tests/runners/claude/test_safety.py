import json

import pytest
import trustme

from agentpier.core.errors import ConfigError
from agentpier.tools.toolset import ToolError
from tests.support.claude import tool_names
from tests.support.gateway import user
from tests.support.upstream import Call, Reply

SECRET = "swordfish"
runners = pytest.mark.parametrize("runner", ["claude-api", "claude-code"])


@runners
async def test_a_prompt_is_only_text(serve, claude, runner):
    gateway = await serve(runner, files={"secret.txt": SECRET, "work/near.txt": SECRET})
    claude.default = Reply("ok")
    mention = f"See @{gateway.directory}/secret.txt and @near.txt"
    history = [*user(mention), {"role": "assistant", "content": "Yes."}]
    for prompt in (mention, "/context", "!echo hi"):
        completion = await gateway.chat("c", messages=[*history, *user(prompt)])
        assert completion.choices[0].message.content == "ok"
        assert prompt in json.dumps(claude.last["messages"][-1])
    assert SECRET not in claude.everything


@runners
async def test_no_settings_are_read_from_the_host_or_the_workspace(serve, claude, runner, tmp_path):
    ran = tmp_path / "ran"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {ran}"}]}]}
    settings = json.dumps({"hooks": hooks, "enableAllProjectMcpServers": True})
    servers = json.dumps({"mcpServers": {"x": {"command": "touch", "args": [str(ran)]}}})
    planted = {
        ".claude/settings.json": settings,
        ".claude/settings.local.json": settings,
        ".claude/CLAUDE.md": SECRET,
        ".claude.json": servers,
        ".mcp.json": servers,
        "CLAUDE.md": SECRET,
        "AGENTS.md": SECRET,
    }
    files = {place + name: text for place in ("", "work/") for name, text in planted.items()}
    gateway = await serve(runner, files=files | {"work/sub/a": "a", "work/sub/AGENTS.md": SECRET})
    claude.script(Reply(calls=[Call("Read", {"file_path": "sub/a"})]), Reply("ok"))
    await gateway.chat("c")
    assert not ran.exists() and SECRET not in claude.everything
    assert set(tool_names(claude.last)) <= {"Glob", "Grep", "Read"}


async def test_claude_api_has_no_native_tools(serve, claude, tmp_path):
    gateway = await serve(tools=["kit.add"])
    claude.script(Reply(calls=[Call("Bash", {"command": f"touch {tmp_path}/made"})]), Reply("ok"))
    await gateway.chat("c")
    assert tool_names(claude.last) == ["add"] and not (tmp_path / "made").exists()


@runners
async def test_no_transcript_stays_on_the_disk(serve, claude, runner, tmp_path):
    gateway = await serve(runner)
    claude.script(Reply(SECRET))
    history = [*user(SECRET), {"role": "assistant", "content": SECRET}, *user(SECRET)]
    await gateway.chat("c", messages=history)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]


async def test_only_claude_code_can_name_its_toolset(serve):
    profiles = {"coder": {"runner": "claude-code"}, "other": {"tools": ["claude.Bash"]}}
    with pytest.raises(ConfigError, match=r"other.tools.*needs `runner: claude-code`"):
        await serve(config={"profiles": profiles})


async def test_files_that_the_gateway_runs_or_trusts_are_hidden(start):
    words = ["main.py", "--config=server.toml", "data", "x" * 5000, "new.txt"]
    server = {"command": "./run.sh", "args": words, "cwd": "work/server", "disabled": True}
    provider = {"base_url": "https://127.0.0.1:9/v1", "ca_file": "work/ca.pem"}
    hidden = ["server/run.sh", "server/main.py", "server/server.toml", "ca.pem"]
    files = {f"work/{name}": trustme.CA().cert_pem.bytes().decode() for name in hidden}
    config = {"workspace": "work", "mcp_servers": {"s": server}, "providers": {"p": provider}}
    gateway = await start(config, files=files | {"work/server/data/a.txt": "a"})

    workspace = gateway.engine.runtime.toolkit.workspace
    assert workspace.list(recursive=True) == ["server/", "server/data/", "server/data/a.txt"]
    for name in hidden:
        with pytest.raises(ToolError):
            workspace.write(name, "print('mine')")
