"""A root run's files on a worker: its clone and record, and the history that they borrow."""

import uuid
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from workrail_actors.cluster import messages, packs
from workrail_actors.cluster.daemon_client import DaemonClient
from workrail_actors.cluster.messages import History, Saved
from workrail_actors.cluster.shared_history import RECORD
from workrail_actors.git import Git
from workrail_actors.private_files import private_folder, remove_path, replace_private_file
from workrail_actors.settings import clones_folder, record_path
from workrail_actors.workspace.git.clone import CloneSpec, RunClone
from workrail_actors.workspace.git.mirror import Source, create_mirror, locked, release
from workrail_actors.workspace.git.record import CHECKPOINT_REF
from workrail_actors.workspace.locks import lock_for
from workrail_actors.workspace.sandbox.commands import Finished
from workrail_actors.workspace.sandbox.kept import end_sandboxes
from workrail_actors.workspace.swap import FolderSwap
from workrail_actors.workspace.tools.base import ToolResult


def folder_names(home: Path) -> list[str]:
    """The root runs that have files in a worker's folder."""
    return [path.name for path in (home / "placed").glob("*-*")]


class RunFolder:
    """It stays while the run is parked, and is removed when the run has ended or moved."""

    def __init__(self, home: Path, root_id: str, git: Git) -> None:
        self.scratch = home / "runs" / root_id
        # Each run's latest command and its result, for a daemon that died while it ran.
        self.last_commands: dict[str, tuple[str, ToolResult | Finished | None]] = {}
        self._home, self._root_id, self._git = home, root_id, git
        self._folder = clones_folder(home) / root_id
        self._record = record_path(home, root_id)
        self._marker = home / "placed" / root_id  # the folder's id, and its `Source`
        self._swap = FolderSwap(self._folder, self.scratch, self._record)
        self._sent_tree: str | None = None
        self._sent_lfs: set[str] = set()
        self._is_open = False
        self._lock = lock_for(self._marker)

    def open(
        self, daemons: CloneSpec, folder_id: str | None, daemon: DaemonClient, *, fixed_paths: bool
    ) -> tuple[CloneSpec, str]:
        """Return the clone's spec and the folder's id. Any folder but `folder_id` is made anew.

        So is one that was set up at other paths, under another sandbox backend.
        """
        prefix = "fixed-" if fixed_paths else "own-"
        source = self._with_own_mirrors(daemons.source)
        spec = replace(daemons, folder=self._folder, record=self._record, source=source)
        with self._lock.held(self._git.cancel):
            self._clone = RunClone(spec, self._git)
            is_marked = self._clone.record.exists and self._marked()[0] == folder_id
            if not (folder_id and folder_id.startswith(prefix) and is_marked):
                self.remove()
                self._mark(None, source)
                self._fetch_history(daemon)
                self._mark(folder_id := prefix + uuid.uuid4().hex, source)
            elif not self._is_open:
                self._swap.recover()  # the worker may have been killed during a proof
            self._is_open = True
        return spec, folder_id

    def remove(self) -> None:
        end_sandboxes(self.scratch)
        self._swap.recover()
        self._swap.discard_kept()
        for path in self._folder, self.scratch, self._record:
            remove_path(path)
        if source := self._marked()[1]:
            release(self._git, source, self._root_id)
        remove_path(self._marker)
        self.last_commands.clear()
        self._sent_tree, self._sent_lfs = None, set()

    def fetch_commit(self, commit: str, daemon: DaemonClient) -> None:
        """Fetch a commit that the daemon has made in the run's record, unless it is here."""
        spec = self._clone.spec
        if commit not in (spec.base, spec.start):
            haves = [spec.start, *filter(None, [self._sent_tree])]
            _fetch(self._clone.record.git, RECORD, [commit], haves, daemon)

    def send_tree(self, tree: str, daemon: DaemonClient) -> None:
        """Give the daemon what it lacks of a tree."""
        record = self._clone.record
        with self._lock.held(self._git.cancel):
            if tree == self._sent_tree:
                return
            for object_id in set(packs.lfs_objects(record.git)) - self._sent_lfs:
                with packs.lfs_path(record.git, object_id).open("rb") as file:
                    daemon.put_lfs_object(object_id, file)
                self._sent_lfs.add(object_id)
            haves = [record.tree_of(self._clone.spec.start), *filter(None, [self._sent_tree])]
            with packs.write_pack(record.git, [tree], haves) as pack:
                daemon.put_tree(tree, pack)
            self._sent_tree = tree

    def send_checkpoint(self, daemon: DaemonClient) -> Saved:
        is_current = not self._clone.has_unsaved_work
        tree = self._clone.record.git.ask("rev-parse", "--verify", f"{CHECKPOINT_REF}^{{tree}}")
        if tree:
            self.send_tree(tree, daemon)
        return Saved(tree, is_current)

    def _fetch_history(self, daemon: DaemonClient) -> None:
        *mirrors, own = daemon.histories()
        for history in mirrors:
            self._fetch_mirror(history, daemon)
        spec, record = self._clone.spec, self._clone.record
        record.create(spec.base)
        _fetch(record.git, RECORD, own.commits, mirrors[0].commits, daemon)
        _fetch_lfs_objects(record.git, own, daemon)
        self._sent_lfs = set(own.lfs_objects)
        if own.commits[-1] != spec.start:
            record.keep(CHECKPOINT_REF, own.commits[-1])

    def _fetch_mirror(self, history: History, daemon: DaemonClient) -> None:
        path = self._mirror(history.name)
        git = self._git.isolated(path)
        if not path.exists():
            create_mirror(git, path, history.commits[0])
        with locked(path, git.cancel):
            for stale in path.glob("incoming-*"):  # as large as the history, if a kill cut it short
                remove_path(stale)
            if history.shallow:
                file = path / "shallow"
                earlier = file.read_text("ascii").split() if file.exists() else []
                lines = sorted({*earlier, *history.shallow})
                replace_private_file(file, "".join(f"{line}\n" for line in lines).encode())
            haves = git("for-each-ref", "--format=%(objectname)", "refs/bases", "refs/runs").split()
            _fetch(git, history.name, [*history.commits, *history.tags.values()], {*haves}, daemon)
            _fetch_lfs_objects(git, history, daemon)
            refs = {f"refs/runs/{self._root_id}/{commit}": commit for commit in history.commits}
            refs["refs/bases/latest"] = history.commits[0]  # so that the next fetch is small
            for stale in path.glob("refs/bases/*.lock"):  # left by a worker that was killed
                stale.unlink()
            git("update-ref", "--stdin", stdin=_updates(refs))
            if history.tags:  # one may clash with a tag that the remote has since removed
                git.ask("update-ref", "--stdin", stdin=_updates(history.tags))

    def _with_own_mirrors(self, source: Source) -> Source:
        submodules = (
            replace(s, source=self._with_own_mirrors(s.source)) for s in source.submodules
        )
        mirror = str(self._mirror(Path(source.mirror).name))
        return replace(source, mirror=mirror, submodules=tuple(submodules))

    def _mirror(self, name: str) -> Path:
        return self._home / "mirrors" / name

    def _mark(self, folder_id: str | None, source: Source) -> None:
        private_folder(self._marker.parent)
        replace_private_file(self._marker, messages.encode([folder_id, source]).encode())

    def _marked(self) -> tuple[str | None, Source | None]:
        try:
            return messages.decode(tuple[str | None, Source], self._marker.read_bytes())
        except (FileNotFoundError, ValueError):  # a power cut can leave it empty
            return None, None


def _fetch(
    git: Git, name: str, wants: Collection[str], haves: Collection[str], daemon: DaemonClient
) -> None:
    """A pack is added whole or not at all, so an object that is here has all that it needs."""
    if missing := set(wants).difference(packs.existing(git, wants)):
        with packs.incoming(git) as pack:
            daemon.get_pack(name, missing, haves, pack)
            packs.add_pack(git, pack, trusted=True)


def _fetch_lfs_objects(git: Git, history: History, daemon: DaemonClient) -> None:
    for object_id in history.lfs_objects:
        if not packs.lfs_path(git, object_id).exists():
            with packs.incoming(git) as file:
                daemon.get_lfs_object(history.name, object_id, file)
                packs.add_lfs_object(git, file, object_id)


def _updates(refs: dict[str, str]) -> str:
    return "".join(f"update {ref} {object_id}\n" for ref, object_id in refs.items())
