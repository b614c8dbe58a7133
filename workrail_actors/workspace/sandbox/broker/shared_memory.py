"""System V shared memory that is private to one sandbox. PostgreSQL cannot start without any."""

import ctypes
import errno
import struct

from sandlock import NotifAction

from workrail_actors.workspace.sandbox.broker.caller import (
    CONTINUE,
    Caller,
    Responder,
    check_errno,
    fail_with,
    libc,
)

_PRIVATE, _CREATE, _EXCLUSIVE, _READ_ONLY = 0, 0o1000, 0o2000, 0o10000
_REMOVE, _STATUS = 0, 2
_STATUS_SIZE, _USERS_AT = 112, 88
_OTHER_CALLS = ("msgget", "msgsnd", "msgrcv", "msgctl", "semget", "semop", "semtimedop", "semctl")
libc.shmat.restype = ctypes.c_long


class SharedMemory:
    """Makes segments for commands, and refuses them the host's.

    Each is marked for removal at once and stays attached here, so it goes when the broker does.
    """

    def __init__(self) -> None:
        self._ids: dict[int, int] = {}  # by key
        self._addresses: dict[int, int] = {}  # by id

    def responders(self) -> dict[str, Responder]:
        """The responder for each System V system call, by name."""
        refused = dict.fromkeys(_OTHER_CALLS, fail_with(errno.EPERM))
        return {"shmget": self._get, "shmat": self._attach, "shmctl": self._control, **refused}

    def _get(self, _caller: Caller, key: int, size: int, flags: int, *_: int) -> NotifAction:
        key = ctypes.c_int(key).value
        if key != _PRIVATE and self._ids.get(key) in self._addresses:
            if flags & _CREATE and flags & _EXCLUSIVE:
                raise OSError(errno.EEXIST, "")
            return NotifAction.returns(self._ids[key])
        if key != _PRIVATE and not flags & _CREATE:
            raise OSError(errno.ENOENT, "")
        segment = check_errno(libc.shmget(_PRIVATE, ctypes.c_size_t(size), 0o600))
        try:
            self._addresses[segment] = check_errno(libc.shmat(segment, None, _READ_ONLY))
        finally:
            libc.shmctl(segment, _REMOVE, None)
        self._ids[key] = segment
        return NotifAction.returns(segment)

    def _attach(self, _caller: Caller, segment: int, *_: int) -> NotifAction:
        self._require_own(segment)
        return CONTINUE

    def _control(self, caller: Caller, segment: int, command: int, out: int, *_: int) -> None:
        self._require_own(segment)
        if command == _REMOVE:
            libc.shmdt(ctypes.c_void_p(self._addresses.pop(segment)))
        elif command == _STATUS:
            status = ctypes.create_string_buffer(_STATUS_SIZE)
            check_errno(libc.shmctl(segment, _STATUS, status))
            (users,) = struct.unpack_from("L", status, _USERS_AT)
            struct.pack_into("L", status, _USERS_AT, users - 1)  # not counting the broker
            caller.write(out, status.raw)
        else:
            raise OSError(errno.EPERM, "")

    def _require_own(self, segment: int) -> None:
        if segment not in self._addresses:
            raise OSError(errno.EINVAL, "")
