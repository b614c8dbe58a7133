"""Access to the sandboxed process whose system call the broker has intercepted."""

import ctypes
import errno
import os
import threading
from collections.abc import Callable
from pathlib import Path

from sandlock import ExceptionPolicy, Handler, HandlerCtx, NotifAction

AT_FDCWD = -100
AT_NOFOLLOW, AT_REMOVEDIR, AT_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
PIDFD_GETFD = 438
_LONGEST_PATH = 4096
_OWN_FILES = {
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/fd/": "/proc/self/fd/",
}

libc = ctypes.CDLL(None, use_errno=True)
# Lets the kernel make the call, subject to Landlock.
CONTINUE = NotifAction.continue_()
_SUCCESS = NotifAction.returns(0)
_thread = threading.local()


def check_errno(result: int) -> int:
    """Return a libc call's result, or raise its errno as an OSError."""
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


class Caller:
    """The process that made a system call: its memory, file descriptors and status."""

    def __init__(self, context: HandlerCtx) -> None:
        self._context = context
        self.held: list[int] = []
        self.pid: int = context.pid

    def read(self, address: int, length: int) -> bytes:
        data: bytes | None = self._context.read(address, length)
        if data is None:
            raise OSError(errno.EFAULT, "")
        return data

    def write(self, address: int, data: bytes) -> None:
        if not self._context.write(address, data):
            raise OSError(errno.EFAULT, "")

    def text(self, address: int) -> str:
        """Read a NUL-terminated path from the caller's memory."""
        data = b""
        while b"\0" not in data:
            if len(data) >= _LONGEST_PATH:
                raise OSError(errno.ENAMETOOLONG, "")
            at = address + len(data)
            data += self.read(at, 256 - at % 256)  # never across the end of a page
        return os.fsdecode(data.partition(b"\0")[0])

    def locate(self, folder: int, path: str) -> str:
        """Turn the caller's folder descriptor and path into a path that the broker can open."""
        for alias, target in _OWN_FILES.items():
            if path.startswith(alias):
                path = target + path.removeprefix(alias)
        if path.startswith("/proc/self/"):
            return f"/proc/{self.pid}/{path.removeprefix('/proc/self/')}"
        if path.startswith("/"):
            return path
        folder = ctypes.c_int(folder).value
        start = f"/proc/{self.pid}/" + ("cwd" if folder == AT_FDCWD else f"fd/{folder}")
        return f"{start}/{path}" if path else start

    def hold(self, fd: int) -> int:
        """Close `fd` once the system call has been handled. Returns `fd`."""
        self.held.append(fd)
        return fd

    def borrow(self, fd: int) -> int:
        """Duplicate one of the caller's descriptors into the broker, which must close the copy."""
        process = self.hold(os.pidfd_open(int(self.status("Tgid"))))
        return check_errno(libc.syscall(PIDFD_GETFD, process, ctypes.c_int(fd), 0))

    def status(self, field: str) -> str:
        """The first value of a field in the caller's `/proc/PID/status`."""
        lines = Path(f"/proc/{self.pid}/status").read_bytes()
        return lines.partition(f"\n{field}:".encode())[2].split(maxsplit=1)[0].decode()


# Handles one system call, given the caller and the call's six arguments. None means success.
Responder = Callable[..., NotifAction | None]


class SyscallHandler(Handler):  # type: ignore[misc]
    """Adapts a `Responder` to sandlock. An OSError becomes the system call's errno."""

    on_exception = ExceptionPolicy.DENY_EPERM

    def __init__(self, responder: Responder) -> None:
        self._responder = responder

    def handle(self, context: HandlerCtx) -> NotifAction:
        _keep_thread_state()
        caller = Caller(context)
        try:
            return self._responder(caller, *context.args) or _SUCCESS
        except OSError as error:
            return NotifAction.errno(error.errno or errno.EIO)
        finally:
            for fd in caller.held:
                os.close(fd)


def _keep_thread_state() -> None:
    """Stop Python from making and freeing its state for sandlock's thread at every system call."""
    if not hasattr(_thread, "state"):
        _thread.state = ctypes.pythonapi.PyGILState_Ensure()


def fail_with(number: int) -> Responder:
    """A responder that always fails with this errno."""
    return lambda *_: NotifAction.errno(number)
