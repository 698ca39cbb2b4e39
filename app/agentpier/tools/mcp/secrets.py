"""Keeps the gateway's secrets from a server, and the server's secrets out of messages."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from agentpier.config.mcp_server import McpServerConfig

# Whole names, never prefixes: `UV_` and `NPM_` also cover those tools' access tokens.
_INHERITED = re.compile(
    r"""PATH | HOME | USER | LOGNAME | SHELL | TERM | TZ | TMPDIR | TEMP | TMP
    | LANG | LANGUAGE | LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)
    | (HTTP|HTTPS|ALL|NO)_PROXY
    | SSL_CERT_(FILE|DIR) | (REQUESTS|CURL)_CA_BUNDLE | NODE_EXTRA_CA_CERTS
    | XDG_(CACHE|CONFIG|DATA|STATE)_HOME | XDG_RUNTIME_DIR
    | UV_(CACHE|TOOL|PYTHON_INSTALL)_DIR | NPM_CONFIG_CACHE""",
    re.IGNORECASE | re.VERBOSE,
)
_FLAG_OR_SCRIPT = re.compile(r"-[a-zA-Z]|--[a-z-]+|[\w./-]+\.(py|[cm]?js|ts|jar|sh)")
_WORD = re.compile(r"""[^\s=:@/?&,;"']{8,}""")
_PASSWORD = re.compile(r"(?<=:)[^:@/\s]+(?=@)|(?<==)[^=&\s]{4,}|(?<=^Bearer ).+")
_SHORTEST = 4
"""Masking values such as `1` or `on` would only garble the message."""


def inheritable(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that a child gets without being given them in its `env`."""
    return {name: value for name, value in environment.items() if _INHERITED.fullmatch(name)}


class Mask:
    """Hides whatever in a server's configuration could be a credential."""

    def __init__(self, config: McpServerConfig, inherited: Mapping[str, str]) -> None:
        values = [
            config.url or "",
            *config.env.values(),
            *config.headers.values(),
            *(arg for arg in config.args if not _FLAG_OR_SCRIPT.fullmatch(arg)),
            *(value for value in inherited.values() if "@" in value),  # A proxy's login.
        ]
        found = {part for value in values for part in _parts(value)}
        self._secrets = sorted(found, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def _parts(value: str) -> Iterator[str]:
    """A server may print just the token of a header, or the password of an address."""
    for spelling in (value, unquote(value)):
        if len(spelling) >= _SHORTEST:
            yield spelling
        yield from _WORD.findall(spelling)
        yield from _PASSWORD.findall(spelling)
