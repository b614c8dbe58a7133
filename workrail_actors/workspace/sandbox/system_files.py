"""The system's folders, which commands may read, and the private files to hide in them."""

import os
import stat
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from workrail_actors.workspace.sandbox.bounds import real

ETC = real(Path("/etc"))
SYSTEM = tuple(
    Path(name)
    for name in (
        "/usr",
        "/bin",
        "/sbin",
        "/lib",
        "/lib32",
        "/lib64",
        "/etc",
        "/opt",
        "/nix/store",
        "/sys/devices/system/cpu",
        "/System/Library",
        "/Library/Developer",
        "/Library/Frameworks",
        "/Library/Java",
        "/Library/Apple",
        "/Applications/Xcode.app",
        "/var/select",
        "/var/db/timezone",
    )
    if Path(name).exists()
)


def is_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in SYSTEM)


def private_system_files() -> tuple[Path, ...]:
    """The paths in `/etc` that the daemon can read but other users cannot, to be hidden.

    For root these include `shadow` and SSH host keys. The list is cached for a minute.
    """
    return _private_system_files(minute=int(time.monotonic() / 60))


def is_private_system_file(path: Path, status: os.stat_result) -> bool:
    """Whether `path` is such a file now, although it may be too new for that list."""
    is_public = status.st_mode & stat.S_IROTH
    return not is_public and path.is_relative_to(ETC) and os.access(path, os.R_OK)


@lru_cache(maxsize=1)
def _private_system_files(minute: int) -> tuple[Path, ...]:
    found = []
    pending = [str(ETC)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    continue
                status = entry.stat()
                if not status.st_mode & stat.S_IROTH:
                    if status.st_size and os.access(entry, os.R_OK):
                        found.append(Path(entry))
                elif entry.is_dir():
                    pending.append(entry.path)
    return tuple(found)
