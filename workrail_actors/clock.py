"""Time, passed in so that tests can move it."""

import threading
import time
from datetime import UTC, datetime

from workrail_actors.cancel import Cancel

DAY_S = 86_400


class Clock:
    def now(self) -> float:
        """Seconds since the epoch, for what is stored."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def wait(self, flag: threading.Event | Cancel, seconds: float) -> bool:
        """Sleep, and say whether the flag cut the sleep short."""
        return flag.wait(seconds)


def utc_day(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


def span(seconds: float) -> str:
    """A length of time in its largest unit, and the next one if that says something."""
    whole = max(round(seconds), 0)
    for size, unit, small_size, small in (
        (DAY_S, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            rest = whole % size // small_size
            return f"{whole // size}{unit}" + (f" {rest}{small}" if rest else "")
    return f"{whole}s" if whole or seconds <= 0 else "<1s"


def iso_time(at: float | None) -> str | None:
    if at is None:
        return None
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
