"""One port for several processes."""

import socket
import sys

from agentpier.api.server import listen


class SharedPort:
    """Each worker gets a socket of its own, among which Linux spreads the connections.

    On one common socket, the worker that wakes first would take a whole burst. Other systems do
    not spread connections, so there the workers do share one.
    """

    def __init__(self, host: str, port: int) -> None:
        self._held = listen(host, port)  # This fails if the port is taken, even by other workers.
        self._family, self._address = self._held.family, self._held.getsockname()
        self.number: int = self._address[1]
        if sys.platform == "linux":
            self._held.close()
            self._held = self.for_worker()
            # It never listens. It keeps a second gateway off the port while no worker does.
            self._held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)

    def for_worker(self) -> socket.socket:
        """It gets no connection until the worker is ready, and listens."""
        if sys.platform != "linux":
            return self._held.dup()
        own = socket.socket(self._family)
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._family == socket.AF_INET6:
            own.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        own.bind(self._address)
        return own

    def close(self) -> None:
        self._held.close()
