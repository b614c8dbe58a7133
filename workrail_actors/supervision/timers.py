"""Timers for delayed messages, which pykka lacks. One thread serves them all."""

import threading
from collections.abc import Callable

from workrail_actors.clock import Clock


class Timers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._due: dict[object, tuple[float, Callable[[], None]]] = {}
        self._stopped = False
        threading.Thread(target=self._run, name="timers", daemon=True).start()

    def set(self, key: object, seconds: float, action: Callable[[], None]) -> None:
        """Schedule `action`, replacing any timer with this key. It must be quick and not raise."""
        with self._lock:
            self._due[key] = self._clock.monotonic() + seconds, action
        self._changed.set()

    def stop(self) -> None:
        self._stopped = True
        self._changed.set()

    def _run(self) -> None:
        while True:
            self._changed.clear()
            if self._stopped:
                return
            now = self._clock.monotonic()
            with self._lock:
                expired = [key for key, (due, _) in self._due.items() if due <= now]
                actions = [self._due.pop(key)[1] for key in expired]
                soonest = min((due for due, _ in self._due.values()), default=now + 3600)
            for action in actions:
                action()
            self._clock.wait(self._changed, soonest - now)
