"""A trial's files: a clean checkout of one revision, over the environment."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from workrail_actors.cancel import Cancelled
from workrail_actors.errors import UserError
from workrail_actors.private_files import remove_path
from workrail_actors.workspace.environment import Environment
from workrail_actors.workspace.git.candidate import Revision
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.sandbox.scratch import fill_home_and_tmp
from workrail_actors.workspace.spare import Spare
from workrail_actors.workspace.swap import FolderSwap


class TrialFolders:
    """Those of one run. Callers hold the workspace's lock."""

    def __init__(self, clone: RunClone, scratch: Path) -> None:
        self._clone, self._scratch = clone, scratch
        self._swap = FolderSwap(clone.spec.folder, scratch, clone.record.path)
        self._spare = Spare(scratch)
        self._preparing: threading.Thread | None = None
        self._tree = ""  # that of the trial under way
        self.files = clone.trial_files(clone.spec.folder)

    def prepare(self) -> None:
        """Begin to make an unused spare in the background, from what the agent starts with."""
        if not (self._spare.is_unused or (self._preparing and self._preparing.is_alive())):
            self._preparing = threading.Thread(target=self._make_spare, name="spare", daemon=True)
            self._preparing.start()

    def _make_spare(self) -> None:
        paths = self._spare.paths
        try:
            self._spare.discard()
            paths[0].parent.mkdir()
            self._write_all(self._clone.spec.start, paths)
            self._spare.mark_unused()
        except (UserError, OSError, Cancelled):  # the trial then writes everything itself
            self._spare.discard()  # it may be what filled the disk

    def wait_until_prepared(self) -> None:
        if self._preparing:
            self._preparing.join()

    def discard_spare(self) -> None:
        """Call this before the environment changes."""
        self.wait_until_prepared()
        self._spare.discard()

    @contextmanager
    def in_place(self, revision: Revision, *, is_candidate: bool) -> Iterator[bool]:
        """Put the files at the agent's paths, and yield whether an earlier trial kept them.

        The agent's sandbox must have ended.
        """
        self.wait_until_prepared()
        if self._environment.is_lost:  # setup is to build it again, with the network
            self._spare.discard()
        self._tree = revision.tree
        with self._swap.swapped(revision.tree if is_candidate else None) as resumed:
            if resumed and self._was_repaired(revision):
                self._swap.discard_kept()
                resumed = False
            # What proves a commit never starts from a folder in which a command has run.
            if not (resumed or self._from_spare(revision.commit, only_unused=is_candidate)):
                self._spare.discard()
                self._write_all(revision.commit, self._swap.paths)
            yield resumed
            if not self._swap.is_keeping:
                with suppress(OSError):
                    self._spare.put(self._swap.paths)

    def _was_repaired(self, revision: Revision) -> bool:
        """A check that failed or was cut short may have changed the files that it was to judge."""
        # The index is that of the last trial, which may have been of another commit.
        paths = {*self.files.all_changes(), *self.files.differences_from(revision.commit)}
        return self._swap.written_since_kept(self.files.path / path for path in paths)

    def _from_spare(self, commit: str, *, only_unused: bool) -> bool:
        with suppress(UserError, OSError):
            taken = self._spare.take(self._swap.paths, only_unused=only_unused)
            if taken and self._clone.switch_trial(commit):
                self._add_environment(self._swap.paths)
                return True
        return False

    def _write_all(self, commit: str, paths: Sequence[Path]) -> None:
        for path in paths:
            remove_path(path)
        self._clone.check_out_for_trial(commit, paths[0])
        self._add_environment(paths)
        self._spare.list_files(paths)

    def _add_environment(self, paths: Sequence[Path]) -> None:
        if self._environment.exists:
            self._environment.copy_into(paths)
        else:
            fill_home_and_tmp(*paths[1:])

    def keep(self) -> None:
        """Keep the files as they are now, for a trial of the same tree to resume."""
        self._swap.keep_as(self._tree)

    def release_kept(self) -> None:
        """No trial is to resume what was kept, so it can be the spare."""
        self.wait_until_prepared()
        if all(path.is_dir() for path in self._swap.kept_paths):
            with suppress(OSError):
                self._spare.put(self._swap.kept_paths)
        self._swap.discard_kept()

    def rewritten_by_setup(self) -> list[str]:
        return self._environment.left_alone(self.files.all_rewritten())

    @property
    def _environment(self) -> Environment:
        return Environment(self._scratch, self._clone.spec.folder)
