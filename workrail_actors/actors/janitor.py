"""The Janitor: removes what is old or no longer needed, and checks and copies the database."""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from workrail_actors import resources
from workrail_actors.cancel import Cancelled
from workrail_actors.clock import DAY_S, utc_day
from workrail_actors.errors import UserError, as_host_fault
from workrail_actors.events.files import day_file, logged_days
from workrail_actors.git import Git
from workrail_actors.private_files import remove_path
from workrail_actors.repositories import pruning
from workrail_actors.repositories.clones import open_clone, swap_of
from workrail_actors.service import backups
from workrail_actors.service.run_service import RunService, session_name
from workrail_actors.store import clones, copies, deliveries, intake, runs, transcripts
from workrail_actors.store.clones import CloneRecord
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.supervision.actor import Incarnation, SupervisedActor, Wake
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.git.mirror import collect_garbage, mirrors_folder
from workrail_actors.workspace.locks import lock_for
from workrail_actors.workspace.sandbox.kept import end_sandboxes
from workrail_actors.workspace.setup_cache import SetupCache

PRUNE_EVERY_S = 3600
_RECHECK_S = 1.0
_MAKE_ROOM_EVERY_S = 30
_LONG_IDLE_S = 180 * DAY_S
_RUNS_AT_A_TIME = 50


class Janitor(SupervisedActor[Wake]):
    def __init__(self, incarnation: Incarnation, service: RunService) -> None:
        super().__init__(incarnation)
        self._service = service
        self._next_prune = self._next_make_room = 0.0

    def begin(self) -> None:
        clock = self._service.clock
        with suppress(StoreUnavailable), self._service.store.reading() as db:
            # More likely than so long a break is a wrong clock, which is given time to be set.
            if (last := runs.last_ended_at(db)) and clock.now() - last > _LONG_IDLE_S:
                self._next_prune = clock.monotonic() + PRUNE_EVERY_S
        self.incarnation.tell(Wake())

    def handle(self, message: Wake) -> None:
        if not self.actor_inbox.empty():
            return  # the pass for the last Wake covers the earlier ones
        service, wait_s = self._service, _RECHECK_S
        with self.waiting(), _despite_faults():
            all_gone = self._remove_scratch_folders()
            all_gone &= backups.compare_ended(service, self.incarnation.cancel)
            if service.clock.monotonic() >= self._next_make_room and self._disk_is_low():
                self._make_room()
                self._next_make_room = service.clock.monotonic() + _MAKE_ROOM_EVERY_S
            if not service.store.verifies_first:
                self._verify_database()
            if service.clock.monotonic() >= self._next_prune:
                self._next_prune = service.clock.monotonic() + PRUNE_EVERY_S
                with suppress(StoreUnavailable, Cancelled):
                    self._prune(service.clock.now() - service.config.retention_days * DAY_S)
                self._copy_database()
            if all_gone:
                wait_s = self._next_prune - service.clock.monotonic()
        service.tree.tell_later(self.incarnation, wait_s, Wake())

    def _verify_database(self) -> None:
        try:
            with suppress(Cancelled):
                self._service.store.verify(self.incarnation.cancel)
        except StoreUnavailable:
            self._service.wake_router()  # which tells the operator
            raise

    def _disk_is_low(self) -> bool:
        return bool(resources.low_disk(self._service.config.settings))

    def _make_room(self) -> None:
        """Remove what can be made again: folders whose work is delivered, and then the cache."""
        service = self._service
        with service.store.reading() as db:
            ended = clones.past_retention(db, math.inf)
        for stored in (stored for stored in ended if stored.path.exists()):
            with service.store.reading() as db:
                sent = deliveries.of_run(db, stored.run_id)
            with suppress(UserError, OSError, Cancelled), self._opened(stored) as clone:
                pruning.remove_folder_if_delivered(clone, stored, sent)
        if self._disk_is_low():
            with suppress(UserError, OSError):
                SetupCache(service.config.settings).trim(max_bytes=0)
        service.wake_router()

    def _remove_scratch_folders(self) -> bool:
        """Return False if one is still in use: a run ends a moment before its Session stops."""
        service = self._service
        folders = {path.name: path for path in service.config.settings.scratch_dir.glob("*")}
        with service.store.reading() as db:
            finished = runs.ended_among(db, folders)
        live = {actor.name for actor in service.tree.actors()}
        unused = [run_id for run_id in finished if session_name(run_id) not in live]
        for run_id in unused:
            end_sandboxes(folders[run_id])  # of a run that was killed as it waited for children
            self._free_space(run_id)
            if self.incarnation.cancel.is_set():
                return False  # the scratch folder stays, so that the next start finishes this
            remove_path(folders[run_id])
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
            old, requests = clones.past_retention(db, before), intake.prunable(db, before)
        for start in range(0, len(requests), _RUNS_AT_A_TIME):
            self.incarnation.cancel.check()
            some = requests[start : start + _RUNS_AT_A_TIME]
            service.store.write(partial(intake.prune_payloads, run_ids=some))
        backups.drop_old(service, before, self.incarnation.cancel)
        for stored in old:
            self._prune_clone(stored)
        with suppress(UserError, OSError):
            SetupCache(settings).trim()
        if (mirrors := mirrors_folder(settings)).exists():
            with suppress(UserError):
                collect_garbage(self._git(), mirrors)

    def _copy_database(self) -> None:
        service, day = self._service, utc_day(self._service.clock.now())
        with service.store.reading() as db:
            if runs.is_empty(db):  # it may stand in for a lost one, whose copies must stay
                return
        try:
            copies.copy_daily(service.store.path, day, self.incarnation.cancel)
        except (OSError, sqlite3.Error) as error:
            if not self.incarnation.cancel.is_set():
                problem = f"Today's copy of the database could not be made: {error}."
                service.inbox.notify(f"{problem} Run `worktrain doctor`.", topic=f"{day} copy")

    def _free_space(self, run_id: str) -> None:
        with self._service.store.reading() as db:
            stored = clones.get(db, run_id)
        if stored and not stored.fate:
            with suppress(UserError, OSError, Cancelled), self._opened(stored) as clone:
                swap_of(stored).discard_kept()
                pruning.free_space(clone)

    def _prune_clone(self, stored: CloneRecord) -> None:
        service = self._service
        with service.store.reading() as db:
            run, sent = runs.get(db, stored.run_id), deliveries.of_run(db, stored.run_id)
        try:
            with self._opened(stored) as clone:
                fate = pruning.remove_if_delivered(clone, stored, sent)
        except (UserError, OSError) as error:  # what cannot be compared stays
            if as_host_fault(error):
                return  # until the next pass
            fate = "kept"
        service.store.write(lambda db: clones.set_fate(db, run.id, fate))
        if fate == "kept" and stored.path.exists():
            service.inbox.notify(
                f"{stored.path} is kept, as it holds work that is nowhere else.", run
            )

    @contextmanager
    def _opened(self, stored: CloneRecord) -> Iterator[RunClone]:
        with lock_for(stored.path).held(self.incarnation.cancel):
            yield open_clone(stored, self._git(), self._service.store)

    def _git(self) -> Git:
        return Git.for_user(Path("/"), self._service.config.settings, self.incarnation.cancel)


@contextmanager
def _despite_faults() -> Iterator[None]:
    """A crash would soon stop the Janitor for good, just when a full disk needs it."""
    try:
        yield
    except Exception as error:
        if not as_host_fault(error):
            raise
