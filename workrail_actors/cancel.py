"""Cancelling blocking work from another thread, since a busy actor reads no messages."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Cancelled(Exception):
    """The work was stopped from outside."""


class Cancel:
    """A flag that is set once, from any thread, and interrupts whatever is blocking."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self._lock = threading.Lock()
        self._interrupts: list[Callable[[], None]] = []

    def set(self) -> None:
        with self._lock:
            self._event.set()
            for interrupt in self._interrupts:
                interrupt()

    def is_set(self) -> bool:
        return self._event.is_set()

    def wait(self, seconds: float) -> bool:
        """Sleep for up to `seconds`. Return True if cancelled."""
        return self._event.wait(seconds)

    def check(self) -> None:
        if self.is_set():
            raise Cancelled

    @contextmanager
    def interrupting(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Call `interrupt` if cancelled before or during the block, but never after it.

        It runs on the cancelling thread, so it must be quick and must not raise.
        """
        with self._lock:
            self._interrupts.append(interrupt)
            if self.is_set():
                interrupt()
        try:
            yield
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)
