"""Delivering a change: as a commit, as a push to an open pull, or as a new pull."""

from workrail_actors.delivery import wording
from workrail_actors.delivery.outlets import Outlets
from workrail_actors.delivery.parcel import Parcel, Receipt
from workrail_actors.errors import UserError
from workrail_actors.forges import hosting
from workrail_actors.forges.failures import Refused
from workrail_actors.forges.writer import Pull, Writer
from workrail_actors.store import checkouts, watches
from workrail_actors.store.database import Database, Db
from workrail_actors.store.deliveries import Kind
from workrail_actors.triggers.origin import item_name
from workrail_actors.workspace.clone import Clone
from workrail_actors.workspace.git import Remote
from workrail_actors.workspace.worktree import Worktree


def deliver_code(parcel: Parcel, outlets: Outlets, store: Database, now: float) -> Receipt:
    checkout, kind = parcel.checkout, parcel.delivery.kind
    assert checkout
    assert checkout.branch
    clone = outlets.clone()
    branch, commit = checkout.branch, _commit(parcel, checkout, clone, store, now)
    if kind is Kind.COMMIT:
        clone.set_branch(branch, commit)
        return Receipt(f"commit {commit[:8]} on the local branch {branch}")
    writer = outlets.writer()
    if branch in (checkout.base_branch, writer.connection.repository.default_branch):
        raise UserError(f"{branch} is the base branch, which is never pushed to.")
    pulls = writer.pulls_from(branch)
    # Pushing again would bring back a branch that has been merged and deleted since.
    if not (pull := next((pull for pull in pulls if pull.ours), None)):
        pull = _open_one(pulls)
        if kind is Kind.PUSH and not pull:
            raise UserError(f"The pull was closed meanwhile, so {commit[:12]} was not pushed.")
        url = hosting.https_url(writer.connection, clone.origin_url())
        remote = Remote(url, writer.connection.token()) if url else Remote("origin")
        clone.push(remote, commit, branch)
    pull = pull or _open_pull(parcel, writer, branch, checkout.base_branch)
    forge = writer.connection.forge
    noun = "pull request" if forge == "github" else "merge request"
    name = f"{noun} {item_name(forge, 'pull', pull.number)}"
    return Receipt(name if pull.ours else f"commit {commit[:8]} on {name}", pull.url)


def _commit(
    parcel: Parcel, checkout: checkouts.Checkout, clone: Clone, store: Database, now: float
) -> str:
    """Made once and stored, so that every attempt pushes the same one."""
    assert checkout.tree
    if not (commit := checkout.commit_id):
        commit = clone.commit(checkout.tree, checkout.start, wording.commit_message(parcel))

        def record(db: Db) -> None:
            checkouts.set_commit(db, checkout.run_id, commit)
            if parcel.delivery.kind is not Kind.COMMIT:
                watches.record_push(db, commit, parcel.run.trigger_id or "", now)

        store.write(record)
    Worktree(clone, checkout).rest_on(commit)
    return commit


def _open_one(pulls: list[Pull]) -> Pull | None:
    return next((pull for pull in pulls if pull.open), None)


def _open_pull(parcel: Parcel, writer: Writer, branch: str, base: str) -> Pull:
    title, body = wording.pull_title(parcel), wording.pull_body(parcel)
    try:
        return writer.open_pull(branch, base, title, body)
    except Refused as error:
        # A request that we had given up on may have gone through since we looked.
        if error.status in (409, 422) and (pull := _open_one(writer.pulls_from(branch))):
            return pull
        raise
