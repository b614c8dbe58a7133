"""`LocalWorkspace`: a run's folder and sandbox, on the machine that this process runs on."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from workrail_actors.cancel import Cancel
from workrail_actors.domain.refusal import Refusal
from workrail_actors.domain.run_settings import SandboxOptions, Service
from workrail_actors.errors import UserError, clone_removed, workspace_gone
from workrail_actors.git import Git
from workrail_actors.masking import Masker
from workrail_actors.private_files import private_opener, replace_private_file
from workrail_actors.settings import Settings
from workrail_actors.workspace.environment import Environment
from workrail_actors.workspace.git.candidate import (
    CommitRules,
    Objection,
    Revision,
    take_files,
)
from workrail_actors.workspace.git.clone import (
    CloneSpec,
    RunClone,
    all_changes,
    all_untracked_roots,
)
from workrail_actors.workspace.git.snapshot import TrackedFolder
from workrail_actors.workspace.locks import lock_for
from workrail_actors.workspace.protocol import SetupStart, WorkerState
from workrail_actors.workspace.sandbox.commands import Finished, Sandbox
from workrail_actors.workspace.sandbox.environment import command_environment
from workrail_actors.workspace.sandbox.files import open_file, replace_file
from workrail_actors.workspace.sandbox.launcher import Backend
from workrail_actors.workspace.sandbox.policy import CloneAccess
from workrail_actors.workspace.sandbox.scratch import Scratch
from workrail_actors.workspace.sandbox.toolchains import file_versions
from workrail_actors.workspace.setup_cache import CacheKey, Entry, SetupCache, digest
from workrail_actors.workspace.swap import FolderSwap
from workrail_actors.workspace.tools.base import ToolCall, ToolResult
from workrail_actors.workspace.tools.toolbox import Toolbox

_MAX_CONFIG_BYTES = 1 << 20
_GIT_TIMEOUT_S = 120


@dataclass(frozen=True, slots=True)
class WorkspaceSpec:
    """Where a run works, and within which bounds. A run and its children have the same one."""

    folder: Path
    scratch: Path
    sandbox: SandboxOptions
    protected: tuple[Path, ...]  # files that configure runs, which no run may change
    secret_files: tuple[Path, ...]  # closed even under a folder that is open
    clone: CloneSpec | None = None  # None for a run that works in place
    checkout: Path | None = None  # the user's, which a run with a clone must not see
    env: Mapping[str, str] = field(default_factory=dict)
    services: tuple[Service, ...] = ()
    fixed_paths: bool = False  # whether the sandbox shows the clone at `FIXED_WORKSPACE`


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
        self._clone = access = None
        if spec.clone:
            self._clone = RunClone(spec.clone, Git.for_user(Path("/"), settings, cancel))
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
        self._trial: tuple[Sandbox, TrackedFolder, Revision] | None = None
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
        with self._lock.held(self._cancel):
            self._sandbox.close()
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
        cache, environment = SetupCache(self._settings), self._environment
        # Where setup and the agent can both write outside the run's folders, a copy would lack
        # some of setup's work, and might hold an earlier agent's.
        shares_folders = self._spec.sandbox.off or self._spec.sandbox.write
        key = self._cache_key(commit, commands) if cache.is_on and not shares_folders else None
        with (
            self._lock.held(self._cancel),
            cache.building(key, self._cancel) if key and trusted else nullcontext(),
        ):
            entry = cache.lend(key, environment) if key else None
            is_cached = bool(key and entry and entry.is_current(key))
            if entry and is_cached and entry.portable:
                with self._clone.recording_leftovers():
                    environment.apply()
                yield "copied"
                return
            began_with = None
            if entry and key:
                environment.apply_downloads()
                if reuse_venvs and self._apply_venvs(entry, key):
                    began_with = entry
                environment.discard()
            git_state = self._git_state()
            yield "over_venvs" if began_with else "clean"
            if key and trusted and not is_cached:
                rewritten = self.capture_environment()
                portable = (
                    not rewritten
                    and git_state == self._git_state()
                    and (self._spec.fixed_paths or not environment.names_its_folders())
                )
                cache.add(key, environment, portable=portable, began_with=began_with)
            elif for_proof:
                self.capture_environment()

    def _apply_venvs(self, entry: Entry, key: CacheKey) -> bool:
        assert self._clone
        if not (self._spec.fixed_paths and entry.can_lend_venvs(key, self._clone.record.git)):
            return False
        with self._clone.recording_leftovers():
            return self._environment.apply_venvs()

    def _cache_key(self, commit: str, commands: Sequence[str]) -> CacheKey:
        spec, options = self._spec, self._spec.sandbox
        assert spec.clone
        assert self._clone
        source, record = spec.clone.source, self._clone.record
        mirror = record.git.isolated(Path(source.mirror))
        variables = command_environment(options, self._settings, self._masker, setup=True)
        variables |= spec.env
        path = "" if options.image else variables["PATH"]  # an image's id is in the backend
        programs = filter(Path.is_absolute, map(Path, path.split(os.pathsep)))
        tools = list(file_versions([*programs, *options.read, *options.setup_read]))
        bounds = options.model_dump(mode="json", exclude={"credentials"})
        return CacheKey(
            digest(source.mirror, spec.clone.base_branch, list(commands), dict(spec.env), bounds),
            digest(list(source.missing), self._backend, spec.fixed_paths, variables, tools),
            record.tree_of(commit),
            mirror.ask("describe", "--tags", "--abbrev=0", commit) or "",
        )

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
        sandbox = self._trial[0] if self._trial else self._sandbox
        run = partial(sandbox.run, command, timeout_s=timeout_s, cancel=self._cancel)
        run = partial(run, setup=setup, check=not setup, services=services)
        if self._trial:
            finished = self._unless_folder_removed(run())
            if keep_trial and finished.exit_code == 0:
                self._swap.keep_as(self._trial[2].tree)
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

    @contextmanager
    def trial(self, revision: Revision, *, resume: bool = False) -> Iterator[bool]:
        assert self._clone
        key = revision.tree if resume else None
        self._sandbox.close()  # the agent's jobs would go on writing, at the same paths
        with self._lock.held(self._cancel), self._swap.swapped(key) as resumed:
            files = self._clone.trial_files
            # A check that was cut short may have repaired the files that it was to judge.
            if resumed and self._swap.written_since_kept(
                files.path / p for p in all_changes(files)
            ):
                self._swap.discard_kept()
                resumed = False
            if not resumed:
                Scratch.open(self._spec.scratch, self._spec.folder).clear()
                self._clone.check_out_for_trial(revision.commit)
                if self.has_environment():
                    self._environment.apply()
            self._trial = (sandbox := self._new_sandbox()), files, revision
            try:
                yield resumed
            finally:
                self._trial = None
                sandbox.close()

    def rewritten_by_setup(self) -> list[str]:
        assert self._trial
        changed = [path for path, how in all_changes(self._trial[1]).items() if how != "?"]
        return self._environment.left_alone(changed)

    def end_trials(self) -> None:
        with self._lock.held(self._cancel):
            self._swap.discard_kept()

    def has_environment(self) -> bool:
        return self._environment.exists

    def capture_environment(self) -> list[str]:
        assert self._clone
        files = self._trial[1] if self._trial else self._clone.files
        rewritten = [path for path, how in all_changes(files).items() if how != "?"]
        self._environment.capture(all_untracked_roots(files), rewritten)
        return rewritten

    @property
    def _environment(self) -> Environment:
        return Environment(Scratch.open(self._spec.scratch, self._spec.folder), self._spec.folder)

    @property
    def _swap(self) -> FolderSwap:
        assert self._clone
        return FolderSwap(self._spec.folder, self._spec.scratch, self._clone.record.path)

    def close(self, *, keep_sandbox: bool = False) -> None:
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
