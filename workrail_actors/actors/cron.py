"""Cron: queues a run each time a trigger's cron schedule is due."""

from dataclasses import replace

from workrail_actors.clock import JUMP_S
from workrail_actors.events.types import TriggerDecided
from workrail_actors.polling.schedule import next_tick, subject_of, tick_request
from workrail_actors.service.run_service import RunService
from workrail_actors.store import decision_log, intake, restores, trigger_state
from workrail_actors.store.database import RETRY_S, Db, StoreUnavailable
from workrail_actors.store.decision_log import DecisionRecord
from workrail_actors.store.trigger_state import TriggerState
from workrail_actors.supervision.actor import Incarnation, SupervisedActor, Wake
from workrail_actors.triggers.sources import Schedule
from workrail_actors.triggers.trigger import Trigger

# Wall-clock time jumps when a machine sleeps, and timers do not notice.
MAX_SLEEP_S = 30


class Cron(SupervisedActor[Wake]):
    def __init__(
        self, incarnation: Incarnation, service: RunService, trigger: Trigger, schedule: Schedule
    ) -> None:
        super().__init__(incarnation)
        self._service, self._trigger, self._schedule = service, trigger, schedule

    def begin(self) -> None:
        self.incarnation.tell(Wake())

    def handle(self, message: Wake) -> None:
        try:
            wait_s = min(self._queue_if_due(), MAX_SLEEP_S)
        except StoreUnavailable:
            wait_s = RETRY_S
        self._service.tree.tell_later(self.incarnation, wait_s, Wake())

    def _queue_if_due(self) -> float:
        """Queue a run if one is due, and say how long it is until the next."""
        service, trigger_id, now = self._service, self._trigger.id, self._service.clock.now()
        with service.store.reading() as db:
            stored, restored_at = trigger_state.load(db, trigger_id), restores.last_at(db)
        subject = subject_of(self._schedule)
        # A cursor that is far ahead was stored by a wrong clock, and would stop the schedule.
        is_ahead = stored and (stored.cursor or stored.started_at) > now + JUMP_S
        is_current = stored and stored.subject == subject and not is_ahead
        watch = stored if stored and is_current else TriggerState(trigger_id, subject, now)
        if watch is not stored:
            service.store.write(lambda db: trigger_state.restart_schedule(db, watch))
        # The ticks between an archive and its restore may have had their runs already.
        since = max(watch.cursor or watch.started_at, restored_at if restored_at <= now else 0)
        tick = next_tick(self._schedule, since)
        if tick > now:
            return tick - now
        request = tick_request(self._trigger, self._schedule, tick)
        with service.store.reading() as db:
            requests = [] if trigger_state.has_unstarted_run(db, trigger_id) else [request]

        def decision(admissions: list[intake.Admission]) -> DecisionRecord:
            due = f"it was due at {request.context['scheduledAt']}"
            match admissions:
                case [intake.Accepted(run) | intake.Duplicate(run)]:
                    return DecisionRecord(trigger_id, None, None, now, "fired", due, run.id)
                case []:
                    reason = f"{due}, but an earlier run is still queued"
                case _:
                    reason = f"{due}, but the queue is full"
            return DecisionRecord(trigger_id, None, None, now, "skipped", reason)

        def record(db: Db, admissions: list[intake.Admission]) -> None:
            # Move the cursor to now, not to the tick, so that all missed ticks start one run.
            trigger_state.save(db, replace(watch, cursor=now, polled_at=now))
            decision_log.record(db, decision(admissions))
            decision_log.prune(db, trigger_id, now, service.config.retention_days)

        decided = decision(service.submit(*requests, after=record))
        event = TriggerDecided(decided.outcome, decided.reason)
        service.log.emit(event, decided.run_id, trigger_id)
        return next_tick(self._schedule, now) - now
