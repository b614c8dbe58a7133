"""`Sandbox`, which runs a run's shell commands within its bounds."""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.errors import UserError
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.text import well_formed
from workrail_actors.trusted_path import mark_as_written
from workrail_actors.workspace.sandbox import git_disarm
from workrail_actors.workspace.sandbox.bounds import Access, Bounds, real
from workrail_actors.workspace.sandbox.environment import (
    command_environment,
    operator_home,
    refuse_secrets,
)
from workrail_actors.workspace.sandbox.files import status_of
from workrail_actors.workspace.sandbox.launcher import Backend, Launch, run_launcher, under_keeper
from workrail_actors.workspace.sandbox.output import CommandOutput, Stream
from workrail_actors.workspace.sandbox.policy import TMP, CloneAccess, SandboxPolicy
from workrail_actors.workspace.sandbox.scratch import Scratch

CANNOT_START = 126  # as a shell reports it
_SHELL = "/bin/bash"
# A sweep searches the workspace for new git hooks and config. It follows every command, unless the
# workspace has more folders than this; then it runs at intervals.
_SMALL_WORKSPACE = 500
_SWEEP_INTERVAL_S = 30
_PLACEHOLDER_ATTEMPTS = 100


@dataclass(frozen=True, slots=True)
class Finished:
    """The result of one command. `output` is stdout and stderr together, with secrets masked."""

    exit_code: int | None  # None if it timed out
    output: str
    timed_out: bool
    used_stderr: bool = False


class Sandbox:
    """Runs the commands of one run, and knows what that run may reach.

    The constructor raises UserError if the settings are unsafe or the backend cannot enforce them.
    """

    def __init__(
        self,
        backend: Backend | None,
        options: SandboxOptions,
        *,
        workspace: Path,
        scratch: Path,
        settings: Settings,
        masker: Masker,
        protected: Sequence[Path] = (),
        clone: CloneAccess | None = None,
    ) -> None:
        if backend is None and not options.off:
            raise ValueError("only `sandbox: off` runs without a backend")
        self.workspace = real(workspace)
        self.masker = masker
        self._backend = None if options.off else backend
        self._options = options
        self._settings = settings
        self._scratch_root = scratch
        self._policy = SandboxPolicy(
            options, workspace.absolute(), settings, masker, protected, clone
        )
        self._next_sweep = 0.0
        refuse_secrets(options, settings, masker)
        masker.add(settings.get(name) for name in options.setup_env if name not in options.env)
        if self._backend:
            self._policy.check()
        if self._backend and not self._backend.mounts:
            # Such a backend cannot enforce every rule. Let it refuse now, before any model call.
            self._backend.launch(self._bounds(setup=False), [], self.workspace)

    @cached_property
    def bounds(self) -> Bounds:
        """What the agent's commands and file tools may reach."""
        return self._bounds(setup=False)

    @property
    def home(self) -> Path:
        """The folder that commands see as $HOME."""
        return self._scratch.home if self._backend else operator_home(self._settings)

    def run(
        self,
        command: str,
        *,
        timeout_s: float,
        cancel: Cancel,
        cwd: Path | None = None,
        setup: bool = False,
    ) -> Finished:
        """Run a Bash command. If it cannot start, the result has exit code 126 and the reason.

        With `setup`, the command gets the wider bounds of the trigger's setup.
        """
        try:
            return self._run(well_formed(command), cwd or self.workspace, timeout_s, cancel, setup)
        except (OSError, ValueError, UserError) as error:
            too_long = isinstance(error, OSError) and error.errno == errno.E2BIG
            reason = "It is too long. Write it to a file, and run that." if too_long else error
            message = self.masker.text(f"The command was not run. {reason}")
            return Finished(CANNOT_START, message, timed_out=False, used_stderr=True)

    def disarm(self) -> tuple[Path, ...]:
        """Rename the git hooks and config files that the run created, and return their paths.

        Call this when the run ends or parks, and before the host runs git in the workspace.
        """
        has_run = self._backend and self._scratch_root.exists()
        return self._sweep(self._bounds(setup=True)) if has_run else ()

    def describe(self) -> str:
        """Describe the bounds for the system prompt, identically for all runs of a trigger."""
        options = self._options
        lifetime = "What a command starts ends with it, so start and use a server in one command."
        if not self._backend:
            return f"Commands run on the operator's machine with no sandbox. {lifetime}"
        tmp = "/tmp" if self._backend.mounts else "$TMPDIR"
        private = f"$HOME and {tmp} (both private to this run)"
        writable = ["the workspace", private, *map(str, options.write)]
        readable = ["system toolchains", *map(str, options.read)]
        network = "is open" if options.network else "is closed, so nothing can be downloaded"
        git = "" if self._policy.clone else ", and git's hooks and config cannot be changed"
        return (
            f"Your tools run in a sandbox: you can write {', '.join(writable)}; you can read "
            f"{', '.join(readable)}; all else is closed. The network {network}{git}. {lifetime}"
        )

    @cached_property
    def _scratch(self) -> Scratch:
        mark_as_written(self._settings, [self.workspace, *self._options.write])
        return Scratch.open(self._scratch_root, self.workspace)

    def _bounds(self, *, setup: bool) -> Bounds:
        env = command_environment(self._options, self._settings, self.masker, setup=False)
        mounts = bool(self._backend and self._backend.mounts)
        return self._policy.bounds(self._scratch, env, setup=setup, mounts=mounts)

    def _run(
        self, command: str, cwd: Path, timeout_s: float, cancel: Cancel, setup: bool
    ) -> Finished:
        bounds = self._bounds(setup=True) if setup else self.bounds
        _refuse_swapped_paths(bounds)
        cwd = _working_folder(bounds, self.workspace / cwd)
        tmp = TMP if bounds.rule_for(TMP).stand_in else self._scratch.tmp
        env = {"HOME": str(self.home), "TMPDIR": str(tmp), "SHELL": _SHELL}
        env |= command_environment(self._options, self._settings, self.masker, setup=setup)
        argv = [_SHELL, "-c", command]
        output = CommandOutput(self._scratch.output)
        stdout, stderr = Stream(output, self.masker), Stream(output, self.masker)
        try:
            with self._launch(bounds, argv, cwd) as launch:
                code = run_launcher(
                    launch, env, stdout.feed, stderr.feed, timeout_s=timeout_s, cancel=cancel
                )
        finally:
            stdout.close()
            stderr.close()
            text = output.close()
            # Nobody else uses a run's own clone meanwhile, so that is swept only at the end.
            due = self._backend and not self._policy.clone and time.monotonic() >= self._next_sweep
            set_aside = self._sweep(bounds) if due else ()
        if set_aside:
            names = self.masker.text(well_formed(", ".join(map(str, set_aside))))[:500]
            text += f"\n[Renamed, as git outside the sandbox could run what they hold: {names}]"
        return Finished(code, text, timed_out=code is None, used_stderr=stderr.used)

    @contextmanager
    def _launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Iterator[Launch]:
        with ExitStack() as placeholders:
            if self._backend and self._backend.mounts:
                for path in map(real, self._policy.protected):
                    if bounds.access(path.parent) is Access.WRITE:
                        placeholders.enter_context(placeholder(path))
            yield (
                self._backend.launch(bounds, argv, cwd)
                if self._backend
                else under_keeper(argv, cwd)
            )

    def _sweep(self, bounds: Bounds) -> tuple[Path, ...]:
        """Disarm git files in the writable folders, and schedule the next automatic sweep."""
        writable = [rule.path for rule in bounds.rules if rule.access is Access.WRITE]
        # Outside the workspace, only a linked worktree's git folder (it has a HEAD) matters.
        roots = [
            path for path in writable if path == self.workspace or os.path.lexists(path / "HEAD")
        ]
        sweep = git_disarm.disarm(bounds, roots, self._scratch.began_ns, real(self._settings.home))
        if sweep.folders_seen > _SMALL_WORKSPACE:
            self._next_sweep = time.monotonic() + _SWEEP_INTERVAL_S
        return sweep.set_aside


def _refuse_swapped_paths(bounds: Bounds) -> None:
    """Raise UserError if a rule's path has been replaced by a symlink.

    Another run that shares the workspace could do that, and a backend would follow the link.
    """
    for rule in bounds.rules:
        if bounds.access(rule.path.parent) is Access.WRITE and real(rule.path) != rule.path:
            raise UserError(f"{rule.path} was replaced by a symlink during the run. Restore it.")


def _working_folder(bounds: Bounds, path: Path) -> Path:
    try:
        folder = bounds.resolve(path)
        if stat.S_ISDIR(status_of(bounds, folder).st_mode):
            return folder
        reason: str | None = "Not a folder"
    except OSError as error:
        reason = error.strerror
    raise UserError(f"Its working folder {path} cannot be used: {reason}.")


@contextmanager
def placeholder(path: Path) -> Iterator[None]:
    """Stop commands from creating a file at `path`, by keeping an empty folder there.

    A mount can only make an existing path read-only, so a missing file needs this. Git ignores an
    empty folder, and nothing mistakes it for the file. If the file exists, this does nothing. Runs
    in one workspace share the folder under a lock, and the last one removes it.
    """
    for _ in range(_PLACEHOLDER_ATTEMPTS):
        try:
            path.mkdir(parents=True, exist_ok=True)
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue  # another run has just removed it
        except PermissionError:
            if path.parent.stat().st_uid == os.geteuid():
                raise  # the folder is ours, so a command could chmod it and create the file
            yield
            return
        except FileExistsError:
            if os.path.lexists(path) and not path.is_dir():
                yield
                return
            continue
        try:
            fcntl.flock(fd, fcntl.LOCK_SH)
            if os.fstat(fd).st_nlink:
                yield
                return
        finally:
            with suppress(OSError):  # still in use, or not empty
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(fd).st_nlink:
                    path.rmdir()
            os.close(fd)
    raise OSError(f"{path} keeps changing, so it cannot be protected.")
