"""Where a request goes, and the bytes of its head."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote_to_bytes, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from agentpier.core.addresses import is_loopback
from agentpier.core.errors import InvalidRequest, UpstreamError

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_KEPT_IN_A_PATH = "%/?:@!$&'()*+,;=[]"
_USUAL = {"user-agent": "agentpier", "accept": "*/*", "accept-encoding": "gzip"}
_OURS = ("accept-encoding", "content-length", "transfer-encoding")
"""These cannot be overridden: only this client knows how it frames and decompresses a body."""


class Origin(NamedTuple):
    """A server or a proxy."""

    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def name(self) -> str:
        """As the `Host` header spells it."""
        return self.authority.removesuffix(f":{_usual_port(self.scheme)}")

    @property
    def certified_name(self) -> str:
        return self.host.removesuffix(".")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.name}"


class NetworkPath(NamedTuple):
    """Requests with the same path through the network can share a connection."""

    server: Origin
    ca_file: Path | None
    proxy: Origin | None = None
    tunnel: bytes = b""
    """The CONNECT request, if the proxy has to open a tunnel."""


class PreparedRequest(NamedTuple):
    network_path: NetworkPath
    head: bytes
    """The request line and the headers. Only the body's length and the blank line are missing."""


def prepare(
    method: str,
    url: str,
    headers: Mapping[str, str],
    proxy: str | None = None,
    ca_file: Path | None = None,
    *,
    takes_gzip: bool = True,
) -> PreparedRequest:
    """Escapes in `url` are kept as they are spelled, since AWS signs the spelling."""
    address, server = _parse(url, "provider")
    network_path = NetworkPath(server, ca_file)
    query = f"?{address.query}" if address.query else ""
    path = quote((address.path or "/") + query, _KEPT_IN_A_PATH)
    fields = {"host": server.name} | _USUAL | _login("authorization", address)
    fields |= {name.lower(): v for name, v in headers.items() if name.lower() not in _OURS}
    if not takes_gzip:
        fields["accept-encoding"] = "identity"
    if proxy:
        proxy_address, proxy_server = _parse(proxy, "proxy")
        network_path = NetworkPath(server, ca_file, proxy_server)
        login = _login("proxy-authorization", proxy_address)
        if server.scheme == "https":
            tunnel = _head("CONNECT", server.authority, {"host": server.authority} | login)
            network_path = network_path._replace(tunnel=tunnel + b"\r\n")
        else:
            path, fields = f"{server}{path}", fields | login
    return PreparedRequest(network_path, _head(method, path, fields))


def proxy_for(address: str, environment: Mapping[str, str]) -> str | None:
    url = urlsplit(address)
    proxy = environment.get(f"{url.scheme}_proxy") or environment.get("all_proxy")
    exempt = {"no": environment.get("no_proxy", "")}
    if not proxy or proxy_bypass_environment(url.netloc.rpartition("@")[2], exempt):
        return None
    # A proxy cannot reach our loopback, and would see a local model's prompts in the clear.
    if url.scheme == "http" and is_loopback(url.hostname or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _parse(address: str, whose: str) -> tuple[SplitResult, Origin]:
    with suppress(ValueError):
        url = urlsplit(address)
        host = (url.hostname or "").encode("idna").decode()
        if host and url.scheme in ("http", "https"):
            return url, Origin(url.scheme, host, url.port or _usual_port(url.scheme))
    # The address is not quoted, since it may hold a password.
    raise UpstreamError(
        f"The {whose}'s address is not a valid http or https URL.", code="upstream_unreachable"
    )


def _head(method: str, path: str, fields: Mapping[str, str]) -> bytes:
    lines = [f"{method} {path} HTTP/1.1\r\n"]
    for name, value in fields.items():
        if not HEADER_NAME.fullmatch(name) or _CONTROL.search(value):
            raise InvalidRequest(f"The header {name!r} holds a character that HTTP forbids.")
        lines.append(f"{name}: {value}\r\n")
    return "".join(lines).encode(errors="replace")


def _login(header: str, url: SplitResult) -> dict[str, str]:
    if not (url.username or url.password):
        return {}
    pair = unquote_to_bytes(f"{url.username}:{url.password or ''}")
    return {header: f"Basic {base64.b64encode(pair).decode()}"}


def _usual_port(scheme: str) -> int:
    return 443 if scheme == "https" else 80
