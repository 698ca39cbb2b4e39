"""What Ollama says about the models that it holds."""

import re

import msgspec
from msgspec import Struct

from agentpier.core.messages import Json
from agentpier.formats.codec import present, read_upstream

_CAPABILITIES = {"vision": "vision", "function_calling": "tools", "reasoning": "thinking"}
_THINK_SWITCH = re.compile(r"\.Think\b")


class _Shown(Struct):
    capabilities: list[str] | None = None
    model_info: Json | None = None
    template: str = ""


class _Listed(Struct):
    name: str


class _Listing(Struct):
    models: list[_Listed] | None


_SHOWN = msgspec.json.Decoder(_Shown)
_LISTING = msgspec.json.Decoder(_Listing)


def decode_facts(body: bytes) -> Json:
    """The answer of `/api/show`, as facts for a `ModelInfo`."""
    shown = read_upstream(body, _SHOWN)
    info = shown.model_info or {}
    limit = info.get(f"{info.get('general.architecture')}.context_length")
    template = shown.template
    is_jinja = "{%" in template
    facts = present(
        max_input_tokens=limit if type(limit) is int and limit > 0 else None,
        supports_reasoning_levels=("reasoning_effort" if is_jinja else ".ThinkLevel") in template,
        # Such a Go template (qwen3:4b has one) opens the block itself, whatever `think` says.
        always_reasons=not is_jinja
        and "<think>" in template
        and not _THINK_SWITCH.search(template),
    )
    if shown.capabilities is not None:
        facts |= {f"supports_{k}": name in shown.capabilities for k, name in _CAPABILITIES.items()}
    return facts


def decode_names(body: bytes) -> list[str]:
    """The answer of `/api/tags`."""
    return [model.name for model in read_upstream(body, _LISTING).models or ()]
