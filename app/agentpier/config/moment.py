"""A point in time, as people write it in a file or a request."""

from datetime import UTC, datetime
from functools import cache

from pydantic import TypeAdapter, ValidationError

_EARLIEST = 1e8
"""A smaller number is a year, a date without its hyphens or a length of time, not one in 1973."""


@cache
def _reader() -> TypeAdapter[datetime]:
    return TypeAdapter(datetime)


def unix_seconds(value: object) -> float:
    """A date alone means its start, and a time without a zone is in UTC."""
    try:
        moment = _reader().validate_python(value)
        if (seconds := moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) >= _EARLIEST:
            return seconds
    except (ValidationError, OverflowError):
        pass
    raise ValueError("expected a date such as 2030-01-31, an ISO 8601 time, or Unix seconds")
