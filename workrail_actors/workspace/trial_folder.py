"""A trial's files: a clean checkout of one revision, over the environment."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workrail_actors.workspace.environment import Environment
from workrail_actors.workspace.git.candidate import Revision
from workrail_actors.workspace.git.clone import RunClone, all_changes
from workrail_actors.workspace.sandbox.scratch import Scratch
from workrail_actors.workspace.swap import FolderSwap


class TrialFolder:
    """Callers hold the workspace's lock, and have ended the agent's sandbox."""

    def __init__(self, clone: RunClone, scratch: Path, revision: Revision) -> None:
        self._clone, self._scratch, self._revision = clone, scratch, revision
        self._swap = _swap_of(clone, scratch)
        self.files = clone.trial_files

    @contextmanager
    def in_place(self, *, resume: bool) -> Iterator[bool]:
        """Put it at the agent's paths, and yield whether it is what an earlier trial kept."""
        with self._swap.swapped(self._revision.tree if resume else None) as resumed:
            # A check that was cut short may have repaired the files that it was to judge.
            if resumed and self._swap.written_since_kept(
                self.files.path / path for path in all_changes(self.files)
            ):
                self._swap.discard_kept()
                resumed = False
            if not resumed:
                Scratch.open(self._scratch, self._clone.spec.folder).clear()
                self._clone.check_out_for_trial(self._revision.commit)
                if self._environment.exists:
                    self._environment.apply()
            yield resumed

    def keep(self) -> None:
        """Keep the files as they are now, for a trial of the same tree to resume."""
        self._swap.keep_as(self._revision.tree)

    def rewritten_by_setup(self) -> list[str]:
        changed = [path for path, how in all_changes(self.files).items() if how != "?"]
        return self._environment.left_alone(changed)

    @property
    def _environment(self) -> Environment:
        return Environment(self._scratch, self._clone.spec.folder)


def discard_kept_trial(clone: RunClone, scratch: Path) -> None:
    _swap_of(clone, scratch).discard_kept()


def _swap_of(clone: RunClone, scratch: Path) -> FolderSwap:
    return FolderSwap(clone.spec.folder, scratch, clone.record.path)
