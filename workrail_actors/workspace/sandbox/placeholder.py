"""Protecting a file that does not exist yet, for backends that work with mounts."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ATTEMPTS = 100


@contextmanager
def placeholder(path: Path) -> Iterator[None]:
    """Stop commands from creating a file at `path`, by keeping an empty folder there.

    A mount can only make an existing path read-only, so a missing file needs this. Git ignores an
    empty folder, and nothing mistakes it for the file. If the file exists, this does nothing. Runs
    in one workspace share the folder under a lock, and the last one removes it.
    """
    for _ in range(_ATTEMPTS):
        try:
            path.mkdir(parents=True, exist_ok=True)
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue  # another run has just removed it
        except PermissionError:
            if path.parent.stat().st_uid == os.geteuid():
                raise  # the folder is ours, so a command could chmod it and create the file
            yield
            return
        except FileExistsError:
            if os.path.lexists(path) and not path.is_dir():
                yield
                return
            continue
        try:
            fcntl.flock(fd, fcntl.LOCK_SH)
            if os.fstat(fd).st_nlink:
                yield
                return
        finally:
            with suppress(OSError):  # still in use, or not empty
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(fd).st_nlink:
                    path.rmdir()
            os.close(fd)
    raise OSError(f"{path} keeps changing, so it cannot be protected.")
