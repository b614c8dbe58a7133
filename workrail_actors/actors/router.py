"""The Router: starts queued runs as slots become free. All its lasting state is in the store."""

import math
from dataclasses import dataclass
from functools import partial

from workrail_actors import process_limits, resources
from workrail_actors.actors.session import session_spec
from workrail_actors.service.run_service import RunService
from workrail_actors.store import clock_repair, lifecycle, runs
from workrail_actors.store.database import RETRY_S, Db, StoreUnavailable
from workrail_actors.supervision.actor import Incarnation, SupervisedActor, Wake

# The longest wait between checks: the wall clock can jump, and other processes write the store.
CHECK_EVERY_S = 30
# During a burst of webhooks, starting runs is delayed. The webhooks are then answered before new
# Sessions compete with them for the GIL.
BURST_GAP_S, LONGEST_BURST_S = 0.03, 0.5


@dataclass(frozen=True, slots=True)
class FillSlots:
    """Start as many queued runs as there are free slots."""


class Router(SupervisedActor[Wake | FillSlots]):
    def __init__(self, incarnation: Incarnation, service: RunService) -> None:
        super().__init__(incarnation)
        self._service = service
        self._woken_at = self._next_repair = -math.inf
        self._delayed_since: float | None = None
        self._running = 0

    def begin(self) -> None:
        # A previous Router may have crashed after marking a run as running, before starting it.
        with self._service.store.reading() as db:
            self._start(runs.running_ids(db))
        self.incarnation.tell(FillSlots())

    def handle(self, message: Wake | FillSlots) -> None:
        now = self._service.clock.monotonic()
        in_burst = self._service.webhooks_in_progress > 1
        if isinstance(message, Wake):
            # With at most one run going, two quick wakes are just its end and the next request.
            if self._running > 1 or self._delayed_since:
                in_burst |= now - self._woken_at < BURST_GAP_S
            self._woken_at = now
        if in_burst:
            self._delayed_since = self._delayed_since or now
            if now - self._delayed_since < LONGEST_BURST_S:
                self._service.tree.tell_later(self.incarnation, BURST_GAP_S, FillSlots())
                return
        self._delayed_since = None
        if not self._service.tree.stopping.is_set():
            self._fill_slots()

    def _fill_slots(self) -> None:
        service, wait_s = self._service, float(CHECK_EVERY_S)
        # `worktrain run` starts its run regardless, which then parks with the reason if it must.
        low_disk = not service.only_root and bool(resources.low_disk(service.config.settings))
        try:
            if service.store.verifies_first:
                with self.waiting():
                    service.store.verify()
            service.store.require_writable()
            route = partial(self._route, only_started=low_disk)
            started, self._running, due = service.store.write(route)
        except StoreUnavailable:
            wait_s = RETRY_S
        else:
            self._start(started)
            if due is not None:
                wait_s = min(due - service.clock.now(), wait_s)
        for fault in service.machine_faults():
            service.inbox.report(fault)
        if low_disk:
            service.tree.tell("janitor", Wake())
            wait_s = min(wait_s, RETRY_S)
        service.tree.tell_later(self.incarnation, wait_s, FillSlots())

    def _route(self, db: Db, *, only_started: bool) -> tuple[list[str], int, float | None]:
        clock = self._service.clock
        if clock.monotonic() >= self._next_repair:
            self._next_repair = clock.monotonic() + CHECK_EVERY_S
            clock_repair.pull_back(db, clock.now())
        cap = process_limits.runs_within_file_limit(self._service.config.max_concurrent)
        started = lifecycle.start_next(
            db, cap, clock.now(), self._service.only_root, only_started=only_started
        )
        return started, len(runs.running_ids(db)), lifecycle.next_due(db)

    def _start(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            self._service.tree.ensure(session_spec(self._service, run_id))
