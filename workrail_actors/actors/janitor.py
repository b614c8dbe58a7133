"""The Janitor: removes finished runs' scratch folders, and whatever is older than retentionDays."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from workrail_actors.agent.run_workspace import scratch_folders
from workrail_actors.cancel import Cancelled
from workrail_actors.clock import DAY_S, utc_day
from workrail_actors.errors import UserError
from workrail_actors.events.files import day_file, logged_days
from workrail_actors.git import Git
from workrail_actors.service import backups
from workrail_actors.service.run_service import RunService, session_name
from workrail_actors.store import checkouts, deliveries, intake, runs, transcripts
from workrail_actors.store.checkouts import Checkout, Fate
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.deliveries import Delivery, DeliveryKind
from workrail_actors.supervision.actor import Incarnation, SupervisedActor, Wake
from workrail_actors.workspace.git.clone import Clone
from workrail_actors.workspace.git.worktree import Worktree, remove_folder

PRUNE_EVERY_S = 3600
_RECHECK_S = 1
_RUNS_AT_A_TIME = 50


class Janitor(SupervisedActor[Wake]):
    def __init__(self, incarnation: Incarnation, service: RunService) -> None:
        super().__init__(incarnation)
        self._service = service
        self._next_prune = 0.0

    def begin(self) -> None:
        self.incarnation.tell(Wake())

    def handle(self, message: Wake) -> None:
        if not self.actor_inbox.empty():
            return  # the pass for the last Wake covers the earlier ones
        service = self._service
        with self.waiting():
            all_gone = self._remove_scratch_folders()
            all_gone &= backups.compare_ended(service, self.incarnation.cancel)
            if service.clock.monotonic() >= self._next_prune:
                self._next_prune = service.clock.monotonic() + PRUNE_EVERY_S
                with suppress(StoreUnavailable, Cancelled):
                    self._prune(service.clock.now() - service.config.retention_days * DAY_S)
        wait_s = self._next_prune - service.clock.monotonic() if all_gone else _RECHECK_S
        service.tree.tell_later(self.incarnation, wait_s, Wake())

    def _remove_scratch_folders(self) -> bool:
        """Return False if one is still in use: a run ends a moment before its Session stops."""
        service = self._service
        folders = {path.name: path for path in scratch_folders(service.config.settings).glob("*")}
        with service.store.reading() as db:
            finished = runs.ended_among(db, folders)
        live = {actor.name for actor in service.tree.actors()}
        unused = [run_id for run_id in finished if session_name(run_id) not in live]
        for run_id in unused:
            remove_folder(folders[run_id])
        return unused == finished

    def _prune(self, before: float) -> None:
        service, settings = self._service, self._service.config.settings
        with service.store.reading() as db:
            installed = runs.installed_at(db)
        # Event files older than this installation belong to the original WorkRail, and are kept.
        for day in logged_days(settings.events_dir):
            if utc_day(installed) <= day < utc_day(before):
                day_file(settings.events_dir, day).unlink(missing_ok=True)
        while not self.incarnation.cancel.is_set() and service.store.write(
            lambda db: transcripts.prune(db, before, _RUNS_AT_A_TIME)
        ):
            pass
        with service.store.reading() as db:
            old, requests = checkouts.past_retention(db, before), intake.prunable(db, before)
        for start in range(0, len(requests), _RUNS_AT_A_TIME):
            self.incarnation.cancel.check()
            some = requests[start : start + _RUNS_AT_A_TIME]
            service.store.write(partial(intake.prune_payloads, run_ids=some))
        backups.drop_old(service, before, self.incarnation.cancel)
        for checkout in old:
            self._prune_worktree(checkout)

    def _prune_worktree(self, checkout: Checkout) -> None:
        service = self._service
        with service.store.reading() as db:
            run, sent = runs.get(db, checkout.run_id), deliveries.of_run(db, checkout.run_id)
        try:
            clone = Clone(
                Git.of(Path(checkout.repository), service.config.settings, self.incarnation.cancel)
            )
            fate = _remove_if_delivered(Worktree(clone, checkout), sent)
        except UserError:  # such as a repository that was moved: what cannot be compared stays
            fate = "kept"
        service.store.write(lambda db: checkouts.set_fate(db, run.id, fate))
        if fate == "kept" and checkout.path.exists():
            service.notify(f"{checkout.path} is kept, as its work was never delivered.", run)


def _remove_if_delivered(worktree: Worktree, sent: Sequence[Delivery]) -> Fate:
    """Remove an old run's worktree, unless it holds work that exists nowhere else."""
    checkout, clone = worktree.checkout, worktree.clone
    if any(delivery.kind.is_result and delivery.state != "delivered" for delivery in sent):
        return "kept"
    writable = checkout.branch and worktree.exists
    if writable and worktree.snapshot() != clone.tree_of(checkout.commit_id or checkout.start):
        return "kept"
    worktree.remove()
    # A commit that was not pushed lives on in its branch.
    local = any(delivery.kind is DeliveryKind.COMMIT for delivery in sent)
    if checkout.branch and not (local and checkout.branch == worktree.local_branch):
        clone.set_branch(worktree.local_branch, None)
    return "removed"
