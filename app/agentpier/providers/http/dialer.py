"""Opens connections: names, sockets, a proxy's tunnel and TLS."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from functools import lru_cache, partial
from http.client import responses
from pathlib import Path
from typing import Any, TypeVar

import aiohappyeyeballs

from agentpier.providers.http.connection import UpstreamConnection
from agentpier.providers.http.target import NetworkPath, Origin

T = TypeVar("T")

QUIET_SECONDS = 20
"""After this long a silence the kernel asks whether the server is still there.

That also keeps a NAT from forgetting the connection while a model thinks.
"""

_OPEN_SECONDS = 10
_NEXT_ADDRESS_SECONDS = 0.25
_KEEP_LOOKUP_SECONDS = 10
_ACKNOWLEDGE_MILLISECONDS = 5000


class Dialer:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lookups: dict[Hashable, tuple[asyncio.Future[Any], float]] = {}
        self._found: dict[Hashable, Any] = {}

    async def open(self, path: NetworkPath) -> UpstreamConnection:
        """Every failure is an `OSError`."""
        first = path.proxy or path.server
        tls = None
        if "https" in (first.scheme, path.server.scheme):
            load = partial(asyncio.to_thread, tls_context, path.ca_file)
            tls = await self._shared(path.ca_file, load)
        started = self._loop.time()
        async with asyncio.timeout(_OPEN_SECONDS):
            connection = await self._connect(first, tls if first.scheme == "https" else None)
            if tls and path.tunnel:
                connection = await self._tunnel(connection, path, tls)
        connection.seconds_to_open = self._loop.time() - started
        return connection

    async def _connect(self, server: Origin, tls: ssl.SSLContext | None) -> UpstreamConnection:
        resolve = partial(self._loop.getaddrinfo, server.host, server.port, type=socket.SOCK_STREAM)
        connected = await aiohappyeyeballs.start_connection(
            await self._shared(server, resolve), happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
        )
        with suppress(OSError):
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # macOS calls the first of these TCP_KEEPALIVE.
        _set(connected, TCP_KEEPIDLE=QUIET_SECONDS, TCP_KEEPALIVE=QUIET_SECONDS, TCP_KEEPINTVL=10)
        _set(connected, TCP_KEEPCNT=3, TCP_NODELAY=1)
        _, connection = await self._loop.create_connection(
            UpstreamConnection,
            sock=connected,
            ssl=tls,
            server_hostname=server.certified_name if tls else None,
        )
        return connection

    async def _tunnel(
        self, proxy: UpstreamConnection, path: NetworkPath, tls: ssl.SSLContext
    ) -> UpstreamConnection:
        try:
            proxy.send(path.tunnel)
            while not (proxy.status or proxy.failure):
                await proxy.wait()
            if not 200 <= proxy.status < 300 or proxy.failure:
                said = f"{proxy.status} {responses.get(proxy.status, '')}".strip()
                raise OSError(
                    f"the proxy gave no tunnel ({said if proxy.status else proxy.failure})"
                )
            connection = UpstreamConnection()
            transport = await self._loop.start_tls(
                proxy.transport, connection, tls, server_hostname=path.server.certified_name
            )
        except BaseException:
            proxy.close()
            raise
        if transport is None:
            raise OSError("the proxy closed the tunnel")
        connection.connection_made(transport)
        return connection

    async def _shared(self, key: Hashable, look_up: Callable[[], Awaitable[T]]) -> T:
        """Share one lookup among a burst of new connections.

        If it fails, use its last good result.
        """
        lookup, expiry = self._lookups.get(key, (None, 0))
        now = self._loop.time()
        if not lookup or (lookup.done() and (expiry < now or _has_failed(lookup))):
            lookup = asyncio.ensure_future(look_up())
            lookup.add_done_callback(_has_failed)  # Those who asked may all have left by then.
            self._lookups[key] = lookup, now + _KEEP_LOOKUP_SECONDS
        await asyncio.wait([lookup])
        if not (error := lookup.exception()):
            self._found[key] = lookup.result()
        elif key not in self._found:
            # Raised itself, the kept error would keep the frames of each request that it passed.
            raise OSError(str(error))
        found: T = self._found[key]
        return found


def expect_acknowledgements(connection: UpstreamConnection, is_on: bool) -> None:
    """Have Linux give up soon on bytes that nobody acknowledges, as when a NAT swallows them.

    A new connection goes without this, since a busy server may leave a large request unread.
    """
    if not connection.failure:
        milliseconds = _ACKNOWLEDGE_MILLISECONDS if is_on else 0
        _set(connection.transport.get_extra_info("socket"), TCP_USER_TIMEOUT=milliseconds)


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """The system's authorities and a private one. This reads files: call it off the loop."""
    return _load_authorities(ca_file, ca_file.stat().st_mtime_ns if ca_file else 0)


@lru_cache(maxsize=32)
def _load_authorities(ca_file: Path | None, version: int) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


def _has_failed(lookup: asyncio.Future[Any]) -> bool:
    return lookup.cancelled() or lookup.exception() is not None


def _set(connected: socket.socket, **options: int) -> None:
    """Set the TCP options that this system has."""
    for name, value in options.items():
        with suppress(AttributeError, OSError):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
