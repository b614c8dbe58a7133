"""A script that runs a sandbox's shell, and then kills every process that was started in it.

It is used where there is no PID namespace to do that, and imports little to stay small. It also
stops when the socket that is its standard output closes, which happens whenever the daemon dies,
even by `kill -9`.
"""

import os
import select
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def main(cwd: str, argv: list[str]) -> int:
    """Run `argv` in `cwd`, and return its exit code as a shell would report it."""
    if sys.platform == "linux":
        import ctypes

        # Orphans become our children, so a process cannot escape even with `setsid`.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wakeup_read, wakeup_write = os.pipe()
    os.set_blocking(wakeup_write, False)
    signal.set_wakeup_fd(wakeup_write, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    os.chdir(cwd)
    command = os.posix_spawn(
        argv[0],
        argv,
        os.environ,
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
    )
    try:
        return _wait(command, wakeup_read)
    finally:
        _kill(-command)
        if sys.platform == "linux":
            _kill_orphans()
        else:
            _kill_session()


def _wait(command: int, wakeup_read: int) -> int:
    """Wait until the command exits, SIGTERM arrives, or the daemon closes its socket."""
    while 1 not in select.select([1, wakeup_read], [], [])[0]:
        if signal.SIGTERM in os.read(wakeup_read, 4096):
            break
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == command:
                code = os.waitstatus_to_exitcode(child[1])
                return code if code >= 0 else 128 - code
    return 128 + signal.SIGKILL


def _kill_orphans() -> None:
    """Kill our children until none is left. Their own children become ours as they die."""
    try:
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
                if _is_child(pid):
                    _kill(int(pid))
            select.select([], [], [], 0.002)
    except ChildProcessError:
        return


def _kill_session() -> None:
    """Kill the other processes of our session. Each command has a process group of its own."""
    with os.popen("/bin/ps -axo pid=") as listing:
        pids = set(map(int, listing)) - {os.getpid()}
    for pid in pids:
        try:
            if os.getsid(pid) == os.getsid(0):
                _kill(pid)
        except OSError:
            continue


def _is_child(pid: str) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123
            return int(file.read().rpartition(b")")[2].split()[1]) == os.getpid()
    except (OSError, IndexError):
        return False


def _kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
