"""`OLLAMA_HOST`, read as Ollama's own `envconfig` reads it."""

import re
from ipaddress import ip_address

from agentpier.core.errors import ConfigError

_OLLAMA_PORT = 11434
_SCHEME_PORTS = {"http": 80, "https": 443}
_LOOPBACK = {4: "127.0.0.1", 6: "::1"}
_HOST_AND_PORT = re.compile(r"(?P<host>\[[^\]]+\]|[\w.-]*)(?::(?P<port>[0-9]{0,5}))?")
_PATH = re.compile(r"[^\s?#]*")


def ollama_url(value: str) -> str:
    """The address at which to call the Ollama that `value` describes, without a trailing slash."""
    text = value.strip().strip("\"'").strip()
    if text == "ollama.com":
        text = "https://ollama.com"
    scheme, has_scheme, rest = text.partition("://")
    scheme, rest = (scheme.lower(), rest) if has_scheme else ("http", text)
    authority, _, path = rest.partition("/")
    if authority.count(":") > 1 and "[" not in authority:
        authority = f"[{authority}]"
    found = _HOST_AND_PORT.fullmatch(authority)
    if not found or scheme not in _SCHEME_PORTS or not _PATH.fullmatch(path):
        raise _unusable()
    port = int(found["port"] or (_SCHEME_PORTS[scheme] if has_scheme else _OLLAMA_PORT))
    if not 0 < port < 65536:
        raise _unusable()
    return f"{scheme}://{_callable_host(found['host'])}:{port}/{path}".rstrip("/")


def _callable_host(host: str) -> str:
    """The variable also tells Ollama where to listen, and "everywhere" cannot be called."""
    try:
        address = ip_address(host.strip("[]") or "0.0.0.0")
    except ValueError:
        if host.startswith("["):
            raise _unusable() from None
        return host
    name = _LOOPBACK[address.version] if address.is_unspecified else str(address)
    return f"[{name}]" if address.version == 6 else name


def _unusable() -> ConfigError:
    # The value is not repeated: a mistaken one may hold a password.
    return ConfigError(
        "OLLAMA_HOST is not an address. Write `host`, `host:port` or `http(s)://host:port/path`, "
        "such as 127.0.0.1:11434."
    )
