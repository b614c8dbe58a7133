"""Changing files for a command, where its bounds allow."""

import ctypes
import errno
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandlock import NotifAction

from workrail_actors.workspace.sandbox.bounds import Access, Bounds
from workrail_actors.workspace.sandbox.broker.caller import (
    AT_FDCWD,
    Answer,
    Caller,
    checked,
    libc,
    refusing,
)

# Opening one of these gives the broker's own stream. Sandlock would gather output in memory.
STREAMS = {"/dev/broker-stdout": 1, "/dev/broker-stderr": 2}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NOFOLLOW, _FOLLOW, _EMPTY_PATH = 0x100, 0x400, 0x1000  # the AT_ flags
_SHARED_MEMORY = "/dev/shm/"


class FolderEntry(NamedTuple):
    """A name in a folder that we hold open, so that it cannot be swapped after the check."""

    folder: int
    name: bytes
    path: Path


class Writes:
    def __init__(self, bounds: Bounds, tmp: Path) -> None:
        self._bounds = bounds
        self._tmp = tmp
        self._unmovable = {path for r in bounds.rules for path in (r.path, *r.path.parents)}

    def answers(self) -> dict[str, Answer]:
        here = AT_FDCWD
        creat = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        no_attributes = refusing(errno.EOPNOTSUPP)
        return {
            "openat": self._open,
            "open": lambda c, *rest: self._open(c, here, *rest),
            "creat": lambda c, path, mode, *_: self._open(c, here, path, creat, mode),
            "truncate": self._truncate,
            "mkdirat": self._mkdir,
            "mkdir": lambda c, *rest: self._mkdir(c, here, *rest),
            "unlinkat": self._unlink,
            "unlink": lambda c, path, *_: self._unlink(c, here, path, 0),
            "rmdir": lambda c, path, *_: self._unlink(c, here, path, 0x200),
            "renameat2": self._rename,
            "renameat": lambda c, a, old, b, new, *_: self._rename(c, a, old, b, new, 0),
            "rename": lambda c, old, new, *_: self._rename(c, here, old, here, new, 0),
            "linkat": self._link,
            "link": lambda c, old, new, *_: self._link(c, here, old, here, new, 0),
            "symlinkat": self._symlink,
            "symlink": lambda c, target, path, *_: self._symlink(c, target, here, path),
            # Landlock does not govern the rest, so these are never passed back to the kernel.
            "fchmodat2": self._chmod,
            "fchmodat": lambda c, at, path, mode, *_: self._chmod(c, at, path, mode, 0),
            "chmod": lambda c, path, mode, *_: self._chmod(c, here, path, mode, 0),
            "fchmod": lambda c, fd, mode, *_: self._chmod(c, fd, 0, mode, 0),
            "fchownat": self._chown,
            "chown": lambda c, path, u, g, *_: self._chown(c, here, path, u, g, 0),
            "lchown": lambda c, path, u, g, *_: self._chown(c, here, path, u, g, _NOFOLLOW),
            "fchown": lambda c, fd, u, g, *_: self._chown(c, fd, 0, u, g, 0),
            "utimensat": self._set_times,
            **dict.fromkeys(("utime", "utimes", "futimesat"), refusing(errno.ENOSYS)),
            **{f"{way}setxattr": no_attributes for way in ("", "l", "f")},
            **{f"{way}removexattr": no_attributes for way in ("", "l", "f")},
            **dict.fromkeys(("setxattrat", "removexattrat", "file_setattr"), no_attributes),
        }

    def _open(self, c: Caller, at: int, path: int, flags: int, mode: int, *_: int) -> NotifAction:
        if not flags & _WRITING or flags & os.O_PATH:
            return NotifAction.continue_()
        name = c.text(path)
        if name in STREAMS:
            return NotifAction.inject_fd_send(os.dup(STREAMS[name]))
        try:
            follow = not flags & (os.O_NOFOLLOW | os.O_EXCL)
            entry = self._entry(c, self._locate(c, at, name), follow=follow)
        except PermissionError:
            return NotifAction.continue_()  # /dev/null, say
        flags = ctypes.c_int(flags).value
        with suppress(FileNotFoundError):
            if stat.S_ISFIFO(os.lstat(entry.name, dir_fd=entry.folder).st_mode):
                return NotifAction.continue_()  # opening it would block every other call
        mode = self._less_umask(c, mode)
        fd = os.open(entry.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=entry.folder)
        os.set_blocking(fd, not flags & os.O_NONBLOCK)
        return NotifAction.inject_fd_send(fd, flags & os.O_CLOEXEC)

    def _truncate(self, c: Caller, path: int, length: int, *_: int) -> None:
        os.truncate(self._file(c, AT_FDCWD, path, 0), length)

    def _mkdir(self, c: Caller, at: int, path: int, mode: int, *_: int) -> None:
        located = self._locate(c, at, c.text(path))
        if os.path.lexists(located):  # `mkdir -p` expects this answer for the folders above
            raise OSError(errno.EEXIST, "")
        entry = self._entry(c, located)
        os.mkdir(entry.name, self._less_umask(c, mode), dir_fd=entry.folder)

    def _unlink(self, c: Caller, at: int, path: int, flags: int, *_: int) -> None:
        entry = self._movable(c, at, path)
        checked(libc.unlinkat(entry.folder, entry.name, flags))

    def _rename(self, c: Caller, a: int, old: int, b: int, new: int, flags: int, *_: int) -> None:
        source, target = self._movable(c, a, old), self._movable(c, b, new)
        checked(libc.renameat2(source.folder, source.name, target.folder, target.name, flags))

    def _link(self, c: Caller, a: int, old: int, b: int, new: int, flags: int, *_: int) -> None:
        source = self._file(c, a, old, flags & _EMPTY_PATH | (0 if flags & _FOLLOW else _NOFOLLOW))
        target = self._named(c, b, new)
        checked(libc.linkat(AT_FDCWD, source.encode(), target.folder, target.name, _FOLLOW))

    def _symlink(self, c: Caller, target: int, at: int, path: int, *_: int) -> None:
        entry = self._named(c, at, path)
        os.symlink(os.fsencode(c.text(target)), entry.name, dir_fd=entry.folder)

    def _chmod(self, c: Caller, at: int, path: int, mode: int, flags: int, *_: int) -> None:
        Path(self._file(c, at, path, flags)).chmod(mode & 0o7777)

    def _chown(self, c: Caller, at: int, path: int, u: int, g: int, flags: int, *_: int) -> None:
        checked(libc.chown(self._file(c, at, path, flags).encode(), u, g))

    def _set_times(self, c: Caller, at: int, path: int, times: int, flags: int, *_: int) -> None:
        file = self._file(c, at, path, flags).encode()
        checked(libc.utimensat(AT_FDCWD, file, c.read(times, 32) if times else None, 0))

    def _file(self, c: Caller, at: int, path: int, flags: int) -> str:
        """A path to an existing, writable file that stays that file."""
        name = c.text(path) if path else ""
        if path and not name and not flags & _EMPTY_PATH:
            raise OSError(errno.ENOENT, "")
        nofollow = os.O_NOFOLLOW if name and flags & _NOFOLLOW else 0
        fd = c.hold(os.open(self._locate(c, at, name), os.O_PATH | nofollow))
        self._require_writable(_path_of(fd))
        return f"/proc/self/fd/{fd}"

    def _movable(self, c: Caller, at: int, path: int) -> FolderEntry:
        entry = self._named(c, at, path)
        if entry.path in self._unmovable:
            raise OSError(errno.EBUSY, "")
        return entry

    def _named(self, c: Caller, at: int, path: int) -> FolderEntry:
        if not (name := c.text(path)):
            raise OSError(errno.ENOENT, "")
        return self._entry(c, self._locate(c, at, name))

    def _entry(self, c: Caller, located: str, *, follow: bool = False) -> FolderEntry:
        for _ in range(40):
            above, _slash, name = located.rstrip("/").rpartition("/")
            if name in ("", ".."):
                raise OSError(errno.EACCES, "")
            folder = c.hold(os.open(f"{above}/", os.O_PATH))
            try:
                target = os.readlink(name, dir_fd=folder) if follow else None
            except OSError:
                target = None
            if target is None:
                path = self._require_writable(_path_of(folder) / name)
                return FolderEntry(folder, os.fsencode(name), path)
            located = target if target.startswith("/") else f"/proc/self/fd/{folder}/{target}"
        raise OSError(errno.ELOOP, "")

    def _locate(self, c: Caller, at: int, name: str) -> str:
        # Semaphores live there, and the host's are not ours to touch.
        if name.startswith(_SHARED_MEMORY):
            return f"{self._tmp}/shm-{name.removeprefix(_SHARED_MEMORY)}"
        return c.locate(at, name)

    def _require_writable(self, path: Path) -> Path:
        if not path.is_absolute() or self._bounds.access(path) is not Access.WRITE:
            raise OSError(errno.EACCES, "")
        return path

    @staticmethod
    def _less_umask(c: Caller, mode: int) -> int:
        return mode & 0o7777 & ~int(c.status("Umask"), 8)


def _path_of(fd: int) -> Path:
    return Path(f"/proc/self/fd/{fd}").readlink()
