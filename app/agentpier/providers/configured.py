"""Works out which providers exist, from the environment and the config."""

import base64
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec.structs import replace

from agentpier.config.environment import Environment
from agentpier.config.profile import Profile
from agentpier.config.schema import EndpointConfig, ProviderConfig
from agentpier.config.setup import Setup
from agentpier.core.errors import ConfigError
from agentpier.providers.http.dialer import tls_context
from agentpier.providers.http.target import HEADER_NAME, proxy_for
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.vendors import COMPATIBLE, GATEWAY, VENDORS, Vendor

GATEWAY_NAME = "gateway"

_HEADER_VALUE = re.compile(r"[ -~]*")
_KEY = re.compile(r"[!-~]+")


def own_endpoint(profile_name: str) -> str:
    """The key of the provider that a profile's own `base_url` or `api_key` makes."""
    return f"profiles.{profile_name}"


def configured_providers(setup: Setup) -> dict[str, ProviderSpec]:
    environment, config = setup.environment, setup.config
    specs = {}
    for name, vendor in VENDORS.items():
        has_key = any(variable in environment for variable in vendor.key_variables)
        is_local = not vendor.key_variables and (
            setup.settings.discover_ollama or vendor.base_url_variable in environment
        )
        if name in config.providers or has_key or is_local:
            section = config.providers.get(name, ProviderConfig())
            specs[name] = _spec(name, section, f"providers.{name}", environment)
    for name in config.providers.keys() - VENDORS.keys():
        specs[name] = _spec(name, config.providers[name], f"providers.{name}", environment)
    for name, profile in config.profiles.items():
        if profile.base_url or profile.api_key:
            specs[own_endpoint(name)] = _profile_spec(name, profile, setup)
    if setup.settings.gateway_base_url:
        specs[GATEWAY_NAME] = _gateway_spec(setup)
    return specs


def refuse_own_address(specs: Mapping[str, ProviderSpec], host: str, port: int) -> None:
    for endpoint in (endpoint for spec in specs.values() for endpoint in spec.endpoints):
        url = urlsplit(endpoint.base_url)
        target = url.hostname or ""
        is_here = target == host or (
            target in ("localhost", "127.0.0.1", "0.0.0.0", "::1")
            and host in ("localhost", "127.0.0.1", "0.0.0.0", "::1", "::")
        )
        if is_here and endpoint.url_origin and port == (url.port or 80):
            raise ConfigError(
                f"{endpoint.url_origin} points at this server's own address, so every request "
                "would loop. Set it only for your client, or point it at the provider."
            )


def _vendor(name: str, section: ProviderConfig) -> Vendor:
    if section.vendor and section.vendor not in VENDORS:
        raise ConfigError(f"providers.{name}.vendor must be one of {', '.join(VENDORS)}.")
    if vendor := VENDORS.get(section.vendor or name):
        return vendor
    has_address = section.base_url or any(endpoint.base_url for endpoint in section.endpoints)
    wire = section.wire or ("openai" if has_address else "litellm")
    if wire == "litellm":
        return replace(COMPATIBLE, wire=wire, catalogue=section.options.get("provider", name))
    return replace(COMPATIBLE, wire=wire)


def _spec(name: str, section: ProviderConfig, at: str, environment: Environment) -> ProviderSpec:
    vendor = _vendor(name, section)
    wire = section.wire or vendor.wire
    if section.ca_file:
        try:
            tls_context(section.ca_file)
        except OSError as error:
            raise ConfigError(f"{at}.ca_file: {section.ca_file} is unusable: {error}") from error
    endpoints = tuple(
        _endpoint(vendor, section, own, at, environment) for own in section.endpoints or (section,)
    )
    if wire != "litellm" and not all(endpoint.base_url for endpoint in endpoints):
        raise ConfigError(f"{at} needs a `base_url`.")
    return ProviderSpec(
        name=name,
        wire=wire,
        vendor=vendor,
        endpoints=endpoints,
        retries=section.retries,
        is_local=section.local or "ollama" in (wire, vendor.wire),
        options=section.options,
    )


def _endpoint(
    vendor: Vendor, shared: ProviderConfig, own: EndpointConfig, at: str, environment: Environment
) -> Endpoint:
    url, url_origin = own.base_url or shared.base_url, f"{at}.base_url"
    if not url and (variable := vendor.base_url_variable) and variable in environment:
        url, url_origin = _url_in(vendor, variable, environment), variable
    key, key_origin = own.api_key or shared.api_key, f"{at}.api_key"
    if not key and (found := [name for name in vendor.key_variables if name in environment]):
        key, key_origin = environment[found[0]], found[0]
    if key and not _KEY.fullmatch(key):
        raise ConfigError(f"{key_origin} holds a space or a character that no key has.")
    headers = {name.lower(): value for name, value in (shared.headers | own.headers).items()}
    for name, value in headers.items():
        if not (HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise ConfigError(f"{at}.headers.{name} cannot be sent as an HTTP header.")
    if url and urlsplit(url).username and (key or "authorization" in headers):
        raise ConfigError(f"{url_origin} holds a login, and {key_origin} is set too. Keep one.")
    return Endpoint(
        base_url=(url or vendor.base_url).rstrip("/"),
        api_key=key or None,
        headers=headers,
        key_origin=key_origin,
        url_origin=url_origin if url else None,
        proxy=proxy_for(url or vendor.base_url or "https://", environment),
        ca_file=shared.ca_file,
    )


def _url_in(vendor: Vendor, variable: str, environment: Environment) -> str:
    try:
        return vendor.read_url(environment[variable])
    except ValueError as error:
        raise ConfigError(f"{variable}: {error}.") from None


def _profile_spec(name: str, profile: Profile, setup: Setup) -> ProviderSpec:
    """A profile's address gets a provider's key only if the profile names that provider."""
    at = own_endpoint(name)
    if not (profile.base_url or profile.provider):
        raise ConfigError(f"{at}.api_key needs a `provider` or a `base_url` beside it.")
    own = profile.model_dump(include={"base_url", "api_key", "wire"}, exclude_none=True)
    inherited = setup.config.providers.get(profile.provider or "", ProviderConfig())
    section = inherited.model_copy(update=own | {"endpoints": ()})
    spec = _spec(profile.provider or at, section, at, setup.environment)
    return replace(spec, name=profile.provider or name)


def _gateway_spec(setup: Setup) -> ProviderSpec:
    settings = setup.settings
    headers, key_origin = {}, "AP_GATEWAY_API_KEY"
    if settings.gateway_basic_user:
        pair = f"{settings.gateway_basic_user}:{settings.gateway_basic_pass}"
        headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        key_origin = "AP_GATEWAY_BASIC_USER and AP_GATEWAY_BASIC_PASS"
    section = ProviderConfig(
        base_url=settings.gateway_base_url, api_key=settings.gateway_api_key, headers=headers
    )
    if section.api_key and not _KEY.fullmatch(section.api_key):
        raise ConfigError("AP_GATEWAY_API_KEY holds a space or a character that no key has.")
    endpoint = _endpoint(GATEWAY, section, section, GATEWAY_NAME, setup.environment)
    endpoint = replace(endpoint, key_origin=key_origin, url_origin="AP_GATEWAY_BASE_URL")
    return ProviderSpec(name=GATEWAY_NAME, wire="openai", vendor=GATEWAY, endpoints=(endpoint,))
