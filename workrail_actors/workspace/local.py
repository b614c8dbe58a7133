"""`LocalWorkspace`: a run's folder and sandbox, on the machine that this process runs on."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from workrail_actors.cancel import Cancel
from workrail_actors.domain.refusal import Refusal
from workrail_actors.errors import UserError, clone_removed, workspace_gone
from workrail_actors.git import Git
from workrail_actors.masking import Masker
from workrail_actors.private_files import private_opener, replace_private_file
from workrail_actors.settings import Settings
from workrail_actors.workspace.environment import Environment
from workrail_actors.workspace.git.candidate import CommitRules, Objection, Revision, take_files
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.locks import lock_for
from workrail_actors.workspace.protocol import SetupStart, WorkerState
from workrail_actors.workspace.sandbox.commands import Finished, Sandbox
from workrail_actors.workspace.sandbox.files import open_file, replace_file
from workrail_actors.workspace.sandbox.launcher import Backend
from workrail_actors.workspace.sandbox.policy import CloneAccess
from workrail_actors.workspace.sandbox.scratch import Scratch
from workrail_actors.workspace.spec import WorkspaceSpec
from workrail_actors.workspace.tools.base import ToolCall, ToolResult
from workrail_actors.workspace.tools.toolbox import Toolbox
from workrail_actors.workspace.trial_folders import TrialFolders
from workrail_actors.workspace.warm_start import WarmStart

_MAX_CONFIG_BYTES = 1 << 20
_GIT_TIMEOUT_S = 120


class LocalWorkspace:
    """The `Workspace` that does the work, in the daemon or in a worker."""

    on_worker: WorkerState | None = None

    def __init__(
        self,
        spec: WorkspaceSpec,
        backend: Backend | None,
        settings: Settings,
        masker: Masker,
        cancel: Cancel,
        on_refusal: Callable[[Refusal], None] = lambda _: None,
    ) -> None:
        """Open the workspace. Raises UserError if its bounds cannot be enforced.

        `on_refusal` is told, on any thread, of requests that the proxy refuses.
        """
        self._spec, self._masker, self._cancel = spec, masker, cancel
        self._settings, self._backend = settings, backend
        self._lock = lock_for(spec.folder)
        self._clone = self._trials = access = None
        if spec.clone:
            self._clone = RunClone(spec.clone, Git.for_user(Path("/"), settings, cancel))
            self._trials = TrialFolders(self._clone, spec.scratch)
            access = CloneAccess(self._clone.borrowed_folders, spec.checkout)
        self._new_sandbox = partial(
            Sandbox,
            backend,
            spec.sandbox,
            workspace=spec.folder,
            scratch=spec.scratch,
            settings=settings,
            masker=masker,
            protected=spec.protected,
            secret_files=spec.secret_files,
            clone=access,
            fixed_paths=spec.fixed_paths,
            env=spec.env,
            services=spec.services,
            on_refusal=on_refusal,
        )
        self._sandbox = self._new_sandbox()
        self._trial_sandbox: Sandbox | None = None
        self._toolbox = Toolbox(self._sandbox)
        self.path = self._sandbox.workspace  # as the agent and its commands see it
        if self._clone:
            self._join(self._clone)

    def describe(self) -> str:
        return self._sandbox.describe()

    @property
    def is_ready(self) -> bool:
        if self._clone:
            return self._clone.is_ready
        if not self._spec.folder.is_dir():
            raise workspace_gone(self._spec.folder)
        return True

    def begin_setup(self, commit: str) -> bool:
        assert self._clone
        assert self._trials
        with self._lock.held(self._cancel):
            self._sandbox.close()
            self._trials.discard_spare()
            lost = self._clone.has_unsaved_work
            # Setup has the network and may have secrets, so it gets nothing that the agent wrote.
            Scratch.open(self._spec.scratch, self._spec.folder).clear()
            self._environment.discard()
            self._clone.create(commit)
            return lost

    @contextmanager
    def setting_up(
        self,
        commit: str,
        commands: Sequence[str],
        *,
        trusted: bool,
        for_proof: bool,
        reuse_venvs: bool,
    ) -> Iterator[SetupStart]:
        assert self._clone
        warm_start = WarmStart(
            self._spec, self._clone, self._backend, self._settings, self._masker, self._git_state
        )
        with (
            self._lock.held(self._cancel),
            warm_start.setting_up(
                commit, commands, trusted=trusted, for_proof=for_proof, reuse_venvs=reuse_venvs
            ) as start,
        ):
            yield start

    def _git_state(self) -> set[Path | bytes]:
        """The names and settings in `.git`, which no environment holds. Hooks are left out."""
        git, config = self._spec.folder / ".git", b""
        with suppress(OSError), open_file(self._sandbox.bounds, self.path / ".git/config") as file:
            config = file.read(_MAX_CONFIG_BYTES)
        names = (path for path in git.rglob("*") if not path.is_relative_to(git / "hooks"))
        return {*names, *(line for line in config.splitlines() if b"hooksPath" not in line)}

    def finish_setup(self, commit: str, *, setup_ran: bool) -> None:
        assert self._clone
        with self._lock.held(self._cancel):
            self._clone.finish_setup(commit, setup_ran=setup_ran)

    def call_tool(
        self, name: str, arguments: Mapping[str, Any], timeout_s: float, key: str = ""
    ) -> ToolResult:
        with self._lock.shared(self._cancel):
            if self._clone:
                self._clone.note_unsaved_work()
            return self._toolbox.call(name, arguments, timeout_s=timeout_s, cancel=self._cancel)

    def call_together(self, calls: Sequence[ToolCall], timeout_s: float) -> list[ToolResult]:
        with self._lock.shared(self._cancel):
            return self._toolbox.call_together(calls, timeout_s=timeout_s, cancel=self._cancel)

    @property
    def seen_files(self) -> str:
        return self._toolbox.save_seen_files()

    @seen_files.setter
    def seen_files(self, saved: str) -> None:
        self._toolbox.restore_seen_files(saved)

    def run_command(
        self,
        command: str,
        timeout_s: float,
        key: str = "",
        *,
        setup: bool = False,
        services: bool = True,
        keep_trial: bool = False,
    ) -> Finished:
        sandbox = self._trial_sandbox or self._sandbox
        run = partial(sandbox.run, command, timeout_s=timeout_s, cancel=self._cancel)
        run = partial(run, setup=setup, check=not setup, services=services)
        if self._trials and self._trial_sandbox:
            finished = self._unless_folder_removed(run())
            if keep_trial and finished.exit_code == 0:
                self._trials.keep()
            return finished
        # While child runs work side by side, there is no telling who wrote a file.
        clone = self._clone if setup or len(self._lock.users) == 1 else None
        with (
            self._lock.held(self._cancel) if clone else self._lock.shared(self._cancel),
            clone.recording_leftovers() if clone and clone.spec.branch else nullcontext(),
        ):
            return self._unless_folder_removed(run())

    def _unless_folder_removed(self, finished: Finished) -> Finished:
        """A command whose folder was removed under it has not judged the run's work."""
        if finished.exit_code == 0 or self._spec.folder.is_dir():
            return finished
        raise (clone_removed if self._clone else workspace_gone)(self._spec.folder)

    def put_material(self, name: str, content: str | bytes) -> Path:
        path = Scratch.open(self._spec.scratch, self._spec.folder).output / name.replace("/", "_")
        with open(path, "wb", opener=private_opener) as file:
            file.write(self._masker.json(content).encode() if isinstance(content, str) else content)
        return path

    def checkpoint(self, message: str) -> None:
        if self._clone and not self._lock.in_use:
            with self._lock.held(self._cancel):
                self._clone.checkpoint(message)

    def snapshot(self, rules: CommitRules) -> str | Objection:
        assert self._clone
        with self._lock.held(self._cancel):
            added = self._force_added(self._clone.spec.start)
            installed = set(self._clone.installed_among(added)).difference(rules.named_files)
            self._clone.force_add([path for path in added if path not in installed])
            return take_files(self._clone, rules, self._masker)

    def _force_added(self, start: str) -> list[str]:
        """The ignored files that the agent has added. Only its own git may read its index."""
        listing = self._sandbox.run(
            f"git diff --cached --name-only -z --no-renames --diff-filter=A {start} 2>/dev/null"
            " | git check-ignore -z --stdin --no-index 2>/dev/null",
            timeout_s=_GIT_TIMEOUT_S,
            cancel=self._cancel,
            services=False,
            check=True,
        )
        paths = listing.output.split("\0")[:-1]
        return [path for path in paths if not {"", ".", "..", ".git"} & {*path.split("/")}]

    def has_stash(self) -> bool:
        return os.path.lexists(self._spec.folder / ".git/logs/refs/stash")

    def files_left_out(self) -> list[str]:
        assert self._clone
        with self._lock.held(self._cancel):
            return self._clone.left_out()

    def prepare_trial(self) -> None:
        assert self._trials
        with self._lock.held(self._cancel):
            self._trials.prepare()

    @contextmanager
    def trial(self, revision: Revision, *, is_candidate: bool = False) -> Iterator[bool]:
        assert self._trials
        self._sandbox.close()  # the agent's jobs would go on writing, at the same paths
        in_place = self._trials.in_place(revision, is_candidate=is_candidate)
        with self._lock.held(self._cancel), in_place as resumed:
            self._trial_sandbox = self._new_sandbox()
            try:
                yield resumed
            finally:
                sandbox, self._trial_sandbox = self._trial_sandbox, None
                sandbox.close()

    def rewritten_by_setup(self) -> list[str]:
        assert self._trials
        return self._trials.rewritten_by_setup()

    def release_trial(self) -> None:
        assert self._trials
        with self._lock.held(self._cancel):
            self._trials.release_kept()

    def has_environment(self) -> bool:
        return self._environment.exists

    def capture_environment(self) -> None:
        assert self._clone
        assert self._trials
        self._trials.discard_spare()
        files = self._trials.files if self._trial_sandbox else self._clone.files
        self._environment.capture(files)

    @property
    def _environment(self) -> Environment:
        return Environment(self._spec.scratch, self._spec.folder)

    def close(self, *, keep_sandbox: bool = False) -> None:
        try:
            self.leave(keep_sandbox=keep_sandbox)
        finally:
            self.wait_for_spare()  # last, as a daemon that stops may not wait for a large copy

    def wait_for_spare(self) -> None:
        if self._trials:
            self._trials.wait_until_prepared()

    def leave(self, *, keep_sandbox: bool) -> None:
        """All of `close` but the wait for the spare."""
        self._sandbox.leave(keep=keep_sandbox)
        if not self._clone:
            self._sandbox.disarm()
            return
        # The run may have been cancelled, and this has to be done all the same.
        git = replace(self._clone.record.git, cancel=Cancel())
        clone = RunClone(self._clone.spec, git)
        self._lock.users.discard(self)
        if self._lock.in_use:
            return  # a sibling is at work, and will do this
        with self._lock.held(git.cancel), suppress(UserError, OSError):
            try:
                if clone.has_unsaved_work:
                    clone.checkpoint("Work in progress")
            finally:
                if not self._lock.users and clone.is_ready:
                    self._disarm(clone)

    def _disarm(self, clone: RunClone) -> None:
        """Put the host's own git configs back. The agent's is kept for when the run goes on."""
        bounds, config = self._sandbox.bounds, self.path / ".git/config"
        originals = self._original_configs(clone)
        content = originals.get(config, b"")
        with suppress(OSError), open_file(bounds, config) as file:
            content = file.read(_MAX_CONFIG_BYTES)
        # Saved even if unchanged: a crash in the next lines would leave the configs empty.
        replace_private_file(clone.saved_config, content)
        self._write_files(dict.fromkeys(originals, b""))
        self._sandbox.disarm()
        self._write_files(originals)

    def _original_configs(self, clone: RunClone) -> dict[Path, bytes]:
        configs = clone.original_configs().items()
        return {
            self.path / path: text
            for path, text in configs
            if (self._spec.folder / path).parent.is_dir()
        }

    def _join(self, clone: RunClone) -> None:
        self._lock.users.add(self)
        if clone.saved_config.exists():
            with self._lock.held(self._cancel), suppress(FileNotFoundError):
                if clone.is_ready:
                    saved = {self.path / ".git/config": clone.saved_config.read_bytes()}
                    self._write_files(self._original_configs(clone) | saved)
                clone.saved_config.unlink()

    def _write_files(self, contents: Mapping[Path, bytes]) -> None:
        for path, content in contents.items():
            with suppress(OSError):  # the run has put a link in the way, which the sweep renames
                replace_file(self._sandbox.bounds, path, content)
