"""The sources that a workspace has, in order."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.settings import Settings
from workrail_actors.workflows.sources.configured import configure, directory, user_directory
from workrail_actors.workflows.sources.discovery import Discovery, related_roots, repository_of
from workrail_actors.workflows.sources.files import real_path
from workrail_actors.workflows.sources.saved import SavedPath, SavedPaths
from workrail_actors.workflows.sources.source import Scanner, Source, Unusable

DAY_SECONDS = 24 * 60 * 60
REMEMBERED_DAYS = 30


class Sources:
    def __init__(self, settings: Settings, *, use_remembered_roots: bool) -> None:
        self.configured = configure(settings)
        self._user_directory = str(real_path(user_directory(settings)))
        self._attached = SavedPaths(settings.data_dir / "attached-sources")
        self._remembered = SavedPaths(settings.data_dir / "remembered-roots")
        self._use_remembered_roots = use_remembered_roots
        self._discovery = Discovery()

    def of(self, workspace: Path | None, *, afresh: bool) -> Iterator[Scanner]:
        """Highest precedence first, and lazily, so that an early hit spares the rest their work.

        `workspace` is a real path. With None, only the operator's sources are given.
        """
        configured = self.configured
        attached = [
            directory("custom", "managed", saved.path, configured.editions)
            for saved in self._attached.all()
        ]
        named = [*reversed(configured.above_repository), *reversed(attached)]
        # A directory that the operator names is theirs, even when it lies in the workspace.
        seen = {self._user_directory, *(scanner.source.location for scanner in named)}

        def unseen(scanners: Iterator[Scanner]) -> Iterator[Scanner]:
            for scanner in scanners:
                if scanner.source.location not in seen:
                    seen.add(scanner.source.location)
                    yield scanner

        if workspace:
            yield from unseen(self._project(workspace))
        yield from dict.fromkeys(named)
        if workspace:
            yield from unseen(self._discovered(workspace, afresh))
        yield from reversed(configured.below_repository)

    def attach(self, path: Path) -> None:
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises when access is denied)
            raise UserError(f"{path}: is a file. Attach the directory that holds it.")
        path = _absolute(path)
        if all(saved.path != path for saved in self._attached.all()):
            self._attached.save(path)

    def detach(self, path: Path) -> None:
        self._attached.forget(_absolute(path))

    def remember(self, workspace: Path) -> None:
        workspace = real_path(workspace)
        with suppress(UserError):
            for saved in self._remembered.all():
                if saved.path == workspace and _days_old(saved) < 1:
                    return
                if _days_old(saved) > REMEMBERED_DAYS:
                    self._remembered.forget(saved.path)
            self._remembered.save(workspace, repository_of(workspace))

    def _project(self, workspace: Path) -> Iterator[Scanner]:
        if self.configured.include_project:
            path = workspace if workspace.name == "workflows" else workspace / "workflows"
            yield directory("project", "legacy_project", path, self.configured.editions, workspace)

    def _discovered(self, workspace: Path, afresh: bool) -> Iterator[Scanner]:
        remembered = self._remembered.all() if self._use_remembered_roots else ()
        recent = (saved for saved in remembered if _days_old(saved) <= REMEMBERED_DAYS)
        for root in related_roots(workspace, recent):
            walk = self._discovery.search(root, afresh=afresh)
            for path in reversed(walk.directories):
                yield directory("custom", "rooted_sharing", path, self.configured.editions, root)
            if not walk.finished:
                reason = (
                    f"{root}: is too large to search for .workrail/workflows directories. "
                    "Name those that are missing in WORKFLOW_STORAGE_PATH."
                )
                yield Unusable(Source("custom", "rooted_sharing", f"{root}/**"), reason)


def _absolute(path: Path) -> Path:
    """Without `..`, but with its links as they are, since their targets may change."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _days_old(saved: SavedPath) -> float:
    return (time.time() - saved.saved_at) / DAY_SECONDS
