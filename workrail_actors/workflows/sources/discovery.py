"""Finding the `.workrail/workflows` directories of a workspace and of the roots related to it."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.workflows.sources.files import StatCache, read_file, real_path
from workrail_actors.workflows.sources.saved_paths import SavedPath

MAX_DEPTH = 5
MAX_WALK_SECONDS = 10
# Checking a tree for changes takes a stat of each folder. A small tree is checked on every call. In
# a large one, the last result is reused for a few seconds.
SMALL_TREE_FOLDERS = 100
TRUSTED_SECONDS = 5

_SKIPPED = frozenset(
    """
    .cache .claude .claude-worktrees .firebender .git .gradle .gradle-cache .next .nuxt .nyc_output
    .parcel-cache .turbo .venv DerivedData Pods __pycache__ build coverage dist node_modules out
    target vendor venv
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True, slots=True)
class Walk:
    """The result of searching one root. `finished` is false if the search ran out of time."""

    directories: tuple[Path, ...]  # where workflows may be, in name order; they need not exist
    finished: bool
    reuse_until: float


class Discovery:
    """Searches folder trees for `.workrail/workflows`, and caches the results."""

    def __init__(self) -> None:
        self._walks: dict[Path, Walk] = {}
        self._subfolders = StatCache(_list_subfolders, max_entries=200_000)

    def search(self, root: Path, *, rescan: bool) -> Walk:
        walk = self._walks.get(root)
        if rescan or walk is None or time.monotonic() >= walk.reuse_until:
            walk = self._walks[root] = self._walk(root)
        return walk

    def _walk(self, root: Path) -> Walk:
        deadline = time.monotonic() + MAX_WALK_SECONDS
        # Always include the root's own directory, so that it is seen as soon as it is created.
        owners, pending, visited = {root: None}, [(root, 0)], 0
        while pending and time.monotonic() < deadline:
            folder, depth = pending.pop()
            visited += 1
            subfolders, has_workrail = self._subfolders(folder)
            if has_workrail:
                owners[folder] = None
            if depth < MAX_DEPTH:
                pending += [(subfolder, depth + 1) for subfolder in reversed(subfolders)]
        reuse_s = TRUSTED_SECONDS if visited > SMALL_TREE_FOLDERS else 0
        directories = tuple(owner / ".workrail/workflows" for owner in owners)
        return Walk(directories, not pending, time.monotonic() + reuse_s)


def _list_subfolders(path: Path, _inside: Path | None) -> tuple[tuple[Path, ...], bool]:
    """The subfolders to search, and whether there is a `.workrail`. Links are not followed."""
    try:
        with os.scandir(path) as entries:
            names = {entry.name for entry in entries if entry.is_dir(follow_symlinks=False)}
    except OSError:
        return (), False
    subfolders = tuple(path / name for name in sorted(names - _SKIPPED - {".workrail"}))
    return subfolders, ".workrail" in names


def related_roots(workspace: Path, remembered: Iterable[SavedPath]) -> list[Path]:
    """The roots that share workflows with a workspace, nearest first: it, ancestors, worktrees."""
    others = {saved.path: saved.repository for saved in remembered if saved.path != workspace}
    if not others:
        return [workspace]
    repository = repository_of(workspace)
    ancestors = [parent for parent in workspace.parents if parent in others]
    worktrees = sorted(path for path, its in others.items() if its and its == repository)
    return list(dict.fromkeys([workspace, *ancestors, *worktrees]))


def repository_of(workspace: Path) -> str | None:
    """The git directory that all worktrees of the workspace's repository share."""
    for folder in (workspace, *workspace.parents):
        git = folder / ".git"
        if os.path.lexists(git):
            # In a linked worktree, .git is a file that names a folder, whose `commondir` names the
            # shared one.
            with suppress(UserError, ValueError):
                git = real_path(folder / read_file(git).removeprefix("gitdir:").strip())
                git = real_path(git / read_file(git / "commondir").strip())
            return str(git)
    return None
