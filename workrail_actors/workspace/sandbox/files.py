"""Reading and writing a run's files from the daemon, with the run's bounds enforced.

The daemon is not sandboxed, so these functions make the checks themselves. Their paths come from
`Bounds.resolve` and contain no symlinks. If a concurrent command plants one, it is never followed.
"""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from workrail_actors.workspace.sandbox.bounds import Access, Bounds

_LIST = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASS_THROUGH = _LIST | getattr(os, "O_PATH", 0)  # works without read permission on the folder


@dataclass(frozen=True, slots=True)
class Folder:
    """A folder that `walk` has opened. Remove a name from `folders` to skip that subfolder."""

    path: Path
    fd: int
    folders: dict[str, os.stat_result]
    others: list[str]


def open_file(bounds: Bounds, path: Path) -> BinaryIO:
    """Open a regular file for reading. Raises PermissionError if the run may not read it."""
    with _open_parent(bounds, path, Access.READ) as (folder, name):
        return open_in(folder, name)


def open_in(folder: int, name: str, mode: str = "rb") -> BinaryIO:
    """Open a regular file in an open folder. Pipes and devices are refused, as they can block."""
    _require_regular(os.lstat(name, dir_fd=folder))
    flags = os.O_RDONLY if mode == "rb" else os.O_RDWR
    fd = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    try:
        _require_regular(os.fstat(fd))
    except OSError:
        os.close(fd)
        raise
    return os.fdopen(fd, "rb")


def replace_file(bounds: Bounds, path: Path, content: bytes) -> os.stat_result:
    """Write a file atomically, keeping its mode and creating missing parent folders."""
    with _open_parent(bounds, path, Access.WRITE) as (folder, name):
        old = None
        with suppress(FileNotFoundError), open_in(folder, name, "r+b") as file:
            old = os.fstat(file.fileno())
        temporary = f".worktrain-{secrets.token_hex(6)}"
        fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        try:
            with os.fdopen(fd, "wb") as file:
                file.write(content)
                file.flush()
                if old:
                    os.fchmod(fd, old.st_mode & 0o777)
                    with suppress(PermissionError):
                        os.fchown(fd, old.st_uid, old.st_gid)
                written = os.fstat(fd)
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(temporary, dir_fd=folder)
            raise
        return written


def status_of(bounds: Bounds, path: Path) -> os.stat_result:
    """`lstat` a path. Raises PermissionError if the run may not read it."""
    with _open_parent(bounds, path, Access.READ) as (folder, name):
        return os.lstat(name, dir_fd=folder)


def walk(bounds: Bounds, top: Path, need: Access = Access.READ) -> Iterator[Folder]:
    """Yield `top` and the folders below it that the run may reach, parents first, by name."""
    pending = [(top, status_of(bounds, top))]
    while pending:
        path, expected = pending.pop()
        if bounds.access(path) < need:
            continue
        try:
            fd = os.open(bounds.on_host(path), _LIST)
        except OSError:
            continue  # deleted meanwhile, or unreadable
        try:
            if os.path.samestat(os.fstat(fd), expected):
                folder = _list_folder(path, fd)
                yield folder
                pending += [(path / name, s) for name, s in reversed(folder.folders.items())]
        finally:
            os.close(fd)


def _list_folder(path: Path, fd: int) -> Folder:
    folder = Folder(path, fd, {}, [])
    with suppress(OSError), os.scandir(fd) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    folder.folders[entry.name] = entry.stat(follow_symlinks=False)
                else:
                    folder.others.append(entry.name)
    return folder


@contextmanager
def _open_parent(bounds: Bounds, path: Path, need: Access) -> Iterator[tuple[int, str]]:
    """Check the run's access to a path, and yield its open folder and its name in that folder.

    The folder is opened one component at a time, so that no symlink is followed. For a write,
    missing folders are created.
    """
    if (access := bounds.access(path)) < need:
        reason = "Read-only in this run" if access else "Outside the workspace and the sandbox"
        raise PermissionError(errno.EACCES, reason)
    host, fd = bounds.on_host(path), os.open("/", _PASS_THROUGH)
    try:
        for name in host.parent.parts[1:]:
            if need is Access.WRITE:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=fd)
            outer, fd = fd, os.open(name, _PASS_THROUGH, dir_fd=fd)
            os.close(outer)
        yield fd, host.name or "."
    finally:
        os.close(fd)


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, "Is a folder, not a file")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
