"""What a task costs: by the token where the provider counts tokens, else in its own units."""

from msgspec.structs import replace

from agentpier.core.models import ModelInfo
from agentpier.core.parts import Usage
from agentpier.core.tasks import Extent


def is_priced(model: ModelInfo, extent: Extent) -> bool:
    return bool(model.rates) or _unit_cost(model, extent, extent.most) is not None


def most_cost(model: ModelInfo, extent: Extent) -> float:
    """The higher of the costs by tokens and by units, as the provider may report either."""
    return max(model.cost(extent.most) or 0, _unit_cost(model, extent, extent.most) or 0)


def charge(model: ModelInfo, extent: Extent, reported: Usage | None) -> tuple[Usage, bool]:
    """A call's usage with its cost, and whether that rests on an estimate."""
    reported, likely = reported or Usage(), extent.likely
    usage = replace(reported, units=(likely.units or {}) | (reported.units or {}) or None)
    by_units = _unit_cost(model, extent, usage)
    goes_by_tokens = usage.input_tokens and (by_units is None or model.cost(usage))
    if goes_by_tokens or usage.cost_usd is not None:
        return usage, False
    if by_units is not None:
        counted = extent.exact.union(reported.units or ())
        is_exact = counted.issuperset(usage.units or ()) and "is_price_estimated" not in model.facts
        return replace(usage, cost_usd=by_units), not is_exact
    if usage.units and not model.cost(likely):  # Tokens that cost nothing need not be guessed.
        return usage, False
    written = reported.output_tokens or likely.output_tokens
    return replace(likely, output_tokens=written, units=usage.units), True


def _unit_cost(model: ModelInfo, extent: Extent, usage: Usage) -> float | None:
    rates = model.unit_rates
    costs = [
        count * rates.get(extent.variant, rates[unit])
        for unit, count in (usage.units or {}).items()
        if unit in rates
    ]
    return sum(costs) if costs else None
