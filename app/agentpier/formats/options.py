"""How fields that we do not model reach an upstream's request, and which never do."""

import re
from collections.abc import Container, Mapping

from agentpier.core.messages import Json, Native

# An upstream may itself be a gateway that obeys these. Nothing in a request may choose an
# address, a credential, a command or a model that the caller's key was not checked for.
_NEVER_FORWARDED = frozenset({
    "api_base", "api_key", "api_version", "base_url", "custom_llm_provider", "extra_body",
    "extra_headers", "extra_query", "headers", "default_headers", "deployment_id", "fallbacks",
    "context_window_fallbacks", "content_policy_fallbacks", "litellm_params", "mcp_servers",
    "mock_response", "model_list", "models", "user_config", "callbacks", "success_callback",
    "failure_callback", "http_options", "webhook_config",
})  # fmt: skip
_NEVER_FORWARDED_PREFIXES = ("aws_", "azure_", "vertex_", "langfuse_", "langsmith_")
_REMOTE_FIELDS = frozenset({
    "url", "uri", "endpoint", "server_url", "base_url", "connector_id", "tunnel_id", "headers",
    "authorization", "authorization_token", "auth_config", "api_key", "token", "network_policy",
})  # fmt: skip
TOOL_DATA = ("parameters", "output_schema", "input_schema", "input_examples", "arguments")
"""These fields hold a tool's own data, whose names mean nothing to the provider."""
_CAPITAL = re.compile(r"(?<=[a-z])[A-Z]")


def forwarded(native: Native | None, format: str, dropped: set[str]) -> Json:
    """The client's own fields that an upstream of `format` may get. The rest are reported."""
    if native is None:
        return {}
    kept = {}
    for name, value in native.fields.items():
        plain = _snake(name)
        is_refused = plain in _NEVER_FORWARDED or plain.startswith(_NEVER_FORWARDED_PREFIXES)
        if is_refused or native.format != format:
            dropped.add(name)
        else:
            kept[name] = value
    return kept


def names_remote(settings: object, apart: Container[str] = ()) -> bool:
    """Whether a hosted tool's settings hold an address or a credential, at any depth."""
    pending = [settings]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            for name, inner in value.items():
                if inner and name not in TOOL_DATA and name not in apart:
                    if _snake(name) in _REMOTE_FIELDS:
                        return True
                    pending.append(inner)
    return False


def _snake(name: str) -> str:
    """Google reads a field's name in either case style."""
    return name if name.islower() else _CAPITAL.sub(r"_\g<0>", name).lower()


def with_defaults(body: Json, defaults: Mapping[str, object]) -> Json:
    """Fill in a profile's provider options, at any depth, wherever the body is silent."""
    for name, default in defaults.items():
        if name not in body:
            body[name] = default
        elif isinstance(default, dict) and isinstance(body[name], dict):
            body[name] = with_defaults(dict(body[name]), default)
    return body
