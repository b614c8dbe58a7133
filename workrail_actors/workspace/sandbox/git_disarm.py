"""Renaming git hooks and config that a run created, so that the host's git never runs them.

The hooks and config of the workspace's own repository are read-only. But a command can create a
nested repository wherever it can write, and git, run in the parent folder, would obey its config.
"""

import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.git import Git
from workrail_actors.workspace.sandbox.bounds import ROOT, Access, Bounds, real
from workrail_actors.workspace.sandbox.files import Folder, open_in, walk

_MAX_FILE_BYTES = 1 << 20
# The config that `git init` and `git clone` write, plus the author. None of it starts a program.
_HARMLESS_CONFIG = re.compile(
    rb"""\[(core|user|extensions|commit|(remote|branch)[ ]"[^"\\]*")\]
    | (repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode
      |symlinks|autocrlf|objectformat|refstorage|name|email|gpgsign|url|fetch|tagopt|remote|merge
      |promisor|partialclonefilter)[ ]=[ ](?!.*::)[^\\]*
    | """,
    re.VERBOSE,
)
_BUILT_IN_STRATEGIES = (b"ort\n", b"recursive\n")
_REBASE_COMMAND = re.compile(rb"^\s*(x|exec)\s", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Sweep:
    """The result of `disarm`: the paths that it renamed, and how many folders it searched."""

    set_aside: tuple[Path, ...]
    folders_seen: int


def disarm(bounds: Bounds, roots: list[Path], since_ns: int, state: Path) -> Sweep:
    """Rename files under `roots` that changed after `since_ns` and can make git run a program.

    `state` is the daemon's folder, which holds what this run and others write.
    """
    set_aside, seen = [], 0
    for root in roots:
        try:
            _make_listable(root, root.stat(), None, since_ns)
        except FileNotFoundError:
            continue
        for folder in walk(bounds, root, Access.WRITE):
            seen += 1
            for name, status in folder.folders.items():
                _make_listable(Path(name), status, folder.fd, since_ns)
            for name in list(_dangerous_names(folder, since_ns)):
                if name == ".git" and _is_users_own(folder, bounds, state):
                    continue
                if bounds.access(folder.path / name) is Access.WRITE and _set_aside(folder, name):
                    set_aside.append(folder.path / name)
            if folder.path.name == ".git":
                for name in folder.folders.keys() - {"modules", "worktrees"}:
                    del folder.folders[name]  # git looks for no repository there
    return Sweep(tuple(set_aside), seen)


def _dangerous_names(folder: Folder, since_ns: int) -> Iterator[str]:
    """The names in this folder that could make git run a program."""
    names = {name.lower(): name for name in (*folder.others, *folder.folders)}
    suspects = [".git"] if ".git" in names and names[".git"] not in folder.folders else []
    bare = "head" in names and ("commondir" in names or {"objects", "refs"} <= names.keys())
    if bare or folder.path.name == ".git":
        suspects += ["commondir", "config", "config.worktree", "hooks", "rebase-merge"]
    for suspect in suspects:
        if suspect in names and _is_dangerous(folder.fd, names[suspect], since_ns):
            yield names[suspect]


def _is_users_own(folder: Folder, bounds: Bounds, state: Path) -> bool:
    """Whether the `.git` file here is that of a worktree or submodule which the user has added.

    It is if it leads to a git folder that the run cannot write, and that folder points back at it.
    """
    try:
        prefix, _, target = os.fsdecode(_content(folder.fd, ".git")).partition("gitdir: ")
        target = target.rstrip("\r\n")
        git_dir = real(folder.path / target)
        # Only the two spellings that git writes. Any other could pass through a link of the run's.
        if prefix or target not in (str(git_dir), os.path.relpath(git_dir, folder.path)):
            return False
        if _is_within_reach(git_dir, bounds, state):
            return False
        if (git_dir / "gitdir").is_file():  # a worktree
            back = os.fsdecode((git_dir / "gitdir").read_bytes()).rstrip("\r\n")
            return Path(os.path.normpath(git_dir / back)) == folder.path / ".git"
        git = Git.for_reading(ROOT, Path(os.devnull))
        top = git.ask("config", "--file", str(git_dir / "config"), "--get", "core.worktree")
        return top is not None and Path(os.path.normpath(git_dir / top)) == folder.path
    except (OSError, ValueError):
        return False


def _is_within_reach(git_dir: Path, bounds: Bounds, state: Path) -> bool:
    """Whether a run can write in this folder. Under `state`, a closed path may be another run's."""
    access = bounds.access(git_dir)
    inside = (rule for rule in bounds.rules if rule.path.is_relative_to(git_dir))
    return (
        access is Access.WRITE
        or any(rule.access is Access.WRITE for rule in inside)
        or (access is Access.NONE and git_dir.is_relative_to(state))
    )


def _is_dangerous(folder: int, name: str, since_ns: int) -> bool:
    try:
        status = os.lstat(name, dir_fd=folder)
        changed = status.st_ctime_ns >= since_ns
        match name.lower():
            case "config" | "config.worktree" if changed:
                lines = _content(folder, name).split(b"\n")
                return not all(_HARMLESS_CONFIG.fullmatch(line.strip()) for line in lines)
            case "hooks" | "rebase-merge" if stat.S_ISDIR(status.st_mode):
                return _holds_commands(folder, name, 0 if changed else since_ns)
            case _:
                return changed
    except FileNotFoundError:
        return False
    except OSError:
        return True  # what cannot be inspected is not trusted


def _holds_commands(folder: int, name: str, since_ns: int) -> bool:
    """Whether a `hooks` or `rebase-merge` folder has a new file that git would execute."""
    fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        with os.scandir(fd) as entries:
            changed = [
                e.name for e in entries if e.stat(follow_symlinks=False).st_ctime_ns >= since_ns
            ]
        if name.lower() == "hooks":
            return any(not hook.endswith(".sample") for hook in changed)
        todo = "git-rebase-todo"
        # Git runs `git-merge-NAME` for a strategy that it does not know.
        return ("strategy" in changed and _content(fd, "strategy") not in _BUILT_IN_STRATEGIES) or (
            todo in changed and bool(_REBASE_COMMAND.search(_content(fd, todo)))
        )
    finally:
        os.close(fd)


def _content(folder: int, name: str) -> bytes:
    with open_in(folder, name) as file:
        content = file.read(_MAX_FILE_BYTES)
        if file.read(1):
            raise OSError("too large to inspect")
        return content


def _set_aside(folder: Folder, name: str) -> bool:
    """Rename an entry so that git ignores it. Returns whether it was renamed."""
    with suppress(PermissionError):
        os.fchmod(folder.fd, stat.S_IMODE(os.fstat(folder.fd).st_mode) | stat.S_IRWXU)
    aside = f"{name}.disarmed-{secrets.token_hex(4)}"
    try:
        os.rename(name, aside, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
    except (FileNotFoundError, PermissionError):
        return False  # another run's sweep renamed it first, or another user owns the folder
    return True


def _make_listable(path: Path, status: os.stat_result, parent: int | None, since_ns: int) -> None:
    """Restore the owner's permission to list a folder that the run changed.

    Git can use a folder that cannot be listed, so a command could otherwise hide one from the
    sweep.
    """
    needed = stat.S_IRUSR | stat.S_IXUSR
    if status.st_ctime_ns >= since_ns and status.st_mode & needed != needed:
        with suppress(OSError, ValueError, NotImplementedError):  # it has become a symlink
            mode = stat.S_IMODE(status.st_mode) | needed
            os.chmod(path, mode, dir_fd=parent, follow_symlinks=False)
