"""Resolves a request's model: profile, then gateway, then family."""

from collections import defaultdict

from msgspec.structs import replace

from agentpier.config.profile import Profile
from agentpier.core.errors import AgentpierError, ProviderNotConfigured
from agentpier.providers.configured import GATEWAY_NAME, own_endpoint
from agentpier.providers.vendors import TIERS
from agentpier.routing import families, ladder
from agentpier.routing.ladder import Rung
from agentpier.routing.not_found import not_found
from agentpier.routing.route import CLAUDE_RUNNERS, CUSTOM, DEMO, MOCK, Route, Snapshot, Target

AUTO = "auto"
NO_TOOLS = ":no-tools"


def resolve(name: str, snapshot: Snapshot) -> Route:
    profiles = snapshot.setup.config.profiles
    if name in profiles:
        return _profile(name, snapshot)
    if (bare := name.removesuffix(NO_TOOLS)) != name and (bare in profiles or bare == AUTO):
        return replace(resolve(bare, snapshot), server_tools=False)
    if name.lower() != AUTO:
        return _model(name, snapshot)
    if (default := default_name(snapshot)) in profiles:
        route = _profile(default, snapshot)
        return replace(route, route="default", reason=f"the default is {route.reason}")
    route = replace(_model(AUTO, snapshot), route="default")
    is_demo = route.source == "mock-fallback" and snapshot.setup.settings.demo
    return replace(route, profile=DEMO) if is_demo else route


def default_name(snapshot: Snapshot) -> str:
    settings = snapshot.setup.settings
    name = snapshot.active_model or settings.model or AUTO
    return (settings.tier or "sonnet") if name.lower() == AUTO else name


def _profile(name: str, snapshot: Snapshot) -> Route:
    profile = snapshot.setup.config.profiles[name]
    route = (_deployments if profile.models else _profile_model)(name, profile, snapshot)
    targets = [replace(target, wire=profile.wire) for target in route.targets]
    reason = f"the profile `{name}`: {route.reason}"
    for fallback in profile.fallbacks if route.runner in ("agent", *CLAUDE_RUNNERS) else ():
        try:
            targets.append(_fallback(fallback, profile, route.runner, targets[0], snapshot))
        except AgentpierError as error:
            reason += f"; the fallback `{fallback}` is skipped ({error.code})"
            route = replace(route, skips=route.skips | {"fallbacks"})
    source = "explicit-runner" if profile.runner else route.source
    route = replace(route, name=name, targets=tuple(targets), source=source, reason=reason)
    return replace(route, route="profile", profile=name)


def _deployments(name: str, profile: Profile, snapshot: Snapshot) -> Route:
    """The route for a profile's `models`. An entry that cannot be resolved is left out."""
    found: list[tuple[Route, float]] = []
    skipped: dict[str, AgentpierError] = {}
    for entry in profile.models:
        alone = profile.model_copy(update={"model": entry.model})
        try:
            found.append((_profile_model(name, alone, snapshot), entry.weight))
        except AgentpierError as error:
            skipped[entry.model] = error
    if not found:
        raise next(iter(skipped.values()))
    # A Claude login brings a runner of its own, which can also call the others as they are.
    route = next((route for route, _ in found if route.runner != "agent"), found[0][0])
    if route.runner in (MOCK, CUSTOM):
        return route
    weights: defaultdict[Target, float] = defaultdict(float)
    for each, weight in found:
        weights[each.targets[0]] += weight
    reason = "its `models` share the load" + "".join(
        f"; the deployment `{model}` is skipped ({error.code})" for model, error in skipped.items()
    )
    route = replace(route, reason=reason, skips=frozenset(["models"] if skipped else []))
    return replace(route, targets=tuple(weights), weights=tuple(weights.values()))


def _profile_model(name: str, profile: Profile, snapshot: Snapshot) -> Route:
    runner = profile.runner or (snapshot.runner if snapshot.runner in (MOCK, CUSTOM) else None)
    if runner and runner != "agent":
        provider = "anthropic" if runner in CLAUDE_RUNNERS else runner
        why = f"the runner is `{runner}`" if profile.runner else ladder.why_runner(snapshot)
        rung = Rung(provider, "explicit-runner", why, runner)
        return _route_on(rung, profile.model or "sonnet", snapshot)
    if not (profile.provider or profile.base_url):
        return _model(profile.model or AUTO, snapshot, runner)
    key = own_endpoint(name) if own_endpoint(name) in snapshot.providers else str(profile.provider)
    if key not in snapshot.providers:
        why = ladder.why_absent(key, snapshot)
        raise ProviderNotConfigured(f"The profile `{name}` needs {key}, but {why}")
    model = profile.model or ("sonnet" if profile.provider else name)
    if profile.provider:
        model = _without_tier(profile.provider, model, snapshot)
    if profile.base_url:
        return _route(Rung(key, "explicit-model", "it has its own base_url"), model)
    return _route(Rung(key, "explicit-provider", f"its provider is {profile.provider}"), model)


def _fallback(
    name: str, profile: Profile, runner: str, first: Target, snapshot: Snapshot
) -> Target:
    if name in snapshot.fallback_objects:
        return Target(CUSTOM, name)
    if runner in CLAUDE_RUNNERS:
        if name.lower() in TIERS or _is_claude(name):
            model = _without_tier("anthropic", name.removeprefix("anthropic/"), snapshot)
            return replace(first, model=model)
    elif profile.provider and families.stays_with(profile.provider, name, snapshot):
        return replace(first, model=_without_tier(profile.provider, name, snapshot))
    return _model(name, snapshot, "agent").targets[0]


def _model(name: str, snapshot: Snapshot, runner: str | None = None) -> Route:
    """Resolve a name that is not a profile.

    `runner` is given if a profile has already chosen it.
    """
    is_default = name.lower() == AUTO
    if is_default:
        name = default_name(snapshot)
        name = "sonnet" if name in snapshot.setup.config.profiles else name
    if name.lower() in TIERS or (is_default and snapshot.model_object):
        rung = ladder.provider_rung(snapshot) if runner else ladder.climb(snapshot)
        if rung is None:
            raise ladder.no_providers(snapshot)
        return _route_on(rung, name, snapshot)
    if not runner and snapshot.runner and _runner_takes(name, snapshot):
        rung = ladder.climb(snapshot)
        return replace(_route_on(rung, name.removeprefix("anthropic/"), snapshot), route="family")

    rung, model = _rung_for(name, snapshot, is_default, may_log_in=not (runner or snapshot.runner))
    if snapshot.runner == "agent":
        rung = replace(rung, source="explicit-runner")
    route = "gateway" if rung.provider == GATEWAY_NAME else "family"
    return replace(_route_on(rung, model, snapshot), route=route)


def _runner_takes(name: str, snapshot: Snapshot) -> bool:
    if snapshot.runner in CLAUDE_RUNNERS:
        return _is_claude(name)
    return snapshot.runner in (MOCK, CUSTOM)


def _is_claude(name: str) -> bool:
    return families.pattern_family(name.removeprefix("anthropic/")) == "anthropic"


def _rung_for(
    name: str, snapshot: Snapshot, is_default: bool, *, may_log_in: bool
) -> tuple[Rung, str]:
    settings = snapshot.setup.settings
    if name == snapshot.model_object:
        return ladder.MODEL_OBJECT_RUNG, name
    if settings.gateway_base_url:
        return ladder.GATEWAY_RUNG, name
    explicit = ladder.provider_rung(snapshot) if is_default and settings.provider else None
    if explicit and families.stays_with(explicit.provider, name, snapshot):
        return explicit, name

    named = families.named_provider(name, snapshot)
    provider, model = named or (families.family(name, snapshot), name)
    if provider is None:
        raise not_found(name, (AUTO, *TIERS), snapshot)
    can_log_in = may_log_in and snapshot.has_claude_login and provider == "anthropic"
    if can_log_in and provider not in snapshot.providers:
        return ladder.LOGIN_RUNG, model
    rung = ladder.credential_rung(provider, snapshot)
    if named or provider == (settings.provider or "").lower():
        why = f"the name starts with `{provider}/`" if named else f"AP_PROVIDER is `{provider}`"
        return Rung(provider, "explicit-provider", why), model
    if model != model.lower() and provider != "ollama" and families.lists(provider, model):
        model = model.lower()
    return replace(rung, reason=f"`{name}` is a model of {provider}, and {rung.reason}"), model


def _route_on(rung: Rung, name: str, snapshot: Snapshot) -> Route:
    model = _without_tier(rung.provider, name, snapshot)
    sent = _with_prefix(model, snapshot) if rung.provider == GATEWAY_NAME else model
    return replace(_route(rung, sent), name=model)


def _route(rung: Rung, model: str) -> Route:
    targets = (Target(rung.provider, model),)
    return Route(
        name=model, targets=targets, source=rung.source, reason=rung.reason, runner=rung.runner
    )


def _without_tier(provider: str, name: str, snapshot: Snapshot) -> str:
    tier = "sonnet" if name.lower() == AUTO else name.lower()
    return ladder.tier_model(provider, tier, snapshot) if tier in TIERS else name


def _with_prefix(model: str, snapshot: Snapshot) -> str:
    prefix = snapshot.setup.settings.gateway_model_prefix or ""
    if prefix.lower() == AUTO:
        family = "ollama" if families.is_tagged(model) else families.pattern_family(model)
        prefix = f"{family}/" if family else ""
    return model if "/" in model or model.startswith(prefix) else prefix + model
