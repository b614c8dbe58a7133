"""The system calls that change files, which the broker makes for a command within its bounds."""

import ctypes
import errno
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandlock import NotifAction

from workrail_actors.workspace.sandbox.bounds import NOBODY, Access, Bounds
from workrail_actors.workspace.sandbox.broker.caller import (
    AT_EMPTY_PATH,
    AT_FDCWD,
    AT_FOLLOW,
    AT_NOFOLLOW,
    AT_REMOVEDIR,
    CONTINUE,
    Caller,
    Responder,
    check_errno,
    fail_with,
    libc,
)

# The first process to open this, which is the shell, gets the broker's own standard output.
SHELL_OUTPUT = "/dev/broker-stdout"
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_SHARED_MEMORY = "/dev/shm/"
_COMMON_DEVICES = ("/dev/null", "/dev/tty")  # every shell opens them, so leave them to Landlock


class FolderEntry(NamedTuple):
    """A name in a folder. The folder is held open, so it cannot be swapped after the check."""

    folder: int
    name: bytes
    path: Path


class Writes:
    """Handles a command's file-changing system calls.

    Each handler takes the call's raw arguments: `at` is a folder descriptor, and a path is an
    address in the caller's memory.
    """

    def __init__(self, bounds: Bounds, tmp: Path, pipes: Path) -> None:
        self._bounds = bounds
        self._tmp, self._pipes = tmp, pipes
        self._shell_has_started = False
        self._unmovable = {path for r in bounds.rules for path in (r.path, *r.path.parents)}

    def responders(self) -> dict[str, Responder]:
        """The responder for each file-changing system call, by name."""
        here = AT_FDCWD
        creat = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        no_attributes = fail_with(errno.EOPNOTSUPP)
        return {
            "openat": self._open,
            "open": lambda c, *rest: self._open(c, here, *rest),
            "creat": lambda c, path, mode, *_: self._open(c, here, path, creat, mode),
            "truncate": self._truncate,
            "mkdirat": self._mkdir,
            "mkdir": lambda c, *rest: self._mkdir(c, here, *rest),
            "unlinkat": self._unlink,
            "unlink": lambda c, path, *_: self._unlink(c, here, path, 0),
            "rmdir": lambda c, path, *_: self._unlink(c, here, path, AT_REMOVEDIR),
            "renameat2": self._rename,
            "renameat": lambda c, *rest: self._rename(c, *rest[:4], 0),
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
            "chown": lambda c, path, uid, gid, *_: self._chown(c, here, path, uid, gid, 0),
            "lchown": lambda c, path, uid, gid, *_: self._chown(
                c, here, path, uid, gid, AT_NOFOLLOW
            ),
            "fchown": lambda c, fd, uid, gid, *_: self._chown(c, fd, 0, uid, gid, 0),
            "utimensat": self._set_times,
            **dict.fromkeys(("utime", "utimes", "futimesat"), fail_with(errno.ENOSYS)),
            **{f"{way}setxattr": no_attributes for way in ("", "l", "f")},
            **{f"{way}removexattr": no_attributes for way in ("", "l", "f")},
            **dict.fromkeys(("setxattrat", "removexattrat", "file_setattr"), no_attributes),
        }

    def _open(
        self, caller: Caller, at: int, path: int, flags: int, mode: int, *_: int
    ) -> NotifAction:
        if not flags & _WRITING or flags & os.O_PATH:
            return CONTINUE
        name = caller.text(path)
        if name in _COMMON_DEVICES:
            return CONTINUE
        if name == SHELL_OUTPUT and not self._shell_has_started:
            self._shell_has_started = True
            return NotifAction.inject_fd_send(os.dup(1))
        try:
            follow = not flags & (os.O_NOFOLLOW | os.O_EXCL)
            entry = self._entry(caller, self._locate(caller, at, name), follow=follow)
        except PermissionError:
            return self._open_pipe(caller, caller.locate(at, name), flags)
        flags = ctypes.c_int(flags).value
        with suppress(FileNotFoundError):
            if stat.S_ISFIFO(os.lstat(entry.name, dir_fd=entry.folder).st_mode):
                return CONTINUE  # opening it would block every other call
        mode = self._apply_umask(caller, mode)
        fd = os.open(entry.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=entry.folder)
        os.set_blocking(fd, not flags & os.O_NONBLOCK)
        return NotifAction.inject_fd_send(fd, flags & os.O_CLOEXEC)

    def _open_pipe(self, caller: Caller, located: str, flags: int) -> NotifAction:
        """Open the named pipe that takes a command's output, also as /dev/stdout."""
        with suppress(OSError):
            found = caller.hold(os.open(located, os.O_PATH))
            if _path_of(found).parent == self._pipes:
                fd = os.open(f"/proc/self/fd/{found}", os.O_WRONLY | os.O_NONBLOCK)
                os.set_blocking(fd, not flags & os.O_NONBLOCK)
                return NotifAction.inject_fd_send(fd, flags & os.O_CLOEXEC)
        return CONTINUE  # Landlock decides, and allows /dev/zero, for example

    def _truncate(self, caller: Caller, path: int, length: int, *_: int) -> None:
        os.truncate(self._file(caller, AT_FDCWD, path, 0), length)

    def _mkdir(self, caller: Caller, at: int, path: int, mode: int, *_: int) -> None:
        located = self._locate(caller, at, caller.text(path))
        if os.path.lexists(located):  # `mkdir -p` needs EEXIST for read-only parents
            raise OSError(errno.EEXIST, "")
        entry = self._entry(caller, located)
        os.mkdir(entry.name, self._apply_umask(caller, mode), dir_fd=entry.folder)

    def _unlink(self, caller: Caller, at: int, path: int, flags: int, *_: int) -> None:
        entry = self._movable(caller, at, path)
        check_errno(libc.unlinkat(entry.folder, entry.name, flags))

    def _rename(
        self, caller: Caller, old_at: int, old: int, new_at: int, new: int, flags: int, *_: int
    ) -> None:
        source, target = self._movable(caller, old_at, old), self._movable(caller, new_at, new)
        check_errno(libc.renameat2(source.folder, source.name, target.folder, target.name, flags))

    def _link(
        self, caller: Caller, old_at: int, old: int, new_at: int, new: int, flags: int, *_: int
    ) -> None:
        flags = flags & AT_EMPTY_PATH | (0 if flags & AT_FOLLOW else AT_NOFOLLOW)
        source = self._file(caller, old_at, old, flags)
        target = self._entry_at(caller, new_at, new)
        check_errno(libc.linkat(AT_FDCWD, source.encode(), target.folder, target.name, AT_FOLLOW))

    def _symlink(self, caller: Caller, target: int, at: int, path: int, *_: int) -> None:
        entry = self._entry_at(caller, at, path)
        os.symlink(os.fsencode(caller.text(target)), entry.name, dir_fd=entry.folder)

    def _chmod(self, caller: Caller, at: int, path: int, mode: int, flags: int, *_: int) -> None:
        Path(self._file(caller, at, path, flags)).chmod(mode & 0o7777)

    def _chown(
        self, caller: Caller, at: int, path: int, uid: int, gid: int, flags: int, *_: int
    ) -> None:
        uid = 0 if uid == NOBODY and os.geteuid() == 0 else uid  # see `identity`
        check_errno(libc.chown(self._file(caller, at, path, flags).encode(), uid, gid))

    def _set_times(
        self, caller: Caller, at: int, path: int, times: int, flags: int, *_: int
    ) -> None:
        file = self._file(caller, at, path, flags).encode()
        check_errno(libc.utimensat(AT_FDCWD, file, caller.read(times, 32) if times else None, 0))

    def _file(self, caller: Caller, at: int, path: int, flags: int) -> str:
        """Open an existing, writable file, and return a path to it that cannot be redirected."""
        name = caller.text(path) if path else ""
        if path and not name and not flags & AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "")
        nofollow = os.O_NOFOLLOW if name and flags & AT_NOFOLLOW else 0
        fd = caller.hold(os.open(self._locate(caller, at, name), os.O_PATH | nofollow))
        self._require_writable(_path_of(fd))
        return f"/proc/self/fd/{fd}"

    def _movable(self, caller: Caller, at: int, path: int) -> FolderEntry:
        """The entry to delete or rename. Refused for a rule's path and the folders above it."""
        entry = self._entry_at(caller, at, path)
        if entry.path in self._unmovable:
            raise OSError(errno.EBUSY, "")
        return entry

    def _entry_at(self, caller: Caller, at: int, path: int) -> FolderEntry:
        """The writable entry that a path argument names, without following a final symlink."""
        if not (name := caller.text(path)):
            raise OSError(errno.ENOENT, "")
        return self._entry(caller, self._locate(caller, at, name))

    def _entry(self, caller: Caller, located: str, *, follow: bool = False) -> FolderEntry:
        """Open a path's parent folder, and check that the path is writable."""
        for _ in range(40):
            above, _slash, name = located.rstrip("/").rpartition("/")
            if name in ("", ".."):
                raise OSError(errno.EACCES, "")
            folder = caller.hold(os.open(f"{above}/", os.O_PATH))
            try:
                target = os.readlink(name, dir_fd=folder) if follow else None
            except OSError:
                target = None
            if target is None:
                path = self._require_writable(_path_of(folder) / name)
                return FolderEntry(folder, os.fsencode(name), path)
            located = target if target.startswith("/") else f"/proc/self/fd/{folder}/{target}"
        raise OSError(errno.ELOOP, "")

    def _locate(self, caller: Caller, at: int, name: str) -> str:
        # Semaphores are files in /dev/shm. Use the run's own folder, to protect the host's.
        if name.startswith(_SHARED_MEMORY):
            return f"{self._tmp}/shm-{name.removeprefix(_SHARED_MEMORY)}"
        return caller.locate(at, name)

    def _require_writable(self, path: Path) -> Path:
        if not path.is_absolute() or self._bounds.access(path) is not Access.WRITE:
            raise OSError(errno.EACCES, "")
        return path

    @staticmethod
    def _apply_umask(caller: Caller, mode: int) -> int:
        return mode & 0o7777 & ~int(caller.status("Umask"), 8)


def _path_of(fd: int) -> Path:
    return Path(f"/proc/self/fd/{fd}").readlink()
