"""The daemon's side of moving a run's git objects: what its worker may fetch, and may store."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from workrail_actors.cluster import packs
from workrail_actors.cluster.messages import History
from workrail_actors.errors import UserError
from workrail_actors.git import Git
from workrail_actors.workspace.git.mirror import Source
from workrail_actors.workspace.git.record import RunRecord

RECORD = "record"  # the name of the run's own repository; the others are named as their mirrors
_OFFERED = "refs/offered"
_RECEIVED = "refs/received"


class NotShared(UserError):
    """A worker asked for something that its run does not need."""


class SharedHistory:
    """A mirror also holds other runs' branches, which are no business of this run's worker."""

    def __init__(self, record: RunRecord, base: str, start: str) -> None:
        self._record, self._base, self._start = record, base, start

    def offer(self, commit: str) -> None:
        """Let the worker fetch a commit of the run's record."""
        self._record.keep(f"{_OFFERED}/{commit}", commit)

    def histories(self) -> list[History]:
        return [*map(self._history, self._mirrors()), self._history(RECORD)]

    def pack(self, name: str, wants: Collection[str], haves: Collection[str]) -> BinaryIO:
        history = self._history(name)
        allowed = {*history.commits, *history.tags.values()}
        if name == RECORD:
            allowed.update(self._tips(_OFFERED))
        if not allowed.issuperset(wants):
            raise NotShared("This run does not need that commit.")
        return packs.write_pack(self._git(name), wants, haves)

    def lfs_file(self, name: str, object_id: str) -> Path:
        if object_id not in self._history(name).lfs_objects:
            raise NotShared("This run does not need that file.")
        return packs.lfs_path(self._git(name), object_id)

    def receive(self, pack: Path, tree: str) -> None:
        """Store a tree of the run's files. Only the daemon makes commits of it."""
        git = self._record.git
        sent = packs.objects_in(git, packs.add_pack(git, pack, trusted=False))
        if git.ask("cat-file", "-t", tree) != "tree":
            raise NotShared("A worker may store only a run's files.")
        # Or a worker could name an object of another run's branch, and then fetch it back.
        known = [f"{self._start}^{{tree}}", *self._tips(_RECEIVED)]
        revisions = "".join([f"{tree}\n", *(f"^{each}\n" for each in known)])
        needed = git("rev-list", "--objects", "--no-object-names", "--stdin", stdin=revisions)
        if not sent.issuperset(needed.split()):
            raise NotShared("The files refer to an object that the worker did not send.")
        self._record.keep(f"{_RECEIVED}/{tree}", tree)

    def has_received(self, tree: str) -> bool:
        return packs.is_object_id(tree) and (self._record.path / _RECEIVED / tree).exists()

    def _history(self, name: str) -> History:
        git = self._git(name)
        if name == RECORD:
            # The last of them is the last checkpoint.
            commits = self._start, self._record.last_checkpoint or self._start
            return History(name, commits, {}, (), tuple(packs.lfs_objects(git)))
        wanted = packs.existing(git, self._mirrors()[name][1])
        merged = (f"--merged={commit}" for commit in wanted)
        tags = git("for-each-ref", "--format=%(refname) %(objectname)", *merged, "refs/tags")
        shallow = self._mirrors()[name][0] / "shallow"
        return History(
            name,
            tuple(wanted),
            dict(line.split() for line in tags.splitlines()),
            tuple(shallow.read_text("ascii").split()) if shallow.exists() else (),
            tuple(_lfs_objects_of(git, wanted)),
        )

    def _git(self, name: str) -> Git:
        if name == RECORD:
            return self._record.git
        if name not in self._mirrors():
            raise NotShared("This run does not use that repository.")
        return self._record.git.isolated(self._mirrors()[name][0])

    def _mirrors(self) -> dict[str, tuple[Path, list[str]]]:
        """Each mirror's path, and the commits that the run checks out of it."""
        source = self._record.source
        commits = defaultdict(list, {Path(source.mirror): [*{self._base: 0, self._start: 0}]})
        for mirror, commit in _pinned_by_submodules(source):
            commits[mirror].append(commit)
        return {mirror.name: (mirror, each) for mirror, each in commits.items()}

    def _tips(self, prefix: str) -> list[str]:
        return self._record.git("for-each-ref", "--format=%(objectname)", prefix).split()


def _pinned_by_submodules(source: Source) -> Iterator[tuple[Path, str]]:
    for each in source.with_submodules():
        for submodule in each.submodules:
            yield Path(submodule.source.mirror), submodule.commit


def _lfs_objects_of(git: Git, commits: Collection[str]) -> set[str]:
    stored = set(packs.lfs_objects(git))
    listings = (git("lfs", "ls-files", "--long", commit) for commit in commits if stored)
    return stored & {line.partition(" ")[0] for text in listings for line in text.splitlines()}
