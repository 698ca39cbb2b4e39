"""Compares the models that are declared with the credentials that are present."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from agentpier.core.errors import ModelNotFound, NoProviders, ProviderNotConfigured
from agentpier.providers.configured import own_endpoint
from agentpier.providers.vendors import VENDORS
from agentpier.routing import families
from agentpier.routing.resolver import AUTO, NO_TOOLS, default_name, resolve
from agentpier.routing.route import CLAUDE_RUNNERS, Route, Snapshot


@dataclass
class Preflight:
    usable: list[str] = field(default_factory=list)
    needs: dict[str, list[str]] = field(default_factory=dict)
    """Each provider that has no credential, with the names that wait for it."""
    needs_any: list[str] = field(default_factory=list)
    """Names that any provider would serve, such as tiers."""
    unmatched: list[str] = field(default_factory=list)
    """Models that match no family."""
    has_providers: bool = False

    @property
    def is_blocked(self) -> bool:
        """Nothing that was asked about can run, and a credential is what is missing."""
        return not self.usable and bool(self.needs or not self.has_providers)


def declared(snapshot: Snapshot) -> list[str]:
    return [AUTO, *snapshot.setup.config.profiles]


def check(snapshot: Snapshot, names: Iterable[str]) -> Preflight:
    found = Preflight(has_providers=not all(map(snapshot.is_undiscovered, snapshot.providers)))
    for name in dict.fromkeys(names):
        provider, model = _meaning(name, snapshot)
        try:
            route = resolve(name, snapshot)
        except NoProviders:
            found.needs_any.append(name)
        except ModelNotFound:
            found.unmatched += [] if model in found.unmatched else [model]
        except ProviderNotConfigured:
            # Otherwise it is a provider with no tiers: no credential mends that.
            if provider in VENDORS and provider not in snapshot.providers:
                found.needs.setdefault(provider, []).append(name)
        else:
            if absent := absent_provider(route, snapshot):
                found.needs.setdefault(absent, []).append(name)
            else:
                found.usable.append(name)
    return found


def absent_provider(route: Route, snapshot: Snapshot) -> str | None:
    """The provider that a route still lacks.

    Ollama and a Claude login are looked for later, so a name can resolve to either before it has
    been found.
    """
    if route.runner in CLAUDE_RUNNERS:
        has_key = {"anthropic", own_endpoint(route.profile or "")} & snapshot.providers.keys()
        return None if has_key or snapshot.has_claude_login else "anthropic"
    providers = [target.provider for target in route.deployments]
    return providers[0] if all(map(snapshot.is_undiscovered, providers)) else None


def _meaning(name: str, snapshot: Snapshot) -> tuple[str | None, str]:
    """The provider, if one can be told, and the model that a name stands for."""
    profiles, default = snapshot.setup.config.profiles, default_name(snapshot)
    name = name.removesuffix(NO_TOOLS)
    model = default if name.lower() == AUTO and name not in profiles else name
    if profile := profiles.get(model):
        own = profile.models[0].model if profile.models else profile.model or AUTO
        model = default if own.lower() == AUTO else own
        if profile.provider:
            return profile.provider, model
    named = families.named_provider(model, snapshot)
    return named[0] if named else families.family(model, snapshot), model
