"""Builds the workflow sources from the settings, and orders them by precedence."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from workrail_actors.clock import DAY_S
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings
from workrail_actors.workflows.sources.directory import Directory, Editions
from workrail_actors.workflows.sources.discovery import Discovery, related_roots, repository_of
from workrail_actors.workflows.sources.files import real_path
from workrail_actors.workflows.sources.git import GitRepository, remote_of
from workrail_actors.workflows.sources.registry import Registry
from workrail_actors.workflows.sources.saved_paths import SavedPath, SavedPaths
from workrail_actors.workflows.sources.source import (
    Category,
    Scan,
    Scanner,
    Source,
    SourceKind,
    Unusable,
)

BUNDLED_DIRECTORY = Path(__file__).parent.parent / "bundled"
PLUGIN_GROUP = "workrail.workflows"
SYNC_MINUTES = 60
REMEMBERED_DAYS = 30

_JSON_FORM = (
    'WORKFLOW_GIT_REPOS: write URLs with commas between, or a JSON list such as [{"repositoryUrl": '
    '"https://example.com/team/flows.git", "branch": "main", "syncInterval": 60}].'
)


def user_directory(settings: Settings) -> Path:
    return settings.home / "workflows"


def directory(
    kind: SourceKind, category: Category, path: Path, editions: Editions, inside: Path | None = None
) -> Directory:
    return Directory(Source(kind, category, str(path)), path, editions, inside)


def _source_or_error(kind: SourceKind, setting: str, make: Callable[[], Scanner]) -> Scanner:
    try:
        return make()
    except UserError as error:
        return Unusable(Source(kind, "external", setting), str(error))
    except ValueError:  # its text would quote the URL, which may hold a password
        return Unusable(Source(kind, "external", setting), f"{setting}: a URL is malformed.")


def _plugin(entry: EntryPoint, editions: Editions) -> Scanner:
    try:
        spec = find_spec(entry.module)
    except Exception:  # finding a subpackage runs its parent's code, which can raise anything
        spec = None
    if spec and spec.submodule_search_locations:
        package = Path(next(iter(spec.submodule_search_locations)))
        return directory("plugin", "external", package, editions)
    reason = (
        f"Entry point {entry.name!r} of {PLUGIN_GROUP}: {entry.value!r} is not a package that "
        "can be imported. Reinstall or remove the plugin."
    )
    return Unusable(Source("plugin", "external", entry.value), reason)


def _named_directories(settings: Settings, editions: Editions) -> list[Scanner]:
    local_repositories = [_local_path(url) for url in _comma_form(settings) if _is_in_place(url)]
    names = [*local_repositories, *_split(settings.get("WORKFLOW_STORAGE_PATH"), os.pathsep)]
    return [directory("custom", "external", _path(name), editions) for name in names]


def _git(settings: Settings, editions: Editions) -> list[Scanner]:
    def listed(entry: object) -> Scanner:
        return _source_or_error(
            "git", "WORKFLOW_GIT_REPOS", lambda: _repository(entry, settings, editions)
        )

    def single() -> Scanner:
        entry = {
            "repositoryUrl": settings.get("WORKFLOW_GIT_REPO_URL").strip(),
            "branch": settings.get("WORKFLOW_GIT_REPO_BRANCH"),
            "syncInterval": settings.number("WORKFLOW_GIT_SYNC_INTERVAL", SYNC_MINUTES),
        }
        return _repository(entry, settings, editions)

    entries: list[object] = [
        {"repositoryUrl": str(_path(_local_path(url))) if _is_local(url) else url}
        for url in _comma_form(settings)
        if not _is_in_place(url)
    ]
    if _is_json_form(settings):
        try:
            parsed = json.loads(settings.get("WORKFLOW_GIT_REPOS"))
        except ValueError:
            parsed = None
        entries = parsed if isinstance(parsed, list) else [parsed]
    scanners = [listed(entry) for entry in entries]
    if settings.get("WORKFLOW_GIT_REPO_URL"):
        scanners.append(_source_or_error("git", "WORKFLOW_GIT_REPO_URL", single))
    return scanners


def _repository(entry: object, settings: Settings, editions: Editions) -> GitRepository:
    given = entry if isinstance(entry, dict) else {"repositoryUrl": entry}
    defaults = {"branch": "main", "localPath": "", "syncInterval": SYNC_MINUTES, "authToken": ""}
    match defaults | {key: value for key, value in given.items() if value not in (None, "")}:
        case {
            "repositoryUrl": str(url),
            "branch": str(branch),
            "localPath": str(local),
            "syncInterval": int(minutes) | float(minutes),
            "authToken": str(token),
        }:
            cache = settings.path("WORKRAIL_CACHE_DIR") or settings.home / "cache"
            home = _path(local) if local else cache / "git"
            remote = remote_of(url, token, settings)
            return GitRepository(remote, branch, minutes, home, editions, settings)
        case _:
            raise UserError(_JSON_FORM)


def _path(text: str) -> Path:
    # Path.expanduser raises for an unknown user; this leaves the path, to be reported as missing.
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111


def _is_json_form(settings: Settings) -> bool:
    return settings.get("WORKFLOW_GIT_REPOS").lstrip().startswith(("[", "{"))


def _comma_form(settings: Settings) -> list[str]:
    return [] if _is_json_form(settings) else _split(settings.get("WORKFLOW_GIT_REPOS"), ",")


def _is_local(entry: str) -> bool:
    return entry.startswith(("/", "~", "file://"))


def _local_path(entry: str) -> str:
    if entry.startswith("file://"):
        return unquote(entry.removeprefix("file://").removeprefix("localhost"))
    return entry


def _is_in_place(entry: str) -> bool:
    """Whether the entry is a local folder of files. A bare repository has none, so it is cloned."""
    if not _is_local(entry):
        return False
    path = _path(_local_path(entry))
    return not all(os.path.lexists(path / name) for name in ("HEAD", "objects", "refs"))


def _split(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.split(separator) if part.strip()]


class Sources:
    """The operator's sources, together with those found in each workspace."""

    def __init__(self, settings: Settings, *, use_remembered_roots: bool) -> None:
        bad_settings: list[Scanner] = []

        def flag(name: str, kind: SourceKind, default: bool) -> bool:
            try:
                return settings.flag(name, default)
            except UserError as error:  # a bad setting disables only its own source
                bad_settings.append(Unusable(Source(kind, "external", name), str(error)))
                return False

        self._editions = editions = Editions(
            lean=flag("WORKRAIL_ENABLE_LEAN_WORKFLOWS", "custom", default=False),
            agentic=flag("WORKRAIL_ENABLE_AGENTIC_ROUTINES", "custom", default=True),
        )
        # Kept even when it is turned off, as workflows call its routines.
        self.bundled = directory("bundled", "built_in", BUNDLED_DIRECTORY, editions)
        self.reserved_ids: set[str] = set()  # those that a repository cannot replace
        below: list[Scanner] = []
        if flag("WORKFLOW_INCLUDE_BUNDLED", "bundled", default=True):
            below.append(self.bundled)
            self.reserved_ids = {file.id for file in self.bundled.scan().files}
        below += [_plugin(entry, editions) for entry in sorted(entry_points(group=PLUGIN_GROUP))]
        if flag("WORKFLOW_INCLUDE_USER", "user", default=True):
            below.append(directory("user", "personal", user_directory(settings), editions))
        self._include_project = flag("WORKFLOW_INCLUDE_PROJECT", "project", default=True)
        above = [*_named_directories(settings, editions), *_git(settings, editions)]
        if settings.get(name := "WORKFLOW_REGISTRY_URL"):
            above.append(_source_or_error("remote", name, lambda: Registry(settings)))
        # Each is lowest precedence first.
        self._below_repository, self._above_repository = [*bad_settings, *below], above
        self._user_directory = str(real_path(user_directory(settings)))
        self._attached = SavedPaths(settings.data_dir / "attached-sources")
        self._remembered = SavedPaths(settings.data_dir / "remembered-roots")
        self._use_remembered_roots = use_remembered_roots
        self._discovery = Discovery()

    def of(self, workspace: Path | None, *, rescan: bool) -> Iterator[Scanner]:
        """The sources, highest precedence first. Lazy, so that an early match skips the rest.

        `workspace` is a real path, or None for only the operator's sources. `rescan` searches the
        workspace again even if the last search is still cached.
        """
        attached = [
            directory("custom", "managed", saved.path, self._editions)
            for saved in self._attached.all()
        ]
        named = [*reversed(self._above_repository), *reversed(attached)]
        # A directory that the operator names is theirs, even when it lies in the workspace.
        seen = {self._user_directory, *(scanner.source.location for scanner in named)}

        def unseen(scanners: Iterable[Scanner]) -> Iterator[Scanner]:
            for scanner in scanners:
                if scanner.source.location not in seen:
                    seen.add(scanner.source.location)
                    yield scanner

        if workspace and self._include_project:
            path = workspace if workspace.name == "workflows" else workspace / "workflows"
            project = directory("project", "legacy_project", path, self._editions, workspace)
            yield from unseen([project])
        yield from dict.fromkeys(named)
        if workspace:
            yield from unseen(self._discovered(workspace, rescan))
        yield from reversed(self._below_repository)

    def refresh_git(self) -> Iterator[tuple[Source, Scan]]:
        """Fetch every git source now, and yield what each then holds."""
        for each in self._above_repository:
            if each.source.kind == "git":
                yield (
                    each.source,
                    each.refresh() if isinstance(each, GitRepository) else each.scan(),
                )

    def attach(self, path: Path) -> None:
        """Make a directory a source for all workspaces. It need not exist yet."""
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises when access is denied)
            raise UserError(f"{path}: is a file. Attach the directory that holds it.")
        path = _absolute(path)
        if all(saved.path != path for saved in self._attached.all()):
            self._attached.save(path)

    def detach(self, path: Path) -> None:
        self._attached.forget(_absolute(path))

    def remember(self, workspace: Path) -> None:
        """Record that the workspace is in use. Writes at most once a day, and never raises."""
        workspace = real_path(workspace)
        with suppress(UserError):
            for saved in self._remembered.all():
                if saved.path == workspace and _days_old(saved) < 1:
                    return
                if _days_old(saved) > REMEMBERED_DAYS:
                    self._remembered.forget(saved.path)
            self._remembered.save(workspace, repository_of(workspace))

    def _discovered(self, workspace: Path, rescan: bool) -> Iterator[Scanner]:
        remembered = self._remembered.all() if self._use_remembered_roots else ()
        recent = (saved for saved in remembered if _days_old(saved) <= REMEMBERED_DAYS)
        for root in related_roots(workspace, recent):
            walk = self._discovery.search(root, rescan=rescan)
            for path in reversed(walk.directories):
                yield directory("custom", "rooted_sharing", path, self._editions, root)
            if not walk.finished:
                reason = (
                    f"{root}: is too large to search for .workrail/workflows directories. "
                    "Name those that are missing in WORKFLOW_STORAGE_PATH."
                )
                yield Unusable(Source("custom", "rooted_sharing", f"{root}/**"), reason)


def _absolute(path: Path) -> Path:
    """The absolute path without `..`. Links are not resolved, since their targets may change."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _days_old(saved: SavedPath) -> float:
    return (time.time() - saved.saved_at) / DAY_S
