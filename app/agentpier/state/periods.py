"""The periods in which spend is counted."""

import datetime
import functools
import time

from agentpier.state.usage import DAY


def today() -> int:
    return int(time.time() // DAY)


@functools.lru_cache(1)
def periods_of(day: int) -> dict[str, tuple[str, int | None]]:
    """Each kind of period that a UTC day is in: its name, and when it ends."""
    date = datetime.datetime.fromtimestamp(day * DAY, datetime.UTC)
    next_month = (date.replace(day=28) + datetime.timedelta(4)).replace(day=1)
    return {
        "day": (f"{date:%Y-%m-%d}", (day + 1) * DAY),
        "week": (f"{date:%G-W%V}", (day + 7 - date.weekday()) * DAY),
        "month": (f"{date:%Y-%m}", int(next_month.timestamp())),
        "total": ("total", None),
    }


@functools.lru_cache(1)
def period_names(day: int) -> tuple[str, ...]:
    """Spend counts in all of them, so a key's `budget_period` can change without forgetting any."""
    return tuple(name for name, _ in periods_of(day).values())
