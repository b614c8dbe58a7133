"""Saving the user's uncommitted work as a commit, finding what was lost of it, and restoring that.

The commit is shaped like a stash. Its tree is HEAD's with the changed and untracked files as they
are on disk, and its last parent has the staged versions.

Files are read and written through a temporary git folder that shares only the repository's objects,
so no filter or line-ending rule alters a byte, and the user's index is not involved.
"""

import os
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.domain.backup import Backup
from workrail_actors.git import Git, z_input
from workrail_actors.settings import Settings
from workrail_actors.workspace.git.mirror import GITLINK_MODE

# A path's mode and object id, as in "100644 e69de29...". None if there is no such file.
Entries = Mapping[str, str | None]

_NO_CONVERSION = "* -text -filter -ident -working-tree-encoding\n"
_FILTER_OFF = {"clean": "", "smudge": "", "process": "", "required": "false"}
_AUTHOR = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "WorkTrain"), ("EMAIL", "worktrain@localhost"))
}
_STATUS = (
    "status",
    "--porcelain=v2",
    "-z",
    "--branch",
    "--no-ahead-behind",
    "--no-renames",
    "--untracked-files=all",
    "--ignore-submodules=dirty",  # git would otherwise run in them, under their own config
)


@dataclass(slots=True)
class _Work:
    """What is uncommitted in one repository and those inside it. Paths start at its top."""

    head: str | None = None
    files: set[str] = field(default_factory=set)
    staged: dict[str, str | None] = field(default_factory=dict)


def save(
    workspace: Path, ref: str, hidden: Sequence[Path], settings: Settings, cancel: Cancel
) -> Backup | None:
    """Save the work below `workspace`, except what is under `hidden`. Raises UserError, OSError.

    Returns None if there is no such work, or no repository. The paths must hold no symlinks.
    """
    folders = (workspace, *workspace.parents)
    if not (top := next(filter(_has_repository, folders), None)):
        return None
    git = _git(top, settings, cancel)
    work = _uncommitted(git, top, str(workspace.relative_to(top)))
    hidden = [folder for folder in hidden if folder.is_relative_to(workspace)]

    def is_wanted(name: str) -> bool:
        return not any((top / name).is_relative_to(folder) for folder in hidden)

    staged = {name: entry for name, entry in work.staged.items() if is_wanted(name)}
    if not (files := sorted(filter(is_wanted, work.files | staged.keys()))):
        return None
    git_dir = git("rev-parse", "--absolute-git-dir")
    common_dir = git("rev-parse", "--path-format=absolute", "--git-common-dir")
    object_format = git("rev-parse", "--show-object-format")
    with _exact(git, common_dir, object_format) as exact:
        base = work.head or exact("mktree")
        parents = ["-p", work.head] if work.head else []
        exact("read-tree", base)
        _set_entries(exact, staged, base)
        index = _commit(exact, "Staged work", *parents)
        on_disk = [name for name in files if _is_file(top, name)]
        gone = {name for name in files if name in work.files}.difference(on_disk)
        _set_entries(exact, dict.fromkeys(gone), base)
        exact(
            "update-index",
            "--add",
            "--remove",
            "--replace",
            "-z",
            "--stdin",
            stdin=z_input(on_disk),
        )
        commit = _commit(exact, "Uncommitted work, before a run", *parents, "-p", index)
    git("update-ref", "--no-deref", ref, commit)
    return Backup(
        str(top), git_dir, common_dir, object_format, ref, commit, base, index, tuple(files)
    )


def lost_files(backup: Backup, settings: Settings, cancel: Cancel) -> tuple[str, ...]:
    """List the saved files that have changed or gone. Puts the ref back if it was deleted or moved.

    Unstaging a file loses nothing, unless the staged version was another than the one on disk.
    """
    git, top = _pinned(backup, settings, cancel), Path(backup.top)
    git("update-ref", "--no-deref", backup.ref, backup.commit)
    with _exact(git, backup.common_dir, backup.object_format) as exact:
        saved, staged = _saved(exact, backup)
        on_disk = {name for name in saved if _is_file(top, name)}
        readable = [n for n in on_disk if (top / n).is_symlink() or os.access(top / n, os.R_OK)]
        exact(
            "update-index",
            "--add",
            "--remove",
            "--info-only",
            "-z",
            "--stdin",
            stdin=z_input(readable),
        )
        now = _index(exact)
    lost = {name for name, entry in saved.items() if now.get(name) != entry}
    if only_staged := [
        name for name, entry in staged.items() if entry not in (None, saved.get(name))
    ]:
        index = _index(git)
        lost.update(name for name in only_staged if index.get(name) != staged[name])
    return tuple(sorted(lost))


def restore(backup: Backup, names: Sequence[str], settings: Settings) -> None:
    """Put these files back as they were saved, on disk and, if they were staged, in the index."""
    git, top = _pinned(backup, settings, Cancel()), Path(backup.top)
    with _exact(git, backup.common_dir, backup.object_format) as exact:
        saved, staged = _saved(exact, backup)
        deleted = {name for name in names if name in saved and not saved[name]}
        for name in deleted:
            if _is_file(top, name):
                (top / name).unlink()
        exact("read-tree", backup.commit)
        written = _index(exact).keys() & names
        exact("checkout-index", "--force", "-z", "--stdin", stdin=z_input(written))
    _set_entries(git, {name: staged[name] for name in names if name in staged}, backup.base)


def drop(backup: Backup, settings: Settings, cancel: Cancel) -> None:
    """Delete the ref, if the repository still exists."""
    common = Path(backup.common_dir)
    if (common / "HEAD").exists():
        git = _git(common, settings, cancel)
        git = git.using(GIT_DIR=backup.common_dir, GIT_COMMON_DIR=backup.common_dir)
        git("update-ref", "--no-deref", "-d", backup.ref)


def _git(folder: Path, settings: Settings, cancel: Cancel) -> Git:
    """Git that neither refreshes the index, nor fetches what a partial clone lacks."""
    git = Git.for_user(folder, settings, cancel)
    # This would skip names, such as `git~1`, that are harmless on the disk where they already are.
    git = git.configured(("core.protectNTFS", "false"))
    return git.using(GIT_OPTIONAL_LOCKS="0", GIT_ALLOW_PROTOCOL="none")


def _pinned(backup: Backup, settings: Settings, cancel: Cancel) -> Git:
    """Git for the repository that was saved, wherever a `.git` in the folder now leads."""
    return _git(Path(backup.top), settings, cancel).using(
        GIT_DIR=backup.git_dir, GIT_COMMON_DIR=backup.common_dir, GIT_WORK_TREE=backup.top
    )


@contextmanager
def _exact(git: Git, common_dir: str, object_format: str) -> Iterator[Git]:
    """Git for the files under `git.cwd`, with an empty index, that converts nothing."""
    with tempfile.TemporaryDirectory(prefix="worktrain-backup-") as folder:
        exact = git.using(
            GIT_DIR=folder,
            GIT_COMMON_DIR=folder,
            GIT_WORK_TREE=str(git.cwd),
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
        )
        exact("init", "--quiet", "--template=", f"--object-format={object_format}")
        Path(folder, "info").mkdir(exist_ok=True)
        Path(folder, "info/attributes").write_text(_NO_CONVERSION)
        yield exact.using(GIT_OBJECT_DIRECTORY=f"{common_dir}/objects", **_AUTHOR)


def _has_repository(folder: Path) -> bool:
    return (folder / ".git").is_file() or (folder / ".git/HEAD").exists()


def _uncommitted(git: Git, top: Path, below: str = ".") -> _Work:
    git = replace(git, cwd=top).using(
        GIT_WORK_TREE=str(top), GIT_CEILING_DIRECTORIES=str(top.parent)
    )
    work, nested = _Work(), set[str]()
    for line in _without_filters(git).names(*_STATUS, "--", below):
        match line.split(" ", {"?": 1, "#": 2, "1": 8, "u": 10}.get(line[0], 0)):
            case ["#", "branch.oid", head] if head != "(initial)":
                work.head = head
            case ["?", name] if name.endswith("/"):
                nested.add(name.removesuffix("/"))
            case ["?", name] | ["u", _, "N...", *_, name]:
                work.files.add(name)
            case ["1", change, _, _, staged_mode, mode, _, staged_id, name]:
                if change[0] != ".":
                    work.staged[name] = _entry(staged_mode, staged_id)
                if mode != GITLINK_MODE:
                    work.files.add(name)
    if (top / ".gitmodules").exists():
        entries = _index(git, below).items()
        nested.update(name for name, entry in entries if entry.startswith(GITLINK_MODE))
    for name in nested:
        inner = top / name
        if inner != top and _is_direct(inner) and _has_repository(inner):
            work.files.update(f"{name}/{file}" for file in _uncommitted(git, inner).files)
    return work


def _without_filters(git: Git) -> Git:
    """`status` would run filters, and a run may have written their config or their scripts."""
    keys = git.names("config", "--list", "--name-only", "-z")
    names = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
    return git.configured(
        *((f"{name}.{key}", value) for name in names for key, value in _FILTER_OFF.items())
    )


def _is_direct(path: Path) -> bool:
    """Whether the path has no symlink and no `..` in it."""
    return os.path.realpath(path) == str(path)


def _is_file(top: Path, name: str) -> bool:
    """Whether git sees a file or a symlink here. It never looks behind a symlink."""
    path = top / name
    with suppress(FileNotFoundError, NotADirectoryError):
        if _is_direct(path.parent):
            return stat.S_IFMT(path.lstat().st_mode) in (stat.S_IFREG, stat.S_IFLNK)
    return False


def _saved(git: Git, backup: Backup) -> tuple[Entries, Entries]:
    """The saved files and the staged ones. Submodules' commits are left out of the first."""
    whole = {}
    for line in git.names("ls-tree", "-r", "-z", backup.commit):
        details, _, name = line.partition("\t")
        mode, _, object_id = details.split()
        whole[name] = f"{mode} {object_id}"
    saved = {n: whole.get(n) for n in backup.files if not whole.get(n, "").startswith(GITLINK_MODE)}
    fields = git.names("diff-tree", "-r", "-z", "--no-renames", backup.base, backup.staged)
    staged = {
        name: _entry(*details.split()[1:4:2])
        for details, name in zip(fields[::2], fields[1::2], strict=True)
    }
    return saved, staged


def _index(git: Git, below: str = ".") -> dict[str, str]:
    lines = (line.partition("\t") for line in git.names("ls-files", "--stage", "-z", "--", below))
    return {name: details.rpartition(" ")[0] for details, _, name in lines}


def _entry(mode: str, object_id: str) -> str | None:
    return f"{mode} {object_id}" if int(mode) else None


def _set_entries(git: Git, entries: Entries, any_id: str) -> None:
    """Change the index. To remove an entry, git wants mode 0 and a well-formed id."""
    if lines := [f"{entry or f'0 {any_id}'}\t{name}" for name, entry in entries.items()]:
        git("update-index", "-z", "--index-info", stdin=z_input(lines))


def _commit(git: Git, message: str, *parents: str) -> str:
    return git("commit-tree", git("write-tree", "--missing-ok"), *parents, "-m", message)
