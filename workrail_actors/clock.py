"""The clock, which tests replace, and the formatting of times and durations."""

import threading
import time
from datetime import UTC, datetime
from itertools import pairwise

from workrail_actors.cancel import Cancel

DAY_S = 86_400
_UNITS = ((DAY_S, "d"), (3600, "h"), (60, "m"), (1, "s"))


class Clock:
    def now(self) -> float:
        """Seconds since the epoch, for timestamps that are stored."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def wait(self, flag: threading.Event | Cancel, seconds: float) -> bool:
        """Sleep for up to `seconds`. Return True if the flag is set."""
        return flag.wait(seconds)


def utc_day(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


def span(seconds: float) -> str:
    """Format a duration in at most two units, such as `2h 5m`."""
    whole = max(round(seconds), 0)
    for (size, unit), (small_size, small) in pairwise(_UNITS):
        if whole >= size:
            count, rest = whole // size, whole % size // small_size
            return f"{count}{unit} {rest}{small}" if rest else f"{count}{unit}"
    return f"{whole}s" if whole or seconds <= 0 else "<1s"


def iso_time(at: float | None) -> str | None:
    if at is None:
        return None
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
