"""Starting the command."""

import ctypes
import errno
import json
import os
import signal
import sys
from pathlib import Path

import sandlock

from workrail_actors.workspace.sandbox.bounds import Access, Bounds, PathRule
from workrail_actors.workspace.sandbox.broker.caller import Answering, Caller, checked, libc
from workrail_actors.workspace.sandbox.broker.loopback import Loopback
from workrail_actors.workspace.sandbox.broker.seccomp import IS_X86, refuse_early
from workrail_actors.workspace.sandbox.broker.writes import STREAMS, Writes

_CAPABILITIES_V3 = 0x20080522
_ONLY_ON_X86 = frozenset(
    {"open", "creat", "mkdir", "unlink", "rmdir", "rename", "link", "symlink", "chmod"}
    | {"chown", "lchown", "utime", "utimes", "futimesat"}
)
_STDOUT, _STDERR = STREAMS


def main() -> int:
    job, argv = json.loads(sys.argv[1]), sys.argv[2:]
    bounds = Bounds(PathRule(Path(path), Access(access)) for path, access in job["rules"])
    # Root's command would inherit them all, and so would what we do on its behalf.
    checked(libc.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()))
    refuse_early()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    umask = os.umask(0)
    answers = Writes(bounds, Path(os.environ["TMPDIR"])).answers() | {"prlimit64": _own_limits_only}
    if not job["network"]:
        answers |= Loopback().answers()
    absent = () if IS_X86 else _ONLY_ON_X86
    # The broker is bounded too. Sandlock binds sockets for the command, at any path it is given.
    roots = [str(r.path) for r in bounds.rules if r.access is Access.WRITE and r.path.exists()]
    sandlock.confine(sandlock.Sandbox(fs_readable=["/"], fs_writable=[*job["writable"], *roots]))
    result = sandlock.Sandbox(
        fs_readable=job["readable"],
        fs_writable=job["writable"],
        net_allow=["*"] if job["network"] else [],
        net_allow_bind=["*"],
    ).run_with_handlers(
        ["/bin/sh", "-c", f'umask {umask:o}; exec >{_STDOUT} 2>{_STDERR}; "$@"; exit', "sh", *argv],
        [(name, Answering(answer)) for name, answer in answers.items() if name not in absent],
    )
    sys.stderr.write(result.error or result.stderr.decode(errors="replace"))
    code: int = result.exit_code
    return code


def _own_limits_only(
    _c: Caller, pid: int, _resource: int, new: int, *_: int
) -> sandlock.NotifAction:
    """Or a command could starve the daemon of memory or descriptors."""
    if pid and new:
        return sandlock.NotifAction.errno(errno.EPERM)
    return sandlock.NotifAction.continue_()
