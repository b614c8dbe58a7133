"""`Shell`: one started sandbox, and the shell in it that starts each command.

The daemon writes POSIX shell code to the shell's standard input, and reads `ready`, `started TAG
PID` and `exited TAG STATUS` from its standard output. Both are sockets, which a command neither
inherits nor can open through /proc. A command's output goes through named pipes in a folder that
the sandbox cannot change. The shell runs only built-ins, and has none of the commands' variables.
"""

import errno
import itertools
import os
import selectors
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from workrail_actors.cancel import Cancel
from workrail_actors.errors import ProgramFailed
from workrail_actors.workspace.sandbox import processes
from workrail_actors.workspace.sandbox.launcher import BASH, Launch
from workrail_actors.workspace.sandbox.limits import Limits

# Without `--norc`, Bash would take the socket for a remote login, and run ~/.bashrc.
SHELL_ARGV = [BASH, "--norc", "--noprofile", "-s"]
KILLED = 137
# `set -m` gives a command its own process group, so that `kill 0` reaches no other. It also keeps
# `&` from making the command ignore SIGINT. The waiting subshell holds descriptor 3 until it has
# reported, so a pipe that closes before a report means that it was killed.
_PROLOGUE = """\
exec 2>/dev/null
set -m
start() {{ (
  ulimit -x "$1" || ulimit -w "$1"
  exec 3>{pipes}/"$1.out" 4>{pipes}/"$1.err" || {{ echo "exited $1 126"; exit; }}
  set -m
  (
    exec </dev/null >&3 2>&4 3>&- 4>&-
    cd "$2" || exit 126
    unset OLDPWD
    export {variables} 2>/dev/null
    exec {interpreter} -c "$3"
  ) &
  echo "started $1 $!"
  wait $!
  echo "exited $1 $?"
  case $4 in service) ;; *) kill -9 -$! ;; esac
) & }}
echo ready
"""
# If the machine runs out of memory, the kernel should pick a command and not the daemon.
_FIRST_TO_BE_KILLED = ("/bin/sh", "-c", 'echo 500 2>&- >/proc/self/oom_score_adj; exec "$@"', "sh")
_LONGEST_COMMAND = 128 * 1024 - 1  # bytes, which is Linux's limit on one argument
_CHUNK = 1 << 16
_TICK_S = 0.25
_ANSWER_WAIT_S = 60
_GRACE_S = 3
_IDLE_S = 20
_LONGEST_PAUSE_S = 600
_ENDED_WITH_SANDBOX = "Its sandbox was ended."


class Sink(Protocol):
    """Takes the bytes of one of a task's pipes."""

    def feed(self, data: bytes) -> None: ...


@dataclass(eq=False, slots=True)
class Task:
    """One command in a sandbox, with everything that it starts.

    A service whose command exits with 0 has gone into the background, and keeps running.
    """

    kind: Literal["command", "job", "service"]
    stdout: Sink
    stderr: Sink
    on_end: Callable[["Task"], None] = lambda _: None
    tag: int = 0
    group: int = 0  # its process group, as commands see it
    exit_code: int | None = None
    stopped_because: str | None = None  # set if the host ended it
    started: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)
    pipes: dict[int, Sink] = field(default_factory=dict)
    silent_since: float | None = None  # when its standard output closed


class Shell:
    """A running sandbox. One thread starts it, collects its output, and ends it."""

    def __init__(
        self,
        launch: Launch,
        *,
        pipes: Path,
        env: Mapping[str, str],
        limits: Limits,
        cleanup: ExitStack,
    ) -> None:
        """Start the sandbox. `cleanup` is closed once it has ended. Raises UserError or OSError."""
        self._launch, self._pipes, self._cleanup = launch, pipes, cleanup
        self._limits = limits
        self._measured_at = time.monotonic()
        self.take_notes: Callable[[], list[str]] = list  # what its proxy has to tell the agent
        self._tags = itertools.count(processes.first_tag(), -1)
        self._tasks: dict[int, Task] = {}
        self._lock = threading.RLock()  # for the tasks; it is also held while processes are killed
        self._sending = threading.Lock()
        self._ready, self._closed = threading.Event(), threading.Event()
        self._closing = False
        self._reports = self._errors = b""
        self._used_at = time.monotonic()
        self._pause: processes.Pause | None = None
        self._pauses = 0
        self._container: tuple[int, int] | None = None  # its first process: pid and pidfd
        self._selector = selectors.PollSelector()
        self._input, shells_input = socket.socketpair()
        self._output, shells_output = socket.socketpair()
        self._input.settimeout(_ANSWER_WAIT_S)
        cleanup.enter_context(self._input)
        cleanup.enter_context(self._output)
        # The launcher gets no variable that a trigger set, as it runs outside the sandbox.
        own_env = {"PATH": os.defpath, "LANG": "C.UTF-8", "TMPDIR": env["TMPDIR"]}
        own_env |= launch.env
        threading.Thread(
            target=self._serve,
            args=(own_env, shells_input, shells_output),
            name="sandbox",
            daemon=True,
        ).start()
        variables = shlex.join(f"{name}={value}" for name, value in env.items())
        quoted, interpreter = shlex.quote(str(pipes)), shlex.quote(launch.interpreter)
        self._send(_PROLOGUE.format(pipes=quoted, variables=variables, interpreter=interpreter))
        if not self._ready.wait(_ANSWER_WAIT_S) or self._closing:
            self.close()
            raise ProgramFailed(
                self._errors.decode(errors="replace").strip() or "No sandbox started."
            )
        try:
            self.pid = self._find_shell()
        except BaseException:
            self.close()
            raise
        limits.apply(self.pid, own_user_namespace=launch.user_namespace)
        self._state = self._inherited_state()

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    def claim(self) -> bool:
        """Whether it is still as it was started. If so, it will not be ended as idle just now."""
        with self._lock:
            self._used_at = time.monotonic()
            return not self._closing and self._inherited_state() == self._state

    def start(self, task: Task, command: str, cwd: Path) -> None:
        """Start a command. Raises ValueError or OSError if it cannot be run."""
        if "\0" in command:
            raise ValueError("It holds a null byte.")
        if len(command.encode()) > _LONGEST_COMMAND:
            raise OSError(errno.E2BIG, os.strerror(errno.E2BIG))
        with self._lock:
            if self._closing:
                raise OSError(_ENDED_WITH_SANDBOX)
            task.tag = next(self._tags)
            for path, sink in zip(self._paths(task), (task.stdout, task.stderr), strict=True):
                os.mkfifo(path, 0o600)
                task.pipes[os.open(path, os.O_RDONLY | os.O_NONBLOCK)] = sink
                path.chmod(0o200)  # so that no other command can read it
            self._tasks[task.tag] = task
        self._send(f"start {task.tag} {shlex.quote(str(cwd))} {shlex.quote(command)} {task.kind}\n")

    def run(self, task: Task, command: str, cwd: Path, timeout_s: float, cancel: Cancel) -> bool:
        """Run a command to its end. Returns False on a timeout. Raises Cancelled."""
        cancel.check()
        deadline = time.monotonic() + timeout_s
        self.start(task, command, cwd)
        while not task.ended.wait(min(0.1, max(deadline - time.monotonic(), 0))):
            if cancel.is_set() or time.monotonic() >= deadline:
                self.stop(task)
                cancel.check()
                return False
        return True

    def stop(self, task: Task) -> None:
        """End a task and all that it started, and wait for that."""
        if task.started.wait(_GRACE_S):
            task.stopped_because = task.stopped_because or "It was stopped."
            self._send(f"kill -9 -{task.group}; echo\n" if self._kills_groups(task) else "echo\n")
        if not task.started.is_set() or not task.ended.wait(4 * _GRACE_S):
            self.close()  # a command has stopped the shell

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep every command from running during the block, if need be by ending the sandbox."""
        with self._lock:
            self._pauses += 1
            self._used_at = time.monotonic()
            if self._tasks and not self._pause and not self._closing:
                self._pause = processes.Pause(self._top)
            failed = self._closing or (self._pause and not self._pause.complete)
        try:
            if failed:
                self.close()
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if self._pause and not self._pauses:
                    self._pause.resume()
                    self._pause = None

    def close(self) -> None:
        """End the sandbox, and wait until everything in it is gone."""
        self._closing = True
        with suppress(OSError):
            self._output.shutdown(socket.SHUT_RD)  # wakes its thread
        if threading.current_thread().name != "sandbox":  # the garbage collector runs anywhere
            self._closed.wait(_ANSWER_WAIT_S)

    def _kills_groups(self, task: Task) -> bool:
        return not processes.HAS_PROC and bool(task.group) and not task.ended.is_set()

    def _send(self, code: str) -> None:
        try:
            with self._sending:
                self._input.sendall(os.fsencode(code))
        except OSError:
            self.close()

    def _paths(self, task: Task) -> tuple[Path, Path]:
        return self._pipes / f"{task.tag}.out", self._pipes / f"{task.tag}.err"

    @property
    def _top(self) -> int:
        """The process below which all commands run."""
        return self._container[0] if self._container else self._launcher.pid

    def _find_shell(self) -> int:
        if sys.platform == "linux" and self._launch.find_shell:
            pid = self._launch.find_shell()
            with self._lock:
                if self._closing:
                    raise OSError(_ENDED_WITH_SANDBOX)
                self._container = pid, os.pidfd_open(pid)
                self._cleanup.callback(os.close, self._container[1])
            return pid
        return [self._launcher.pid, *processes.descendants(self._launcher.pid)][-1]

    def _inherited_state(self) -> tuple[bytes, bytes]:
        """What commands get from the shell, and others could change: its mounts and its limits."""
        mounts = processes.read(self.pid, "mountinfo") if self._launch.mounts else b""
        return mounts, processes.read(self.pid, "limits")

    def _serve(self, env: dict[str, str], stdin: socket.socket, stdout: socket.socket) -> None:
        try:
            with self._cleanup:
                # Started here, as `bwrap --die-with-parent` dies with the thread that started it.
                with stdin, stdout, ExitStack() as inherited:
                    for fd in self._launch.fds:
                        inherited.callback(os.close, fd)
                    self._launcher = subprocess.Popen(
                        [*_FIRST_TO_BE_KILLED, *self._launch.argv],
                        env=env,
                        cwd="/",
                        stdin=stdin.fileno(),
                        stdout=stdout.fileno(),
                        stderr=subprocess.PIPE,
                        pass_fds=self._launch.fds,
                        start_new_session=True,
                    )
                assert self._launcher.stderr
                with self._launcher.stderr as errors:
                    try:
                        self._watch(errors.fileno())
                    finally:
                        self._end(errors.fileno())
        except OSError as error:
            self._errors += str(error).encode()
        finally:
            self._closing = True
            self._closed.set()
            self._ready.set()

    def _watch(self, errors: int) -> None:
        """Handle the shell's reports and the tasks' output, until the sandbox is to end."""
        self._selector.register(self._output, selectors.EVENT_READ)
        self._selector.register(errors, selectors.EVENT_READ)
        while not self._closing:
            events = self._selector.select(_TICK_S if self._tasks else _IDLE_S / 4)
            with self._lock:
                for key, _ in events:
                    if key.data:
                        self._read_output(key.data, key.fd)
                    elif key.fd == errors:
                        self._read_errors(errors)
                    else:
                        self._read_reports()
                self._enforce_limits()
                self._finish_tasks()
                idle_s = time.monotonic() - self._used_at
                if self._pauses:
                    self._closing |= bool(self._pause) and idle_s > _LONGEST_PAUSE_S
                elif not self._tasks and not self._launch.mounts and self._ready.is_set():
                    self._closing |= idle_s > _IDLE_S
            self._closing |= self._launcher.poll() is not None

    def _read_errors(self, errors: int) -> None:
        data = os.read(errors, _CHUNK)
        self._errors = (self._errors + data)[-2000:]
        if not data:
            self._selector.unregister(errors)

    def _read_reports(self) -> None:
        data = self._output.recv(_CHUNK)
        self._closing |= not data
        *lines, self._reports = (self._reports + data).split(b"\n")
        for line in lines:
            match line.split():
                case [b"ready"]:
                    self._ready.set()
                case [b"started", tag, group] if task := self._tasks.get(int(tag)):
                    task.group = int(group)
                    for fd in task.pipes:
                        self._selector.register(fd, selectors.EVENT_READ, task)
                    task.started.set()
                case [b"exited", tag, code] if task := self._tasks.get(int(tag)):
                    task.exit_code = int(code)

    def _read_output(self, task: Task, fd: int) -> bool:
        """Pass on what one pipe holds. Returns whether there may be more."""
        try:
            data = os.read(fd, _CHUNK)
        except BlockingIOError:
            return False
        if data:
            task.pipes[fd].feed(data)
        elif fd in self._selector.get_map():
            self._selector.unregister(fd)
            if task.pipes[fd] is task.stdout:
                task.silent_since = time.monotonic()
        return bool(data)

    def _enforce_limits(self) -> None:
        """Stop the task that passed a limit. This is checked at intervals, and as a task ends."""
        tasks = [task for task in self._tasks.values() if not task.stopped_because]
        due = time.monotonic() >= self._measured_at + _TICK_S
        if not tasks or self._pause or not (due or any(map(_is_over, tasks))):
            return
        breach = self._limits.check(self._top if due else None)
        if due:
            self._measured_at = time.monotonic()
        if breach:
            # With no way to tell, a command is the likeliest cause, and a service the least likely.
            kind = min((task.kind for task in tasks), key=("command", "job", "service").index)
            known = [task for task in self._tasks.values() if task.tag == breach.tag]
            known = known or [task for task in tasks if task.exit_code == KILLED]  # by the kernel
            for task in known or (task for task in tasks if task.kind == kind):
                task.stopped_because = task.stopped_because or breach.reason

    def _finish_tasks(self) -> None:
        """Kill what is left of the tasks that are over. A paused process could not be reaped."""
        over = [task for task in self._tasks.values() if _is_over(task)]
        if not over or self._pause or self._closing:
            return
        spared = self._tasks.keys() - {task.tag for task in over}
        if not processes.kill_all_but(self._top, spared):
            self._closing = True
            return
        if any(task.stopped_because for task in over):
            self._limits.check(None)  # what it used until it died must not end the next command
        for task in over:
            self._finish(task)

    def _finish(self, task: Task) -> None:
        for fd in task.pipes:
            for _ in range(32):  # more than a pipe holds, but another task may be writing to it
                if not self._read_output(task, fd):
                    break
            with suppress(KeyError):
                self._selector.unregister(fd)
            os.close(fd)
        for path in self._paths(task):
            with suppress(OSError):
                path.unlink()
        del self._tasks[task.tag]
        if task.exit_code is None or task.stopped_because:
            task.exit_code = KILLED
        self._used_at = time.monotonic()
        task.on_end(task)
        task.started.set()
        task.ended.set()

    def _end(self, errors: int) -> None:
        with self._lock:
            self._closing = True
            if self._launcher.poll() is None:  # once it is reaped, its pid may be reused
                for pid, tag in processes.tagged(self._launcher.pid):
                    for each in (pid, *processes.descendants(pid)) if tag else ():
                        processes.kill(each)
            if sys.platform == "linux" and self._container:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(self._container[1], signal.SIGKILL)
            if self._pause:
                self._pause.resume()
            if self._container:
                with selectors.PollSelector() as exited:
                    exited.register(self._container[1], selectors.EVENT_READ)
                    exited.select(_ANSWER_WAIT_S)
            for end in (self._input, self._output):
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
            try:
                self._launcher.wait(_GRACE_S)
            except subprocess.TimeoutExpired:
                for pid in (*processes.descendants(self._launcher.pid), self._launcher.pid):
                    processes.kill(pid)
                self._launcher.wait()
            os.set_blocking(errors, False)
            with suppress(BlockingIOError):
                self._errors += os.read(errors, _CHUNK)
            for task in list(self._tasks.values()):
                if not _is_over(task):
                    task.stopped_because = _ENDED_WITH_SANDBOX
                self._finish(task)


def _is_over(task: Task) -> bool:
    if task.stopped_because:
        return True
    if task.exit_code is None:
        return task.silent_since is not None and time.monotonic() > task.silent_since + 1
    return task.kind != "service" or task.exit_code != 0
