"""What every user of the MCP SDK and its HTTP client sets up first."""

import logging
import ssl
import time
from functools import lru_cache

import httpx2

_LEVELS = {
    # They log whole URLs, session ids and a traceback for each bad message.
    "httpx2": logging.CRITICAL,
    "httpcore2": logging.CRITICAL,
    "mcp.client.streamable_http": logging.CRITICAL,
    "mcp.client.sse": logging.CRITICAL,
    "mcp.client.oauth": logging.WARNING,
}


def quieten_libraries() -> None:
    for name, level in _LEVELS.items():
        logger = logging.getLogger(name)
        if logger.level == logging.NOTSET:
            logger.setLevel(level)
    # The SDK's session logs under this bare name.
    logging.getLogger("client").addFilter(_is_worth_logging)


def trusted_authorities() -> ssl.SSLContext:
    """Loading them takes 20 ms and 1 MB, so the sessions that start in one minute share them."""
    return _authorities_of(minute=int(time.monotonic() / 60))


@lru_cache(maxsize=1)
def _authorities_of(minute: int) -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("Failed to validate notification")
