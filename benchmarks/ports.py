"""Ports for the programs that tests and benchmarks start."""

import os
import secrets
import socket
from collections import deque

_BELOW_THE_SYSTEMS = range(11_000, 32_768)
_MOST_CLAIMS = 32

_claims: deque[int] = deque()


def free_port() -> int:
    """One that the system never hands out, so no other server gets it while a program starts."""
    while True:
        port = secrets.choice(_BELOW_THE_SYSTEMS)
        with socket.socket() as listener, socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                listener.bind(("127.0.0.1", port))
                # The UDP port of that number stays taken, so no other process picks this one.
                claim.bind(("127.0.0.1", port))
            except OSError:
                continue
            _claims.append(claim.detach())
        if len(_claims) > _MOST_CLAIMS:
            os.close(_claims.popleft())
        return port
