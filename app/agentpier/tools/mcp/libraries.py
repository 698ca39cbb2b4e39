"""What every user of the MCP SDK and its HTTP client shares."""

import ssl
import time
from functools import lru_cache

import httpx2


def trusted_authorities() -> ssl.SSLContext:
    """Loading them takes 20 ms and 1 MB, so the sessions that start in one minute share them."""
    return _authorities_of(minute=int(time.monotonic() / 60))


@lru_cache(maxsize=1)
def _authorities_of(minute: int) -> ssl.SSLContext:
    return httpx2.create_ssl_context()
