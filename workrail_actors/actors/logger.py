"""The Logger: the only writer of the JSONL files. It wakes whoever is following them."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog

from workrail_actors.clock import utc_day
from workrail_actors.events import files
from workrail_actors.events.files import day_file
from workrail_actors.events.queue import EventQueue, LogLine
from workrail_actors.events.types import EventsDropped
from workrail_actors.masking import Masker
from workrail_actors.private_files import private_opener
from workrail_actors.supervision.actor import Incarnation, SupervisedActor, Wake


class Logger(SupervisedActor[Wake]):
    def __init__(
        self, incarnation: Incarnation, queue: EventQueue, events_dir: Path, masker: Masker
    ) -> None:
        super().__init__(incarnation)
        self._queue, self._events_dir = queue, events_dir
        self._renderer = structlog.wrap_logger(
            structlog.ReturnLogger(),
            processors=[
                lambda _logger, _method, record: masker.json(record),
                structlog.processors.JSONRenderer(separators=(",", ":"), ensure_ascii=False),
            ],
            wrapper_class=structlog.BoundLogger,
        ).bind()

    def begin(self) -> None:
        self.handle(Wake())

    def handle(self, message: Wake) -> None:
        lines, dropped = self._queue.take()
        today = day_file(self._events_dir, utc_day(self._queue.clock.now()))
        by_file: dict[Path, list[LogLine]] = defaultdict(list)
        for line in lines:
            by_file[line.path or today].append(line)
        if dropped:
            by_file[today].append(self._queue.line_of(EventsDropped(dropped), {}))
        for path, batch in by_file.items():
            written = _append(path, [self._render(line.record) for line in batch])
            if path == today and written < len(batch):
                # The count itself came last, so it is among the lost, and is carried on.
                self._queue.count_dropped(len(batch) - written + dropped - bool(dropped))
        with suppress(OSError):
            files.wake_followers(self._events_dir)

    def end(self) -> None:
        self.handle(Wake())

    def _render(self, record: Any) -> bytes:
        return f"{self._renderer.msg(**record)}\n".encode()


def _append(path: Path, lines: list[bytes]) -> int:
    """Gives how many lines were written whole. The file is opened anew, as it may be removed."""
    try:
        with open(path, "a+b", buffering=0, opener=private_opener) as file:
            size = os.fstat(file.fileno()).st_size
            # After a crash or a full disk the last line may be cut: it must not spoil the next.
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.write(b"\n")
            data = b"".join(lines)
            return data.count(b"\n", 0, file.write(data))
    except OSError:
        return 0
