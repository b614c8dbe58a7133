"""The queue of events for the Logger to write. It outlives the Logger, so a restart loses none."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from workrail_actors.clock import Clock
from workrail_actors.events.types import Emit, Event

MAX_QUEUED = 20_000


@dataclass(frozen=True, slots=True)
class LogLine:
    """A JSON record to append to a file."""

    record: Mapping[str, Any]
    path: Path | None = None  # None: the day's event file


class _Run(Protocol):
    """The fields of a stored run that events need. This layer cannot import the store."""

    @property
    def id(self) -> str: ...
    @property
    def root_id(self) -> str: ...
    @property
    def trigger_id(self) -> str | None: ...


class EventQueue:
    """A bounded queue. Adding never blocks or raises: when it is full, drops are counted."""

    def __init__(self, clock: Clock, wake: Callable[[], None], bound: int = MAX_QUEUED) -> None:
        self.clock, self._wake, self._bound = clock, wake, bound
        self._lock = threading.Lock()
        self._lines: list[LogLine] = []
        self._dropped = 0

    def line_of(self, event: Event, scope: Mapping[str, str | None]) -> LogLine:
        """The event as a log line, with the ids in `scope` and a timestamp."""
        record = event.record()
        head = {"kind": record["kind"]} | {key: value for key, value in scope.items() if value}
        return LogLine(head | record | {"ts": int(self.clock.now() * 1000)})

    def emit(
        self, event: Event, session_id: str | None = None, trigger_id: str | None = None
    ) -> None:
        self.add(self.line_of(event, {"sessionId": session_id, "triggerId": trigger_id}))

    def about(self, run: _Run) -> Emit:
        """A function that emits events tagged with the run, its trigger and a child's root."""
        root = run.root_id if run.root_id != run.id else None
        scope = {"sessionId": run.id, "triggerId": run.trigger_id, "rootSessionId": root}
        return lambda event: self.add(self.line_of(event, scope))

    def add(self, line: LogLine) -> None:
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

    def take(self) -> tuple[list[LogLine], int]:
        """Remove and return all queued lines, and the number dropped since the last call."""
        with self._lock:
            taken = self._lines, self._dropped
            self._lines, self._dropped = [], 0
        return taken
