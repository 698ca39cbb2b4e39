"""How a command talks to a running server."""

from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import quote, urlsplit

import httpx2
import msgspec

from agentpier.cli.options import KEY_VARIABLE, URL_VARIABLE
from agentpier.cli.project import project_sources
from agentpier.config.address import checked_address, own_address
from agentpier.config.environment import Environment
from agentpier.config.settings import Settings
from agentpier.core.addresses import is_loopback
from agentpier.core.errors import AgentpierError, ConfigError, Unavailable

_TIMEOUT = httpx2.Timeout(60, connect=10)


class ServerClient:
    """Every failure is an `AgentpierError`. A refusal keeps the server's code and status."""

    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        # The YAML file is not read, so a mistake in it does not keep anyone from the server.
        environment = Environment(dotenv=project_sources().directory / ".env")
        settings = Settings.read(environment)
        url = url or environment.get(URL_VARIABLE)
        self.url = checked_address(url) if url else own_address(settings)
        key = (key or environment.get(KEY_VARIABLE) or settings.api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("The key has a character that cannot be sent, such as a curly quote.")
        # A proxy cannot reach this machine's loopback, and must not see the key.
        is_local = is_loopback(urlsplit(self.url).hostname or "")
        self._http = httpx2.Client(
            base_url=self.url,
            headers={"authorization": f"Bearer {key}"} if key else {},
            timeout=_TIMEOUT,
            transport=httpx2.HTTPTransport() if is_local else None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def json(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, body: object = None
    ) -> Any:
        try:
            return msgspec.json.decode(self.content(method, path, query, body))
        except msgspec.DecodeError:
            raise Unavailable(f"What answers at {self.url} is not Agentpier.") from None

    def content(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, body: object = None
    ) -> bytes:
        """The answer's body as it came. An entry of `query` that is None is left out."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        try:
            response = self._http.request(method, path, params=given, json=body)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise Unavailable(
                f"No server answers at {self.url} ({error}). "
                "Start one with `agentpier serve`, or give its address as --url."
            ) from None
        except httpx2.RequestError as error:
            raise Unavailable(
                f"The server at {self.url} did not finish its answer ({type(error).__name__})."
                + ("" if method == "GET" else " It may have made the change all the same.")
            ) from None
        if not response.is_success:
            raise self._refusal(response)
        return response.content

    def _refusal(self, response: httpx2.Response) -> AgentpierError:
        status = response.status_code
        try:
            error = response.json()["error"]
            message, code = str(error["message"]), error.get("code")
        except (ValueError, LookupError, TypeError):
            message = f"{self.url} answered with HTTP {status}, and not as Agentpier does."
            return AgentpierError(f"{message} Check the address.", status=status)
        if status == 401:
            had_key = "authorization" in self._http.headers
            message = message if had_key else "This server needs a key."
            message += f" The key is taken from --key, {KEY_VARIABLE} or AP_API_KEY, in that order."
            if not had_key:
                message += " `agentpier config set AP_API_KEY` gives a server an admin key."
        return AgentpierError(message, code=code, status=status)


def segment(name: str) -> str:
    """A name or an id as one step of a path, whatever it holds."""
    return quote(name, safe="", errors="replace").replace(".", "%2E")
