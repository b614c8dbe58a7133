"""The kernel lock that makes one process the daemon, or the primary, of a database.

The file also says who holds it, for messages and for finding the holder's ports. Only the lock
says whether anybody does.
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

# Long enough to outlast somebody who only looks at the lock.
_PATIENCE_S = 0.5


class LockHeld(UserError):
    pass


class Lock:
    def __init__(self, path: Path, command: str) -> None:
        """Take the lock, or raise LockHeld naming its holder."""
        try:
            self._file = open(path, "a+", encoding="utf-8", opener=private_opener)  # noqa: SIM115
        except OSError as error:
            raise _unusable(path, error) from error
        deadline = time.monotonic() + _PATIENCE_S
        while not _try(self._file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                other = _read(self._file)
                self._file.close()
                raise LockHeld(
                    f"`{other.get('command', 'another process')}` (pid {other.get('pid', '?')}) "
                    f"is already running: it holds {path}. Stop it, or give this one its own "
                    "WORKRAIL_HOME."
                )
            time.sleep(0.01)
        self._facts: dict[str, Any] = {}
        self.publish({"pid": os.getpid(), "command": command})

    def publish(self, facts: Mapping[str, Any]) -> None:
        self._facts |= facts
        self._file.truncate(0)
        self._file.write(json.dumps(self._facts))
        self._file.flush()

    def release(self) -> None:
        self._file.close()


def holder(path: Path) -> dict[str, Any] | None:
    """What the holder has published so far, or None if the lock is free."""
    try:
        with path.open(encoding="utf-8") as file:
            return None if _try(file, fcntl.LOCK_SH) else _read(file)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _unusable(path, error) from error


def _unusable(path: Path, error: OSError) -> UserError:
    return UserError(
        f"{path}: {error.strerror}. {path.parent} must be a folder that you can write."
    )


def _try(file: TextIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(file: TextIO) -> dict[str, Any]:
    file.seek(0)
    try:
        return dict(json.load(file))
    except ValueError:  # caught in the middle of being written
        return {}
