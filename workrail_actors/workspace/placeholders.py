"""Keeping a command from creating a file, where only what exists can be made read-only."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ATTEMPTS = 100


@contextmanager
def placeholder(path: Path) -> Iterator[None]:
    """Have an empty folder at `path` for the length of the block, unless a file is there.

    Git does not see such a folder, and nothing takes it for the file. Runs that share a workspace
    share it too, by a lock, and the last to leave removes it.
    """
    for _ in range(_ATTEMPTS):
        try:
            path.mkdir(parents=True, exist_ok=True)
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue  # another run has just left
        except PermissionError:
            if path.parent.stat().st_uid == os.geteuid():
                raise  # a command could give itself the right that we lack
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
