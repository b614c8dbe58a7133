"""The broker's entry point: drops privileges, then runs the shell under sandlock."""

import ctypes
import errno
import json
import os
import signal
import sys
from pathlib import Path

import sandlock

from workrail_actors.workspace.sandbox.bounds import Access, Bounds, PathRule
from workrail_actors.workspace.sandbox.broker import identity
from workrail_actors.workspace.sandbox.broker.caller import (
    PIDFD_GETFD,
    Responder,
    SyscallHandler,
    check_errno,
    fail_with,
    libc,
)
from workrail_actors.workspace.sandbox.broker.loopback import Loopback
from workrail_actors.workspace.sandbox.broker.seccomp import IS_X86, install_filter
from workrail_actors.workspace.sandbox.broker.shared_memory import SharedMemory
from workrail_actors.workspace.sandbox.broker.writes import SHELL_OUTPUT, Writes

_CAPABILITIES_V3 = 0x20080522
_ONLY_ON_X86 = frozenset(
    {"open", "creat", "mkdir", "unlink", "rmdir", "rename", "link", "symlink", "chmod"}
    | {"chown", "lchown", "utime", "utimes", "futimesat", "stat", "lstat"}
)
_BY_NUMBER = {PIDFD_GETFD: fail_with(errno.EPERM)}  # it could take the shell's sockets


def main() -> int:
    """Run the shell that `Sandlock.launch` put in `sys.argv`, and return its exit code."""
    job, argv = json.loads(sys.argv[1]), sys.argv[2:]
    bounds = Bounds(PathRule(Path(path), Access(access)) for path, access in job["rules"])
    # Drop all capabilities. Under root, the command and our calls for it would otherwise have them.
    check_errno(libc.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()))
    install_filter()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    umask = os.umask(0)
    responders = Writes(bounds, Path(os.environ["TMPDIR"]), Path(job["pipes"])).responders()
    responders |= SharedMemory().responders()
    if os.geteuid() == 0:
        responders |= identity.responders()
    if not job["network"]:
        responders |= Loopback(job["proxy_port"]).responders()
    absent = () if IS_X86 else _ONLY_ON_X86
    # Confine the broker too, because sandlock binds sockets for the command at any path it asks.
    roots = [str(r.path) for r in bounds.rules if r.access is Access.WRITE and r.path.exists()]
    roots.append(job["pipes"])
    sandlock.confine(sandlock.Sandbox(fs_readable=["/"], fs_writable=[*job["writable"], *roots]))
    script = f'umask {umask:o}; exec "$@" >{SHELL_OUTPUT}'
    calls: list[tuple[str | int, Responder]] = [*responders.items(), *_BY_NUMBER.items()]
    handlers = [(call, SyscallHandler(r)) for call, r in calls if call not in absent]
    result = sandlock.Sandbox(
        fs_readable=job["readable"],
        fs_writable=job["writable"],
        net_allow=["*"] if job["network"] else [],
        net_allow_bind=["*"],
        extra_allow_syscalls=["sysv_ipc"],  # `SharedMemory` decides on each of these
    ).run_with_handlers(["/bin/sh", "-c", script, "sh", *argv], handlers)
    sys.stderr.write(result.error or result.stderr.decode(errors="replace"))
    return int(result.exit_code)
