"""Where a client finds the gateway."""

from agentpier.config.section import check_url
from agentpier.config.settings import Settings
from agentpier.core.errors import ConfigError

_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def local_url(host: str, port: int) -> str:
    host = _FOR_WILDCARD.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def public_url(settings: Settings, listening: tuple[str, int] | None) -> str:
    """Where a person's browser finds the gateway, with no slash at the end."""
    return settings.public_url or local_url(*listening or (settings.host, settings.port))


def own_address(settings: Settings) -> str:
    if not settings.port:
        raise ConfigError("AP_PORT is 0, so the port is not known yet. Give the address as --url.")
    return local_url(settings.host, settings.port)


def checked_address(url: str) -> str:
    """No error repeats the address, because it may hold a password."""
    try:
        check_url(url)
    except ValueError:
        raise ConfigError("--url needs an address such as https://gateway.example.com.") from None
    if not url.isprintable() or set(url) & set("@?# ${}"):
        raise ConfigError("--url takes no login, query, fragment, variable or space.")
    return url.rstrip("/").removesuffix("/v1beta").removesuffix("/v1")
