"""A run's private clone: making it, saving its files as checkpoints, and making it again."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workrail_actors.errors import UserError
from workrail_actors.git import Git
from workrail_actors.private_files import private_folder, remove_path, replace_private_file
from workrail_actors.workspace.git.git_folder import config_of, write_git_folder
from workrail_actors.workspace.git.mirror import Source, Submodule
from workrail_actors.workspace.git.record import RunRecord
from workrail_actors.workspace.git.snapshot import TrackedFolder, is_folder_in
from workrail_actors.workspace.sandbox.kept import jobs_paused

_TRIAL_INDEX = "trial-index"
_CONVERSIONS = ".gitattributes", ".lfsconfig"  # these decide how git writes other files
# Files in the record, beside git's own.
READY = "ready"  # exists once setup has run and the agent's files are in place
_LEFTOVERS = "leftovers.json"  # what setup or a check wrote: path to `_version`
_SETUP_CONTENT = "setup-content.json"  # what setup wrote: path to `_digest`
UNSAVED = "unsaved"  # exists if the agent may have changed a file since the last checkpoint
_FORCED = "forced.json"  # ignored files that the agent has added all the same
_INSTALLED = "installed.json"  # the topmost paths that setup created


@dataclass(frozen=True, slots=True)
class CloneSpec:
    """All that is needed to make a run's clone."""

    folder: Path
    record: Path
    source: Source
    base_branch: str
    base: str
    start: str  # the commit that the agent works on: the base, or the head of a pull request
    branch: str | None  # None for a review, whose changes are thrown away
    merge_head: str | None = None  # set if `start` is an unresolved merge of `base` into this


class RunClone:
    """The folder that a run and its children work in. Callers hold its `FolderLock`."""

    def __init__(self, spec: CloneSpec, git: Git) -> None:
        self.spec = spec
        self.record = RunRecord(git, spec.record, spec.source)
        self.files = TrackedFolder(spec.folder, self.record)
        self.saved_config = spec.record / "agents-config"  # its `.git/config`, while it is parked

    @property
    def is_ready(self) -> bool:
        """Whether the agent can work here: the folder was set up, and has not been removed."""
        folder = self.spec.folder
        if not ((self.record.path / READY).exists() and folder.is_dir()):
            return False
        if os.path.lexists(folder / ".git"):
            return True
        # The agent may delete its `.git`. If most of the rest is gone too, the folder was removed.
        names = self.record.git.names("ls-tree", "-z", "--name-only", self.spec.start)
        return sum(os.path.lexists(folder / name) for name in names) * 2 > len(names)

    def create(self, commit: str) -> None:
        """Make the folder anew, at the commit on which setup is to run."""
        for name in READY, _LEFTOVERS, _INSTALLED, self.saved_config.name, "index", "modules":
            remove_path(self.record.path / name)
        remove_path(self.record.path / _SETUP_CONTENT)
        remove_path(self.spec.folder)
        private_folder(self.spec.folder.parent)
        self.spec.folder.mkdir()
        self._check_out(commit, self.files)

    def finish_setup(self, setup_commit: str, *, setup_ran: bool) -> None:
        """Put the agent's files in place: those of `start`, or of the last checkpoint.

        They may be a stranger's or a model's, so setup must never run in this folder again.
        """
        if setup_ran:
            self._save(_INSTALLED, self.files.untracked_roots())
            self._save(_SETUP_CONTENT, {p: self._digest(p) for p in self._load(_LEFTOVERS, {})})
        if setup_commit != self.spec.start:
            self._check_out(self.spec.start, self.files, self.files.submodules())
        if checkpoint := self.record.last_checkpoint:
            self.files.restore(checkpoint)
            self.record.copy_lfs_objects(self.spec.folder / ".git")
        self.note_saved()
        self.mark_ready()

    @property
    def has_unsaved_work(self) -> bool:
        return (self.record.path / UNSAVED).exists()

    def note_unsaved_work(self) -> None:
        (self.record.path / UNSAVED).touch()

    def note_saved(self) -> None:
        remove_path(self.record.path / UNSAVED)

    def mark_ready(self) -> None:
        self._save(READY, True)

    def _check_out(
        self, commit: str, files: TrackedFolder, earlier: Collection[Submodule] = ()
    ) -> None:
        """The `earlier` submodules are in place already."""
        files.check_out(commit)
        self._write_git_folder(files, commit)
        _check_out_submodules(files, earlier)

    def trial_files(self, path: Path) -> TrackedFolder:
        return TrackedFolder(path, self.record, _TRIAL_INDEX)

    def check_out_for_trial(self, commit: str, path: Path) -> None:
        """Make a clean checkout in a new folder."""
        files = self.trial_files(path)
        for index in files.index, *self.record.path.glob(f"modules/**/{_TRIAL_INDEX}"):
            index.unlink(missing_ok=True)
        path.mkdir()
        self._check_out(commit, files)

    def switch_trial(self, commit: str) -> bool:
        """Turn the last trial's checkout, now at the folder's path, into one of `commit`.

        Returns False if the result could differ from a new checkout.
        """
        files = self.trial_files(self.spec.folder)
        differences = files.differences_from(commit)
        if any(differences.values()) or any(p.lower().endswith(_CONVERSIONS) for p in differences):
            return False
        self._check_out(commit, files)
        return True

    def _write_git_folder(self, files: TrackedFolder, head: str) -> None:
        spec = self.spec
        names = (f"heads/{spec.base_branch}", f"remotes/origin/{spec.base_branch}")
        write_git_folder(files, head, spec.branch, {f"refs/{name}": spec.base for name in names})

    def show_commit(self, commit: str) -> None:
        """Put the clone's branch and index at a commit, and leave its files as they are."""
        if self.is_ready:
            self._write_git_folder(self.files, commit)
            index = str(self.spec.folder / ".git/index")
            self.files.git.using(GIT_INDEX_FILE=index)("read-tree", commit)

    @property
    def borrowed_folders(self) -> list[Path]:
        """What the clone's git has to read outside the folder."""
        mirrors = {Path(source.mirror) for source in self.spec.source.with_submodules()}
        return [mirror / name for mirror in sorted(mirrors) for name in ("objects", "lfs/objects")]

    def original_configs(self) -> dict[Path, bytes]:
        """Each `.git/config` that the host wrote, relative to the folder, with its content."""
        folders = self.files.with_submodules()
        return {f.path.relative_to(self.spec.folder) / ".git/config": config_of(f) for f in folders}

    @contextmanager
    def recording_leftovers(self) -> Iterator[None]:
        """Wrap a command of the host's: what it writes is not the agent's work."""
        with jobs_paused(self.spec.folder):
            agents = self._agents_changes().keys()
        try:
            yield
        finally:
            # UserError means that the command removed the folder.
            with suppress(UserError), jobs_paused(self.spec.folder):
                self.set_leftovers(self._all_changes().keys() - agents)

    def set_leftovers(self, paths: Collection[str]) -> None:
        self._save(_LEFTOVERS, {path: self._version(path) for path in paths})

    def snapshot(self, wanted: Collection[str] = (), *, strict: bool = False) -> str:
        """The tree of the agent's work. It lacks ignored files, and leftovers unless `wanted`.

        It also lacks nested repositories and edits in submodules. With `strict`, those raise
        UserError.
        """
        with jobs_paused(self.spec.folder):
            return self._snapshot(wanted, strict)

    def _snapshot(self, wanted: Collection[str], strict: bool) -> str:
        for name in _LEFTOVERS, _SETUP_CONTENT:
            if wanted and (leftovers := self._load(name, {})):
                self._save(name, {p: v for p, v in leftovers.items() if p not in wanted})
        changes = self._agents_changes()
        if not self.is_ready:  # or every file would count as deleted
            raise UserError(f"{self.spec.folder} has just been removed.")
        if strict:
            self._refuse_what_cannot_be_committed(changes)
        inner = tuple(f"{each.path}/" for each in self.spec.source.submodules)
        return self.files.write_tree(
            {
                path: letter
                for path, letter in changes.items()
                if not (path.endswith("/") or path.startswith(inner))
            }
        )

    def checkpoint(self, message: str) -> None:
        if self.spec.branch and self.is_ready:
            self.save_checkpoint(self.snapshot(), message)

    def save_checkpoint(self, tree: str, message: str) -> None:
        """`tree` has to be a snapshot of the files as they are now."""
        self.record.add_checkpoint(tree, self.spec.start, message)
        self.note_saved()

    def remove_installed(self) -> None:
        """Free the space that setup took. The run's own files stay."""
        if (installed := self._load(_INSTALLED, [])) and self.is_ready:
            self.files.clean(installed, keep=self.snapshot())
        remove_path(self.record.path / _INSTALLED)

    def _refuse_what_cannot_be_committed(self, changes: dict[str, str]) -> None:
        if nested := [path for path in changes if path.endswith("/")]:
            raise UserError(
                f"{nested[0]} is a git repository of its own, which cannot be committed. "
                "Remove it, or its .git folder."
            )
        fetched = {each.path for each in self.files.submodules()}
        for submodule in self.files.gitlinks().keys() - changes.keys():
            inside = [path for path in changes if path.startswith(f"{submodule}/")]
            if submodule not in fetched and not (self.spec.folder / submodule / ".git").exists():
                inside = [
                    f"{submodule}/{at.name}" for at in (self.spec.folder / submodule).iterdir()
                ]
            if inside:
                raise UserError(
                    f"{inside[0]} is inside the submodule {submodule}, which is another "
                    "repository, so a change there cannot be delivered. Undo it, and say in your "
                    "notes what that repository needs."
                )

    def force_add(self, paths: Collection[str]) -> None:
        """From now on, these ignored files are part of the agent's work."""
        self._save(_FORCED, list(paths))

    def installed_among(self, paths: Collection[str]) -> list[str]:
        """Those of these paths that are, or lie in, something that setup created."""
        roots = self._load(_INSTALLED, [])
        folders = tuple(root for root in roots if root.endswith("/"))
        return [path for path in paths if path in roots or path.startswith(folders)]

    def left_out(self) -> list[str]:
        """The files that differ from the commit, other than what setup installed."""
        forced = self._load(_FORCED, [])
        leftovers = self._all_changes().keys() - self._agents_changes().keys()
        paths = sorted({*self.files.ignored_roots(), *leftovers}.difference(forced))
        installed = set(self.installed_among(paths))
        return [path for path in paths if path not in installed]

    def _all_changes(self) -> dict[str, str]:
        forced = self._load(_FORCED, [])
        added = self.files.untracked_among(forced) if forced else ()
        return self.files.all_changes() | dict.fromkeys(added, "?")

    def _agents_changes(self) -> dict[str, str]:
        """A leftover becomes the agent's work once the agent changes it.

        Setup's are compared by content too, as `git stash pop` writes them anew. A check's are not:
        they may follow from the agent's work, and it may generate the same bytes on purpose.
        """
        leftovers, from_setup = self._load(_LEFTOVERS, {}), self._load(_SETUP_CONTENT, {})
        venvs = self._venvs()
        return {
            path: letter
            for path, letter in self._all_changes().items()
            if not (letter == "?" and path.startswith(venvs))
            and leftovers.get(path) != self._version(path)
            and (path not in from_setup or from_setup[path] != self._digest(path))
        }

    def _venvs(self) -> tuple[str, ...]:
        """Those that setup made. What the agent installs there is not its work."""
        roots = self._load(_INSTALLED, [])
        return tuple(at for at in roots if os.path.lexists(self.spec.folder / at / "pyvenv.cfg"))

    def _digest(self, path: str) -> str:
        """Something that changes only when the file's content or executable bit does."""
        file = self.spec.folder / path
        with suppress(OSError):
            if file.is_symlink():
                return f"link {file.readlink()}"
            if file.is_file() and is_folder_in(self.spec.folder, Path(path).parent):
                with file.open("rb") as content:
                    digest = hashlib.file_digest(content, "sha256").hexdigest()
                return f"{file.stat().st_mode & 0o100} {digest}"
        return self._version(path)

    def _version(self, path: str) -> str:
        """Something that changes whenever the file is written."""
        if path.endswith("/"):
            return "repository"
        try:
            status = (self.spec.folder / path).lstat()
        except OSError:
            return "deleted"
        return f"{status.st_mode} {status.st_size} {status.st_mtime_ns}"

    def _load(self, name: str, default: Any) -> Any:
        path = self.record.path / name
        return json.loads(path.read_bytes()) if path.exists() else default

    def _save(self, name: str, value: Any) -> None:
        replace_private_file(self.record.path / name, json.dumps(value).encode())


def _check_out_submodules(folder: TrackedFolder, already: Collection[Submodule]) -> None:
    for submodule in folder.submodules():
        inner = folder.submodule(submodule)
        if submodule not in already and is_folder_in(folder.path, submodule.path):
            remove_path(inner.path)
            inner.path.mkdir()
            inner.record.create(submodule.commit)
            inner.check_out(submodule.commit)
            write_git_folder(inner, submodule.commit, None, {})
            _check_out_submodules(inner, ())
