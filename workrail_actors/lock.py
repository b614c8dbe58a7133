"""The file lock that allows only one process of a kind, such as the daemon or the MCP primary.

The file also records the holder's pid and ports. These may be stale: only the lock itself shows
whether there is a holder.
"""

import fcntl
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from workrail_actors.errors import UserError
from workrail_actors.private_files import private_opener

# `holder` takes the lock for a moment to test it, so acquiring retries for this long.
_ACQUIRE_TIMEOUT_S = 0.5


class LockHeld(UserError):
    """Another process holds the lock."""


class Lock:
    def __init__(self, path: Path, command: str) -> None:
        """Take the lock, or raise LockHeld naming its holder."""
        try:
            self._file = open(path, "a+", encoding="utf-8", opener=private_opener)  # noqa: SIM115
        except OSError as error:
            raise _unusable(path, error) from error
        deadline = time.monotonic() + _ACQUIRE_TIMEOUT_S
        while not try_lock(self._file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                other = _read(self._file)
                self._file.close()
                raise LockHeld(
                    f"`{other.get('command', 'another process')}` (pid {other.get('pid', '?')}) "
                    f"is already running: it holds {path}. Stop it, or give this one its own "
                    "WORKRAIL_HOME."
                )
            time.sleep(0.01)
        self._details: dict[str, Any] = {}
        self.publish({"pid": os.getpid(), "command": command})

    def publish(self, details: Mapping[str, Any]) -> None:
        self._details |= details
        self._file.truncate(0)
        self._file.write(json.dumps(self._details))
        self._file.flush()

    def release(self) -> None:
        self._file.close()


def holder(path: Path) -> dict[str, Any] | None:
    """Return the details that the lock's holder has published, or None if the lock is free."""
    try:
        with path.open(encoding="utf-8") as file:
            return None if try_lock(file, fcntl.LOCK_SH) else _read(file)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _unusable(path, error) from error


def _unusable(path: Path, error: OSError) -> UserError:
    fix = f"{path.parent} must be a folder that you can write."
    return UserError(f"{path}: {error.strerror}. {fix}")


def try_lock(file: TextIO | int, mode: int) -> bool:
    """Take a `flock` without waiting. Returns False if another holds it."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(file: TextIO) -> dict[str, Any]:
    file.seek(0)
    try:
        return dict(json.load(file))
    except ValueError:  # the holder is still writing it
        return {}
