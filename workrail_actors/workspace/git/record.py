"""A run's record: the host's own repository, with the run's checkpoints and its commit.

It borrows history from the mirror. No run can read it, and it obeys none of the user's git
settings, so neither can change what is committed.
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from workrail_actors.domain.delivery_settings import CommitOptions
from workrail_actors.errors import UserError
from workrail_actors.git import Git, z_input
from workrail_actors.private_files import private_folder
from workrail_actors.workspace.git.mirror import Source, init_bare
from workrail_actors.workspace.git.upstream import Upstream

CHECKPOINT_REF = "refs/heads/checkpoint"
RESULT_REF = "refs/heads/result"
FETCHED_REF = "refs/fetched"
COMPARED_REF = "refs/compared"  # what the last candidate was compared with, if it lacked the base
DEFAULT_AUTHOR = {"user.name": "WorkTrain", "user.email": "worktrain@noreply.local"}
_IDENTITY_KEYS = (*DEFAULT_AUTHOR, "author.name", "author.email")
_IDENTITY_KEYS += ("committer.name", "committer.email")
_LFS_OBJECTS = "lfs/objects"
_LFS_FILTER = (
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
    # The filter takes files from the mirror only. A run can write `.lfsconfig`, and so could
    # otherwise make the host call any address.
    ("lfs.url", "file:///dev/null"),
    ("lfs.skipdownloaderrors", "true"),
)


class BranchMoved(UserError):
    """The remote's branch, which is now at FETCHED_REF, has other commits than the one pushed."""


class RunRecord:
    """The repository at `path`. `git` runs commands in it."""

    def __init__(self, git: Git, path: Path, source: Source) -> None:
        self.path, self.source = path, source
        self.git = git.isolated(path).configured(
            ("core.fsync", "committed,reference"),
            ("core.fsyncMethod", "batch"),
            *(_LFS_FILTER if git.has_lfs else ()),
        )

    @property
    def exists(self) -> bool:
        return (self.path / "objects/info/alternates").exists()

    def create(self, commit: str) -> None:
        """Create it, unless it exists. `commit` is any commit of its history."""
        if not self.exists:
            private_folder(self.path)
            init_bare(self.git, commit)
            borrow_history(self.path, self.source)

    def inherit(self, earlier: "RunRecord") -> None:
        """Take over the last checkpoint and the commit of the run that this one continues."""
        refspec = "+refs/heads/*:refs/heads/*"
        self.git("fetch", "--quiet", "--no-tags", "--update-shallow", str(earlier.path), refspec)
        earlier.copy_lfs_objects(self.path)

    @property
    def last_checkpoint(self) -> str | None:
        return self.git.commit_id(CHECKPOINT_REF)

    def add_checkpoint(self, tree: str, start: str, message: str) -> None:
        """Add a commit of `tree` after the last checkpoint, unless that holds the same files."""
        parent = self.last_checkpoint or start
        if tree != self.tree_of(parent):
            self.keep(CHECKPOINT_REF, self.commit(tree, parent, message, {}))

    def tree_of(self, commit: str) -> str:
        return self.git("rev-parse", f"{commit}^{{tree}}")

    def commit(
        self,
        tree: str,
        parent: str,
        message: str,
        user_config: Mapping[str, str],
        options: CommitOptions | None = None,
        merged: str | None = None,
    ) -> str:
        """Commit under the user's git identity if there is one: a forge may require a known one."""
        identity = {key: user_config[key] for key in _IDENTITY_KEYS if user_config.get(key)}
        git = self.git.configured(*(DEFAULT_AUTHOR | identity).items())
        if options and options.sign_off:  # DCO checks compare it with the author
            author = git("var", "GIT_AUTHOR_IDENT").rsplit(" ", 2)[0]
            message = f"{message.rstrip()}\nSigned-off-by: {author}\n"
        key = options.signing_key if options else None
        signing = [f"--gpg-sign={key}"] if key else []
        git = git.configured(("gpg.format", "ssh")) if key else git
        second_parent = ["-p", merged] if merged else []
        return git("commit-tree", *signing, "-p", parent, *second_parent, tree, stdin=message)

    def combine(self, commit: str, other: str, paths: Collection[str]) -> str:
        """A commit with the files of `commit`, but with these paths as they are in `other`."""
        entries = self.git.names("ls-tree", "-rz", other)
        taken = [entry for entry in entries if entry.partition("\t")[2] in paths]
        removed = [f"0 {'0' * len(commit)}\t{path}" for path in paths]
        with tempfile.TemporaryDirectory(dir=self.path) as folder:
            git = self.git.using(GIT_INDEX_FILE=f"{folder}/index")
            git("read-tree", commit)
            git("update-index", "-z", "--index-info", stdin=z_input([*removed, *taken]))
            return self.commit(git("write-tree"), commit, "For comparison", {})

    def keep(self, ref: str, object_id: str) -> None:
        """Point a ref at a commit or a tree, so that `git gc` spares it."""
        (self.path / f"{ref}.lock").unlink(missing_ok=True)  # left by a git that was killed
        self.git("update-ref", ref, object_id)

    def push(self, upstream: Upstream, commit: str, start: str, branch: str) -> None:
        """Push a commit with its new LFS files, never by force. Raises UserError, Unreachable."""
        if objects := self._new_lfs_objects(start, commit):
            upstream.lfs(
                self.path, self.source.lfs_config, "push", "--object-id", "origin", *objects
            )
        if upstream.push(self.path, commit, branch):
            return
        # An earlier attempt may have got through, and somebody may have built on it since.
        upstream.fetch(self.path, f"refs/heads/{branch}", FETCHED_REF)
        self._require_on_branch(commit, branch)

    def require_unmoved(self, upstream: Upstream, commit: str, parent: str, branch: str) -> None:
        """Git would accept a push that brings back commits which somebody has taken off."""
        exists = upstream.fetch(self.path, f"refs/heads/{branch}", FETCHED_REF)
        if exists and self.git.commit_id(FETCHED_REF) != parent:
            self._require_on_branch(commit, branch)

    def _require_on_branch(self, commit: str, branch: str) -> None:
        if not self.git.is_ancestor(commit, FETCHED_REF):
            raise BranchMoved(
                f"Somebody pushed to {branch} meanwhile, and we never force a push. Ask again, or "
                f"run `git fetch {self.path} result` and cherry-pick {commit[:12]}."
            )

    def copy_lfs_objects(self, git_dir: Path) -> None:
        """Give another repository the LFS files that the run added."""
        for file in (self.path / _LFS_OBJECTS).glob("*/*/*"):
            relative = file.relative_to(self.path)
            if not any((Path(at) / relative).exists() for at in (self.source.mirror, git_dir)):
                (git_dir / relative).parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copy(file, git_dir / "lfs/incoming")).replace(git_dir / relative)

    def _new_lfs_objects(self, start: str, commit: str) -> list[str]:
        stored = {file.name for file in (self.path / _LFS_OBJECTS).glob("*/*/*")}
        if not stored:
            return []
        listing = self.git("lfs", "ls-files", "--long", start, commit)
        return sorted(stored.intersection(line.partition(" ")[0] for line in listing.splitlines()))


def borrow_history(git_dir: Path, source: Source) -> None:
    """Let a new repository read the mirror's objects, without copying them."""
    mirror = Path(source.mirror)
    if (mirror / "shallow").exists():
        shutil.copy(mirror / "shallow", git_dir)
    (git_dir / "objects/info").mkdir(parents=True, exist_ok=True)
    (git_dir / "objects/info/alternates").write_bytes(os.fsencode(f"{mirror}/objects\n"))
