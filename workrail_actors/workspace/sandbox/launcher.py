"""The interface of a sandbox backend, and running the process that a backend describes."""

import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from workrail_actors.cancel import Cancel
from workrail_actors.workspace.sandbox.bounds import Bounds

_GRACE_S = 3.0
_POLL_S = 0.1
_CHUNK = 1 << 16
_KEEPER = Path(__file__).with_name("keeper.py")

Sink = Callable[[bytes], None]


@dataclass(frozen=True, slots=True)
class Launch:
    """The command line of a launcher: the process that wraps a command, such as `bwrap`.

    A launcher must exit, and kill all of the command's descendants, when the command exits, when it
    receives `stop_signal`, and when the daemon dies. To detect the last, its standard input is a
    socket whose other end only the daemon holds.
    """

    argv: list[str]
    stop_signal: signal.Signals


class Backend(Protocol):
    """A way to enforce bounds on a command: bubblewrap, sandlock or sandbox-exec."""

    @property
    def name(self) -> str: ...

    @property
    def mounts(self) -> bool:
        """Whether it can mount one path over another, which a private /tmp requires."""

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        """How to run `argv` within `bounds`. Raises UserError if it cannot enforce them."""


def under_keeper(argv: list[str], cwd: Path) -> Launch:
    """Run `argv` under `keeper.py`, which cleans up its processes but restricts nothing."""
    return Launch([sys.executable, "-I", "-S", str(_KEEPER), str(cwd), *argv], signal.SIGTERM)


def run_launcher(
    launch: Launch,
    env: Mapping[str, str],
    stdout: Sink,
    stderr: Sink,
    *,
    timeout_s: float,
    cancel: Cancel,
) -> int | None:
    """Run a launcher, passing its output to `stdout` and `stderr` as it arrives.

    Returns the exit code, or None on a timeout. Raises Cancelled.
    """
    cancel.check()
    daemon_end, launcher_end = socket.socketpair()
    with (
        daemon_end,
        launcher_end,
        subprocess.Popen(
            launch.argv,
            env=env,
            cwd="/",
            stdin=launcher_end.fileno(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process,
        selectors.PollSelector() as pipes,
    ):
        assert process.stdout
        assert process.stderr
        pipes.register(process.stdout, selectors.EVENT_READ, stdout)
        pipes.register(process.stderr, selectors.EVENT_READ, stderr)
        ended = False
        try:
            ended = _forward_output(process, pipes, timeout_s, cancel)
        finally:
            if not ended:
                _signal(process, launch.stop_signal)
                if not _forward_output(process, pipes, _GRACE_S, Cancel()):
                    _signal(process, signal.SIGKILL)
    if not ended:
        cancel.check()
        return None
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _forward_output(
    process: subprocess.Popen[bytes], pipes: selectors.BaseSelector, seconds: float, cancel: Cancel
) -> bool:
    """Forward output for up to `seconds`. Returns whether the launcher exited in that time."""
    deadline = time.monotonic() + seconds
    exited_at = None
    while pipes.get_map():
        now = time.monotonic()
        if exited_at is None and process.poll() is not None:
            exited_at = now
        if exited_at is None and (now >= deadline or cancel.is_set()):
            return False
        if exited_at is not None and now > exited_at + _GRACE_S:
            break  # a process that the launcher could not kill still has a pipe open
        for key, _ in pipes.select(_POLL_S):
            if data := os.read(key.fd, _CHUNK):
                key.data(data)
            else:
                pipes.unregister(key.fileobj)
    return True


def _signal(process: subprocess.Popen[bytes], number: signal.Signals) -> None:
    if process.returncode is None:  # once it is reaped, its pid may be reused
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
