"""Prices, limits and capabilities, from the JSON file that litellm ships."""

import importlib.util
import re
from collections.abc import Mapping
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from agentpier.config.schema import Config, Price
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo, Rates
from agentpier.providers.spec import ProviderSpec
from agentpier.providers.vendors import VENDORS

_FREE = ((0, Rates(0, 0, 0, 0, 0)),)
_LONG_PROMPT = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
# A model that is newer than the catalogue behaves like the newest of its family.
_NEWEST = {
    re.compile(r"claude-(?!.*haiku)(?![123]\b)"): VENDORS["anthropic"].tiers[1],
    re.compile(r"claude-haiku"): VENDORS["anthropic"].tiers[2],
    re.compile(r"gpt-([5-9]|[12]\d\b)|o[1-9]\b"): VENDORS["openai"].tiers[1],
    re.compile(r"gemini-(?!embed)"): f"gemini/{VENDORS['google'].tiers[1]}",
}
# The catalogue leaves these out, rather than say false, for a model that lacks them.
_FALSE_WHEN_ABSENT = {"supports_vision": False, "supports_reasoning": False}


class _Index(msgspec.Struct):
    litellm_provider: str | None = None
    mode: Any = None
    deprecation_date: Any = None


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


@cache
def live_models(vendor: str) -> list[str]:
    names = set()
    for key, raw in entries().items():
        index = msgspec.json.decode(raw, type=_Index)
        is_served = index.mode in ("chat", "responses", "embedding") and not key.startswith("ft:")
        dates = {"deprecation_date": index.deprecation_date or "9999"}
        if index.litellm_provider == vendor and is_served and not is_retired(dates):
            names.add(key.removeprefix(f"{vendor}/"))
    return sorted(names)


def describe(provider: ProviderSpec, model: str, config: Config) -> ModelInfo:
    """What the catalogue knows of a provider's model, with the config's corrections."""
    vendor = provider.vendor
    own = listed(vendor.catalogue, model) if vendor.catalogue else None
    if own is not None:
        facts = own if vendor.resells else _FALSE_WHEN_ABSENT | own
        rates = _listed_rates(own)
    elif provider.is_local:
        facts, rates = {}, ()
    else:
        # The same model elsewhere has the same abilities, but only a reseller has its price.
        original = entry(model) or entry(model.rpartition("/")[2])
        facts = original or _like_newest(model.rpartition("/")[2].lower())
        rates = _listed_rates(original) if original and vendor.resells else ()
    keys = (f"{provider.name}/{model}", model)
    price = next((config.prices[key] for key in keys if key in config.prices), None)
    for key in reversed(keys):
        facts = facts | config.capabilities.get(key, {})
    return ModelInfo(model, facts, _own_rates(price) or (_FREE if provider.is_local else rates))


def _like_newest(model: str) -> Json:
    key = next((key for pattern, key in _NEWEST.items() if pattern.match(model)), "")
    facts = entry(key) or {}
    return {name: value for name, value in facts.items() if not _is_particular(name)}


def _is_particular(fact: str) -> bool:
    return "cost" in fact or fact in ("max_input_tokens", "deprecation_date")


def _own_rates(price: Price | None) -> tuple[tuple[int, Rates], ...]:
    if price is None:
        return ()
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    return ((0, Rates(*(usd / 1e6 for usd in (price.input, price.output, read, write, write)))),)


def _listed_rates(facts: Json) -> tuple[tuple[int, Rates], ...]:
    if tiers := [tier for tier in facts.get("tiered_pricing", ()) if "range" in tier]:
        ranges = {int(tier["range"][0]): _rates(tier, "") for tier in tiers}
        return tuple((size, ranges[size]) for size in sorted(ranges, reverse=True))
    if "input_cost_per_token" not in facts:
        return ()
    steps = {0: ""} | {int(m[2]) * 1000: m[1] for m in map(_LONG_PROMPT.fullmatch, facts) if m}
    return tuple((size, _rates(facts, steps[size])) for size in sorted(steps, reverse=True))


def _rates(facts: Json, suffix: str) -> Rates:
    def rate(name: str, default: float) -> float:
        return float(facts.get(name + suffix) or facts.get(name) or default)

    input = rate("input_cost_per_token", 0)
    write = rate("cache_creation_input_token_cost", input)
    return Rates(
        input=input,
        output=rate("output_cost_per_token", 0),
        cache_read=rate("cache_read_input_token_cost", input),
        cache_write=write,
        cache_write_1h=rate("cache_creation_input_token_cost_above_1hr", write),
    )
