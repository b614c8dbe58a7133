"""Starting a new clone from the `SetupCache`, and filling that with what setup makes."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.workspace.environment import Environment
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.protocol import SetupStart
from workrail_actors.workspace.sandbox.launcher import Backend
from workrail_actors.workspace.sandbox.toolchains import file_versions
from workrail_actors.workspace.sandbox.variables import command_environment
from workrail_actors.workspace.setup_cache import CacheKey, Entry, SetupCache, digest
from workrail_actors.workspace.spec import WorkspaceSpec


class WarmStart:
    """Callers hold the workspace's lock. `git_state` tells whether setup changed `.git`."""

    def __init__(
        self,
        spec: WorkspaceSpec,
        clone: RunClone,
        backend: Backend | None,
        settings: Settings,
        masker: Masker,
        git_state: Callable[[], object],
    ) -> None:
        self._spec, self._clone, self._backend = spec, clone, backend
        self._settings, self._masker, self._git_state = settings, masker, git_state
        self._environment = Environment(spec.scratch, spec.folder)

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
        """See `Workspace.setting_up`."""
        cache, environment = SetupCache(self._settings), self._environment
        # Where setup and the agent can both write outside the run's folders, a copy would lack
        # some of setup's work, and might hold an earlier agent's.
        shares_folders = self._spec.sandbox.off or self._spec.sandbox.write
        key = self._cache_key(commit, commands) if cache.is_on and not shares_folders else None
        cancel = self._clone.record.git.cancel
        with cache.building(key, cancel) if key and trusted else nullcontext():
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
                rewritten = environment.capture(self._clone.files)
                portable = (
                    not rewritten
                    and git_state == self._git_state()
                    and (self._spec.fixed_paths or not environment.names_its_folders())
                )
                cache.add(key, environment, portable=portable, began_with=began_with)
            elif for_proof:
                environment.capture(self._clone.files)

    def _apply_venvs(self, entry: Entry, key: CacheKey) -> bool:
        if not (self._spec.fixed_paths and entry.can_lend_venvs(key, self._clone.record.git)):
            return False
        with self._clone.recording_leftovers():
            return self._environment.apply_venvs()

    def _cache_key(self, commit: str, commands: Sequence[str]) -> CacheKey:
        spec, options = self._spec, self._spec.sandbox
        source, record = self._clone.spec.source, self._clone.record
        branch = self._clone.spec.base_branch
        mirror = record.git.isolated(Path(source.mirror))
        variables = command_environment(options, self._settings, self._masker, setup=True)
        variables |= spec.env
        path = "" if options.image else variables["PATH"]  # an image's id is in the backend
        programs = filter(Path.is_absolute, map(Path, path.split(os.pathsep)))
        tools = list(file_versions([*programs, *options.read, *options.setup_read]))
        bounds = options.model_dump(mode="json", exclude={"credentials"})
        return CacheKey(
            digest(source.mirror, branch, list(commands), dict(spec.env), bounds),
            digest(list(source.missing), self._backend, spec.fixed_paths, variables, tools),
            record.tree_of(commit),
            mirror.ask("describe", "--tags", "--abbrev=0", commit) or "",
        )
