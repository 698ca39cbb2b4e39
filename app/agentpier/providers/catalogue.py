"""Prices, limits and capabilities, from the JSON file that litellm ships."""

import importlib.util
import re
from collections.abc import Mapping
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from agentpier.config.schema import Config
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.providers.prices import FREE, own_rates, priced
from agentpier.providers.spec import ProviderSpec
from agentpier.providers.unit_prices import (
    Variant,
    listed_unit_rates,
    own_unit_rates,
    variants_by_model,
)
from agentpier.providers.vendors import VENDORS

# A model that is newer than the catalogue behaves like the newest of its family.
_NEWEST = {
    re.compile(r"claude-(?!.*haiku)(?![123]\b)"): VENDORS["anthropic"].tiers[1],
    re.compile(r"claude-haiku"): VENDORS["anthropic"].tiers[2],
    re.compile(r"gpt-([5-9]|[12]\d\b)|o[1-9]\b"): VENDORS["openai"].tiers[1],
    re.compile(r"gemini-(?!embed)"): f"gemini/{VENDORS['google'].tiers[1]}",
}
# The catalogue leaves these out, rather than say false, for a model that lacks them.
_FALSE_WHEN_ABSENT = {"supports_vision": False, "supports_reasoning": False}
# These models have no chat template that limits the order of turns, whoever serves them.
_CLOSED = re.compile(r"claude|gemini|grok|gpt-(?!oss)|(^|/)o[1-9]\b", re.IGNORECASE)
_OPENAI = re.compile(r"gpt-(?!oss)|(^|/)o[1-9]\b", re.IGNORECASE)
_CLAUDE = re.compile(r"claude|opus|sonnet|haiku", re.IGNORECASE)
_LOSE_AUDIO = ("bedrock", "cohere", "cohere_chat")
"""For these providers, litellm silently leaves audio out of a request."""
_MAX_STOP_SEQUENCES = {"openai": 4, "azure": 4, "groq": 4, "gemini": 5, "deepseek": 16}
"""These vendors refuse a request with more, and the catalogue does not say so."""
_CLAUDE_LINE = re.compile(r"claude-[a-z]+-(?=\d)")


class _Index(msgspec.Struct):
    litellm_provider: str | None = None
    mode: Any = None
    deprecation_date: Any = None


_INDEX = msgspec.json.Decoder(_Index)


@cache
def entries() -> Mapping[str, msgspec.Raw]:
    """Each entry stays undecoded until it is asked for. Importing litellm would take seconds."""
    package = importlib.util.find_spec("litellm")
    assert package and package.origin
    path = Path(package.origin).with_name("model_prices_and_context_window_backup.json")
    return msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])


def entry(key: str) -> Json | None:
    if (raw := entries().get(key)) is None:
        return None
    facts = msgspec.json.decode(raw, type=Json)
    return entry(facts["alias_of"]) if "alias_of" in facts else facts


def listed(vendor: str, model: str) -> Json | None:
    """The entry for a model as `vendor`, a name that the catalogue uses, serves it."""
    for key in (f"{vendor}/{model}", model):
        if (facts := entry(key)) and str(facts.get("litellm_provider")).startswith(vendor):
            return facts
    return None


def is_retired(facts: Mapping[str, Any]) -> bool:
    return str(facts.get("deprecation_date", "9999")) <= date.today().isoformat()


def live_models(vendor: str) -> list[str]:
    return _live_models().get(vendor, [])


@cache
def _live_models() -> dict[str, list[str]]:
    names: dict[str, set[str]] = {}
    for key, raw in entries().items():
        index = _INDEX.decode(raw)
        is_served = index.mode in ("chat", "responses", "embedding") and not key.startswith("ft:")
        dates = {"deprecation_date": index.deprecation_date or "9999"}
        if (vendor := index.litellm_provider) and is_served and not is_retired(dates):
            names.setdefault(vendor, set()).add(key.removeprefix(f"{vendor}/"))
    return {vendor: sorted(models) for vendor, models in names.items()}


def describe(provider: ProviderSpec, model: str, config: Config) -> ModelInfo:
    """What the catalogue knows of a provider's model, with the config's corrections."""
    vendor = provider.vendor
    own = listed(vendor.catalogue, model) if vendor.catalogue else None
    if own is not None:
        facts = vendor.facts | (own if vendor.resells else _FALSE_WHEN_ABSENT | own)
        prices = own
    elif provider.is_local:
        facts, prices = {}, {}
    else:
        # The same model elsewhere has the same abilities, but only a reseller has its price.
        original = entry(model) or entry(model.rpartition("/")[2])
        facts = original or _like_newest(model.rpartition("/")[2].lower())
        prices = original if original and vendor.resells else {}
    facts = _presumed(provider, model) | facts
    keys = (f"{provider.name}/{model}", model)
    price = next((config.prices[key] for key in keys if key in config.prices), None)
    for key in reversed(keys):
        facts = facts | config.capabilities.get(key, {})
    if price or provider.is_local:
        rates, units = (own_rates(price), own_unit_rates(price)) if price else (FREE, {})
        return ModelInfo(model, facts, rates, unit_rates=units)
    is_sold_here = vendor.catalogue == "anthropic" or vendor.resells
    if (
        not prices
        and is_sold_here
        and (prices := _highest_price_in_family(model.rpartition("/")[2]))
    ):
        facts = facts | {"is_price_estimated": True}
    variants = _variants(vendor.catalogue, model)
    # The catalogue has DALL-E only at Azure, whose price stands in for OpenAI's.
    is_unpriced = vendor.catalogue == "openai" and not (prices or variants)
    if is_unpriced and (variants := _variants("azure", model)):
        facts = facts | {"is_price_estimated": True}
    units = listed_unit_rates(prices, variants)
    return msgspec.structs.replace(priced(model, facts, prices), unit_rates=units)


def _variants(vendor: str | None, model: str) -> list[tuple[Variant, Json]]:
    found = ((variant, entry(variant.key) or {}) for variant in _all_variants().get(model, ()))
    return [(variant, facts) for variant, facts in found if facts.get("litellm_provider") == vendor]


@cache
def _all_variants() -> dict[str, list[Variant]]:
    return variants_by_model(key for key in entries() if "-x-" in key)


def _presumed(provider: ProviderSpec, model: str) -> Json:
    """What is safe to assume of a server from the model's name alone."""
    wire = provider.wire
    facts: Json = {}
    if wire in ("openai", "ollama", "litellm") or (
        wire == "openai-responses" and provider.is_local
    ):
        facts["supports_any_turn_order"] = not provider.is_local and bool(_CLOSED.search(model))
    if wire in ("openai", "openai-responses"):
        is_openai = provider.vendor.catalogue == "openai" or _OPENAI.search(model)
        facts["supports_prompt_cache_breakpoint"] = bool(is_openai)
        facts["supports_json_schema"] = provider.vendor.quirks.supports_json_schema
    if provider.vendor.catalogue in _LOSE_AUDIO:
        facts["supports_audio_input"] = False
    most_stops = _MAX_STOP_SEQUENCES.get(provider.vendor.catalogue or "")
    # OPENAI_BASE_URL may lead to a local server, whose models have no such limit.
    if most_stops and (provider.vendor.catalogue != "openai" or _OPENAI.search(model)):
        facts["max_stop_sequences"] = most_stops
    if wire not in ("anthropic", "litellm"):
        is_proxy = wire == "openai" and not (provider.vendor.catalogue or provider.is_local)
        facts["supports_cache_control"] = provider.vendor.quirks.supports_cache_control or bool(
            is_proxy and _CLAUDE.search(model)
        )
    return facts


def _highest_price_in_family(model: str) -> Json:
    """The prices of the most expensive Claude of the same family, such as Sonnet.

    A new model is released before the catalogue lists it, and too high a price keeps a budget safe.
    """
    if not (line := _CLAUDE_LINE.match(model)):
        return {}
    kin = [entry(name) or {} for name in live_models("anthropic") if name.startswith(line[0])]
    return max(kin, key=lambda facts: facts.get("output_cost_per_token", 0), default={})


def _like_newest(model: str) -> Json:
    key = next((key for pattern, key in _NEWEST.items() if pattern.match(model)), "")
    facts = entry(key) or {}
    return {name: value for name, value in facts.items() if not _is_particular(name)}


def _is_particular(fact: str) -> bool:
    return "cost" in fact or fact in ("max_input_tokens", "deprecation_date")
