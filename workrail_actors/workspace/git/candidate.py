"""Looking over a run's files once its checks have passed: it is these that get committed."""

import hashlib
from dataclasses import dataclass

from workrail_actors.domain.request import Request
from workrail_actors.errors import UserError
from workrail_actors.masking import Masker
from workrail_actors.store import checkouts
from workrail_actors.store.database import Db
from workrail_actors.text import head_and_tail, one_line
from workrail_actors.workflows.handoff import read_handoff
from workrail_actors.workspace.git.changes import Changes
from workrail_actors.workspace.git.secret_scan import credential_in
from workrail_actors.workspace.git.worktree import Worktree

DIFF_KEPT = 500_000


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
    run_id: str
    tree: str | None
    diff: str
    question: ApprovalRequest | None = None

    def store(self, db: Db) -> None:
        checkouts.set_tree(db, self.run_id, self.tree)
        checkouts.set_diff(db, self.run_id, self.diff)


def make_candidate(
    worktree: Worktree, request: Request, notes: str, masker: Masker
) -> Candidate | Objection | None:
    settings, checkout = request.settings, worktree.checkout
    try:
        tree = worktree.snapshot(read_handoff(notes).files)
        changes = Changes(worktree.clone.git, checkout.start, tree)
        if settings.commits:
            _refuse_filtered(worktree, changes)
        if settings.commits and settings.secret_scan:
            _refuse_credentials(changes, masker)
        diff = kept_diff(changes.patch(), masker)
    except UserError as error:
        reason = masker.json(f"The change cannot be committed. {error}")
        return Objection(reason) if settings.commits else None
    pushes = settings.auto_open_pr or (request.origin and request.origin.follow_up)
    question = _ci_question(changes, masker) if pushes else None
    return Candidate(checkout.run_id, tree if changes.files else None, diff, question)


def kept_diff(patch: str, masker: Masker) -> str:
    return head_and_tail(masker.json(patch), DIFF_KEPT)


def _refuse_filtered(worktree: Worktree, changes: Changes) -> None:
    if paths := worktree.filtered([file.path for file in changes.files if not file.deleted]):
        raise UserError(
            f"{one_line(paths[0])} needs a git filter, such as LFS or git-crypt, and the host "
            "runs none. Undo the change to that file, and say so in your notes."
        )


def _refuse_credentials(changes: Changes, masker: Masker) -> None:
    for path, line in changes.added_lines():
        if what := credential_in(line.text, masker):
            raise UserError(
                f"{one_line(path)}:{line.number} seems to hold {what}. Remove it: read a real one "
                "from the environment, and in a test or an example use a plain placeholder."
            )


def _ci_question(changes: Changes, masker: Masker) -> ApprovalRequest | None:
    if not (files := [file for file in changes.files if file.is_ci]):
        return None
    paths = [path for file in files for path in (file.old_path, file.path)]
    names = one_line(", ".join(dict.fromkeys(paths)), 200)
    return ApprovalRequest(
        hashlib.sha256(ascii(files).encode()).hexdigest(),
        masker.text(f"A change to CI configuration ({names})"),
        kept_diff(changes.patch("--text", "--", *paths), masker),
    )
