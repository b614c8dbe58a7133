"""One run's worktree. The daemon keeps its own index of it, and trusts nothing that is inside."""

import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.git import Git
from workrail_actors.private_files import private_folder
from workrail_actors.store.checkouts import Checkout
from workrail_actors.workspace.git.clone import Clone


class Worktree:
    def __init__(self, clone: Clone, checkout: Checkout) -> None:
        self.clone, self.checkout, self.path = clone, checkout, checkout.path
        self._records = self.path.with_suffix(".host")  # beside it, out of the agent's reach
        self._index, self._leftovers, self._holds = (
            self._records / name for name in ("index", "leftovers", "holds")
        )
        self._admin = clone.git.common / "worktrees" / checkout.run_id
        # The sandbox opens a branch's whole folder, so it must be one that only runs use.
        self.local_branch = f"worktrain/{checkout.run_id}"

    @cached_property
    def _files(self) -> Git:
        return self.clone.git.over(self.path, self._index)

    @property
    def exists(self) -> bool:
        return self._holds.exists() and self.path.is_dir()

    def make(self, commit: str) -> None:
        """Begins by clearing away whatever an interrupted attempt left."""
        self.remove()
        private_folder(self._records)
        how = ("--no-track", "-B", self.local_branch) if self.checkout.branch else ("--detach",)
        with self.clone.alone():
            self.clone.git("worktree", "add", "--no-checkout", *how, "--", str(self.path), commit)
        self._fill(commit, commit)

    def move_to(self, commit: str, tree: str) -> None:
        """Have the files of `tree`, as changes to `commit`. A second call changes nothing."""
        if self._holds.read_text("ascii") == f"{commit} {tree}":
            return
        if self.checkout.branch:
            self.clone.set_branch(self.local_branch, commit)
        else:
            _replace(self._admin / "HEAD", f"{commit}\n".encode())
        self._fill(commit, tree)

    def _fill(self, commit: str, tree: str) -> None:
        self._unlock()
        self._files("read-tree", "--reset", "-u", tree)
        self._share_index()
        _replace(self._holds, f"{commit} {tree}".encode())

    def rest_on(self, commit: str) -> None:
        """Put its branch at the commit of its files, so that `git status` there shows nothing."""
        self.clone.set_branch(self.local_branch, commit)
        if self.exists and self._admin.is_dir():
            self._share_index()

    def _share_index(self) -> None:
        _replace(self._admin / "index", self._index.read_bytes())

    @contextmanager
    def noting_leftovers(self) -> Iterator[None]:
        """Around a command of the host's: the files that it creates are not the agent's work."""
        before = self._untracked()
        try:
            yield
        finally:
            if made := self._untracked() - before:
                _replace(self._leftovers, os.fsencode("\0".join(made | self._known_leftovers())))

    def snapshot(self, wanted: Collection[str] = ()) -> str:
        """The tree of its files, without ignored ones, and without leftovers that are not `wanted`.

        Raises UserError if they cannot be committed as they are.
        """
        new = sorted(self._untracked() - self._known_leftovers().difference(wanted))
        if nested := [name for name in new if name.endswith("/")]:
            raise UserError(
                f"{nested[0]} is a git repository of its own, which cannot be committed. "
                "Remove it, or its .git folder."
            )
        self._unlock()
        # Not by `git add`, which runs git inside each submodule, under that one's own config.
        changed = "diff-files", "-z", "--name-only", "--ignore-submodules=dirty"
        gone = self._files.names(*changed, "--diff-filter=D")
        self._files("update-index", "--force-remove", "-z", "--stdin", stdin=_listed(gone))
        paths = _listed(self._files.names(*changed) + new)
        self._files("update-index", "--add", "--replace", "-z", "--stdin", stdin=paths)
        return self._files("write-tree")

    def filtered(self, paths: Collection[str]) -> list[str]:
        """Those that the operator's git would pass through a filter, such as LFS or git-crypt."""
        if not (filters := self.clone.git.filters()):
            return []
        found = self._files.names("check-attr", "-z", "--stdin", "filter", stdin=_listed(paths))
        return [path for path, name in zip(found[::3], found[2::3], strict=True) if name in filters]

    def remove(self) -> None:
        """Not by `git worktree remove`, which would run git inside it."""
        remove_folder(self._records)
        remove_folder(self.path)
        with self.clone.alone():
            remove_folder(self._admin)

    def _untracked(self) -> set[str]:
        return set(self._files.names("ls-files", "-z", "--others", "--exclude-standard"))

    def _known_leftovers(self) -> set[str]:
        with suppress(FileNotFoundError):
            return set(os.fsdecode(self._leftovers.read_bytes()).split("\0"))
        return set()

    def _unlock(self) -> None:
        """One thread at a time uses this index, so a lock is from a git that was killed."""
        self._index.with_suffix(".lock").unlink(missing_ok=True)


def _listed(paths: Collection[str]) -> str:
    return "".join(f"{path}\0" for path in paths)


def _replace(path: Path, content: bytes) -> None:
    """All at once, and without following a link that a run may have put there."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
    Path(draft.name).replace(path)


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # some tools, such as Go, make their caches read-only
        for inner in folder.rglob("*"):
            with suppress(OSError):
                if stat.S_ISDIR(inner.lstat().st_mode):
                    inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
