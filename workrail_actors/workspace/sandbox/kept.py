"""The sandbox that a run keeps between its commands, and shares with its child runs."""

import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal
from weakref import WeakSet, WeakValueDictionary

from workrail_actors.cancel import Cancel
from workrail_actors.domain.run_settings import Service
from workrail_actors.masking import Masker
from workrail_actors.workspace.locks import FolderLock
from workrail_actors.workspace.sandbox.bounds import Bounds, real
from workrail_actors.workspace.sandbox.output import Log, Stream
from workrail_actors.workspace.sandbox.scratch import remove_short_tmp
from workrail_actors.workspace.sandbox.shell import Shell, Task

_FIRST_POLL_S, _LONGEST_POLL_S = 0.05, 1.0
_RENEWED = (
    "The sandbox was replaced before this command, as its mounts or limits had changed. "
    "Services start again by themselves, and background jobs do not."
)


class KeptSandbox:
    """Starts a run's sandbox when it is needed, and knows its services and background jobs."""

    def __init__(self, workspace: Path, scratch: Path, cwd: Path) -> None:
        self.workspace, self.scratch = workspace, scratch
        self._cwd = cwd  # the workspace, as commands see it
        self.users: WeakSet[object] = WeakSet()
        self.commands = FolderLock()  # held by a command that needs the sandbox to itself
        self.starting = FolderLock()  # held while the sandbox or its services start
        self.agent_has_run = False
        self._shell: Shell | None = None
        self._finalizer: Callable[[], object] = lambda: None
        self._files: list[tuple[int, int] | None] = []
        self._services: dict[str, Task | str] = {}  # a string says why one did not start
        self._waiting = ExitStack()
        self._notes: list[str] = []

    def shell(self, bounds: Bounds, start: Callable[[], Shell]) -> Shell:
        """The running sandbox, or a new one if a path that its rules name has been replaced.

        The user's own `git config` does that, and the new file would not be read-only.
        """
        self._stop_waiting()
        if not (self._shell and _identities(bounds) == self._files and self._shell.claim()):
            had_tasks = self._shell and self._shell.is_busy
            self.end()
            if had_tasks:
                self._notes.append(_RENEWED)
            before = _identities(bounds)
            self._shell = start()
            self._finalizer = weakref.finalize(self, self._shell.close)
            # A path that starting made is a placeholder, which the sandbox has mounted.
            self._files = [old or new for old, new in zip(before, _identities(bounds), strict=True)]
        return self._shell

    def start_services(
        self, shell: Shell, services: Sequence[Service], logs: Path, masker: Masker, cancel: Cancel
    ) -> str | None:
        """Start, in order, the services that are not running. Returns why one is not ready.

        One that never became ready is tried again only in a new sandbox.
        """
        for service in services:
            known = self._services.get(service.name)
            if isinstance(known, str):
                return known
            if known and not known.ended.is_set():
                continue
            log = Log(logs / f"{service.name}.log", masker)
            task = _logged_task("service", log, f"The service {service.name}", self._notes)
            shell.start(task, service.command, self._cwd)
            try:
                problem = self._wait_until_ready(shell, service, task, masker, cancel)
            except BaseException:
                shell.stop(task)
                raise
            if problem:
                shell.stop(task)
                self._services[service.name] = failure = (
                    f"The service {service.name} {problem}. The end of {log.path}:\n{log.tail()}"
                )
                return failure
            self._services[service.name] = task
        return None

    def start_job(self, shell: Shell, command: str, cwd: Path, log: Log) -> Task:
        task = _logged_task("job", log, f"The background job of {log.path}", self._notes)
        shell.start(task, command, cwd)
        if not task.started.wait(60):
            shell.stop(task)
        return task

    def take_notes(self) -> list[str]:
        """What has happened to jobs and services since the agent was last told."""
        notes = self._notes[:]
        del self._notes[: len(notes)]
        return notes

    def wait_for_next_user(self) -> None:
        """Keep the jobs and services, paused, until a related run's next command."""
        self._stop_waiting()
        if self._shell and self._shell.is_busy:
            self._waiting.enter_context(self._shell.paused())
            _unused.add(self)
        else:
            self.end()

    def end(self) -> None:
        self._finalizer()
        self._stop_waiting()
        self._shell, self._services, self.agent_has_run = None, {}, False

    @contextmanager
    def paused(self) -> Iterator[None]:
        with ExitStack() as stack:
            if shell := self._shell:
                stack.enter_context(shell.paused())
            yield

    def _stop_waiting(self) -> None:
        self._waiting.close()
        _unused.discard(self)

    def _wait_until_ready(
        self, shell: Shell, service: Service, task: Task, masker: Masker, cancel: Cancel
    ) -> str | None:
        deadline = time.monotonic() + service.ready_seconds
        pause_s = _FIRST_POLL_S
        while not task.ended.is_set():
            if (left_s := deadline - time.monotonic()) <= 0:
                return f"was not ready after {service.ready_seconds:g} s, by `{service.ready}`"
            probe = Task("command", Stream(None, masker), Stream(None, masker))
            shell.run(probe, service.ready, self._cwd, left_s, cancel)
            if probe.exit_code == 0:
                return None
            # Frequent probes would slow the start, as sandlock's broker serves one call at a time.
            task.ended.wait(min(pause_s, left_s))
            pause_s = min(2 * pause_s, _LONGEST_POLL_S)
        return f"exited with status {task.exit_code} before it was ready"


_kept: WeakValueDictionary[Hashable, KeptSandbox] = WeakValueDictionary()
_unused: set[KeptSandbox] = set()  # those that outlive their users, between a parent and a child
_registering = threading.RLock()


def kept_sandbox(
    workspace: Path, scratch: Path, cwd: Path, settings: tuple[object, ...]
) -> KeptSandbox:
    """The one sandbox of all that have these folders and settings, as a run's children do."""
    key = (workspace, real(scratch), cwd, settings)
    with _registering:
        if not (kept := _kept.get(key)):
            kept = _kept[key] = KeptSandbox(*key[:3])
            weakref.finalize(kept, _remove_link_if_unused, kept.scratch)
        return kept


def end_sandboxes(scratch: Path) -> None:
    """End whatever still runs for the run that has this scratch folder."""
    for kept in _all():
        if kept.scratch == real(scratch):
            kept.end()
    remove_short_tmp(scratch)


@contextmanager
def jobs_paused(workspace: Path) -> Iterator[None]:
    """Pause background jobs and services, which could swap a file for a link as it is read."""
    with ExitStack() as stack:
        for kept in _all():
            if kept.workspace == real(workspace):
                stack.enter_context(kept.paused())
        yield


def _remove_link_if_unused(scratch: Path) -> None:
    if not any(kept.scratch == scratch for kept in _all()):
        remove_short_tmp(scratch)


def _all() -> list[KeptSandbox]:
    with _registering:
        return list(_kept.values())


def _logged_task(kind: Literal["job", "service"], log: Log, name: str, notes: list[str]) -> Task:
    def on_end(task: Task) -> None:
        ending = task.stopped_because or f"It exited with status {task.exit_code}."
        log.close(f"[{ending}]")
        notes.append(f"{name} has ended. {ending}")

    return Task(kind, log.stdout, log.stderr, on_end)


def _identities(bounds: Bounds) -> list[tuple[int, int] | None]:
    return [_identity(rule.on_host) for rule in bounds.rules]


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
