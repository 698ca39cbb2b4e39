"""Reads a model's rates from its entry in the catalogue, or from `prices:`."""

import re
from collections.abc import Iterator

from agentpier.config.schema import Price
from agentpier.core.messages import Json
from agentpier.core.models import OFF_PEAK, ModelInfo, Schedule, TokenPrices

FREE = ((0, TokenPrices(0, 0, 0, 0, 0)),)
_INPUT = "input_cost_per_token"
_LONG_PROMPT = re.compile(rf"{_INPUT}(_above_(\d+)k_tokens)")
_SERVICE_TIERS = {
    "flex": "_flex",
    "balanced": "_balanced",
    "priority": "_priority",
    "fast": "_priority",
    "ultrafast": "_ultrafast",
}
# Anthropic prices its fast mode, and inference that stays in the US, as multiples.
_FACTORS = (("speed", "fast"), ("inference_geo", "us"))
_DAY_MINUTES = 24 * 60


def own_rates(price: Price) -> Schedule:
    if price.input is None:
        return ()
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    input, output, read, write = (usd / 1e6 for usd in (price.input, price.output, read, write))
    return ((0, TokenPrices(input, output, read, write, write)),)


def priced(model: str, facts: Json, prices: Json) -> ModelInfo:
    tiers = {
        tier: _listed_rates(prices, suffix)
        for tier, suffix in _SERVICE_TIERS.items()
        if _INPUT + suffix in prices
    }
    if off_peak := prices.get("off_peak_pricing"):
        tiers[OFF_PEAK] = _listed_rates(off_peak)
    special = prices.get("provider_specific_entry", {})
    factors = tuple((name, value, special[value]) for name, value in _FACTORS if value in special)
    hours = tuple(_windows(off_peak)) if off_peak else ()
    return ModelInfo(model, facts, _listed_rates(prices), tiers, factors, hours)


def _windows(off_peak: Json) -> Iterator[range]:
    for window in off_peak.get("windows", [off_peak]):
        spans = window["hours_utc"]
        for span in [spans] if isinstance(spans, str) else spans:
            start, end = (int(time[:2]) * 60 + int(time[3:]) for time in span.split("-"))
            end += _DAY_MINUTES if end <= start else 0
            for weekday in window.get("weekdays", range(1, 8)):
                midnight = (weekday - 1) * _DAY_MINUTES
                yield range(midnight + start, midnight + end)


def _listed_rates(prices: Json, tier: str = "") -> Schedule:
    if steps := [step for step in prices.get("tiered_pricing", ()) if "range" in step]:
        ranges = {int(step["range"][0]): _rates(step, "", tier) for step in steps}
        return tuple((size, ranges[size]) for size in sorted(ranges, reverse=True))
    if _INPUT not in prices:
        return ()
    sizes = {0: ""} | {int(m[2]) * 1000: m[1] for m in map(_LONG_PROMPT.fullmatch, prices) if m}
    return tuple((n, _rates(prices, sizes[n], tier)) for n in sorted(sizes, reverse=True))


def _rates(prices: Json, size: str, tier: str) -> TokenPrices:
    def scale(name: str) -> float | None:
        return prices.get(name + tier, 0) / prices[name] if prices.get(name) else None

    def rate(name: str, default: float) -> float:
        if name.startswith("cache") and prices.get(name + size + tier, prices.get(name)) == 0:
            return 0
        # A rate that a tier leaves out is the standard one, scaled as the tier's others are.
        standard = prices.get(name + size) or prices.get(name) or 0
        scaled = standard * (scale(name) or scale(_INPUT) or 1)
        return float(prices.get(name + size + tier) or scaled or default)

    input, output = rate(_INPUT, 0), rate("output_cost_per_token", 0)
    read = rate("cache_read_input_token_cost", input)
    write = rate("cache_creation_input_token_cost", input)
    return TokenPrices(
        input=input,
        output=output,
        cache_read=read,
        cache_write=write,
        cache_write_1h=rate("cache_creation_input_token_cost_above_1hr", write),
        media={
            "audio_input": rate("input_cost_per_audio_token", input) - input,
            "audio_cached": rate("cache_read_input_audio_token_cost", read) - read,
            "audio_output": rate("output_cost_per_audio_token", output) - output,
            "image_input": rate("input_cost_per_image_token", input) - input,
            "image_output": rate("output_cost_per_image_token", output) - output,
        },
    )
