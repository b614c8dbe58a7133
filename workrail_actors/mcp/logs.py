"""The log of why bridges and primaries started and stopped, and the limits on its size."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from workrail_actors import __version__
from workrail_actors.private_files import private_opener
from workrail_actors.settings import Settings

MAX_FILE_BYTES = 1024 * 1024
KEPT_DAYS = 14
PRUNE_EVERY_S = 60


def logs_of(settings: Settings) -> Path:
    return settings.home / "events" / "mcp"


def log_bridge_event(folder: Path, kind: str, reason: str) -> None:
    """Add a line to the log that all bridges share. Never raises."""
    process = {"pid": os.getpid(), "parentPid": os.getppid(), "version": __version__}
    record = {"kind": kind, **process, "reason": reason, "ts": int(time.time() * 1000)}
    path = folder / "bridges.jsonl"
    with suppress(OSError):
        with open(path, "a", encoding="utf-8", opener=private_opener) as file:
            file.write(json.dumps(record) + "\n")
        _shorten(path)


def prune(folder: Path) -> None:
    """Delete the oldest daily logs, and shorten any file that is too large."""
    with suppress(OSError):
        for day in sorted(folder.glob("????-??-??.jsonl"))[:-KEPT_DAYS]:
            day.unlink(missing_ok=True)
        for path in folder.iterdir():
            _shorten(path)


def _shorten(path: Path) -> None:
    """Drop the older half of a full file, in place, because other processes are appending to it."""
    if path.stat().st_size > MAX_FILE_BYTES:
        with path.open("r+b") as file:
            file.seek(-MAX_FILE_BYTES // 2, os.SEEK_END)
            newer = file.read().partition(b"\n")[2]
            file.seek(0)
            file.write(newer)
            file.truncate()
