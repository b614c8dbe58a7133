"""The clock, which tests replace, and the formatting of times and durations."""

import threading
import time
from datetime import UTC, datetime
from itertools import pairwise

from workrail_actors.cancel import Cancel

DAY_S = 86_400
_UNITS = ((DAY_S, "d"), (3600, "h"), (60, "m"), (1, "s"))
# A change of the wall clock by more than JUMP_S is believed once it has lasted SETTLE_S.
JUMP_S, SETTLE_S = 3600, 900
# Both go on while the machine sleeps, the first on Linux and the second on macOS.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offset = self.wall() - self.uptime()
        self._jump: tuple[float, float] | None = None  # its offset, and the uptime when it came

    def now(self) -> float:
        """Seconds since the epoch, for timestamps that are stored.

        It ignores a brief jump of the wall clock, which would fire schedules, prune everything and
        start a new day's budget.
        """
        with self._lock:
            wall, uptime = self.wall(), self.uptime()
            offset = wall - uptime
            if abs(offset - self._offset) > JUMP_S:
                if not self._jump or abs(offset - self._jump[0]) > JUMP_S:
                    self._jump = offset, uptime
                if uptime - self._jump[1] < SETTLE_S:
                    return uptime + self._offset
            self._offset, self._jump = offset, None
            return wall

    def wall(self) -> float:
        return time.time()

    def uptime(self) -> float:
        return time.clock_gettime(_UPTIME)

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
