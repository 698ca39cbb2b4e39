"""The built-in `clock` toolset."""

import difflib
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from agentpier.tools.python import FunctionToolset, tool
from agentpier.tools.toolset import ToolError

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@tool(title="Current time", read_only=True, open_world=False)
def now(timezone: str = "UTC") -> dict[str, str]:
    """Get the current date and time.

    Args:
        timezone: An IANA time zone, such as Europe/Paris.
    """
    return _describe(datetime.now(_zone(timezone)))


@tool(title="Convert a time", read_only=True, open_world=False)
def convert_time(time: str, from_timezone: str, to_timezone: str) -> dict[str, object]:
    """Convert a time from one time zone to another.

    Args:
        time: A date and time such as 2030-01-31T14:30, or a 24-hour time today such as 14:30.
        from_timezone: The IANA time zone that the time is in, such as Europe/Paris.
        to_timezone: The IANA time zone to convert it to.
    """
    source, target = _zone(from_timezone), _zone(to_timezone)
    text = time.strip()
    if (hours := text.find(":")) in (1, 2):
        text = f"{datetime.now(source).date()}T{'0' * (2 - hours)}{text}"
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(source) if moment.tzinfo else _localize(moment, source)
        return {"from": _describe(moment), "to": _describe(moment.astimezone(target))}
    except (ValueError, OverflowError):
        raise ToolError(f"Cannot read the time {time!r}. Write it as 2030-01-31T14:30.") from None


def _localize(moment: datetime, zone: ZoneInfo) -> datetime:
    first, second = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.timestamp() > second.timestamp():
        raise ToolError(f"{moment} does not exist in {zone}: the clocks go forward over it.")
    if first.timestamp() < second.timestamp():
        raise ToolError(
            f"{moment} occurs twice in {zone}. Give {first.isoformat()} or {second.isoformat()}."
        )
    return first


def _describe(moment: datetime) -> dict[str, str]:
    stamp = moment.isoformat(timespec="seconds")
    return {
        "date": stamp[:10],
        "time": stamp[11:19],
        "weekday": _WEEKDAYS[moment.weekday()],  # strftime's names follow the locale.
        "timezone": str(moment.tzinfo),
        "utc_offset": stamp[19:],
    }


@cache
def _zone_names() -> dict[str, str]:
    """Each zone by its name and by its city, in lower case."""
    names = sorted(available_timezones())
    cities = {name.rpartition("/")[2].lower(): name for name in names if "Etc/" not in name}
    return cities | {name.lower(): name for name in names}


def _zone(name: str) -> ZoneInfo:
    names, key = _zone_names(), name.strip().lower().replace(" ", "_")[:64]
    if key not in names:
        nearest = difflib.get_close_matches(key, names, 1, 0.8)
        example = names[nearest[0]] if nearest else "Europe/Paris"
        raise ToolError(f"Unknown time zone {name!r}. Use an IANA name, such as {example}.")
    return ZoneInfo(names[key])


CLOCK = FunctionToolset([now, convert_time])
