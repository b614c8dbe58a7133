"""`Sandbox`, which runs a run's shell commands within its bounds."""

import errno
import os
import stat
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.domain.refusal import Refusal
from workrail_actors.domain.run_settings import SandboxOptions, Service
from workrail_actors.errors import ProgramFailed, UserError, raise_if_host_fault
from workrail_actors.masking import Masker
from workrail_actors.private_files import remove_path
from workrail_actors.settings import Settings
from workrail_actors.text import well_formed
from workrail_actors.trusted_path import mark_as_written
from workrail_actors.workspace.sandbox import git_disarm
from workrail_actors.workspace.sandbox.bounds import (
    FIXED_HOME,
    FIXED_TMP,
    FIXED_WORKSPACE,
    Access,
    Bounds,
    real,
)
from workrail_actors.workspace.sandbox.container import Container
from workrail_actors.workspace.sandbox.covers import with_lasting_covers
from workrail_actors.workspace.sandbox.description import describe_sandbox
from workrail_actors.workspace.sandbox.files import status_of
from workrail_actors.workspace.sandbox.kept import end_sandboxes, kept_sandbox
from workrail_actors.workspace.sandbox.launcher import BASH, Backend, under_keeper
from workrail_actors.workspace.sandbox.limits import DiskLimit, Limits, refuse_unenforced
from workrail_actors.workspace.sandbox.output import CommandOutput, Stream, new_job_log
from workrail_actors.workspace.sandbox.placeholder import placeholder
from workrail_actors.workspace.sandbox.policy import TMP, CloneAccess, SandboxPolicy
from workrail_actors.workspace.sandbox.scratch import Scratch
from workrail_actors.workspace.sandbox.shell import SHELL_ARGV, Shell, Task
from workrail_actors.workspace.sandbox.variables import (
    command_environment,
    guard_secrets,
    operator_home,
)

CANNOT_START = 126  # as a shell reports it
NOT_RUN = "The command was not run. "
# A sweep searches the workspace for new git hooks and config. It follows every command, unless the
# workspace has more folders than this; then it runs at intervals.
_SMALL_WORKSPACE = 500
_SWEEP_INTERVAL_S = 30
_IN_PLACE = (
    "This run works in the user's own folder, where nothing may run between commands. "
    "Only a run with its own clone has services and background jobs."
)


@dataclass(frozen=True, slots=True)
class Finished:
    """The result of one command. `output` is stdout and stderr together, with secrets masked."""

    exit_code: int | None  # None if it timed out
    output: str
    timed_out: bool
    used_stderr: bool = False


@dataclass(frozen=True, slots=True)
class Job:
    """A command that runs in the background."""

    group: int  # its process group, as commands see it
    log: Path


class Sandbox:
    """Runs the commands of one run, and knows what that run may reach.

    Commands go into one sandbox, which starts with the first of them. Instances with the same
    arguments, such as those of a run and its children, share it.

    With `fixed_paths`, commands and file tools find the workspace and the home folder at the same
    paths in every run. `workspace`, `home` and `bounds` have the paths that commands see.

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
        secret_files: Sequence[Path] = (),
        clone: CloneAccess | None = None,
        fixed_paths: bool = False,
        env: Mapping[str, str] | None = None,
        services: Sequence[Service] = (),
        on_refusal: Callable[[Refusal], None] = lambda _: None,
    ) -> None:
        if backend is None and not options.off:
            raise ValueError("only `sandbox: off` runs without a backend")
        if bool(options.image) != isinstance(backend, Container) and not options.off:
            raise ValueError("`sandbox.image` and the container backend go together")
        if options.hosts and isinstance(backend, Container) and not backend.has_user_namespace:
            raise UserError(
                "sandbox.hosts cannot be enforced in a Docker container, whose network the daemon "
                "may not enter. Install podman and give it the image, or remove hosts."
            )
        self._folder, self._fixed_paths = real(workspace), fixed_paths
        self.workspace = FIXED_WORKSPACE if fixed_paths else self._folder
        self.masker = masker
        self._backend = None if options.off else backend
        self._options = options
        self._settings = settings
        self._scratch_root = scratch
        self._policy = SandboxPolicy(
            options, workspace.absolute(), settings, masker, protected, clone, secret_files
        )
        self._next_sweep = 0.0
        self._on_refusal = on_refusal
        self._env, self._services = dict(env or {}), tuple(services)
        if services and not clone:
            raise UserError(f"The trigger's services cannot start. {_IN_PLACE}")
        guard_secrets(options, self._env, settings, masker)
        refuse_unenforced(options)
        if self._backend:
            self._policy.check()
        if self._backend and not self._backend.mounts:
            # Such a backend cannot enforce every rule. Let it refuse now, before any model call.
            self._backend.launch(self._bounds(setup=False), [], self.workspace)
        same = (backend, options, tuple(protected), tuple(self._env.items()), self._services)
        self._kept = kept_sandbox(self._folder, scratch, self.workspace, (*same, bool(clone)))
        self._kept.users.add(self)

    @cached_property
    def bounds(self) -> Bounds:
        """What the agent's commands and file tools may reach."""
        return self._bounds(setup=False)

    @property
    def home(self) -> Path:
        """The folder that commands see as $HOME."""
        if self._fixed_paths:
            return FIXED_HOME
        return self._scratch.home if self._backend else operator_home(self._settings)

    def run(
        self,
        command: str,
        *,
        timeout_s: float,
        cancel: Cancel,
        cwd: Path | None = None,
        setup: bool = False,
        services: bool = True,
        check: bool = False,
    ) -> Finished:
        """Run a Bash command. If it cannot start, the result has exit code 126 and the reason.

        With `setup`, it gets a sandbox of its own, with the wider bounds of the trigger's setup.
        Without `services`, the trigger's services are not started for it.
        A `check` is a command whose result the host relies on. It runs in a sandbox in which no
        other kind of command has run, so that none can trace it or write to its output.
        """
        command, wanted = well_formed(command), self._services if services and not setup else ()
        try:
            cancel.check()
            bounds = self._bounds(setup=True) if setup else self.bounds
            cwd = self._checked_folder(bounds, cwd)
            with ExitStack() as stack:
                if setup or (check and not wanted):
                    shell = stack.enter_context(closing(self._start(bounds, setup=setup)))
                    problem = None
                else:
                    shell, problem = stack.enter_context(self._use_kept(wanted, check, cancel))
                if problem and check:
                    raise UserError(problem)
                finished = self._run_in(shell, command, cwd, timeout_s, cancel, bounds)
        except (OSError, ValueError, UserError) as error:
            if isinstance(error, ProgramFailed) and (setup or check):
                raise  # no sandbox started, which says nothing of the run's work
            return self._not_run(error)
        notes = [] if setup or check else [*self._kept.take_notes(), *filter(None, [problem])]
        return replace(finished, output=finished.output + "".join(f"\n[{n}]" for n in notes))

    def start_job(self, command: str, *, cancel: Cancel, cwd: Path | None = None) -> Job | Finished:
        """Start a command in the background, or say why it cannot start."""
        try:
            if not self._policy.clone:
                raise UserError(f"{_IN_PLACE} Start and use a server in one command.")
            cwd = self._checked_folder(self.bounds, cwd)
            with self._use_kept(self._services, False, cancel) as (shell, _):
                log = new_job_log(self._scratch.logs, self.masker)
                task = self._kept.start_job(shell, well_formed(command), cwd, log)
        except (OSError, ValueError, UserError) as error:
            return self._not_run(error)
        if not task.group:
            return self._not_run(UserError(task.stopped_because))
        return Job(task.group, log.path)

    def close(self) -> None:
        """End everything that runs in the sandbox. The next command starts a new one."""
        self._kept.users.discard(self)
        end_sandboxes(self._scratch_root)

    def leave(self, *, keep: bool) -> None:
        """Stop using the sandbox. The last user ends it, unless it is to `keep` it for the next."""
        self._kept.users.discard(self)
        if self._kept.users:
            return
        with self._kept.starting.held(Cancel()):
            if not self._kept.users and keep:
                self._kept.wait_for_next_user()
            elif not self._kept.users:
                self._kept.end()

    def disarm(self) -> tuple[Path, ...]:
        """Rename the git hooks and config files that the run created, and return their paths.

        Call this when the run ends or parks, and before the host runs git in the workspace.
        """
        has_run = self._backend and self._scratch_root.exists()
        return self._sweep(self._host_bounds(setup=True)) if has_run else ()

    def describe(self) -> str:
        in_place = not self._policy.clone
        return describe_sandbox(self._backend, self._options, self._services, in_place=in_place)

    @cached_property
    def _scratch(self) -> Scratch:
        mark_as_written(self._settings, [self._folder, *self._options.write])
        return Scratch.open(self._scratch_root, self._folder)

    @cached_property
    def _disk(self) -> DiskLimit:
        folders = (self._folder, self._scratch.home, self._scratch.tmp)
        return DiskLimit(self._options.disk_mb, folders, self._scratch.began_ns)

    def _bounds(self, *, setup: bool) -> Bounds:
        bounds, scratch = self._host_bounds(setup=setup), self._scratch
        fixed = {self._folder: FIXED_WORKSPACE, scratch.home: FIXED_HOME, scratch.tmp: FIXED_TMP}
        return bounds.moved(fixed) if self._fixed_paths else bounds

    def _host_bounds(self, *, setup: bool) -> Bounds:
        env = command_environment(self._options, self._settings, self.masker, setup=False)
        mounts = bool(self._backend and self._backend.mounts)
        return self._policy.bounds(self._scratch, env, setup=setup, mounts=mounts)

    def _checked_folder(self, bounds: Bounds, cwd: Path | None) -> Path:
        _refuse_swapped_paths(bounds)
        return _working_folder(bounds, self.workspace / (cwd or ""))

    def _not_run(self, error: Exception) -> Finished:
        raise_if_host_fault(error)
        too_long = isinstance(error, OSError) and error.errno == errno.E2BIG
        reason = "It is too long. Write it to a file, and run that." if too_long else error
        message = self.masker.text(f"{NOT_RUN}{reason}")
        return Finished(CANNOT_START, message, timed_out=False, used_stderr=True)

    @contextmanager
    def _use_kept(
        self, services: Sequence[Service], check: bool, cancel: Cancel
    ) -> Iterator[tuple[Shell, str | None]]:
        """The run's sandbox with its services started, and the reason if one is not ready."""
        kept = self._kept
        kept.users.add(self)
        with kept.commands.held(cancel) if check else kept.commands.shared(cancel):
            with kept.starting.held(cancel):
                if check and kept.agent_has_run:
                    kept.end()
                shell = kept.shell(self.bounds, partial(self._start, self.bounds, setup=False))
                kept.agent_has_run |= not check
                logs = self._scratch.logs
                problem = kept.start_services(shell, services, logs, self.masker, cancel)
            yield shell, problem

    def _start(self, bounds: Bounds, *, setup: bool) -> Shell:
        """Start a sandbox. Whatever has to last exactly as long is entered into `cleanup`."""
        with ExitStack() as cleanup:
            pipes = Path(tempfile.mkdtemp(prefix="pipes-", dir=self._scratch.root))
            cleanup.callback(remove_path, pipes)
            env, proxy = self._environment(bounds, setup=setup), None
            if self._backend and self._options.hosts and not setup:
                from workrail_actors.workspace.proxy.attach import SandboxProxy

                proxy = SandboxProxy(
                    self._options,
                    self._settings,
                    self._on_refusal,
                    own_network=self._backend.mounts,
                    folder=pipes,
                    cleanup=cleanup,
                )
                env = proxy.added_to(env)
            if self._backend and self._backend.mounts:
                for path in map(real, self._policy.protected):
                    if bounds.access(path.parent) is Access.WRITE:
                        cleanup.enter_context(placeholder(path))
            limits = Limits(self._options, self._disk)
            cleanup.callback(limits.remove)
            bounds = bounds.with_pipes(pipes, proxy.port if proxy else None)
            if self._backend and self._backend.mounts:
                bounds = with_lasting_covers(bounds, pipes / "folders", cleanup)
            launch = (
                self._backend.launch(bounds, SHELL_ARGV, self.workspace)
                if self._backend
                else under_keeper(SHELL_ARGV, self.workspace)
            )
            if env["SHELL"] == BASH:
                env["SHELL"] = launch.interpreter
            shell = Shell(launch, pipes=pipes, env=env, limits=limits, cleanup=cleanup.pop_all())
        if proxy:
            shell.take_notes = proxy.take_notes
            try:
                proxy.attach(shell.pid)
            except OSError:
                shell.close()
                raise
        return shell

    def _environment(self, bounds: Bounds, *, setup: bool) -> dict[str, str]:
        if bounds.rule_for(TMP).stand_in:
            tmp = TMP
        else:
            tmp = FIXED_TMP if self._fixed_paths else self._scratch.short_tmp()
        env = {"HOME": str(self.home), "TMPDIR": str(tmp), "SHELL": BASH}
        env |= command_environment(self._options, self._settings, self.masker, setup=setup)
        if self._backend and os.geteuid() == 0:
            env |= dict.fromkeys(env.keys() & {"USER", "LOGNAME"}, "nobody")
        if self._backend:  # Java takes the home from /etc/passwd, and not from $HOME
            env.setdefault("GRADLE_USER_HOME", str(self.home / ".gradle"))
        if setup and self._backend and self._policy.clone and not self._options.write:
            # Otherwise npm downloads a package again unless the lock file has its checksum. This
            # is safe only with a private cache, which `Environment` rids of lists of versions.
            env.setdefault("npm_config_prefer_offline", "true")
        if self._services:
            env["WORKTRAIN_LOGS"] = str(self._scratch.logs)
        return env | self._env

    def _run_in(
        self,
        shell: Shell,
        command: str,
        cwd: Path,
        timeout_s: float,
        cancel: Cancel,
        bounds: Bounds,
    ) -> Finished:
        output = CommandOutput(self._scratch.output)
        stdout, stderr = Stream(output, self.masker), Stream(output, self.masker)
        task = Task("command", stdout, stderr)
        try:
            in_time = shell.run(task, command, cwd, timeout_s, cancel)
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
        text += "".join(f"\n[{self.masker.text(note)}]" for note in shell.take_notes())
        if in_time and task.stopped_because:
            text += f"\n[The command was ended. {task.stopped_because}]"
        return Finished(task.exit_code if in_time else None, text, not in_time, stderr.used)

    def _sweep(self, bounds: Bounds) -> tuple[Path, ...]:
        """Disarm git files in the writable folders, and schedule the next automatic sweep."""
        writable = [rule.path for rule in bounds.rules if rule.access is Access.WRITE]
        # Outside the workspace, only a linked worktree's git folder (it has a HEAD) matters.
        roots = [
            path for path in writable if path == self._folder or os.path.lexists(path / "HEAD")
        ]
        sweep = git_disarm.disarm(bounds, roots, self._scratch.began_ns, real(self._settings.home))
        if sweep.folders_seen > _SMALL_WORKSPACE:
            self._next_sweep = time.monotonic() + _SWEEP_INTERVAL_S
        return sweep.set_aside


def _refuse_swapped_paths(bounds: Bounds) -> None:
    """Raise UserError if a rule's path has been replaced by a symlink.

    Another run that shares the workspace could do that, and a backend would follow the link.
    """
    for path in bounds.in_writable_folders:
        if os.path.realpath(path) != str(path):
            raise UserError(f"{path} was replaced by a symlink during the run. Restore it.")


def _working_folder(bounds: Bounds, path: Path) -> Path:
    try:
        folder = bounds.resolve(path)
        if stat.S_ISDIR(status_of(bounds, folder).st_mode):
            return folder
        reason: str | None = "Not a folder"
    except OSError as error:
        reason = error.strerror
    raise UserError(f"Its working folder {path} cannot be used: {reason}.")
