"""Freeing the space that finished runs' clones take, without losing work."""

from collections.abc import Sequence

from workrail_actors.private_files import remove_path
from workrail_actors.repositories import linked_worktrees
from workrail_actors.store.clones import CloneRecord, Fate
from workrail_actors.store.deliveries import Delivery, DeliveryKind
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.git.mirror import release


def free_space(clone: RunClone) -> None:
    """For a run that has just ended: remove what setup installed, or all of a review's copy."""
    if clone.spec.branch:
        clone.checkpoint("The end of the run")  # a run that was killed while parked has none yet
        clone.remove_installed()
    else:
        remove_path(clone.spec.folder)
        linked_worktrees.forget(clone)


def remove_if_delivered(clone: RunClone, stored: CloneRecord, sent: Sequence[Delivery]) -> Fate:
    """Remove an old run's folder and record, unless they hold work that exists nowhere else.

    A branch in the user's checkout is theirs, and is never removed.
    """
    if not remove_folder_if_delivered(clone, stored, sent):
        return "kept"
    remove_path(clone.record.path)
    release(clone.record.git, clone.record.source, stored.run_id)
    return "removed"


def remove_folder_if_delivered(
    clone: RunClone, stored: CloneRecord, sent: Sequence[Delivery]
) -> bool:
    """Remove an ended run's folder, and keep its record. Return False if its work is only here."""
    if any(delivery.kind.is_result and delivery.state != "delivered" for delivery in sent):
        return False
    if not stored.repository and any(delivery.kind is DeliveryKind.COMMIT for delivery in sent):
        return False  # with no checkout, the record has the only copy of the commit
    record = clone.record
    if stored.branch:
        files = clone.snapshot() if clone.is_ready else record.last_checkpoint or stored.start
        if record.tree_of(files) != record.tree_of(stored.commit_id or stored.start):
            return False
    remove_path(stored.path)
    linked_worktrees.forget(clone)
    return True
