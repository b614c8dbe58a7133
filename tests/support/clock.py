"""A clock that runs as usual, and that a test can also push forward."""

import time

from workrail_actors.clock import Clock


class FakeClock(Clock):
    def __init__(self, now=None):
        self._skew = 0.0
        self._epoch = 0.0 if now is None else now - time.time()
        super().__init__()

    def advance(self, seconds):
        self._skew += seconds

    def jump(self, seconds):
        """Set the wall clock wrong, or right again. No time passes."""
        self._epoch += seconds

    def wall(self):
        return time.time() + self._epoch + self._skew

    def uptime(self):
        return self.monotonic()

    def monotonic(self):
        return time.monotonic() + self._skew

    def wait(self, flag, seconds):
        deadline = self.monotonic() + seconds
        while (left := deadline - self.monotonic()) > 0:
            if flag.wait(min(left, 0.01)):
                return True
        return flag.is_set()
