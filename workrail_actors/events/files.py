"""Reading and following the daily event files.

Each follower keeps a named pipe in one folder, and the Logger writes a byte to every pipe when it
has logged something. There is no connection to restore if either side restarts.
"""

import errno
import json
import mmap
import os
import re
import select
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from workrail_actors.private_files import private_folder

_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_ID_KEYS = ("sessionId", "rootSessionId", "workrailSessionId")
POLL_S = 0.5


@dataclass(frozen=True, slots=True)
class LogEntry:
    """One line of the log, as written and as parsed."""

    raw: str
    event: dict[str, Any]


def day_file(events_dir: Path, day: str) -> Path:
    return events_dir / f"{day}.jsonl"


def logged_days(events_dir: Path) -> list[str]:
    return sorted(p.stem for p in events_dir.glob("*.jsonl") if _DAY.fullmatch(p.stem))


class Tail:
    """Reads the log from the start of a given day, and remembers its position. Whole lines only."""

    def __init__(self, events_dir: Path, day: str, run_ids: Sequence[str] = ()) -> None:
        """With `run_ids`, read only events whose run id starts with one of them."""
        self._events_dir, self._first_day = events_dir, day
        self._run_ids = tuple(run_ids)
        # One offset per file, since yesterday's can still grow just after today's is created.
        self._offsets: dict[str, int] = {}

    def skip_to_end(self) -> None:
        for day in self._days():
            self._offsets[day] = day_file(self._events_dir, day).stat().st_size

    def read(self) -> Iterator[LogEntry]:
        """What was written since the last read. Malformed lines are skipped."""
        for day in self._days():
            path = day_file(self._events_dir, day)
            with suppress(FileNotFoundError), path.open("rb") as file:  # it may have been pruned
                yield from filter(self._wanted, filter(None, map(_parse, self._lines(day, file))))

    def _days(self) -> list[str]:
        return [day for day in logged_days(self._events_dir) if day >= self._first_day]

    def _lines(self, day: str, file: BinaryIO) -> Iterator[bytes]:
        size, start = file.seek(0, 2), self._offsets.get(day, 0)
        if size < start:  # someone truncated the file
            start = self._offsets[day] = 0
        if size == start:
            return
        with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as data:
            end = max(data.rfind(b"\n", start) + 1, start)
            for at in self._line_starts(data, start, end):
                yield data[at : data.find(b"\n", at)]
            self._offsets[day] = end

    def _line_starts(self, data: mmap.mmap, start: int, end: int) -> Iterator[int]:
        if not self._run_ids:
            while start < end:
                yield start
                start = data.find(b"\n", start) + 1
            return
        # Searching the bytes is a hundred times faster than parsing every line.
        starts = set()
        for needle in (b'"' + run_id.encode(errors="replace") for run_id in self._run_ids):
            at = start
            while (at := data.find(needle, at, end)) >= 0:
                starts.add(max(data.rfind(b"\n", start, at) + 1, start))
                at += 1
        yield from sorted(starts)

    def _wanted(self, entry: LogEntry) -> bool:
        ids = (str(entry.event.get(key, "")) for key in _ID_KEYS)
        return not self._run_ids or any(id_.startswith(self._run_ids) for id_ in ids)


def _parse(line: bytes) -> LogEntry | None:
    try:
        raw = line.decode().rstrip("\r")
        event = json.loads(raw)
    except ValueError:
        return None
    return LogEntry(raw, event) if isinstance(event, dict) and "kind" in event else None


def _pipes_dir(events_dir: Path) -> Path:
    return events_dir.parent / f"{events_dir.name}-followers"


def wake_followers(events_dir: Path) -> None:
    """Wake each process that waits for events, and remove dead ones' pipes. Raises OSError."""
    folder = _pipes_dir(events_dir)
    for pipe in [folder / name for name in os.listdir(folder) if name.endswith(".pipe")]:  # noqa: PTH208
        try:
            descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:  # no reader: its follower was killed
                pipe.unlink(missing_ok=True)
            continue
        with suppress(OSError):  # if the pipe is full, its follower will wake anyway
            os.write(descriptor, b".")
        os.close(descriptor)


@contextmanager
def event_waiter(events_dir: Path, poll_s: float = POLL_S) -> Iterator[Callable[[], bool]]:
    """Yield a function that waits up to `poll_s` for new events, and returns True if woken."""
    pipe = _pipes_dir(events_dir) / f"{uuid.uuid4().hex}.pipe"
    poller = select.poll()
    with ExitStack() as cleanup:
        with suppress(OSError):  # on a full or read-only disk, polling still works
            # Renamed to *.pipe only once it is open, or `wake_followers` would delete it as stale.
            pending = private_folder(pipe.parent) / pipe.stem
            os.mkfifo(pending, 0o600)
            descriptor = os.open(pending, os.O_RDWR | os.O_NONBLOCK)
            cleanup.callback(os.close, descriptor)
            pending.rename(pipe)
            cleanup.callback(pipe.unlink, missing_ok=True)
            poller.register(descriptor, select.POLLIN)

        def wait() -> bool:
            return any(os.read(ready, 65536) for ready, _ in poller.poll(poll_s * 1000))

        yield wait
