"""Removing an old run's worktree, unless it holds work that exists nowhere else."""

from collections.abc import Sequence

from workrail_actors.store.checkouts import Fate
from workrail_actors.store.deliveries import Delivery, Kind
from workrail_actors.workspace.worktree import Worktree


def prune(worktree: Worktree, owed: Sequence[Delivery]) -> Fate:
    checkout, clone = worktree.checkout, worktree.clone
    if any(delivery.kind.is_result and delivery.state != "delivered" for delivery in owed):
        return "kept"
    writable = checkout.branch and worktree.exists
    if writable and worktree.snapshot() != clone.tree_of(checkout.commit_id or checkout.start):
        return "kept"
    worktree.remove()
    # A commit that was not pushed lives on in its branch.
    local = any(delivery.kind is Kind.COMMIT for delivery in owed)
    if checkout.branch and not (local and checkout.branch == worktree.local_branch):
        clone.set_branch(worktree.local_branch, None)
    return "removed"
