"""Finding, killing and pausing a sandbox's processes from the host, through /proc.

Each process carries the tag of the command that started it. The tag is its hard limit on file
locks, which Linux ignores, children inherit, and nobody can raise. So it survives `setsid`, a
double fork and a cleared environment. Where there is no /proc, no process is found.
"""

import ctypes
import os
import re
import resource
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

HAS_PROC = sys.platform == "linux"
RLIMIT_LOCKS = 10
_TAG = re.compile(rb"^Max file locks +\S+ +(\S+)", re.MULTILINE)
_PTRACE_SEIZE, _PTRACE_INTERRUPT = 0x4206, 0x4207
_LISTS_CHILDREN = Path("/proc/thread-self/children").exists()
_KILL_WAIT_S = 5
_PAUSE_WAIT_S = 5
_RETRY_S = 0.0003


def read(pid: int, name: str) -> bytes:
    """A file of /proc/PID, or nothing if the process is gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except OSError:
        return b""


def threads(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))  # noqa: PTH208
    except OSError:
        return []


def children(pid: int) -> list[int]:
    if _LISTS_CHILDREN:
        return [int(c) for tid in threads(pid) for c in read(pid, f"task/{tid}/children").split()]
    everyone = filter(str.isdigit, os.listdir("/proc")) if HAS_PROC else ()  # noqa: PTH208
    return [other for other in map(int, everyone) if _status(other)[1:2] == [b"%d" % pid]]


def descendants(pid: int) -> list[int]:
    """The processes below `pid`, each after its parent."""
    found = children(pid)
    for each in found:
        found += children(each)
    return found


def first_tag() -> int:
    """The highest tag that a process which the daemon starts can take."""
    own = resource.getrlimit(RLIMIT_LOCKS)[1] if HAS_PROC else resource.RLIM_INFINITY
    return (1 << 30 if own == resource.RLIM_INFINITY else own) - 1


def tagged(launcher: int) -> Iterator[tuple[int, int | None]]:
    """The topmost processes that commands started, with their tags; None if one has just gone."""
    untagged = _tag(os.getpid())
    pending = children(launcher)
    while pending:
        if (tag := _tag(pid := pending.pop())) == untagged:
            pending += children(pid)
        else:
            yield pid, int(tag) if tag.isdigit() else None


def kill_all_but(launcher: int, spared: Collection[int]) -> bool:
    """Kill the commands' processes, except those with these tags. Returns whether all are gone."""
    deadline = time.monotonic() + _KILL_WAIT_S
    dead = None
    while strays := [(pid, tag) for pid, tag in tagged(launcher) if tag not in spared]:
        # A shell may reap late. The second pass shows that the zombies left no orphans.
        if strays == dead:
            break
        is_zombie = (_status(pid)[:1] == [b"Z"] and threads(pid) == [pid] for pid, _ in strays)
        dead = strays if all(is_zombie) else None
        if time.monotonic() > deadline:
            return False
        for pid, tag in strays:
            for each in (pid, *descendants(pid)) if tag is not None else ():
                kill(each)
        time.sleep(_RETRY_S)
    return True


def kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        # A whole group is killed at once, however fast it forks.
        (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, signal.SIGKILL)


class Pause:
    """Stops the commands' processes until `resume`. `complete` says whether all were stopped.

    SIGSTOP would not do, as a process can set a timer that sends it SIGCONT. So a thread attaches
    to each as a debugger, and the kernel lets them go when that thread exits.
    """

    def __init__(self, launcher: int) -> None:
        self.complete = False
        self._tried, self._resumed = threading.Event(), threading.Event()
        threading.Thread(target=self._hold, args=(launcher,), name="pause", daemon=True).start()
        self._tried.wait()

    def resume(self) -> None:
        self._resumed.set()

    def _hold(self, launcher: int) -> None:
        try:
            self.complete = HAS_PROC and _stop_all(launcher)
        finally:
            self._tried.set()
        self._resumed.wait()


def _stop_all(launcher: int) -> bool:
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = (ctypes.c_long,) * 4
    attached: set[int] = set()
    stopped_before = None
    deadline = time.monotonic() + _PAUSE_WAIT_S
    while time.monotonic() < deadline:
        pids = [each for pid, _ in tagged(launcher) for each in (pid, *descendants(pid))]
        tids = {tid for pid in pids for tid in threads(pid) or [pid]}
        for tid in tids - attached:
            if ptrace(_PTRACE_SEIZE, tid, 0, 0) == 0:
                ptrace(_PTRACE_INTERRUPT, tid, 0, 0)
                attached.add(tid)
        stopped = all(_is_stopped(tid, tid in attached) for tid in tids)
        # A second pass shows that none of them forked before it stopped.
        if stopped and tids == stopped_before:
            return True
        stopped_before = tids if stopped else None
        time.sleep(_RETRY_S)
    return False


def _is_stopped(tid: int, attached: bool) -> bool:
    state = _status(tid)[:1]
    # After `vfork` a parent waits for its child, and then stops before it runs any code.
    waits_for_child = state == [b"D"] and re.search(rb"vfork|_clone", read(tid, "wchan"))
    return state == [b"Z"] or (attached and (state == [b"t"] or bool(waits_for_child)))


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat after the name: the state, the parent and so on."""
    return read(pid, "stat").rpartition(b")")[2].split()


def _tag(pid: int) -> bytes:
    found = _TAG.search(read(pid, "limits"))
    return found[1] if found else b""
