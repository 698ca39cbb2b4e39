"""The name of an end user, as a front end puts it in a header."""

from contextlib import suppress
from urllib.parse import quote, unquote


def read_user(value: str) -> str:
    """Headers are read as Latin-1, but names come as UTF-8, which Open WebUI percent-encodes."""
    with suppress(UnicodeError):
        value = value.encode("latin-1").decode()
    # A `%` in a name that was not encoded stays, or two users could become one.
    return plain if quote(plain := unquote(value), safe=" ") == value else value
