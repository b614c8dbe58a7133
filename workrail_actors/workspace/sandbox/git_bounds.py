"""Which parts of the workspace's repository a run needs, and which it must not change."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.git import Git
from workrail_actors.workspace.sandbox.bounds import Access, PathRule, real

# The daemon's git appends to the logs in these, and would follow a link that took one's place.
_HOSTS_LOGS = ("logs/refs/heads/worktrain/", "logs/refs/worktrain/")


@dataclass(frozen=True, slots=True)
class Repository:
    workspace: Path
    own: Path  # holds this working tree's HEAD and index
    common: Path  # holds objects, refs, config and hooks; differs from `own` in a linked worktree
    config: tuple[tuple[Path, str, str], ...]  # file, key, value

    def rules(self) -> list[PathRule]:
        """What to open for `git status`, `diff`, `log` and `commit`."""
        rules = [PathRule(self.common, Access.READ, live=True), PathRule(self.own, Access.WRITE)]
        if self.own != self.common:
            rules += [
                PathRule(self.own.parent, Access.NONE),
                PathRule(self.common / "objects", Access.WRITE),
            ]
        return rules + [PathRule(path, Access.WRITE) for path in self._branch_files()]

    def guarded(self) -> Iterator[tuple[Path, bool]]:
        """All that git runs or takes orders from, and whether each is a folder."""
        if (self.workspace / ".git").is_file():
            yield self.workspace / ".git", False
        yield self.common / "config", False
        if self.own == self.common:
            yield from ((self.own / name, True) for name in ("modules", "worktrees"))
            logs = (self.own / name for name in _HOSTS_LOGS)
            yield from ((log, True) for log in logs if not log.is_file())  # a branch `worktrain`
        else:
            # A commit only adds loose objects, so the shared history can stay out of harm's way.
            yield from ((self.common / "objects" / name, True) for name in ("info", "pack"))
            # HEAD too, as it decides which branches are writable.
            yield from ((self.own / name, False) for name in ("commondir", "gitdir", "HEAD"))
        hooks = [self.common / "hooks"]
        for origin, key, value in self.config:
            path = Path(os.path.expanduser(value))  # noqa: PTH111
            if key == "extensions.worktreeconfig":
                yield self.own / "config.worktree", False
            elif key.startswith(("include.", "includeif.")) and key.endswith(".path"):
                yield origin.parent / path, False
            elif key == "core.hookspath" and value:
                # Husky's `.husky/_` only calls the scripts beside it.
                hooks.append(self.workspace / (path.parent if path.name == "_" else path))
        for folder in hooks:
            yield folder, True
            with suppress(OSError):
                yield from ((hook, False) for hook in folder.iterdir() if hook.is_symlink())

    def _branch_files(self) -> Iterator[Path]:
        """Git replaces a ref, which takes its whole folder. It only appends to the ref's log."""
        head, linked = _line(self.own / "HEAD").removeprefix("ref: "), self.own != self.common
        if not head.startswith("refs/heads/") or ".." in head:
            return
        folder, log = (self.common / head).parent, self.common / "logs" / head
        with suppress(OSError):
            if linked:
                folder.mkdir(parents=True, exist_ok=True)  # packing refs removes it
                yield folder
            if (linked or f"logs/{head}".startswith(_HOSTS_LOGS)) and real(log) == log:
                log.parent.mkdir(parents=True, exist_ok=True)
                os.close(os.open(log, os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666))
                yield log


def find_repository(workspace: Path, home: Path) -> Repository | None:
    """The repository of which the workspace is the top.

    One elsewhere counts only if it points back, or a forged `.git` could open any on the host.
    """
    entry = workspace / ".git"
    own = real(entry if entry.is_dir() else workspace / _line(entry).removeprefix("gitdir: "))
    if own == workspace or not os.path.lexists(own / "HEAD"):
        return None
    config = _config(own, home)
    if own.is_relative_to(workspace):
        return Repository(workspace, own, own, config)
    if own.parent.name == "worktrees" and real(own / _line(own / "gitdir")) == entry:
        return Repository(workspace, own, own.parent.parent, config)
    if any(key == "core.worktree" and real(own / value) == workspace for _, key, value in config):
        return Repository(workspace, own, own, config)  # a submodule
    return None


def _line(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip() if path.is_file() else ""
    except OSError:
        return ""


def _config(git_dir: Path, home: Path) -> tuple[tuple[Path, str, str], ...]:
    """The configuration as the operator's git sees it. Listing it runs nothing."""
    git = Git.for_reading(Path("/"), home).using(GIT_DIR=str(git_dir))
    fields = (git.ask("config", "--list", "--show-origin", "--null") or "").split("\0")
    return tuple(
        (Path(origin.removeprefix("file:")), *entry.partition("\n")[::2])
        for origin, entry in zip(fields[::2], fields[1::2], strict=False)
    )
