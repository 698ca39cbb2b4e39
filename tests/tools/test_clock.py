import json
from datetime import UTC, datetime

import pytest

from agentpier.tools.clock import CLOCK
from agentpier.tools.toolset import ToolError
from tests.support.toolsets import call


async def convert(time, source="America/New_York", target="Asia/Kolkata"):
    arguments = {"time": time, "from_timezone": source, "to_timezone": target}
    return json.loads(await call(CLOCK, "convert_time", **arguments))


@pytest.mark.parametrize(
    ("arguments", "zone"),
    [
        ({}, "UTC"),
        ({"timezone": "asia/tokyo"}, "Asia/Tokyo"),
        ({"timezone": " New York"}, "America/New_York"),
    ],
)
async def test_now_is_the_present_in_that_zone(arguments, zone):
    now = json.loads(await call(CLOCK, "now", **arguments))
    moment = datetime.fromisoformat(f"{now['date']}T{now['time']}{now['utc_offset']}")
    assert abs((moment - datetime.now(UTC)).total_seconds()) < 60
    assert now["timezone"] == zone


async def test_a_conversion_follows_summer_time():
    assert (await convert("2030-07-01 20:00"))["to"] == {
        "date": "2030-07-02",
        "time": "05:30:00",
        "weekday": "Tuesday",
        "timezone": "Asia/Kolkata",
        "utc_offset": "+05:30",
    }
    assert (await convert("2030-11-03T01:30-05:00"))["to"]["time"] == "12:00:00"


async def test_a_time_alone_is_today():
    assert (await convert("9:30", "UTC"))["to"]["time"] == "15:00:00"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["2030-03-10T02:30"], "does not exist"),
        (["2030-11-03T01:30"], "occurs twice.*-04:00 or .*-05:00"),
        (["3pm"], "Cannot read the time"),
        (["9999-12-31T23:00"], "Cannot read the time"),
        (["10:00", "Europe/Berln"], "such as Europe/Berlin"),
        (["10:00", "../UTC.txt"], "Unknown time zone"),
    ],
)
async def test_what_is_unclear_is_refused(arguments, message):
    with pytest.raises(ToolError, match=message):
        await convert(*arguments)
