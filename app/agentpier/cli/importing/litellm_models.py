"""Reads one entry of LiteLLM's `model_list`: where it goes, what it costs and how it is tuned."""

import math
from contextlib import suppress
from dataclasses import dataclass, field

from agentpier.cli.importing.draft import ConfigDraft, SourceSection
from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Json
from agentpier.core.request import PARAMS
from agentpier.formats.chat.client_schema import Tuning
from agentpier.formats.codec import validate
from agentpier.providers import catalogue

_TOKEN_PRICES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
_UNIT_PRICES = {
    "per_second": "input_cost_per_second",
    "per_character": "input_cost_per_character",
    "per_image": "output_cost_per_image",
    "per_search": "input_cost_per_query",
}
_OWN_PARAM = {
    "anthropic": "thinking",
    "bedrock": "thinking",
    "vertex_ai": "thinking",
    "ollama": "num_ctx",
    "ollama_chat": "num_ctx",
}
"""By LiteLLM's provider, the one parameter of its own that a profile passes on."""
_SHARES = ("weight", "rpm", "tpm")
"""LiteLLM spreads requests by the first of these that some deployment of the name has."""
_LIMITS = "Limits and budgets belong to keys here. A deployment's rate only serves as its weight"
REASONS = {
    r"^(drop_params|id|mode|set_verbose|telemetry)$": "",
    r"^(rpm|tpm|max_parallel_requests|max_budget|budget_duration)$": _LIMITS,
    r"^access_groups$": "Give each key the profiles that it may use, as `models`",
    r"guardrail": "No guardrail checks prompts or answers here",
    r"callback|^otel|^alert": "See /metrics, /events, `webhooks` and OTEL_EXPORTER_OTLP_ENDPOINT",
    r"^redis_": "Replicas share their state through AP_VALKEY_URL",
    r"^database_|^store_model_in_db$": "Keys, spend and models in LiteLLM's database stay there. "
    "Make new keys with `agentpier keys`",
    r"^cache": "Answers are not cached here",
    r"_fallbacks$": "There is one list of `fallbacks` here, for every kind of failure",
    r"^(allowed_fails|cooldown_time|retry_after)$": "Breakers and waits are not settings here",
}


@dataclass
class LitellmDeployment:
    target: str
    """As `provider/model`."""
    place: str
    params: Json = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)
    order: float = math.inf
    timeout: float | None = None
    description: str | None = None


def read_deployment(
    kind: str, target: str, params: SourceSection, info: SourceSection
) -> LitellmDeployment:
    """Its price and capabilities go into the draft."""
    draft = params.draft
    deployment = LitellmDeployment(target, params.place, _tuning(kind, params))
    deployment.shares = {name: number(params.take(name)) or 0 for name in _SHARES}
    for limit in _SHARES[1:]:
        if deployment.shares[limit]:
            draft.leave_out(params.at(limit), _LIMITS)
    order = number(params.take("order"))
    deployment.order = math.inf if order is None else order
    deployment.timeout = number(params.take("timeout", "request_timeout"))
    deployment.description = info.take("description")
    if "*" in target:  # Prices and capabilities belong to one model.
        return deployment
    _add_once(draft, "prices", target, _price(params, info), params.place)
    limits = ("max_input_tokens", "max_output_tokens")
    facts = {n: info.take(n) for n in info if n.startswith("supports_")}
    facts |= {name: int(size) for name in limits if (size := number(info.take(name)))}
    _add_once(draft, "capabilities", target, facts, info.place)
    return deployment


def weights_of(group: list[LitellmDeployment]) -> list[float]:
    by = next((name for name in _SHARES if any(each.shares.get(name) for each in group)), None)
    return [each.shares[by] if by else 1 for each in group]


def number(value: object) -> float | None:
    """To YAML, `1e-6` is text."""
    with suppress(ValueError):
        if math.isfinite(found := float(str(value))) and found >= 0:
            return int(found) if found.is_integer() else found
    return None


def _tuning(kind: str, params: SourceSection) -> Json:
    tuning = {}
    for name in [name for name in params if name in PARAMS or name == "max_completion_tokens"]:
        value = params.take(name)
        if name not in ("stop", "user") and isinstance(value, str) and number(value) is not None:
            value = number(value)
        try:
            validate({name: value}, Tuning)
            tuning[name] = value
        except InvalidRequest:
            params.draft.leave_out(params.at(name), "That is not a valid value for it")
    own = _OWN_PARAM.get(kind)
    return tuning | ({own: params.take(own)} if own and own in params else {})


def _price(params: SourceSection, info: SourceSection) -> Json:
    def rates(names: dict[str, str], factor: float, listed: Json) -> Json:
        found = {}
        for ours, name in names.items():
            given = map(number, (params.take(name), info.take(name), listed.get(name)))
            if (rate := next((each for each in given if each is not None), None)) is not None:
                found[ours] = float(f"{rate * factor:.12g}")
        return found

    # Azure's deployments have names of their own, so `base_model` says what they cost.
    bases = (params.take("base_model"), info.take("base_model"))
    listed = next((entry for base in bases if base and (entry := catalogue.entry(str(base)))), {})
    if tokens := rates(_TOKEN_PRICES, 1e6, listed):
        return {"input": 0} | tokens
    return rates(_UNIT_PRICES, 1, listed)


def _add_once(draft: ConfigDraft, section: str, target: str, entry: Json, place: str) -> None:
    known = draft.config.get(section, {}).get(target)
    if entry and known is None:
        draft.add(section, target, entry, place)
    elif entry and entry != known:
        draft.leave_out(place, f"A model has one entry in `{section}`, and the first was kept")
