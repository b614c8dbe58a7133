"""The candidate: the files that a run would deliver, and the reasons for which it may not."""

import hashlib
import re
from dataclasses import dataclass

from workrail_actors.errors import UserError, clone_removed, raise_if_host_fault
from workrail_actors.git import Git
from workrail_actors.masking import Masker
from workrail_actors.text import one_line, some_of
from workrail_actors.workspace.git.changes import Changes
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.git.merge import (
    holds_base,
    start_merge,
    unmarked_conflicts,
    with_markers,
    with_merged_submodules,
)
from workrail_actors.workspace.git.record import COMPARED_REF
from workrail_actors.workspace.git.secret_scan import credential_in
from workrail_actors.workspace.git.test_changes import TestChanges, find_test_changes
from workrail_actors.workspace.sandbox.bounds import FIXED_HOME, FIXED_TMP, FIXED_WORKSPACE

MAX_STORED_DIFF = 500_000
SUBMITTED = "As submitted"  # the message of a candidate's checkpoint
_FIXED_PATH = re.compile(rf"(?<![\w-])({FIXED_WORKSPACE}|{FIXED_HOME}|{FIXED_TMP})(?![\w-])")
# These encrypt, so a file that skipped them would be published. They count even if not configured.
_ENCRYPTING_FILTERS = ("git-crypt", "crypt")


@dataclass(frozen=True, slots=True)
class CommitRules:
    """What to put into a candidate, and what to refuse."""

    named_files: tuple[str, ...]  # the handoff's `filesChanged`
    commits: bool  # if not, the files are only checked, and little is refused
    secret_scan: bool
    pushes: bool
    user_filters: frozenset[str]  # the git filters that the user has configured
    test_paths: tuple[str, ...]
    checks: tuple[str, ...]
    agent_merged: bool = False  # its own git shows that it has merged the base


@dataclass(frozen=True, slots=True)
class Revision:
    """A commit and its tree. The result of a check holds for every commit of that tree."""

    commit: str
    tree: str


@dataclass(frozen=True, slots=True)
class Objection:
    """Why the agent has to go on working."""

    reason: str


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """What the operator has to approve first. `key` changes with the files that it is about."""

    key: str
    subject: str
    notes: str


@dataclass(frozen=True, slots=True)
class Candidate:
    tree: str | None  # None if no file has changed
    diff: str
    approval: ApprovalRequest | None = None
    paths: tuple[str, ...] = ()  # all that changed
    new_paths: tuple[str, ...] = ()
    tests: TestChanges | None = None
    merges: bool = False  # its commit has the base as a second parent


def take_files(clone: RunClone, rules: CommitRules, masker: Masker) -> str | Objection:
    """The tree of the agent's work. This needs the run's folder, which may be on a worker."""
    try:
        tree = clone.snapshot(rules.named_files, strict=rules.commits)
        if rules.commits:
            changes = Changes(clone.record.git, clone.spec.start, tree)
            _refuse_filtered(clone, changes, rules.user_filters)
            if rules.checks:
                _refuse_own_paths(clone, changes)
    except UserError as error:
        if not clone.is_ready:
            raise clone_removed(clone.spec.folder) from error
        return _objection(error, masker)
    clone.save_checkpoint(tree, SUBMITTED)
    return tree


def make_candidate(
    clone: RunClone, tree: str, rules: CommitRules, masker: Masker
) -> Candidate | Objection:
    """Look a tree over. This needs only the record, so the daemon always does it itself."""
    record, spec = clone.record, clone.spec
    start, head, base = spec.start, spec.merge_head, spec.base
    try:
        is_behind = not (head or record.git.is_ancestor(base, start))
        if is_behind and (rules.agent_merged or holds_base(record, tree, start, base)):
            head, start = start, start_merge(record.git, start, base)
            tree = with_merged_submodules(record, tree, head, start)
        changes = Changes(record.git, start, tree)
        kept = _check_resolved(record.git, changes, head, base, rules.named_files) if head else ()
        if rules.commits and rules.secret_scan:
            _refuse_credentials(changes, masker)
        diff = changes.excerpt(masker, MAX_STORED_DIFF)
    except UserError as error:
        return _objection(error, masker)
    record.keep("refs/candidate", tree)
    if is_behind:
        record.keep(COMPARED_REF, start)
    if not changes.files:
        # A merge is delivered all the same.
        return Candidate(tree if head else None, diff, paths=kept, merges=bool(head))
    paths = (path for file in changes.files for path in (file.path, file.old_path))
    return Candidate(
        tree,
        diff,
        _ci_approval(changes, masker) if rules.pushes else None,
        tuple(dict.fromkeys([*paths, *kept])),
        tuple(sorted(changes.new_paths)),
        find_test_changes(record.git, changes, rules.test_paths, rules.checks),
        merges=bool(head),
    )


def _check_resolved(
    git: Git, changes: Changes, head: str, base: str, named_files: tuple[str, ...]
) -> tuple[str, ...]:
    """Raise UserError if a conflict is left. Returns those that the agent has kept as they were."""
    if marked := with_markers(git, changes.new, head, base):
        raise UserError(f"Conflict markers are left in {some_of(marked)}. Resolve them.")
    edited = {path for file in changes.files for path in (file.path, file.old_path)}
    kept = tuple(path for path in unmarked_conflicts(git, head, base) if path not in edited)
    if undecided := [path for path in kept if path not in named_files]:
        raise UserError(
            f"These conflict without markers, as a binary file does, or one that a side has "
            f"deleted or renamed: {some_of(undecided)}. The pull request's side is {head[:12]}, "
            f"and the base's {base[:12]}. Replace or delete each file. To keep one as it is, name "
            'it in a JSON block in your notes: {"commitSubject": "...", "filesChanged": ["PATH"]}'
        )
    return kept


def _objection(error: UserError, masker: Masker) -> Objection:
    raise_if_host_fault(error)
    return Objection(masker.json(f"The change cannot be committed. {error}"))


def _refuse_filtered(clone: RunClone, changes: Changes, user_filters: frozenset[str]) -> None:
    written = [file.path for file in changes.files if not file.deleted]
    for path, name in clone.files.filters_of(written).items():
        if name == "lfs" and clone.record.git.has_lfs:
            continue
        if name == "lfs":
            cause = "has to be stored in Git LFS, and git-lfs is not installed on the host"
        elif name in user_filters or name.startswith(_ENCRYPTING_FILTERS):
            cause = f"needs a git filter ({one_line(name)}), and the host runs none but LFS"
        else:
            continue
        raise UserError(
            f"{one_line(path)} {cause}. Undo the change to that file, and say so in your notes."
        )


def _refuse_own_paths(clone: RunClone, changes: Changes) -> None:
    """The commit is checked at the run's own paths, so a link to them would pass only there."""
    folder = clone.spec.folder
    own = f"{folder.parent.name}/{folder.name}", f"/{folder.name}/home", f"/{folder.name}/tmp"
    for path, line in changes.added_lines():
        if any(each in line.text for each in own) or _adds_fixed_path(clone, path, line.text):
            raise UserError(
                f"{one_line(path)}:{line.number} holds the path of this run's folder, which no "
                "other checkout has. Use a relative path, also in a link."
            )


def _adds_fixed_path(clone: RunClone, path: str, line: str) -> bool:
    """Every run has these paths, so a file that named one before may go on doing so."""
    if not _FIXED_PATH.search(line):
        return False
    before = clone.record.git.read_files(clone.spec.start, [path]).get(path, b"")
    return not _FIXED_PATH.search(before.decode(errors="replace"))


def _refuse_credentials(changes: Changes, masker: Masker) -> None:
    for path, line in changes.added_lines():
        if what := credential_in(line.text, masker):
            raise UserError(
                f"{one_line(path)}:{line.number} seems to hold {what}. Remove it: read a real one "
                "from the environment, and in a test or an example use a plain placeholder."
            )


def _ci_approval(changes: Changes, masker: Masker) -> ApprovalRequest | None:
    if not (files := [file for file in changes.files if file.is_ci]):
        return None
    paths = [path for file in files for path in (file.old_path, file.path)]
    names = one_line(", ".join(dict.fromkeys(paths)), 200)
    return ApprovalRequest(
        hashlib.sha256(ascii(files).encode()).hexdigest(),  # stored, so `Changed` keeps its form
        masker.text(f"A change to CI configuration ({names})"),
        changes.excerpt(masker, MAX_STORED_DIFF, "--text", "--", *paths),
    )
