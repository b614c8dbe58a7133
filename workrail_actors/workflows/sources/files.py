"""Reads untrusted files safely, and caches results until a file changes."""

import os
import stat
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from workrail_actors.errors import UserError
from workrail_actors.workflows.limits import MAX_FILE_BYTES

T = TypeVar("T")


class StatCache(Generic[T]):
    """Caches `compute(path, inside)` for as long as the path's `stat` stays the same.

    Threads may share one: a race costs only a second computation.
    """

    def __init__(self, compute: Callable[[Path, Path | None], T], max_entries: int) -> None:
        self._compute = compute
        self._max_entries = max_entries
        self._cache: dict[tuple[Path, Path | None], tuple[object, T]] = {}

    def __call__(self, path: Path, inside: Path | None = None) -> T:
        try:
            status = path.stat()
        except OSError:
            return self._compute(path, inside)
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        cached = self._cache.get((path, inside))
        if cached and cached[0] == stamp:
            return cached[1]
        settled = _is_settled(status)
        value = self._compute(path, inside)
        if settled:
            if len(self._cache) >= self._max_entries:
                self._cache.clear()
            self._cache[path, inside] = (stamp, value)
        return value


def _is_settled(status: os.stat_result) -> bool:
    """Whether the last change is over a clock tick old, so that another would change the times."""
    tick = 0.05 if status.st_ctime_ns % 10**9 else 2
    return abs(time.time() - status.st_ctime) > tick


def real_path(path: Path) -> Path:
    # Before Python 3.13, Path.resolve raises on a loop of links.
    return Path(os.path.realpath(path))


def open_inside(path: Path, inside: Path | None) -> int:
    """A descriptor for reading `path`, whose links may not lead out of the real path `inside`."""
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY  # opening a FIFO would wait for a writer
    if inside is None:
        return os.open(path, flags)
    target = real_path(path)
    if not target.is_relative_to(inside):
        raise UserError(f"{path}: links to a place outside {inside}. Put a copy here instead.")
    descriptor = os.open(inside, flags)
    # Open one component at a time, so that a link swapped in since the check is refused too.
    for part in target.relative_to(inside).parts:
        parent = descriptor
        try:
            descriptor = os.open(part, flags | os.O_NOFOLLOW, dir_fd=parent)
        finally:
            os.close(parent)
    return descriptor


def read_file(path: Path, inside: Path | None = None) -> str:
    """The text of a regular file of bounded size. Raises UserError."""
    try:
        with open(path, "rb", opener=lambda *_: open_inside(path, inside)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise UserError(f"{path}: is a pipe or a device, not a file.")
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{path}: is larger than the limit of {MAX_FILE_BYTES:,} bytes. Split it.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error
