"""When a cron schedule is due (a "tick"), and the request that it makes."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from workrail_actors.domain.request import Request
from workrail_actors.triggers.payload_mapping import new_request
from workrail_actors.triggers.sources import Schedule
from workrail_actors.triggers.trigger import Trigger


def next_tick(schedule: Schedule, after: float) -> float:
    """The next due time. As in Debian's cron, daylight saving never skips or repeats a set time."""
    ticks = CronSim(schedule.cron, datetime.fromtimestamp(after, ZoneInfo(schedule.timezone)))
    # Asked during a repeated hour, cronsim starts with ticks of that hour's first pass.
    return next((at for tick in ticks if (at := tick.timestamp()) > after), math.inf)


def subject_of(schedule: Schedule) -> str:
    """Identifies a schedule in the store, so that an edited one starts with no missed ticks."""
    return f"{schedule.cron} {schedule.timezone}"


def local_time(schedule: Schedule, tick: float) -> str:
    return datetime.fromtimestamp(tick, ZoneInfo(schedule.timezone)).isoformat()


def tick_request(trigger: Trigger, schedule: Schedule, tick: float) -> Request:
    context = {"scheduledAt": local_time(schedule, tick)}
    return new_request(trigger, context, f"tick:{tick}").model_copy(update={"context": context})
