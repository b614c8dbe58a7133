"""Delivering a change: as a commit, as a push to an open pull request, or as a new one."""

from workrail_actors.delivery import text
from workrail_actors.delivery.context import DeliveryClients, DeliveryContext, Receipt
from workrail_actors.domain.forges import FORGES
from workrail_actors.domain.items import item_name
from workrail_actors.errors import UserError
from workrail_actors.forges import remotes
from workrail_actors.forges.base import ForgeWriter, PullRequest
from workrail_actors.git import Remote
from workrail_actors.http import HttpRefused
from workrail_actors.store import checkouts, trigger_state
from workrail_actors.store.database import Database, Db
from workrail_actors.store.deliveries import DeliveryKind
from workrail_actors.workspace.git.clone import Clone
from workrail_actors.workspace.git.worktree import Worktree


def deliver_code(
    ctx: DeliveryContext, clients: DeliveryClients, store: Database, now: float
) -> Receipt:
    checkout, kind = ctx.checkout, ctx.delivery.kind
    assert checkout
    assert checkout.branch
    clone = clients.clone()
    branch, commit = checkout.branch, _commit(ctx, checkout, clone, store, now)
    if kind is DeliveryKind.COMMIT:
        clone.set_branch(branch, commit)
        return Receipt(f"commit {commit[:8]} on the local branch {branch}")
    writer = clients.writer()
    if branch in (checkout.base_branch, writer.connection.repository.default_branch):
        raise UserError(f"{branch} is the base branch, which is never pushed to.")
    pulls = writer.pulls_from(branch)
    # Pushing again would bring back a branch that has been merged and deleted since.
    if not (pull := next((pull for pull in pulls if pull.ours), None)):
        pull = _open_one(pulls)
        if kind is DeliveryKind.PUSH and not pull:
            raise UserError(f"The pull request was closed, so {commit[:12]} was not pushed.")
        url = remotes.https_url(writer.connection, clone.origin_url())
        remote = Remote(url, writer.connection.token()) if url else Remote("origin")
        clone.push(remote, commit, branch)
    pull = pull or _open_pull(ctx, writer, branch, checkout.base_branch)
    forge = writer.connection.forge
    name = f"{FORGES[forge].pull_noun} {item_name(forge, 'pull', pull.number)}"
    return Receipt(name if pull.ours else f"commit {commit[:8]} on {name}", pull.url)


def _commit(
    ctx: DeliveryContext, checkout: checkouts.Checkout, clone: Clone, store: Database, now: float
) -> str:
    """Made once and stored, so that every attempt pushes the same one."""
    assert checkout.tree
    if not (commit := checkout.commit_id):
        commit = clone.commit(checkout.tree, checkout.start, text.commit_message(ctx))

        def record(db: Db) -> None:
            checkouts.set_commit(db, checkout.run_id, commit)
            if ctx.delivery.kind is not DeliveryKind.COMMIT:
                trigger_state.record_push(db, commit, ctx.run.trigger_id or "", now)

        store.write(record)
    Worktree(clone, checkout).rest_on(commit)
    return commit


def _open_one(pulls: list[PullRequest]) -> PullRequest | None:
    return next((pull for pull in pulls if pull.open), None)


def _open_pull(ctx: DeliveryContext, writer: ForgeWriter, branch: str, base: str) -> PullRequest:
    title, body = text.pull_title(ctx), text.pull_body(ctx)
    try:
        return writer.open_pull(branch, base, title, body, draft=False)
    except HttpRefused as error:
        # An earlier request that timed out may have created it after all.
        if error.status in (409, 422) and (pull := _open_one(writer.pulls_from(branch))):
            return pull
        raise
