"""The settings that give each client a profile's tools over MCP, in that client's own syntax."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from agentpier.cli.client_settings import Paste, toml_lines
from agentpier.cli.options import KEY_VARIABLE
from agentpier.core.messages import Json


@dataclass(frozen=True)
class McpSettings:
    gateway: str
    profile: str
    needs_key: bool
    seconds: int
    """How long a call can take, with its wait for approval."""

    @property
    def url(self) -> str:
        return f"{self.gateway}/mcp/{quote(self.profile, safe='')}"

    @property
    def name(self) -> str:
        """Clients put it in each tool's name, where few characters are allowed."""
        return re.sub(r"[^A-Za-z0-9]+", "-", self.profile).strip("-") or "agentpier"

    def headers(self, key: str) -> Json:
        """`key` is the client's way to refer to the key."""
        return {"headers": {"Authorization": f"Bearer {key}"}} if self.needs_key else {}


def _claude_code(to: McpSettings) -> Paste:
    server = {"type": "http", "url": to.url, **to.headers(f"${{{KEY_VARIABLE}}}")}
    return _merge(".mcp.json in your project", {"mcpServers": {to.name: server}})


def _codex(to: McpSettings) -> Paste:
    key = KEY_VARIABLE if to.needs_key else None
    lines = toml_lines(url=to.url, bearer_token_env_var=key, tool_timeout_sec=to.seconds)
    return Paste("Add this to ~/.codex/config.toml", f"[mcp_servers.{to.name}]\n{lines}")


def _gemini(to: McpSettings) -> Paste:
    server = {"httpUrl": to.url, **to.headers(f"${{{KEY_VARIABLE}}}"), "timeout": to.seconds * 1000}
    return _merge("~/.gemini/settings.json", {"mcpServers": {to.name: server}})


def _opencode(to: McpSettings) -> Paste:
    server = {"type": "remote", "url": to.url, **to.headers(f"{{env:{KEY_VARIABLE}}}")}
    server |= {"oauth": False, "timeout": to.seconds * 1000}
    return _merge("~/.config/opencode/opencode.json", {"mcp": {to.name: server}})


def _cursor(to: McpSettings) -> Paste:
    server = {"url": to.url, **to.headers(f"${{env:{KEY_VARIABLE}}}")}
    return _merge("~/.cursor/mcp.json", {"mcpServers": {to.name: server}})


def _vscode(to: McpSettings) -> Paste:
    server = {"type": "http", "url": to.url, **to.headers(f"${{env:{KEY_VARIABLE}}}")}
    return _merge(".vscode/mcp.json in your project", {"servers": {to.name: server}})


def _open_webui(to: McpSettings) -> Paste:
    lines = [
        "Type: MCP (Streamable HTTP)",
        f"URL:  {to.url}",
        f"Auth: {'Bearer, with your key for the gateway' if to.needs_key else 'None'}",
        f"ID:   {to.name}",
    ]
    return Paste("Add a connection in Admin Settings, under External Tools", "\n".join(lines))


def _merge(file: str, settings: Json) -> Paste:
    return Paste(f"Merge this into {file}", json.dumps(settings, indent=2))


MCP_CLIENTS: dict[str, Callable[[McpSettings], Paste]] = {
    "codex": _codex,
    "claude-code": _claude_code,
    "gemini": _gemini,
    "opencode": _opencode,
    "cursor": _cursor,
    "vscode": _vscode,
    "open-webui": _open_webui,
}
