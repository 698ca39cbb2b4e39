"""Which provider a bare model name belongs to."""

import re

from agentpier.providers import catalogue
from agentpier.providers.vendors import VENDORS
from agentpier.routing.route import Snapshot
from agentpier.routing.task_models import task_provider

_PATTERNS = {name: re.compile(v.family, re.IGNORECASE) for name, v in VENDORS.items() if v.family}


def pattern_family(model: str) -> str | None:
    # No vendor's own names have a slash: `deepseek-ai/DeepSeek-R1` is meant for some other host.
    if "/" in model:
        return None
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(model)), None)


def is_tagged(model: str) -> bool:
    return ":" in model and not model.lower().startswith("ft:")


def named_provider(model: str, snapshot: Snapshot) -> tuple[str, str] | None:
    """The two halves of `provider/model`, if the first is a provider."""
    provider, _, rest = model.partition("/")
    provider = provider.lower()
    is_known = provider in VENDORS or provider in snapshot.setup.config.providers
    return (provider, rest) if rest and is_known else None


def family(model: str, snapshot: Snapshot) -> str | None:
    held = snapshot.ollama_models
    if is_tagged(model) or (
        held and not held.isdisjoint((model.lower(), f"{model.lower()}:latest"))
    ):
        return "ollama"
    if not (provider := pattern_family(model)):
        return task_provider(model, snapshot)
    # `mistral` may well be a local model, whose prompts must not leave while Ollama is starting.
    if held is None and snapshot.is_ollama_configured and not lists(provider, model):
        return None
    return provider


def lists(provider: str, model: str) -> bool:
    vendor = VENDORS[provider].catalogue
    return bool(vendor and catalogue.listed(vendor, model.lower()))


def stays_with(provider: str, model: str, snapshot: Snapshot) -> bool:
    """Whether a name that stands beside an explicit provider is that provider's."""
    vendor = VENDORS.get(provider)
    if vendor and (vendor.resells or lists(provider, model)):
        return True
    if named := named_provider(model, snapshot):
        return named[0] not in snapshot.providers
    if vendor is None or vendor.catalogue is None:
        return True
    return family(model, snapshot) in (provider, None)
