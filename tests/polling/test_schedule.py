from datetime import datetime

import pytest

from workrail_actors.polling.schedule import local_time, next_tick
from workrail_actors.triggers.sources import Schedule


def ticks(cron, after, count):
    schedule = Schedule(provider="schedule", cron=cron, timezone="Europe/Berlin")
    tick = datetime.fromisoformat(after).timestamp()
    return [local_time(schedule, tick := next_tick(schedule, tick))[5:] for _ in range(count)]


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2027-03-27T12:00+01", ["03-28T03:00:00+02:00", "03-29T02:30:00+02:00"]),
        ("30 2 * * *", "2027-10-30T12:00+02", ["10-31T02:30:00+02:00", "11-01T02:30:00+01:00"]),
        ("30 2 * * *", "2027-10-31T02:10+01", ["11-01T02:30:00+01:00"]),
        ("30 * * * *", "2027-10-31T02:00+02", ["10-31T02:30:00+02:00", "10-31T02:30:00+01:00"]),
    ],
    ids=["skipped hour", "repeated hour", "asked in the repeated hour", "hourly"],
)
def test_a_schedule_is_right_across_daylight_saving_changes(cron, after, expected):
    assert ticks(cron, after, len(expected)) == expected
