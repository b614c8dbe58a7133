"""The Poller of a scheduled trigger, which asks the clock instead of a forge."""

from dataclasses import replace

from workrail_actors.actors.child import Child, Life
from workrail_actors.actors.host import Host, Wake
from workrail_actors.events.polling import TriggerDecided
from workrail_actors.store import decisions, intake, watches
from workrail_actors.store.database import RETRY_S, Db, StoreUnavailable
from workrail_actors.store.decisions import Decided
from workrail_actors.store.watches import Watch
from workrail_actors.triggers.request import Request
from workrail_actors.triggers.schedule import next_tick, subject_of, tick_request
from workrail_actors.triggers.sources import Schedule
from workrail_actors.triggers.trigger import Trigger

# Wall-clock time jumps when a machine sleeps, and timers do not notice.
LOOK_EVERY_S = 30


class Scheduler(Child[Wake]):
    def __init__(self, life: Life, host: Host, trigger: Trigger, schedule: Schedule) -> None:
        super().__init__(life)
        self._host, self._trigger, self._schedule = host, trigger, schedule

    def begin(self) -> None:
        self.life.tell(Wake())

    def handle(self, message: Wake) -> None:
        try:
            wait_s = min(self._look(), LOOK_EVERY_S)
        except StoreUnavailable:
            wait_s = RETRY_S
        self._host.tree.tell_later(self.life, wait_s, Wake())

    def _look(self) -> float:
        """Queue a run if one is due, and say how long it is until the next."""
        host, trigger_id, now = self._host, self._trigger.id, self._host.clock.now()
        with host.store.reading() as db:
            stored = watches.get(db, trigger_id)
        subject = subject_of(self._schedule)
        watch = stored if stored and stored.subject == subject else Watch(trigger_id, subject, now)
        if watch is not stored:
            host.store.write(lambda db: watches.start_afresh(db, watch))
        tick = next_tick(self._schedule, watch.cursor or watch.started_at)
        if tick > now:
            return tick - now
        request = tick_request(self._trigger, self._schedule, tick).cleaned(host.tree.masker)
        decided, verdict = host.store.write(lambda db: self._fire(db, watch, request, now))
        host.log.emit(TriggerDecided(decided.outcome, decided.reason), decided.run_id, trigger_id)
        if verdict:
            host.announce(request, verdict)
        return next_tick(self._schedule, now) - now

    def _fire(
        self, db: Db, watch: Watch, request: Request, now: float
    ) -> tuple[Decided, intake.Verdict | None]:
        # Moving to now, and not to the tick, makes one run of all the ticks that were missed.
        watches.put(db, replace(watch, cursor=now, polled_at=now))
        due = f"the tick of {request.context['scheduledAt']} came"
        verdict = (
            None
            if watches.has_unstarted_run(db, watch.trigger_id)
            else intake.accept(db, request, now)
        )
        if isinstance(verdict, intake.Accepted | intake.Duplicate):
            decided = Decided(watch.trigger_id, None, None, now, "fired", due, verdict.run.id)
        else:
            cause = "the queue is full" if verdict else "the run for an earlier one is still queued"
            decided = Decided(watch.trigger_id, None, None, now, "skipped", f"{due}, but {cause}")
        decisions.record(db, decided)
        decisions.prune(db, watch.trigger_id, now, self._host.config.retention_days)
        return decided, verdict
