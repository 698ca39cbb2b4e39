"""Keeps the addresses that a server's metadata names out of the gateway's own network.

The SDK refuses private addresses that are written as such. A name can lead to one too.
"""

import asyncio
import socket
import ssl
from collections.abc import Iterable, Mapping
from typing import Any

import httpx2
from mcp.client.oauth import OAuthError

from agentpier.core.addresses import ip_of, is_loopback


class AddressGuard:
    """Beyond the origins in the config, OAuth requests go to public addresses only."""

    def __init__(self, configured: Iterable[str], authorities: ssl.SSLContext) -> None:
        urls = [httpx2.URL(url) for url in configured]
        self._origins = {origin_of(url) for url in urls}
        # A server on this machine could reach its other ports without our help.
        self._allows_loopback = bool(urls) and is_loopback(urls[0].host)
        self.authorities = authorities

    def client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(verify=self.authorities, event_hooks={"request": [self._check]})

    async def _check(self, request: httpx2.Request) -> None:
        if origin_of(request.url) in self._origins:
            return
        host = request.url.raw_host.decode()
        if not all(map(self._allows, await _addresses_of(host))):
            raise _refusal(host)
        is_direct = False

        async def check_peer(step: str, facts: Mapping[str, Any]) -> None:
            """The name may resolve otherwise this time. Nothing has been sent yet."""
            nonlocal is_direct
            if step.endswith("connect_tcp.started"):
                is_direct = facts["host"] == host  # Otherwise it is the operator's proxy.
            elif step.endswith("connect_tcp.complete") and is_direct:
                stream = facts["return_value"]
                if not self._allows(stream.get_extra_info("server_addr")[0]):
                    await stream.aclose()
                    raise _refusal(host)

        request.extensions["trace"] = check_peer

    def _allows(self, address: str) -> bool:
        ip = ip_of(address)
        return ip is not None and (ip.is_global or (ip.is_loopback and self._allows_loopback))


async def _addresses_of(host: str) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError:
        return []  # A proxy may know the name. Without one, connecting fails and says so.
    return [str(entry[4][0]) for entry in found]


def origin_of(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _refusal(host: str) -> OAuthError:
    return OAuthError(f"Refusing {host}, which is a private address", reason="unsafe_url")
