"""Turning the operator's settings into sources. A bad setting spoils only its own source."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from workrail_actors.errors import UserError
from workrail_actors.settings import Settings
from workrail_actors.workflows.sources.directory import Directory, Editions
from workrail_actors.workflows.sources.git import GitRepository, remote_of
from workrail_actors.workflows.sources.registry import Registry
from workrail_actors.workflows.sources.source import Category, Scanner, Source, SourceKind, Unusable

BUNDLED_DIRECTORY = Path(__file__).parent.parent / "bundled"
PLUGIN_GROUP = "workrail.workflows"
SYNC_MINUTES = 60

_JSON_FORM = (
    'WORKFLOW_GIT_REPOS: write URLs with commas between, or a JSON list such as [{"repositoryUrl": '
    '"https://example.com/team/flows.git", "branch": "main", "syncInterval": 60}].'
)


@dataclass(frozen=True, slots=True)
class Configured:
    """The sources that are the same for every workspace, each group lowest precedence first."""

    editions: Editions
    bundled: Directory  # even when it is turned off, as workflows call its routines
    reserved_ids: frozenset[str]  # those that a repository cannot replace
    below_repository: tuple[Scanner, ...]
    above_repository: tuple[Scanner, ...]
    include_project: bool


def user_directory(settings: Settings) -> Path:
    return settings.home / "workflows"


def configure(settings: Settings) -> Configured:
    mistakes: list[Scanner] = []

    def flag(name: str, kind: SourceKind, default: bool) -> bool:
        try:
            return settings.flag(name, default)
        except UserError as error:
            mistakes.append(Unusable(Source(kind, "external", name), str(error)))
            return False

    editions = Editions(
        lean=flag("WORKRAIL_ENABLE_LEAN_WORKFLOWS", "custom", default=False),
        agentic=flag("WORKRAIL_ENABLE_AGENTIC_ROUTINES", "custom", default=True),
    )
    bundled = directory("bundled", "built_in", BUNDLED_DIRECTORY, editions)
    below: list[Scanner] = []
    reserved: frozenset[str] = frozenset()
    if flag("WORKFLOW_INCLUDE_BUNDLED", "bundled", default=True):
        below.append(bundled)
        reserved = frozenset(file.id for file in bundled.scan().files)
    below += [_plugin(entry, editions) for entry in sorted(entry_points(group=PLUGIN_GROUP))]
    if flag("WORKFLOW_INCLUDE_USER", "user", default=True):
        below.append(directory("user", "personal", user_directory(settings), editions))
    include_project = flag("WORKFLOW_INCLUDE_PROJECT", "project", default=True)
    above = [*_named_directories(settings, editions), *_git(settings, editions)]
    if settings.get("WORKFLOW_REGISTRY_URL"):
        above.append(_attempt("remote", "WORKFLOW_REGISTRY_URL", lambda: _registry(settings)))
    return Configured(
        editions, bundled, reserved, (*mistakes, *below), tuple(above), include_project
    )


def directory(
    kind: SourceKind, category: Category, path: Path, editions: Editions, inside: Path | None = None
) -> Directory:
    return Directory(Source(kind, category, str(path)), path, editions, inside)


def _attempt(kind: SourceKind, setting: str, make: Callable[[], Scanner]) -> Scanner:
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
    in_place = [
        unquote(entry.removeprefix("file://").removeprefix("localhost"))
        if entry.startswith("file://")
        else entry
        for entry in _comma_form(settings)
        if _is_local(entry)
    ]
    names = [*in_place, *_split(settings.get("WORKFLOW_STORAGE_PATH"), os.pathsep)]
    return [directory("custom", "external", _path(name), editions) for name in names]


def _git(settings: Settings, editions: Editions) -> list[Scanner]:
    def listed(entry: object) -> Scanner:
        return _attempt("git", "WORKFLOW_GIT_REPOS", lambda: _repository(entry, settings, editions))

    def single() -> Scanner:
        entry = {
            "repositoryUrl": settings.get("WORKFLOW_GIT_REPO_URL").strip(),
            "branch": settings.get("WORKFLOW_GIT_REPO_BRANCH"),
            "syncInterval": settings.number("WORKFLOW_GIT_SYNC_INTERVAL", SYNC_MINUTES),
        }
        return _repository(entry, settings, editions)

    entries: list[object] = [
        {"repositoryUrl": url} for url in _comma_form(settings) if not _is_local(url)
    ]
    if _is_json_form(settings):
        try:
            parsed = json.loads(settings.get("WORKFLOW_GIT_REPOS"))
        except ValueError:
            parsed = None
        entries = parsed if isinstance(parsed, list) else [parsed]
    scanners = [listed(entry) for entry in entries]
    if settings.get("WORKFLOW_GIT_REPO_URL"):
        scanners.append(_attempt("git", "WORKFLOW_GIT_REPO_URL", single))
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
            return GitRepository(
                remote_of(url, token, settings), branch, minutes, home, editions, settings
            )
        case _:
            raise UserError(_JSON_FORM)


def _registry(settings: Settings) -> Registry:
    return Registry(
        settings.get("WORKFLOW_REGISTRY_URL").strip(),
        settings.get("WORKFLOW_REGISTRY_API_KEY").strip(),
        settings.number("WORKFLOW_REGISTRY_TIMEOUT", 10_000) / 1000,
    )


def _path(text: str) -> Path:
    # Path.expanduser raises for an unknown user; this leaves the path, to be reported as missing.
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111


def _is_json_form(settings: Settings) -> bool:
    return settings.get("WORKFLOW_GIT_REPOS").lstrip().startswith(("[", "{"))


def _comma_form(settings: Settings) -> list[str]:
    return [] if _is_json_form(settings) else _split(settings.get("WORKFLOW_GIT_REPOS"), ",")


def _is_local(entry: str) -> bool:
    return entry.startswith(("/", "~", "file://"))


def _split(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.split(separator) if part.strip()]
