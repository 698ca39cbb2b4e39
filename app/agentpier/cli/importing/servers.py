"""MCP servers, as LiteLLM and each editor write them."""

import base64
import glob
import json
from pathlib import Path

from agentpier.cli.importing.draft import ConfigDraft, SourceSection, free_name
from agentpier.config.section import spelling
from agentpier.core.messages import Json

_AUTH_HEADERS = {
    "api_key": ("X-API-Key", ""),
    "bearer_token": ("Authorization", "Bearer "),
    "token": ("Authorization", "token "),
    "basic": ("Authorization", "Basic "),
    "authorization": ("Authorization", ""),
}
_REASONS = {
    r"^(description|gallery|version|source|name|icon\w*)$": "",
    r"^(autoApprove|alwaysAllow|trust)$": "No call waits for approval until a profile's `approve` "
    "says so",
    r"(?i)timeout": "Time limits are a profile's `tool_timeout` and a server's `startup_timeout`",
    r"^envFile$": "Name each variable of that file under the server's `env`",
    r"^(access_groups|allow_all_keys)$": "Give each key the profiles that it may use, as `models`",
}


def add_servers(draft: ConfigDraft, servers: Json, place: str, project: Path | None = None) -> None:
    """Adds the servers, and one profile that has all their tools."""
    patterns: list[str] = []
    taken = {"skills", "claude"}
    for given, entry in servers.items():
        fields, name = SourceSection(entry, f"{place}.{given}", draft), free_name(given, taken)
        taken.add(name.lower())
        if "spec_path" in fields:
            draft.leave_out(fields.place, "Agentpier makes no tools from an OpenAPI document")
            continue
        allowed = fields.items("allowed_tools", "include_tools", "enabled_tools", "tools")
        server = _server(fields, project)
        if not (server["command"] or server["url"]):
            draft.leave_out(fields.place, "It has neither a command nor an address")
        elif draft.add("mcp_servers", name, server, fields.place):
            fields.report_rest(_REASONS)
            if name != given:
                draft.advice.append(f"The server `{given}` is now called `{name}`.")
            if not server["disabled"]:
                tools = ["*" if tool == "*" else glob.escape(str(tool)) for tool in allowed]
                patterns += [f"{name}.{tool}" for tool in tools or "*"]
    if patterns:
        name = free_name("tools", {name.lower() for name in draft.config.get("profiles", ())})
        draft.add("profiles", name, {"tools": patterns}, place)
        draft.advice.append(
            f"The profile `{name}` has the servers' tools, for a model and at /mcp/{name}. "
            "Every call runs unasked until you add `approve` to it."
        )


def _server(fields: SourceSection, project: Path | None) -> Json:
    command, args = fields.take("command"), fields.items("args")
    env = fields.mapping("env", "environment")
    if isinstance(command, dict):  # Zed's earlier form.
        inner = SourceSection(command, fields.at("command"), fields.draft)
        command, args, env = inner.take("path"), inner.items("args"), inner.mapping("env")
    elif isinstance(command, list):  # opencode's.
        command, *args = [*command, *args] or [None]
    env |= {name: f"${{{name}}}" for name in fields.items("env_vars") if isinstance(name, str)}
    is_sse = spelling(fields.take("type", "transport", "transport_type")) == "sse"
    is_off = _is(fields.take("disabled"), "true") or _is(fields.take("enabled"), "false")
    server: Json = {
        "command": command or None,
        "args": [_text(arg) for arg in args],
        "env": {name: _text(value) for name, value in env.items()},
        "cwd": _folder(fields, project) if command else None,
        "url": fields.take("http_url", "server_url", "url") or None,
        "type": "sse" if is_sse and not command else None,
        "headers": _headers(fields),
        "disabled_tools": fields.items("disabled_tools", "disallowed_tools", "exclude_tools"),
        "startup_timeout": fields.take("startup_timeout_sec"),
        "disabled": is_off or None,
        "optional": True,  # There too, one server that is down does not take the others with it.
    }
    return server | _sign_in(fields, server["headers"])


def _folder(fields: SourceSection, project: Path | None) -> str | None:
    """An editor starts a server in its project, and we start one beside the config."""
    given = str(fields.take("cwd") or "")
    if project is None or project == fields.draft.folder or given.startswith(("$", "~")):
        return given or None
    return str(project / given)


def _headers(fields: SourceSection) -> dict[str, str]:
    given = fields.mapping("headers", "static_headers", "http_headers")
    headers = {name: _text(value) for name, value in given.items()}
    headers |= {name: f"${{{v}}}" for name, v in fields.mapping("env_http_headers").items()}
    if variable := fields.take("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    return headers


def _sign_in(fields: SourceSection, headers: dict[str, str]) -> Json:
    """The OAuth settings, if any. A fixed credential goes into `headers`."""
    kind = str(fields.take("auth_type") or "none").lower()
    if kind in _AUTH_HEADERS and (value := fields.take("authentication_token", "auth_value")):
        name, scheme = _AUTH_HEADERS[kind]
        if kind == "basic" and "${" in str(value):
            fields.draft.advice.append(f"{fields.place}: its variable must now hold base64.")
        elif kind == "basic" and ":" in str(value):
            value = base64.b64encode(str(value).encode()).decode()
        headers[name] = f"{scheme}{value}"
    elif kind not in ("none", "oauth2"):
        fields.draft.leave_out(fields.at("auth_type"), "Set `headers` or `auth` by hand for this")
    own = fields.take("oauth", "auth")
    if kind != "oauth2" and not isinstance(own, dict):
        return {}
    given = fields if kind == "oauth2" else SourceSection(own, fields.at("oauth"), fields.draft)
    if _is(given.take("enabled"), "false"):
        return {}
    secret = given.take("client_secret")
    is_machine = kind == "oauth2" and secret and not given.take("authorization_url")
    flow = given.take("oauth2_flow") or ("client_credentials" if is_machine else None)
    scopes = " ".join(map(str, given.items("scopes", "scope"))).split()
    oauth = {"grant": flow, "client_id": given.take("client_id"), "client_secret": secret}
    if given is not fields:
        given.report_rest()
    oauth = {key: value for key, value in (oauth | {"scopes": scopes}).items() if value}
    return {"auth": "oauth", "oauth": oauth}


def _is(value: object, word: str) -> bool:
    return str(value).lower() == word


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
