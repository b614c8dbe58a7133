"""The Logger: the only writer of the JSONL files. After a write it wakes `logs --follow`."""

import os
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from workrail_actors.clock import utc_day
from workrail_actors.events import files
from workrail_actors.events.files import day_file
from workrail_actors.events.queue import EventQueue, LogLine
from workrail_actors.events.types import EventsDropped
from workrail_actors.masking import Masker
from workrail_actors.private_files import private_opener
from workrail_actors.supervision.actor import Incarnation, SupervisedActor, Wake

# After a write, events gather for this long. Each write takes the GIL from the runs several times.
REST_S = 0.01


class Logger(SupervisedActor[Wake]):
    def __init__(
        self, incarnation: Incarnation, queue: EventQueue, events_dir: Path, masker: Masker
    ) -> None:
        super().__init__(incarnation)
        self._queue, self._events_dir, self._masker = queue, events_dir, masker

    def begin(self) -> None:
        self._write_queued()

    def handle(self, message: Wake) -> None:
        self._write_queued()
        self.incarnation.cancel.wait(REST_S)

    def end(self) -> None:
        self._write_queued()

    def _write_queued(self) -> None:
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
                # The EventsDropped line was last, so it was lost too. Keep its count for later.
                lost = len(batch) - written - (1 if dropped else 0)
                self._queue.count_dropped(lost + dropped)
        with suppress(OSError):
            files.wake_followers(self._events_dir)

    def _render(self, record: Any) -> bytes:
        return f"{self._renderer.msg(**record)}\n".encode()

    @cached_property
    def _renderer(self) -> Any:
        import structlog  # late, as it loads rich, and start-up need not wait for that

        return structlog.wrap_logger(
            structlog.ReturnLogger(),
            processors=[
                lambda _logger, _method, record: self._masker.json(record),
                structlog.processors.JSONRenderer(separators=(",", ":"), ensure_ascii=False),
            ],
            wrapper_class=structlog.BoundLogger,
        ).bind()


def _append(path: Path, lines: list[bytes]) -> int:
    """Append lines, and return how many were written whole. Reopens the file: it may be removed."""
    try:
        with open(path, "a+b", buffering=0, opener=private_opener) as file:
            size = os.fstat(file.fileno()).st_size
            # A crash or a full disk may have cut the last line short. Start a new one.
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.write(b"\n")
            data = b"".join(lines)
            return data.count(b"\n", 0, file.write(data))
    except OSError:
        return 0
