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
