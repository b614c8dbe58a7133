"""What a run has changed, for the console and `worktrain session diff`. It only reads.

The diff comes from git. The shortened copy in the store serves when the repository is gone.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from workrail_actors.git import Git, GitFailed
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.store import clones
from workrail_actors.store.clones import CloneRecord
from workrail_actors.store.database import Db
from workrail_actors.store.runs import ParkReason, Run, RunState
from workrail_actors.workspace.git.changes import Changed, Changes
from workrail_actors.workspace.git.record import CHECKPOINT_REF, COMPARED_REF

LONGEST_LINE = 2000
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
_MODES = {"100644": "file", "100755": "executable", "120000": "link", "160000": "submodule"}


@dataclass(frozen=True, slots=True)
class FileChange:
    """One changed file. The field names are the keys of `session diff --json`."""

    key: str  # names it in an address, whatever bytes its path has
    status: str  # added, deleted, renamed or modified
    path: str
    old_path: str
    added: int
    removed: int
    size: int  # the bytes of its larger version
    binary: bool
    mode: str  # such as "file → executable"; empty for an ordinary file that stays one


class RunChanges:
    """The files that a run changed, with a sentence that says which state of the run they are."""

    def __init__(
        self, summary: str, masker: Masker, changes: Changes | None = None, copy: str = ""
    ) -> None:
        self.summary, self._masker, self._changes = summary, masker, changes
        self.copy = copy  # the stored diff, if git no longer has it
        self._listed = {_key(file): file for file in changes.files} if changes else {}
        self.files = [_describe(f, changes, masker) for f in changes.files] if changes else []

    @property
    def totals(self) -> tuple[int, int]:
        """The lines added, and those removed."""
        return sum(file.added for file in self.files), sum(file.removed for file in self.files)

    def lines(self, files: Sequence[FileChange]) -> Iterator[tuple[str, str]]:
        """The masked lines of these files' hunks, each after its file's key. Long ones are cut."""
        if not (self._changes and files):
            return
        keys = {self._listed[file.key]: file.key for file in files}
        for file, text, continues in self._changes.hunks([*keys]):
            if file in keys and not continues:
                masked = self._masker.text(text)
                mark = " [... the rest of this line is left out]" if masked[LONGEST_LINE:] else ""
                yield keys[file], masked[:LONGEST_LINE] + mark

    def patch(self, *paths: str) -> Iterator[str]:
        """The whole masked patch, or that of some paths, in pieces."""
        return self._changes.patch(self._masker, "--", *paths) if self._changes else iter(())


def run_changes(db: Db, run: Run, settings: Settings, masker: Masker) -> RunChanges:
    """The run's result or else its last checkpoint; for a review, the change under review."""
    clone, proposal = clones.get(db, run.id), clones.proposal(db, run.id)
    if run.parent_id:
        return RunChanges(f"A child's changes are part of its root's, {run.root_id[:8]}.", masker)
    if not (clone or proposal):
        summary = "It works in the folder itself, with no clone, so its changes are not kept apart."
        return RunChanges(summary if run.started_at else "It has not started.", masker)
    finished = run.state in (RunState.SUCCESS, RunState.DELIVERING)
    if clone and clone.branch and finished and not clone.tree:
        return RunChanges("It changed no file.", masker)
    record = clone.record_path if clone else Path(run.workspace, ".git")
    with suppress(GitFailed):  # the repository, or a commit in it, is gone
        git = Git.for_user(Path("/"), settings)
        if clone and clone.branch:
            return _own_changes(run, clone, git.isolated(record), masker)
        if proposal:
            git = git.isolated(Path(proposal.mirror or record))
            changes = _compare(_Span(proposal.base, proposal.head, True, git))
            summary = f"The change that it was asked about, against {proposal.base_branch}."
            return RunChanges(summary, masker, changes)
    if copy := clones.diff(db, run.id):
        summary = "Git no longer has its diff. This is the stored copy, which may be shortened."
        return RunChanges(summary, masker, copy=copy)
    return RunChanges(_why_gone(run, clone), masker)


def _own_changes(run: Run, clone: CloneRecord, git: Git, masker: Masker) -> RunChanges:
    accepted = clone.commit_id or run.state in (RunState.SUCCESS, RunState.DELIVERING)
    if clone.tree and (accepted or run.reason == ParkReason.APPROVAL):
        tree, summary = clone.tree, "The run's result." if accepted else "What it submitted last."
        start = git.commit_id(COMPARED_REF) or clone.start
    else:
        start = clone.start
        tree = git("for-each-ref", "--format=%(objectname)", CHECKPOINT_REF) or clone.start
        summary = "Its last checkpoint, which was not delivered."
        if not run.ended_at:
            summary = "Its last checkpoint. One is saved after each step, and when it waits."
    changes = _compare(_Span(start, tree, False, git))
    if not changes.files:
        summary = "No change was saved." if run.ended_at else "No change has been saved yet."
    return RunChanges(summary, masker, changes)


def _why_gone(run: Run, clone: CloneRecord | None) -> str:
    if not run.started_at:
        return "It has not started."
    if not (clone and clone.fate == "removed"):
        return "Its diff cannot be shown, as no checkpoint of it is left on this machine."
    if clone.branch and not clone.tree:
        return "It changed no file."  # a clone is removed only if it holds no undelivered work
    commit = clone.commit_id and f" Its commit is {clone.commit_id[:12]}, on {clone.branch}."
    return f"Its diff was removed, as the run is older than retentionDays.{commit or ''}"


@dataclass(frozen=True, slots=True)
class _Span:
    """Two git objects to compare, as a key for the cache."""

    old: str
    new: str
    from_merge_base: bool
    git: Git = field(compare=False)


def _compare(span: _Span) -> Changes:
    span.git("cat-file", "-e", span.new)  # the cache outlives a repository
    return _compare_once(span, span.git.environment["GIT_DIR"])


@lru_cache(maxsize=8)  # a live page is drawn again and again, and counting reads every file
def _compare_once(span: _Span, _repository: str) -> Changes:
    return (Changes.proposed if span.from_merge_base else Changes)(span.git, span.old, span.new)


def _key(file: Changed) -> str:
    return hashlib.sha256(os.fsencode(file.path)).hexdigest()[:16]


def _describe(file: Changed, changes: Changes, masker: Masker) -> FileChange:
    counts = changes.line_counts[file.path]
    added, removed = counts or (0, 0)
    modes = dict.fromkeys(_MODES[mode] for mode in file.modes if mode in _MODES)
    return FileChange(
        key=_key(file),
        status=_STATUSES.get(file.letter, "modified"),
        path=masker.text(file.path),
        old_path=masker.text(file.old_path),
        added=added,
        removed=removed,
        size=changes.sizes[file.path],
        binary=counts is None,
        mode="" if [*modes] == ["file"] else " → ".join(modes),
    )
