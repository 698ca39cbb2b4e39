"""Where a run goes, once its arguments are laid over the settings and the config."""

import dataclasses
from dataclasses import dataclass
from urllib.parse import urlsplit

from msgspec.structs import replace

from agentpier.config.profile import Profile
from agentpier.core.errors import ConfigError, InvalidArgument
from agentpier.core.messages import Json
from agentpier.library.arguments import Arguments, layered
from agentpier.providers.configured import configured_providers, own_endpoint
from agentpier.providers.spec import ProviderSpec
from agentpier.providers.vendors import TIERS
from agentpier.routing import ladder
from agentpier.routing.resolver import AUTO, NO_TOOLS, default_name, resolve
from agentpier.routing.route import CUSTOM, MOCK, Route, Snapshot
from agentpier.runners.mock import MockRunner

_ROUTING_KEYS = ("models", "provider", "base_url", "api_key", "wire", "runner", "fallbacks")
_UNNAMED = "(arguments)"


@dataclass(frozen=True)
class Destination:
    """Resolving `name` in `snapshot` gives the route that some arguments ask for."""

    snapshot: Snapshot
    name: str
    arguments: Arguments
    keys: Json
    """The arguments that made a profile of their own necessary."""

    def route(self) -> Route:
        return self.explained(resolve(self.name, self.snapshot))

    def explained(self, route: Route) -> Route:
        """The route with the arguments in its reason, and without the profile made for them."""
        causes = [self.arguments.cause] if self.arguments.cause else []
        causes += [f"the argument `{key}` is given" for key in self.keys]
        reason = route.reason.removeprefix(f"the profile `{_UNNAMED}`: ")
        route = replace(route, reason="; ".join([*causes, reason]))
        if route.profile != _UNNAMED:
            return route
        kind = "family" if self.arguments.name else "default"
        return replace(route, name=route.targets[0].model, route=kind, profile=None)


def destination(arguments: Arguments, snapshot: Snapshot) -> Destination:
    snapshot = _with_objects(arguments, snapshot)
    name, profiles = arguments.name or AUTO, snapshot.setup.config.profiles
    keys = {key: arguments.profile[key] for key in _ROUTING_KEYS if key in arguments.profile}
    if arguments.fallbacks is not None:
        named = {
            each if isinstance(each, str) else f"{CUSTOM}/{place}": each
            for place, each in enumerate(arguments.fallbacks)
        }
        objects = {key: each for key, each in named.items() if not isinstance(each, str)}
        snapshot = dataclasses.replace(snapshot, fallback_objects=objects)
        keys["fallbacks"] = tuple(named)
    if not keys:
        return Destination(snapshot, name, arguments, keys)

    bare = name if name in profiles else name.removesuffix(NO_TOOLS)
    meant = default_name(snapshot) if bare.lower() == AUTO else bare
    if meant in profiles:
        own, base = meant, profiles[meant]
    else:
        has_address = "provider" in keys or "base_url" in keys
        own, base = _UNNAMED, Profile(model=meant if has_address else bare)
    profile = with_keys(base, keys)
    _check_address(profile, is_unnamed=own == _UNNAMED)
    snapshot = _with_profile(snapshot, own, profile, keys)
    return Destination(snapshot, own + name.removeprefix(bare), arguments, keys)


def with_keys(profile: Profile, keys: Json) -> Profile:
    given = {key: getattr(profile, key) for key in profile.model_fields_set}
    return Profile.model_construct(**layered(given, keys))


def _with_objects(arguments: Arguments, snapshot: Snapshot) -> Snapshot:
    default, runner = arguments.default, snapshot.runner_object
    if isinstance(default, str):
        snapshot = dataclasses.replace(snapshot, active_model=default, model=None)
    elif default:
        snapshot = dataclasses.replace(snapshot, active_model=AUTO, model=default)
        runner = None if runner == MOCK else runner  # The mock is a model too, and so makes way.
    if arguments.runner:
        runner = MOCK if isinstance(arguments.runner, MockRunner) else CUSTOM
    return dataclasses.replace(snapshot, runner_object=runner)


def _check_address(profile: Profile, *, is_unnamed: bool) -> None:
    if profile.api_key and not (profile.provider or profile.base_url):
        message = "`api_key` needs a `provider` or a `base_url` beside it."
        raise InvalidArgument(message, param="api_key")
    lacks_model = profile.model in TIERS and not (profile.provider or profile.models)
    if is_unnamed and profile.base_url and lacks_model:
        message = "`base_url` needs a `model` beside it: the name that the server knows."
        raise InvalidArgument(message, param="base_url")


def _with_profile(snapshot: Snapshot, name: str, profile: Profile, keys: Json) -> Snapshot:
    config = snapshot.setup.config
    config = config.model_copy(update={"profiles": config.profiles | {name: profile}})
    setup = dataclasses.replace(snapshot.setup, config=config)
    try:
        providers = configured_providers(setup)
    except ConfigError as error:
        raise InvalidArgument(error.message.replace(f"{own_endpoint(name)}.", "")) from None
    if name == _UNNAMED and (spec := providers.get(own_endpoint(name))):
        providers[own_endpoint(name)] = _named(spec, profile)
    provider = keys.get("provider")
    if provider and not providers.keys() & {provider, own_endpoint(name)}:
        why = ladder.why_absent(provider, snapshot)
        message = f"The argument `provider` is `{provider}`, but {why}"
        raise InvalidArgument(message, param="provider")
    return dataclasses.replace(snapshot, setup=setup, providers=providers)


def _named(spec: ProviderSpec, profile: Profile) -> ProviderSpec:
    """Events and errors need names for an address and a key that have none in a config."""
    (endpoint,) = spec.endpoints
    if profile.api_key or not endpoint.api_key:
        endpoint = replace(endpoint, key_origin="the argument `api_key`")
    name = profile.provider or urlsplit(endpoint.base_url).hostname or CUSTOM
    return replace(spec, name=name, endpoints=(endpoint,))
