"""Reading and writing a run's files through the host's own index, never the run's `.git`."""

import filecmp
import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from workrail_actors.git import Git, z_input
from workrail_actors.workspace.git.mirror import GITLINK_MODE, Submodule
from workrail_actors.workspace.git.record import RunRecord

# Caches that no project commits, whether or not it ignores them.
ALWAYS_IGNORED = ("__pycache__/", "*.py[co]", "node_modules/", ".coverage", ".DS_Store")
_IGNORES = ("--exclude-standard", *(f"--exclude={pattern}" for pattern in ALWAYS_IGNORED))


class TrackedFolder:
    """A folder, and an index in its record that stays at the commit last checked out there.

    Nothing else may use the folder or the index meanwhile: callers hold its `FolderLock`.
    """

    def __init__(self, path: Path, record: RunRecord, index: str = "index") -> None:
        self.path, self.record = path, record
        self.index = record.path / index
        self.git = replace(record.git, cwd=path).using(
            GIT_WORK_TREE=str(path), GIT_INDEX_FILE=str(self.index)
        )

    def submodule(self, submodule: Submodule) -> "TrackedFolder":
        name = hashlib.sha256(ascii((submodule.path, submodule.commit)).encode()).hexdigest()[:16]
        record = RunRecord(self.record.git, self.record.path / "modules" / name, submodule.source)
        return TrackedFolder(self.path / submodule.path, record, self.index.name)

    def gitlinks(self) -> dict[str, str]:
        """The path and commit of each submodule of the commit that is checked out."""
        entries = self.git.names("ls-files", "-z", "--stage")
        links = (entry.partition("\t") for entry in entries if entry.startswith(GITLINK_MODE))
        return {path: details.split()[1] for details, _, path in links}

    def submodules(self) -> list[Submodule]:
        """Those of the submodules that were fetched."""
        fetched = self.record.source.submodules
        gitlinks = self.gitlinks() if fetched else {}
        return [each for each in fetched if gitlinks.get(each.path) == each.commit]

    def with_submodules(self) -> Iterator["TrackedFolder"]:
        """The folder, and each submodule below it that is still in its place."""
        yield self
        for submodule in self.submodules():
            inner = self.submodule(submodule)
            if inner.index.exists() and is_folder_in(self.path, submodule.path):
                yield from inner.with_submodules()

    def all_changes(self) -> dict[str, str]:
        """The `changed_paths` of the folder and its submodules."""
        return {
            self._prefix_of(each) + path: letter
            for each in self.with_submodules()
            for path, letter in each.changed_paths().items()
        }

    def all_rewritten(self) -> list[str]:
        """Those of `all_changes` that the commit has."""
        return [path for path, letter in self.all_changes().items() if letter != "?"]

    def all_untracked_roots(self) -> list[str]:
        """The `untracked_roots` of the folder and its submodules."""
        folders = self.with_submodules()
        return [self._prefix_of(each) + path for each in folders for path in each.untracked_roots()]

    def _prefix_of(self, inner: "TrackedFolder") -> str:
        return "".join(f"{part}/" for part in inner.path.relative_to(self.path).parts)

    def check_out(self, commit: str) -> None:
        self._remove_stale_lock()
        self.git("read-tree", "--reset", "-u", commit)

    def differences_from(self, commit: str) -> dict[str, bool]:
        """The paths at which `commit` differs from the index, each with True for a submodule."""
        fields = self.git.names("diff-index", "-z", "--cached", "--ignore-submodules=none", commit)
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return {path: GITLINK_MODE in details[1:].split()[:2] for details, path in pairs}

    def restore(self, tree: str) -> None:
        """Write the files of `tree`, as uncommitted changes to the commit that is checked out."""
        with self._copy_of_index() as git:
            git("read-tree", "--reset", "-u", tree)

    def changed_paths(self) -> dict[str, str]:
        """Each path that differs from the commit, with git's letter for how; `?` if it is new.

        Ignored files are left out. A nested repository is one path, which ends with a slash.
        """
        self._remove_stale_lock()
        self.git("update-index", "-q", "--ignore-submodules", "--refresh")
        # Not by `git status` or `git add`, which run git inside each submodule, under its config.
        fields = self.git.names("diff-files", "-z", "--ignore-submodules=dirty")
        changed, edited = {}, []
        for details, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, *_, letter = details.removeprefix(":").split()
            if old_mode != new_mode or old_mode != GITLINK_MODE:
                changed[path] = letter
            if old_mode == new_mode and old_mode.startswith("100"):
                edited.append(path)
        for path in self._as_checked_out(edited):
            del changed[path]
        new = self.git.names("ls-files", "-z", "--others", *_IGNORES)
        return changed | dict.fromkeys(new, "?")

    def _as_checked_out(self, paths: list[str]) -> list[str]:
        """Those of these files that still have the bytes which the checkout gave them.

        Git calls a file changed if it was committed before its line-ending or LFS rule was added.
        """
        if not paths:
            return []
        with tempfile.TemporaryDirectory(dir=self.record.path) as copies:
            self.git("checkout-index", f"--prefix={copies}/", "-z", "--stdin", stdin=z_input(paths))
            return filecmp.cmpfiles(copies, self.path, paths, shallow=False)[0]

    def write_tree(self, changes: dict[str, str]) -> str:
        """The tree of the commit that is checked out, with these of `changed_paths` applied."""
        deleted = [path for path, letter in changes.items() if letter == "D"]
        present = [path for path, letter in changes.items() if letter != "D"]
        with self._copy_of_index() as git:
            if deleted:
                git("update-index", "--force-remove", "-z", "--stdin", stdin=z_input(deleted))
            if present:
                git("update-index", "--add", "--replace", "-z", "--stdin", stdin=z_input(present))
            return git("write-tree")

    def filters_of(self, paths: Collection[str]) -> dict[str, str]:
        """The name of the filter that `.gitattributes` gives each path, for those that have one."""
        fields = self.git.names("check-attr", "-z", "--stdin", "filter", stdin=z_input(paths))
        pairs = zip(fields[::3], fields[2::3], strict=True)
        return {path: name for path, name in pairs if name not in ("unspecified", "unset", "set")}

    def untracked_roots(self) -> list[str]:
        """The topmost files and folders that the commit lacks, ignored ones included."""
        return self.git.names("ls-files", "-z", "--others", "--directory")

    def ignored_roots(self) -> list[str]:
        """The topmost paths that the project ignores, apart from caches."""
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        names = self.git.names("ls-files", "-z", *options)
        patterns = [pattern.rstrip("/") for pattern in ALWAYS_IGNORED]
        return [name for name in names if not any(map(Path(name).match, patterns))]

    def untracked_among(self, paths: Collection[str]) -> list[str]:
        """Those of these paths that are untracked files, even if they are ignored."""
        return [
            path
            for path in self.git.names("ls-files", "-z", "--others", "--", *paths)
            if path in paths
        ]

    def clean(self, roots: list[str], keep: str) -> None:
        """Delete what lies at or below `roots`, except the files of the tree `keep`."""
        with self._copy_of_index() as git:
            git("read-tree", keep)
            for first in range(0, len(roots), 500):  # a command line's length is limited
                git.ask("clean", "-qffdx", "--", *roots[first : first + 500])

    @contextmanager
    def _copy_of_index(self) -> Iterator[Git]:
        with tempfile.TemporaryDirectory(dir=self.record.path) as folder:
            # With its time, from which git tells which entries it has to compare by content.
            copy = shutil.copy2(self.index, folder)
            yield self.git.using(GIT_INDEX_FILE=os.fspath(copy))

    def _remove_stale_lock(self) -> None:
        self.index.with_suffix(".lock").unlink(missing_ok=True)


def is_folder_in(top: Path, name: Path | str) -> bool:
    """Whether `name` is a folder in `top`, with no link on the way to it."""
    return (top / name).is_dir() and (top / name).resolve() == top.resolve() / name
