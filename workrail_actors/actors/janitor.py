"""The Janitor: removes what finished runs no longer need, away from the threads that matter."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from workrail_actors.actors.child import Child, Life
from workrail_actors.actors.host import Host, Wake, session_name
from workrail_actors.agent.workplace import scratch_folders
from workrail_actors.cancel import Cancelled
from workrail_actors.clock import DAY_S, utc_day
from workrail_actors.delivery.pruning import prune
from workrail_actors.errors import UserError
from workrail_actors.events.reading import day_file, logged_days
from workrail_actors.store import checkouts, deliveries, payloads, runs, transcripts
from workrail_actors.store.checkouts import Checkout
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.workspace.clone import Clone
from workrail_actors.workspace.git import Git
from workrail_actors.workspace.worktree import Worktree, remove_folder

PRUNE_EVERY_S = 3600
_LOOK_AGAIN_S = 1
_RUNS_AT_A_TIME = 50


class Janitor(Child[Wake]):
    def __init__(self, life: Life, host: Host) -> None:
        super().__init__(life)
        self._host = host
        self._next_prune = 0.0

    def begin(self) -> None:
        self.life.tell(Wake())

    def handle(self, message: Wake) -> None:
        if not self.actor_inbox.empty():
            return  # one look answers all the wakes before it
        host = self._host
        with self.waiting():
            all_gone = self._remove_scratch_folders()
            if host.clock.monotonic() >= self._next_prune:
                self._next_prune = host.clock.monotonic() + PRUNE_EVERY_S
                with suppress(StoreUnavailable, Cancelled):
                    self._prune(host.clock.now() - host.config.retention_days * DAY_S)
        wait_s = self._next_prune - host.clock.monotonic() if all_gone else _LOOK_AGAIN_S
        host.tree.tell_later(self.life, wait_s, Wake())

    def _remove_scratch_folders(self) -> bool:
        """False if one has to wait: a run ends a moment before its Session does."""
        host = self._host
        folders = {path.name: path for path in scratch_folders(host.config.settings).glob("*")}
        with host.store.reading() as db:
            finished = runs.ended_among(db, folders)
        live = {child.name for child in host.tree.children()}
        unused = [run_id for run_id in finished if session_name(run_id) not in live]
        for run_id in unused:
            remove_folder(folders[run_id])
        return unused == finished

    def _prune(self, before: float) -> None:
        host, settings = self._host, self._host.config.settings
        with host.store.reading() as db:
            installed = runs.installed_at(db)
        # Files from before our first start are WorkRail's, and stay.
        for day in logged_days(settings.events_dir):
            if utc_day(installed) <= day < utc_day(before):
                day_file(settings.events_dir, day).unlink(missing_ok=True)
        while not self.life.cancel.is_set() and host.store.write(
            lambda db: transcripts.prune(db, before, _RUNS_AT_A_TIME)
        ):
            pass
        with host.store.reading() as db:
            old, requests = checkouts.past_retention(db, before), payloads.prunable(db, before)
        for start in range(0, len(requests), _RUNS_AT_A_TIME):
            self.life.cancel.check()
            some = requests[start : start + _RUNS_AT_A_TIME]
            host.store.write(partial(payloads.prune, run_ids=some))
        for checkout in old:
            self._prune_worktree(checkout)

    def _prune_worktree(self, checkout: Checkout) -> None:
        host = self._host
        with host.store.reading() as db:
            run, owed = runs.get(db, checkout.run_id), deliveries.of_run(db, checkout.run_id)
        try:
            clone = Clone(Git.of(Path(checkout.repository), host.config.settings, self.life.cancel))
            fate = prune(Worktree(clone, checkout), owed)
        except UserError:  # such as a repository that was moved: what cannot be compared stays
            fate = "kept"
        host.store.write(lambda db: checkouts.set_fate(db, run.id, fate))
        if fate == "kept" and checkout.path.exists():
            host.notify(f"{checkout.path} is kept, as its work was never delivered.", run)
