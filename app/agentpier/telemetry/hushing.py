"""Keeps libraries' log lines about our own connections out of the log, and no one else's.

They log whole URLs, which may hold a secret, session ids, and a traceback for each bad message.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_HTTP = ("connection", "http11", "http2", "proxy", "socks")
_LOWEST_KEPT = {
    "httpx2": logging.CRITICAL,
    **{f"httpcore2.{part}": logging.CRITICAL for part in _HTTP},
    "mcp.client.oauth": logging.WARNING,
    "client": logging.NOTSET,  # The SDK's session logs under this bare name.
}

_is_ours = ContextVar("is_ours", default=False)
_users: set[object] = set()


@contextmanager
def hushed() -> Iterator[None]:
    """Filter the libraries' lines in this task and those that it starts.

    The filters are removed when their last user leaves.
    """
    _users.add(user := object())
    was_ours = _is_ours.get()
    _is_ours.set(True)
    for name in _LOWEST_KEPT:
        logging.getLogger(name).addFilter(_is_worth_logging)
    try:
        yield
    finally:
        _is_ours.set(was_ours)
        _users.remove(user)
        for name in () if _users else _LOWEST_KEPT:
            logging.getLogger(name).removeFilter(_is_worth_logging)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    is_noise = str(record.msg).startswith("Failed to validate notification")
    return not (_is_ours.get() and (is_noise or record.levelno < _LOWEST_KEPT[record.name]))
