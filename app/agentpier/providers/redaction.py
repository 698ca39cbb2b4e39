"""Keeps credentials out of errors, even when an upstream echoes them."""

import base64
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, urlsplit

from agentpier.core.errors import AgentpierError
from agentpier.providers.spec import ProviderSpec

_SECRET_NAME = re.compile(r"key|secret|token|pass|credential|auth|cookie", re.IGNORECASE)
_SHORTEST_SECRET = 4
_LONGEST_MESSAGE = 2000


class Redactor:
    def __init__(self, provider: ProviderSpec) -> None:
        found = {secret for secret in _secrets(provider) if len(secret or "") >= _SHORTEST_SECRET}
        self._secrets = sorted(filter(None, found), key=len, reverse=True)

    def clean(self, error: AgentpierError) -> None:
        for secret in self._secrets:
            error.message = error.message.replace(secret, "[redacted]")
            if secret in error.code:
                error.code = type(error).code
            if secret in (error.param or ""):
                error.param = None
        error.message = error.message[:_LONGEST_MESSAGE]
        error.args = (error.message,)


def _secrets(provider: ProviderSpec) -> Iterator[str | None]:
    named = [(name, str(value)) for name, value in provider.options.items()]
    for endpoint in provider.endpoints:
        url = urlsplit(endpoint.base_url)
        yield from (endpoint.api_key, url.password, urlsplit(endpoint.proxy or "").password)
        named += [*endpoint.headers.items(), *parse_qsl(url.query)]
    for name, value in named:
        if _SECRET_NAME.search(name):
            scheme, _, credential = value.rpartition(" ")
            yield credential
            if scheme == "Basic" and len(credential) % 4 == 0:
                yield base64.b64decode(credential).decode(errors="replace").partition(":")[2]
