"""Ports for the programs that tests and benchmarks start."""

import secrets
import socket
from contextlib import suppress

_BELOW_THE_SYSTEMS = range(11_000, 32_768)


def free_port() -> int:
    """One that the system never hands out, so no other server gets it while a program starts."""
    while True:
        port = secrets.choice(_BELOW_THE_SYSTEMS)
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", port))
            return port
