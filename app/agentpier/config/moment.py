"""A point in time, as people write it in a file or a request."""

from datetime import UTC, datetime
from functools import cache

from pydantic import TypeAdapter, ValidationError

_EARLIEST = 1e8
"""A smaller number is a year, a date without its hyphens or a length of time, not one in 1973."""
_LATEST = datetime(9999, 12, 31, tzinfo=UTC).timestamp()


@cache
def _reader() -> TypeAdapter[datetime]:
    return TypeAdapter(datetime)


def unix_seconds(value: object) -> float:
    """A date alone means its start, and a time without a zone is in UTC."""
    if isinstance(value, int | float) and _EARLIEST <= value <= _LATEST:
        return value  # Pydantic would take a date after 2603 for milliseconds.
    try:
        moment = _reader().validate_python(value)
        if (seconds := moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) >= _EARLIEST:
            return min(seconds, _LATEST)
    except (ValidationError, OverflowError):
        pass
    raise ValueError("expected a date such as 2030-01-31, an ISO 8601 time, or Unix seconds")
