"""How Claude Code is started: its arguments, its variables and the files that it reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from agentpier.core.messages import Json
from agentpier.formats.codec import encode, present
from agentpier.providers.spec import Endpoint
from agentpier.runners.claude.login import TOKEN, bundled_executable
from agentpier.runners.claude.start_options import StartOptions, transcript

SERVER = "agentpier"
"""The MCP server, inside this process, through which Claude Code gets our tools."""

_ARGUMENTS = (
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    "--await-initialize",
    # No settings, hooks, commands or servers of the host's or the workspace's.
    "--setting-sources=",
    "--strict-mcp-config",
    "--disable-slash-commands",
    f'--mcp-config={{"mcpServers":{{"{SERVER}":{{"type":"sdk","name":"{SERVER}"}}}}}}',
    # Only our hook can allow a call.
    "--permission-mode=dontAsk",
    "--no-session-persistence",
    # The request's own setting, if any, is in the extra body.
    "--thinking=disabled",
)
_DISABLED = (
    "NONESSENTIAL_TRAFFIC",
    # Each of these puts files into a prompt without a tool call.
    *("ATTACHMENTS", "FILE_MENTIONS", "CLAUDE_MDS", "AUTO_MEMORY", "GIT_INSTRUCTIONS"),
    # Each of these calls a model, or runs a tool, behind the guards' backs.
    *("NONSTREAMING_FALLBACK", "REFUSAL_RETRY", "REFUSAL_FALLBACK", "BACKGROUND_TASKS"),
    *("MODEL_ACCESS_FALLBACK", "LEGACY_MODEL_REMAP"),
)
_VARIABLES = {
    **{f"CLAUDE_CODE_DISABLE_{feature}": "1" for feature in _DISABLED},
    "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    # Our tools go to the model at once, whole, and under their own names.
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_AGENT_SDK_MCP_NO_PREFIX": "1",
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": "1000000",
}
_WITHOUT_A_WORKSPACE = {
    "CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO": "1",
    "CLAUDE_CODE_DISABLE_CURRENT_DATE": "1",
}
_INHERITED = ("PATH", "LANG", "TZ", "USER", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    directory: Path
    variables: Mapping[str, str] = field(repr=False)
    secret: tuple[str, str] | None = field(repr=False)
    """The variable that names the descriptor with the credential, and the credential."""


@dataclass(frozen=True)
class Launch:
    options: StartOptions
    history: list[Json]
    endpoint: Endpoint
    uses_login: bool
    environment: Mapping[str, str]
    workspace: Path | None
    """With one, Claude Code has its own system prompt, and works there."""
    may_compact: bool
    turn_timeout: float

    def prepare(self, scratch: Path) -> Command:
        """Write the files. `scratch` stands in for Claude Code's home and temporary folders."""
        options = self.options
        (system := scratch / "system.txt").write_text(options.system, encoding="utf-8")
        arguments = [
            str(bundled_executable()),
            *_ARGUMENTS,
            f"--model={options.model}",
            f"--tools={','.join(options.native_tools)}",
            f"--{'append-' if self.workspace else ''}system-prompt-file={system}",
        ]
        if options.effort:
            arguments.append(f"--effort={options.effort}")
        if entries := transcript(self.history, options.model):
            path = scratch / "history.jsonl"
            path.write_bytes(b"".join(encode(entry) + b"\n" for entry in entries))
            # Without the second, a call that ends the history gets a result that is not ours.
            arguments += [f"--resume={path}", f"--resume-session-at={entries[-1]['uuid']}"]
        return Command(arguments, self.workspace or scratch, self._variables(scratch), self._secret)

    @property
    def _secret(self) -> tuple[str, str] | None:
        key = self.endpoint.api_key
        if self.uses_login:
            return (f"{TOKEN}_FILE_DESCRIPTOR", key) if key else None
        # Claude Code insists on a key, even for a server that takes none.
        return "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR", key or "none"

    def _variables(self, scratch: Path) -> dict[str, str]:
        ours, endpoint = self.environment, self.endpoint
        variables = {name: ours[name] for name in _INHERITED if name in ours} | _VARIABLES
        variables |= {} if self.workspace else _WITHOUT_A_WORKSPACE
        variables |= {} if self.may_compact else {"DISABLE_AUTO_COMPACT": "1"}
        for name in ("HOME", "CLAUDE_CONFIG_DIR", "TMPDIR", "CLAUDE_CODE_TMPDIR"):
            variables[name] = str(scratch)
        if self._secret is None:
            # The login stays where it is, so that Claude Code can renew it in place.
            variables["HOME"] = ours.get("HOME") or str(Path.home())
            variables["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = ours.get("CLAUDE_CONFIG_DIR", "")
        direct = None if endpoint.proxy else urlsplit(endpoint.base_url).hostname
        return variables | present(
            ANTHROPIC_BASE_URL=endpoint.base_url,
            ANTHROPIC_CUSTOM_HEADERS="\n".join(map(": ".join, endpoint.headers.items())),
            CLAUDE_CODE_EXTRA_BODY=self.options.extra_body,
            # Our own timeout comes first.
            API_TIMEOUT_MS=str(min(int(self.turn_timeout + 5) * 1000, 2**31 - 1)),
            HTTPS_PROXY=endpoint.proxy or ours.get("HTTPS_PROXY"),
            NO_PROXY=",".join(filter(None, [direct, ours.get("NO_PROXY")])),
            NODE_EXTRA_CA_CERTS=endpoint.ca_file and str(endpoint.ca_file),
        )
