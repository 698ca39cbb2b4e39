"""Prices for a second of audio, a character, an image or a search."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from agentpier.config.schema import Price
from agentpier.core.messages import Json
from agentpier.formats.codec import present

_SIZED = re.compile(r"(?:(\w+)/)?(\w+)/(\d+)-x-(\d+)/(.+)")
"""Such as `azure/hd/1024-x-1792/dall-e-3`."""
_SQUARE = 1024 * 1024
_PER_UNIT = {
    "audio_transcription": ("seconds", "input_cost_per_second", "output_cost_per_second"),
    "audio_speech": ("characters", "input_cost_per_character", "output_cost_per_character"),
    "image_generation": ("images", "output_cost_per_image", "input_cost_per_image"),
    "image_edit": ("images", "output_cost_per_image", "input_cost_per_image"),
    "rerank": ("searches", "input_cost_per_query"),
}
"""For each mode in the catalogue: its unit, and the names under which the price may stand."""


class Variant(NamedTuple):
    key: str
    name: str
    """As `quality/size`."""
    pixels: int


def own_unit_rates(price: Price) -> dict[str, float]:
    return present(
        seconds=price.per_second,
        characters=price.per_character,
        images=price.per_image,
        searches=price.per_search,
    )


def variants_by_model(keys: Iterable[str]) -> dict[str, list[Variant]]:
    """The catalogue's entries for one quality and size of an image model."""
    found = defaultdict(list)
    for match in filter(None, map(_SIZED.fullmatch, keys)):
        _, quality, width, height, model = match.groups()
        found[model].append(
            Variant(match[0], f"{quality}/{width}x{height}", int(width) * int(height))
        )
    return dict(found)


def listed_unit_rates(prices: Json, variants: Iterable[tuple[Variant, Json]]) -> dict[str, float]:
    """An image of a quality or size that is not listed costs as much as the dearest that is."""
    rates = {v.name: rate for v, entry in variants if (rate := _rate(entry, v.pixels))}
    if rates:
        return rates | {"images": max(rates.values())}
    rate = _rate(prices, _SQUARE)
    return {_PER_UNIT[prices["mode"]][0]: rate} if rate else {}


def _rate(prices: Json, pixels: int) -> float | None:
    if not (names := _PER_UNIT.get(str(prices.get("mode")))):
        return None
    rates = [prices.get(name) for name in names[1:]]
    rates += [prices.get(f"{side}_cost_per_pixel", 0) * pixels for side in ("input", "output")]
    return next(filter(None, rates), None)
