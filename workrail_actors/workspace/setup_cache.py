"""Warm starts: the environments that setup built on trusted commits, kept for later runs.

An entry never changes, and no sandbox can reach it. A run links to one, and works on a copy.
"""

import hashlib
import json
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.clock import DAY_S
from workrail_actors.git import Git, GitFailed
from workrail_actors.private_files import private_folder, remove_path, replace_private_file
from workrail_actors.settings import Settings
from workrail_actors.workspace.environment import FOLDER_NAME, Environment
from workrail_actors.workspace.git.changes import Changes
from workrail_actors.workspace.git.requirements import only_adds

# Setup may install whatever is newest, so its result stands in for it only for so long.
_FRESH_S = DAY_S
_UNUSED_S = 14 * DAY_S
_CANCEL_CHECK_S = 0.1
_MANIFEST = "cached.json"

_lock = threading.Lock()  # held while entries are added, linked to or chosen for removal
_building: dict[tuple[Path, "CacheKey"], threading.Event] = {}


@dataclass(frozen=True, slots=True)
class CacheKey:
    """What setup's result depends on. The first two fields are digests."""

    project: str  # the repository, its base branch and the trigger's settings
    toolchain: str  # the programs, the sandbox and the values of variables
    tree: str
    tag: str  # the nearest one, from which tools such as setuptools-scm take the version


@dataclass(frozen=True, slots=True)
class Entry:
    """One cached environment."""

    path: Path
    key: CacheKey
    built_at: float
    installed_at: float  # when its oldest part was, as it may have begun with an earlier venv
    size: int
    portable: bool  # whether a copy in another run's folders is as good as running setup there

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.installed_at < _FRESH_S

    def is_current(self, key: CacheKey) -> bool:
        return self.key == key and self.is_fresh

    def can_lend_venvs(self, key: CacheKey, git: Git) -> bool:
        """Whether setup may start from its venvs. `git` has the repository's history.

        pip removes nothing, so a package that the project has dropped would stay installed.
        """
        try:
            return (
                self.is_fresh
                and self.key.toolchain == key.toolchain
                and only_adds(git, Changes(git, self.key.tree, key.tree))
            )
        except GitFailed:  # the old tree is gone, after a forced push
            return False


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class SetupCache:
    """Holds the newest environment of each project, within `setupCacheMb`."""

    def __init__(self, settings: Settings) -> None:
        self._folder, self._scratch_dir = settings.home / "setup-cache", settings.scratch_dir
        self._max_bytes = settings.setup_cache_mb * 2**20

    @property
    def is_on(self) -> bool:
        return self._max_bytes > 0

    @contextmanager
    def building(self, key: CacheKey, cancel: Cancel) -> Iterator[None]:
        """Wait for a run that is building this entry, or else make later ones wait for this one.

        A run waits only once, so those behind a setup that fails go on side by side.
        """
        name, mine = (self._folder, key), threading.Event()
        with _lock:
            entry = self._newest(key)
            first = None if entry and entry.is_current(key) else _building.setdefault(name, mine)
        try:
            while first and first is not mine and not first.wait(_CANCEL_CHECK_S):
                cancel.check()
            yield
        finally:
            if first is mine:
                del _building[name]
                mine.set()

    def lend(self, key: CacheKey, environment: Environment) -> Entry | None:
        """Link a run's environment to its project's entry, which then stays until it unlinks."""
        with _lock:
            if entry := self._newest(key):
                environment.path.symlink_to(entry.path)
                os.utime(entry.path)
            return entry

    def add(
        self, key: CacheKey, environment: Environment, *, portable: bool, began_with: Entry | None
    ) -> None:
        """Move an environment here, and leave a link. If it does not fit, the run keeps it.

        `began_with` is the entry whose venvs setup started from.
        """
        with suppress(OSError):
            if (size := environment.size()) > self._max_bytes:
                return
            now = time.time()
            installed_at = began_with.installed_at if began_with else now
            manifest = json.dumps([astuple(key), now, installed_at, size, portable])
            replace_private_file(environment.path / _MANIFEST, manifest.encode())
            with _lock:
                path = environment.path.rename(private_folder(self._folder) / uuid.uuid4().hex)
                environment.path.symlink_to(path)
            self.trim()

    def trim(self, max_bytes: float | None = None) -> None:
        """Remove outdated entries, and the least recently used ones that pass the size limit."""
        with _lock:
            links = self._scratch_dir.glob(f"*/{FOLDER_NAME}")
            kept = {link.resolve().name for link in links}
            newest = {entry.key.project: entry for entry in self._entries()}.values()
            used_at = {entry: entry.path.stat().st_mtime for entry in newest}
            room = self._max_bytes if max_bytes is None else max_bytes
            for entry in sorted(newest, key=lambda entry: -used_at[entry]):
                if entry.size <= room and time.time() - used_at[entry] < _UNUSED_S:
                    room -= entry.size
                    kept.add(entry.path.name)
            unwanted = [path for path in self._folder.glob("*") if path.name not in kept]
            for path in unwanted:
                remove_path(path / _MANIFEST)
        for path in unwanted:
            remove_path(path)

    def _newest(self, key: CacheKey) -> Entry | None:
        return {entry.key.project: entry for entry in self._entries()}.get(key.project)

    def _entries(self) -> list[Entry]:
        """Oldest first."""
        entries = []
        for manifest in self._folder.glob(f"*/{_MANIFEST}"):
            with suppress(OSError, ValueError, TypeError):
                key, *facts = json.loads(manifest.read_bytes())
                entries.append(Entry(manifest.parent, CacheKey(*key), *facts))
        return sorted(entries, key=lambda entry: entry.built_at)
