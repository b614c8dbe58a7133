"""Where events wait for the Logger. It outlives the Logger, so a restart loses none."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from workrail_actors.clock import Clock
from workrail_actors.events.types import Emit, Event

MAX_BACKLOG = 20_000


@dataclass(frozen=True, slots=True)
class Line:
    record: Mapping[str, Any]
    path: Path | None = None  # None: the day's event file


class Backlog:
    """Adding to it never blocks on the disk and never raises: past its bound, it counts."""

    def __init__(self, clock: Clock, wake: Callable[[], None], bound: int = MAX_BACKLOG) -> None:
        self.clock, self._wake, self._bound = clock, wake, bound
        self._lock = threading.Lock()
        self._lines: list[Line] = []
        self._dropped = 0

    def line_of(
        self, event: Event, session_id: str | None = None, trigger_id: str | None = None
    ) -> Line:
        record = event.record()
        scope = {"kind": record["kind"], "sessionId": session_id, "triggerId": trigger_id}
        present = {key: value for key, value in scope.items() if value}
        return Line(present | record | {"ts": int(self.clock.now() * 1000)})

    def emit(
        self, event: Event, session_id: str | None = None, trigger_id: str | None = None
    ) -> None:
        self.add(self.line_of(event, session_id, trigger_id))

    def emitter(self, session_id: str | None = None, trigger_id: str | None = None) -> Emit:
        return partial(self.emit, session_id=session_id, trigger_id=trigger_id)

    def add(self, line: Line) -> None:
        with self._lock:
            if len(self._lines) >= self._bound:
                self._dropped += 1
                return
            self._lines.append(line)
            first = len(self._lines) == 1
        if first:
            self._wake()

    def count_dropped(self, count: int) -> None:
        with self._lock:
            self._dropped += count

    def take(self) -> tuple[list[Line], int]:
        """All waiting lines, and how many were dropped since the last take."""
        with self._lock:
            taken = self._lines, self._dropped
            self._lines, self._dropped = [], 0
        return taken
