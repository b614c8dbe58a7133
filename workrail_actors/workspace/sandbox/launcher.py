"""Running one launcher to its end, within a time limit, leaving nothing behind."""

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

Sink = Callable[[bytes], None]


@dataclass(frozen=True, slots=True)
class Launch:
    """A launcher exits when its command does, and takes the command's descendants with it.

    It does so too when the daemon dies, and when it gets `stop_signal`. Its standard input is a
    socket whose other end only the daemon holds.
    """

    argv: list[str]
    stop_signal: signal.Signals


def run_launcher(
    launch: Launch,
    env: Mapping[str, str],
    stdout: Sink,
    stderr: Sink,
    *,
    timeout_s: float,
    cancel: Cancel,
) -> int | None:
    """The exit code, or None if time ran out. Raises Cancelled."""
    cancel.check()
    pipe = subprocess.PIPE
    held, lifeline = socket.socketpair()
    with (
        held,
        lifeline,
        subprocess.Popen(
            launch.argv,
            env=env,
            cwd="/",
            stdin=lifeline.fileno(),
            stdout=pipe,
            stderr=pipe,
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
            ended = _pump(process, pipes, timeout_s, cancel)
        finally:
            if not ended:
                _signal(process, launch.stop_signal)
                if not _pump(process, pipes, _GRACE_S, Cancel()):
                    _signal(process, signal.SIGKILL)
    if not ended:
        cancel.check()
        return None
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _pump(
    process: subprocess.Popen[bytes], pipes: selectors.BaseSelector, seconds: float, cancel: Cancel
) -> bool:
    """Pass output on, and say whether the launcher ended in time."""
    deadline = time.monotonic() + seconds
    exited_at = None
    while pipes.get_map():
        now = time.monotonic()
        if exited_at is None and process.poll() is not None:
            exited_at = now
        if exited_at is None and (now >= deadline or cancel.is_set()):
            return False
        if exited_at is not None and now > exited_at + _GRACE_S:
            break  # something that the launcher could not end holds a pipe
        for key, _ in pipes.select(_POLL_S):
            if data := os.read(key.fd, _CHUNK):
                key.data(data)
            else:
                pipes.unregister(key.fileobj)
    return True


def _signal(process: subprocess.Popen[bytes], number: signal.Signals) -> None:
    if process.returncode is None:  # once it is reaped, its id may be someone else's
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)


# The programs that can hold a command to its bounds.


_KEEPER = Path(__file__).with_name("keeper.py")


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def mounts(self) -> bool:
        """Whether it can show one file in the place of another, as a private /tmp needs."""

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        """Raises UserError if it cannot keep these bounds."""


def kept(argv: list[str], cwd: Path) -> Launch:
    """A launch under the keeper, which adds no bounds of its own."""
    return Launch([sys.executable, "-I", "-S", str(_KEEPER), str(cwd), *argv], signal.SIGTERM)
