"""How fields that we do not model reach an upstream's request, and which never do."""

from collections.abc import Mapping

from agentpier.core.messages import Json, Native

# An upstream may itself be a gateway that obeys these. Nothing in a request may choose an
# address, a credential, a command or a model that the caller's key was not checked for.
_NEVER_FORWARDED = frozenset({
    "api_base", "api_key", "api_version", "base_url", "custom_llm_provider", "extra_body",
    "extra_headers", "extra_query", "headers", "default_headers", "deployment_id", "fallbacks",
    "context_window_fallbacks", "content_policy_fallbacks", "litellm_params", "mcp_servers",
    "mock_response", "model_list", "models", "user_config", "callbacks", "success_callback",
    "failure_callback",
})  # fmt: skip
_NEVER_FORWARDED_PREFIXES = ("aws_", "azure_", "vertex_", "langfuse_", "langsmith_")


def forwarded(native: Native | None, format: str, dropped: set[str]) -> Json:
    """The client's own fields that an upstream of `format` may get. The rest are reported."""
    if native is None:
        return {}
    kept = {}
    for name, value in native.fields.items():
        is_refused = name in _NEVER_FORWARDED or name.startswith(_NEVER_FORWARDED_PREFIXES)
        if is_refused or native.format != format:
            dropped.add(name)
        else:
            kept[name] = value
    return kept


def with_defaults(body: Json, defaults: Mapping[str, object]) -> Json:
    """Fill in a profile's provider options, at any depth, wherever the body is silent."""
    for name, default in defaults.items():
        if name not in body:
            body[name] = default
        elif isinstance(default, dict) and isinstance(body[name], dict):
            body[name] = with_defaults(dict(body[name]), default)
    return body
