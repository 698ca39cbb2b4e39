"""Finds out which of a request's parameters litellm would leave out, since it does not say."""

from functools import lru_cache

import msgspec

from agentpier.core.errors import Unsupported
from agentpier.core.messages import Json
from agentpier.formats.codec import encode
from agentpier.providers.litellm.library import litellm

_NOT_PARAMETERS = ("model", "messages", "stream", "stream_options")
_FEATURES = {
    "tools": "call tools",
    "tool_choice": "be made to call a tool",
    "response_format": "promise JSON",
    "n": "give several choices at once",
}
_USUAL = {"tool_choice": "auto", "n": 1, "parallel_tool_calls": True, "logprobs": False}
"""Nothing is lost when a parameter with this value is left out."""

# These stand in for values that change with each request and make no difference to the answer.
_SCHEMA = {"type": "object", "properties": {"x": {"type": "string"}}, "required": ["x"]}
_TOOLS = [{"type": "function", "function": {"name": "tool", "parameters": _SCHEMA}}]
_FORCED = {"type": "function", "function": {"name": "tool"}}
_FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": _SCHEMA}}
_LONGEST_KEY = 2048


def fit(body: Json, provider: str, model: str, settings: Json) -> set[str]:
    """Take out of `body` what would have no effect, and return the names worth reporting.

    This can take milliseconds, and for some providers a request: call it off the loop.
    """
    sample = {name: value for name, value in body.items() if name not in _NOT_PARAMETERS}
    if "tools" in sample:
        sample["tools"] = _TOOLS
    if isinstance(sample.get("tool_choice"), dict):
        sample["tool_choice"] = _FORCED
    if "json_schema" in sample.get("response_format", ()):
        sample["response_format"] = _FORMAT
    fixed = {name: settings[name] for name in ("api_version", "base_model") if name in settings}
    key = encode([fixed | {"custom_llm_provider": provider, "model": model}, sample])
    lost = set()
    for name in (_ignored if len(key) <= _LONGEST_KEY else _ignored.__wrapped__)(key):
        value = body.pop(name)
        if name in _USUAL and value == _USUAL[name]:
            continue
        if (name, value) == ("tool_choice", "none"):
            # Offering no tools does as well, but Bedrock wants them while history holds a call.
            if not any("tool_calls" in message for message in body["messages"]):
                body.pop("tools", None)
                continue
        elif name in _FEATURES:
            raise Unsupported(f"Through litellm, this model cannot {_FEATURES[name]}.", param=name)
        lost.add(name)
    return lost


@lru_cache(maxsize=1024)
def _ignored(key: bytes) -> tuple[str, ...]:
    """A parameter is ignored if the provider's request is the same without it."""

    def translated(without: str | None) -> Json:
        fixed, sample = msgspec.json.decode(key)  # A new copy each time: litellm edits them.
        sample.pop(without, None)
        params: Json = litellm.get_optional_params(**fixed, **sample, drop_params=True)
        return params

    whole = translated(None)
    return tuple(name for name in msgspec.json.decode(key)[1] if translated(name) == whole)
