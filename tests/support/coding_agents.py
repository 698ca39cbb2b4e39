"""The real coding agents, each set up from what `agentpier connect` prints."""

import asyncio
import importlib.util
import json
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.outside import ROOT, clean_environment, missing, program
from tests.support.upstream import Call

PROGRAMS = ROOT / "tests" / "clients" / "agents" / "node_modules" / ".bin"
FILE, BEFORE, AFTER = "greeting.txt", "Helo, world", "Hello, world"
PATCH = f"*** Begin Patch\n*** Update File: {FILE}\n@@\n-{BEFORE}\n+{AFTER}\n*** End Patch"


@dataclass
class Ended:
    code: int
    out: str
    err: str


@asynccontextmanager
async def _started(command, directory, env, **streams):
    process = await asyncio.create_subprocess_exec(
        *command, cwd=directory, env=env, start_new_session=True, limit=2**24, **streams
    )
    try:
        yield process
    finally:
        # The whole group, because most of these are scripts that start the real program.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()


async def _run(*arguments):
    async with _started(*arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE) as process:
        out, err = await process.communicate()
    return Ended(process.returncode, out.decode(), err.decode())


class Agent:
    """A subclass adds only what a test needs: no prompts, no analytics and no downloads."""

    client: str
    """Its name for `agentpier connect`."""
    asks_for_summary: str
    """Words that only its request to compact has."""
    model = "coder"
    variables = {}

    def __init__(self, home, env):
        self.home = home
        self.file = home / "project" / FILE
        self.file.parent.mkdir(parents=True)
        self.file.write_text(f"{BEFORE}\n")
        path = os.pathsep.join([str(Path(program("node")).parent), os.defpath])
        self._env = clean_environment(home, PATH=path, **self.variables, **env)
        self._exports = ""
        self.has_session = False

    def paste(self, printed):
        raise NotImplementedError

    def paste_mcp(self, printed):
        """This follows `paste`, if there is one."""
        file = self.home / self.settings
        file.write_text(json.dumps(json.loads(file.read_text()) | json.loads(printed)))

    def command(self, prompt, resumes):
        raise NotImplementedError

    def read(self):
        """The call with which a model reads the file."""
        raise NotImplementedError

    def edit(self):
        """The call with which a model corrects the file."""
        raise NotImplementedError

    async def connect(self, gateway, *options):
        self.gateway = gateway
        env = clean_environment(gateway.directory, AP_PORT=gateway.url.rpartition(":")[2])
        command = (sys.executable, "-m", "agentpier", "connect", self.client)
        ended = await _run((*command, *options), gateway.directory, env)
        assert ended.code == 0 and "warning" not in ended.err, ended.err
        (self.paste_mcp if "--mcp" in options else self.paste)(ended.out)

    async def ask(self, prompt):
        """Take one turn, in the same session as the turns before."""
        shell = ("/bin/sh", "-ec", f'{self._exports}\nexec "$@"', "sh")
        command = self.command(prompt, self.has_session)
        self.has_session = True
        return await _run((*shell, *command), self.file.parent, self._env)

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)


def _installed(name):
    if not (PROGRAMS / name).exists():
        missing(f"{name} is not installed: run `make test-agents`")
    return PROGRAMS / name


class Codex(Agent):
    """With a name that it does not know, it offers functions, namespaces and a web search."""

    client = "codex"
    asks_for_summary = "CONTEXT CHECKPOINT COMPACTION"

    def paste(self, printed):
        quiet = "check_for_update_on_startup = false\nanalytics.enabled = false\n"
        self.write(".codex/config.toml", f"{quiet}features.plugins = false\n{printed}")

    def paste_mcp(self, printed):
        with (self.home / ".codex/config.toml").open("a") as file:
            file.write(printed)

    def command(self, prompt, resumes):
        options = ("--strict-config", "--skip-git-repo-check", "--sandbox", "workspace-write")
        resume = ("resume", "--last") if resumes else ()
        return (_installed("codex"), "exec", *options, *resume, prompt)

    def read(self):
        return Call("exec_command", {"cmd": f"cat {FILE}"})

    def edit(self):
        return Call("exec_command", {"cmd": f"apply_patch <<'END'\n{PATCH}\nEND"})

    async def compact(self, session):
        """What `/compact` does, asked of the server that Codex's own terminal interface uses."""
        thread = {"threadId": session}
        steps = [
            ("initialize", {"clientInfo": {"name": "codex-tui", "version": "1"}}, '"result"'),
            ("thread/resume", thread, '"result"'),
            ("thread/compact/start", thread, '"turn/completed"'),
        ]
        server = (_installed("codex"), "app-server"), self.file.parent, self._env
        async with _started(*server, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as process:
            for id, (method, params, awaited) in enumerate(steps):
                message = json.dumps({"id": id, "method": method, "params": params})
                process.stdin.write(f"{message}\n".encode())
                while awaited not in (line := (await process.stdout.readline()).decode()):
                    assert "error" not in json.loads(line), line
            process.stdin.close()
            await process.wait()


class CodexOnWebSocket(Codex):
    variables = {"RUST_LOG": "info"}

    def paste(self, printed):
        super().paste(f"{printed}supports_websockets = true\n")

    async def ask(self, prompt):
        ended = await super().ask(prompt)
        assert "connected to Responses WebSocket" in ended.err and "Falling back" not in ended.err
        return ended


class CodexWithPatchTool(Codex):
    """For this name it offers a tool that takes plain text, and a search for more tools."""

    model = "gpt-5.5"

    def edit(self):
        return Call("apply_patch", {"input": PATCH})


class CodexInCodeMode(Codex):
    """For this name its tools come in an input item, and the model calls them from a script."""

    model = "gpt-6.2-sol"

    def read(self):
        return Call("exec", {"input": f"text(await tools.exec_command({super().read().text}))"})

    def edit(self):
        return Call("exec", {"input": f"await tools.apply_patch({json.dumps(PATCH)})"})


class ClaudeCode(Agent):
    client = "claude-code"
    asks_for_summary = "Respond with TEXT ONLY"
    variables = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "0"}

    def paste(self, printed):
        self._exports = printed

    def paste_mcp(self, printed):
        self.write("project/.mcp.json", printed)
        allowed = [f"mcp__{name}" for name in json.loads(printed)["mcpServers"]]
        trust = {"enableAllProjectMcpServers": True, "permissions": {"allow": allowed}}
        self.write(".claude/settings.json", json.dumps(trust))

    def command(self, prompt, resumes):
        sdk = Path(importlib.util.find_spec("claude_agent_sdk").origin).parent
        options = ("--permission-mode", "acceptEdits", *["--continue"] * resumes)
        return (sdk / "_bundled" / "claude", *options, "-p", prompt)

    def read(self):
        return Call("Read", {"file_path": str(self.file)})

    def edit(self):
        return Call("Edit", self.read().arguments | {"old_string": BEFORE, "new_string": AFTER})


class GeminiCli(Agent):
    client = "gemini"
    settings = ".gemini/settings.json"
    asks_for_summary = "First, reason in your scratchpad"
    variables = {"GEMINI_CLI_NO_RELAUNCH": "true"}

    def paste(self, printed):
        self._exports, brace, rest = printed.partition("\n{")
        quiet = {
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        self.write(self.settings, json.dumps(json.loads(brace + rest) | quiet))

    def paste_mcp(self, printed):
        super().paste_mcp(printed.replace('"httpUrl"', '"trust": true, "httpUrl"'))

    def command(self, prompt, resumes):
        options = ("--skip-trust", "--approval-mode", "auto_edit", *["--resume=latest"] * resumes)
        return (_installed("gemini"), *options, "-p", prompt)

    def read(self):
        return Call("read_file", {"file_path": str(self.file)})

    def edit(self):
        change = {"old_string": BEFORE, "new_string": AFTER, "instruction": "Correct the word."}
        return Call("replace", self.read().arguments | change)


class Opencode(Agent):
    client = "opencode"
    settings = ".config/opencode/opencode.json"
    asks_for_summary = "You are a context summarization agent"
    variables = {
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
        "npm_config_offline": "true",
    }

    def paste(self, printed):
        self.write(self.settings, printed)

    def command(self, prompt, resumes):
        return (_installed("opencode"), "run", "--pure", *["--continue"] * resumes, prompt)

    def read(self):
        return Call("read", {"filePath": str(self.file)})

    def edit(self):
        return Call("edit", self.read().arguments | {"oldString": BEFORE, "newString": AFTER})
