"""The ladder picks the default provider and runner. The first rung that holds wins."""

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.errors import ConfigError, NoProviders, ProviderNotConfigured
from agentpier.providers.configured import GATEWAY_NAME
from agentpier.providers.vendors import TIERS, VENDORS
from agentpier.routing.route import CLAUDE_RUNNERS, CUSTOM, DEMO, MOCK, Snapshot


class Rung(Struct, frozen=True):
    provider: str
    source: str
    reason: str
    runner: str = "agent"


GATEWAY_RUNG = Rung(GATEWAY_NAME, "gateway", "AP_GATEWAY_BASE_URL is set")
LOGIN_RUNG = Rung("anthropic", "claude-cli", "Claude Code is logged in", "claude-api")
MODEL_OBJECT_RUNG = Rung(
    CUSTOM, "explicit-model", "a model object was passed in as the argument `model`"
)


def climb(snapshot: Snapshot) -> Rung:
    runner = snapshot.runner
    named = why_runner(snapshot)
    if runner in (MOCK, CUSTOM):
        return Rung(runner, "explicit-runner", named, runner)
    if runner in CLAUDE_RUNNERS:
        return Rung("anthropic", "explicit-runner", named, runner)
    rung = provider_rung(snapshot)
    if rung is not None and runner:
        return replace(rung, source="explicit-runner", reason=f"{named} and {rung.reason}")
    if rung is not None:
        return rung
    if snapshot.has_claude_login and not runner:
        return LOGIN_RUNG
    settings = snapshot.setup.settings
    if (settings.demo or settings.fallback_to_mock) and not runner:
        origin = snapshot.setup.origin("fallback_to_mock")
        allowed = "this is a demo" if settings.demo else f"{origin} is set"
        return Rung(MOCK, "mock-fallback", f"no provider is set up, and {allowed}", MOCK)
    raise no_providers(snapshot)


def why_runner(snapshot: Snapshot) -> str:
    if snapshot.runner_object:
        return "a runner was passed in as the argument `runner`"
    return f"{snapshot.setup.origin('runner')} is `{snapshot.runner}`"


def provider_rung(snapshot: Snapshot) -> Rung | None:
    settings = snapshot.setup.settings
    if snapshot.model_object:
        return MODEL_OBJECT_RUNG
    if settings.gateway_base_url:
        return GATEWAY_RUNG
    if name := (settings.provider or "").lower():
        named = f"{snapshot.setup.origin('provider')} is `{name}`"
        if name not in snapshot.providers:
            raise ConfigError(f"{named[0].upper()}{named[1:]}, but {why_absent(name, snapshot)}")
        return Rung(name, "explicit-provider", named)
    for name, vendor in VENDORS.items():
        if name in snapshot.providers and vendor.key_variables:
            return credential_rung(name, snapshot)
    if snapshot.has_ollama:
        return credential_rung("ollama", snapshot)
    return None


def credential_rung(name: str, snapshot: Snapshot) -> Rung:
    if name not in snapshot.providers:
        raise ProviderNotConfigured(f"This model needs {name}, but {why_absent(name, snapshot)}")
    endpoint = snapshot.providers[name].endpoints[0]
    origin = endpoint.key_origin if endpoint.api_key else endpoint.url_origin
    return Rung(name, f"env-{name}", f"{origin} is set" if origin else f"{name} is at its default")


def tier_model(provider: str, tier: str, snapshot: Snapshot) -> str:
    setup = snapshot.setup
    if model := setup.config.tiers.get(provider, {}).get(tier):  # type: ignore[call-overload]
        return str(model)
    if provider == GATEWAY_NAME:
        return tier_model("anthropic", tier, snapshot)
    if provider == MOCK and setup.settings.demo:
        return DEMO
    if provider in (MOCK, CUSTOM):
        return snapshot.model_object or provider
    if (provider, tier) == ("ollama", "sonnet") and "OLLAMA_MODEL" in setup.environment:
        return setup.environment["OLLAMA_MODEL"]
    if provider not in VENDORS:
        raise ProviderNotConfigured(
            f"`{provider}` has no `{tier}` model. Name a model, or set `tiers.{provider}.{tier}`."
        )
    return VENDORS[provider].tiers[TIERS.index(tier)]


def why_absent(name: str, snapshot: Snapshot) -> str:
    if name not in VENDORS:
        known = ", ".join(dict.fromkeys([*VENDORS, *snapshot.setup.config.providers]))
        return f"there is no such provider. Add it under `providers:`, or use one of {known}."
    variable = (VENDORS[name].key_variables or (VENDORS[name].base_url_variable or "",))[0]
    is_empty = snapshot.setup.environment.is_empty(variable)
    state = "empty, which counts as unset" if is_empty else "not set"
    return f"{variable} is {state}. Set it in the environment or in .env."


def no_providers(snapshot: Snapshot) -> NoProviders:
    variables = [name for vendor in VENDORS.values() for name in vendor.key_variables]
    keys = ", ".join(vendor.key_variables[0] for vendor in VENDORS.values() if vendor.key_variables)
    lines = [
        "No provider is set up for the default model. Do one of these:",
        f"  - set a key, in the environment or in .env: {keys}",
        "  - start Ollama on this machine, or set OLLAMA_HOST",
        "  - set AP_GATEWAY_BASE_URL to go through another gateway",
        "  - add an endpoint under `providers:` in agentpier.yaml, and set AP_MODEL",
        "  - log in to Claude Code, or set CLAUDE_CODE_OAUTH_TOKEN (on loopback, without `keys:`)",
        "  - try it with no model: `agentpier serve --demo`, or AP_FALLBACK_TO_MOCK=true",
    ]
    for name in (*variables, "OLLAMA_HOST", "AP_GATEWAY_BASE_URL"):
        if snapshot.setup.environment.is_empty(name):
            lines.append(f"{name} is empty, which counts as unset.")
    return NoProviders("\n".join(lines))
