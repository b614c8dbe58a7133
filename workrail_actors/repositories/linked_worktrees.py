"""Upgrading a run that schema 6 gave a linked worktree of the user's checkout.

Its folder stays, with its files, and becomes a clone that borrows history from that checkout.
"""

import os
from pathlib import Path

from workrail_actors.git import Git, public_address
from workrail_actors.private_files import remove_path
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.git.mirror import Source


def exists(folder: Path) -> bool:
    return (_old_records(folder) / "holds").exists() and folder.is_dir()


def source_of(checkout: Git) -> Source:
    url = checkout.ask("remote", "get-url", "origin")
    git_dir = checkout("rev-parse", "--path-format=absolute", "--git-common-dir")
    return Source(git_dir, url and public_address(url))


def adopt_files(clone: RunClone) -> None:
    """Track the worktree's files from the clone's record, and change none of them."""
    if exists(clone.spec.folder):
        clone.files.git("read-tree", clone.spec.start)
        leftovers = _old_records(clone.spec.folder) / "leftovers"
        if leftovers.exists():
            clone.set_leftovers(os.fsdecode(leftovers.read_bytes()).split("\0"))
        clone.mark_ready()


def detach(clone: RunClone, commit: str | None) -> None:
    """If the folder is still a linked worktree, give it a `.git` of its own."""
    spec = clone.spec
    if not _entry_in_checkout(clone).exists():
        return
    git, ref = (
        clone.record.git.isolated(Path(spec.source.mirror)),
        f"refs/heads/worktrain/{spec.folder.name}",
    )
    head = (spec.branch and git.commit_id(ref)) or spec.start
    clone.show_commit(head)
    if clone.is_ready and head != spec.start:  # the agent's own commits move into its clone
        pack = str(spec.folder / ".git/objects/pack/pack")
        git("pack-objects", "--quiet", "--revs", pack, stdin=f"{head}\n^{spec.start}\n")
    if spec.branch:
        if (log := Path(spec.source.mirror, "logs", ref)).is_symlink():
            log.unlink()
        # A delivery moves a branch only from `start`.
        git("update-ref", "--no-deref", ref, commit or spec.start)
    forget(clone)


def forget(clone: RunClone) -> None:
    """Remove what is left of the linked worktree outside its folder. Its branch stays."""
    remove_path(_old_records(clone.spec.folder))
    remove_path(_entry_in_checkout(clone))


def _old_records(folder: Path) -> Path:
    return folder.with_suffix(".host")


def _entry_in_checkout(clone: RunClone) -> Path:
    return Path(clone.spec.source.mirror, "worktrees", clone.spec.folder.name)
