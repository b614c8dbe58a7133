"""When the daemon is root, shows commands another user id, as a user namespace would.

They have none of root's capabilities anyway, but programs such as `initdb` refuse to run as user 0.
Those programs also compare their id with the owner of their files, so that is translated too.
"""

import ctypes
import os
import struct
from functools import partial

from sandlock import NotifAction

from workrail_actors.workspace.sandbox.bounds import NOBODY
from workrail_actors.workspace.sandbox.broker.caller import (
    AT_EMPTY_PATH,
    AT_FDCWD,
    AT_NOFOLLOW,
    CONTINUE,
    Caller,
    Responder,
    libc,
)
from workrail_actors.workspace.sandbox.broker.seccomp import IS_X86

_NOBODY = struct.pack("I", NOBODY)
# The call's number, the size of its result, and the offset of the owner in that.
_STAT = (262, 144, 28) if IS_X86 else (79, 128, 24)
_STATX = (332 if IS_X86 else 291, 256, 20)


def responders() -> dict[str, Responder]:
    """The responder for each system call that shows or sets a user id, by name."""
    return {
        **dict.fromkeys(("getuid", "geteuid"), lambda *_: NotifAction.returns(NOBODY)),
        "getresuid": _all_ids,
        "setuid": partial(_set_ids, 1),
        "setreuid": partial(_set_ids, 2),
        "setresuid": partial(_set_ids, 3),
        "newfstatat": lambda c, at, path, out, flags, *_: _stat(c, at, path, flags, out),
        "stat": lambda c, path, out, *_: _stat(c, AT_FDCWD, path, 0, out),
        "lstat": lambda c, path, out, *_: _stat(c, AT_FDCWD, path, AT_NOFOLLOW, out),
        "fstat": lambda c, fd, out, *_: _stat(c, fd, 0, AT_EMPTY_PATH, out),
        "statx": lambda c, at, path, flags, mask, out, *_: _stat(c, at, path, flags, out, mask),
    }


def _all_ids(caller: Caller, *addresses: int) -> None:
    for address in addresses[:3]:
        caller.write(address, _NOBODY)


def _set_ids(count: int, _caller: Caller, *ids: int) -> NotifAction | None:
    """Setting the id that it already sees succeeds, as `make` needs for each recipe."""
    unchanged = all(ctypes.c_int(each).value in (-1, NOBODY) for each in ids[:count])
    return None if unchanged else CONTINUE


def _stat(
    caller: Caller, at: int, path: int, flags: int, out: int, mask: int | None = None
) -> NotifAction | None:
    """Answer for a file of root's. The kernel answers for any other, and gives each error."""
    try:
        name = caller.text(path) if path else ""
    except OSError:
        return CONTINUE
    if name.startswith(("/proc/", "/dev/")) or not (name or flags & AT_EMPTY_PATH):
        return CONTINUE  # there, a path can mean another file to the broker
    number, size, owner = _STAT if mask is None else _STATX
    result = ctypes.create_string_buffer(size)
    flags = ctypes.c_int(flags if name else flags & ~AT_NOFOLLOW).value
    rest = (result, flags) if mask is None else (flags, ctypes.c_uint(mask), result)
    failed = libc.syscall(number, AT_FDCWD, os.fsencode(caller.locate(at, name)), *rest)
    if failed or any(result.raw[owner : owner + 4]):
        return CONTINUE
    caller.write(out, result.raw[:owner] + _NOBODY + result.raw[owner + 4 :])
    return None
