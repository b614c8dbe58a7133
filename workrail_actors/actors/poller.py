"""The Poller: asks one trigger's forge what is new, and queues the runs that follow from it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from workrail_actors.actors.child import Child, Life
from workrail_actors.actors.host import Host, Wake
from workrail_actors.cancel import Cancelled
from workrail_actors.clock import utc_day
from workrail_actors.events.polling import PollFailed, TriggerDecided
from workrail_actors.forges.connection import Connection
from workrail_actors.forges.failures import ForgeError, RateLimited
from workrail_actors.forges.survey import Survey
from workrail_actors.forges.takeover import inheritance
from workrail_actors.store import decisions, findings, watches
from workrail_actors.store.database import Db, StoreUnavailable
from workrail_actors.store.findings import Finding, NoRoom, Ruling
from workrail_actors.store.watches import Watch
from workrail_actors.triggers.sources import ForgeSource
from workrail_actors.triggers.trigger import Trigger

# A webhook is for speed, so one whose item was not ready is not left to the next poll at once.
HINT_RETRIES_S = (2, 5, 15)


@dataclass(frozen=True, slots=True)
class Poll:
    pass


class Poller(Child[Poll | Wake]):
    """`Wake` makes it look only at the items that webhooks have pointed at."""

    def __init__(
        self, life: Life, host: Host, trigger: Trigger, source: ForgeSource, since: float
    ) -> None:
        """`since` is when the trigger's present configuration came into force."""
        super().__init__(life)
        self._host, self._trigger, self._source = host, trigger, source
        self._since = since
        self._connection = Connection(
            source, host.config.settings, host.tree.masker, life.cancel, host.clock.now
        )
        self._last_error = ""
        self._hint_retries = iter(HINT_RETRIES_S)

    def begin(self) -> None:
        self._inherited = inheritance(self._host.config.settings.home, self._trigger.id)
        self.life.tell(Poll())

    def end(self) -> None:
        self._connection.close()

    def handle(self, message: Poll | Wake) -> None:
        try:
            # Every request has a time limit, and a cancelled one returns at once.
            with self.waiting():
                self._look(whole=isinstance(message, Poll))
        except Cancelled:
            return
        except (ForgeError, NoRoom, StoreUnavailable) as error:
            self._report(error)
        if isinstance(message, Poll):
            self._host.tree.tell_later(self.life, self._source.poll_interval_seconds, Poll())

    def _look(self, whole: bool) -> None:
        host, trigger_id = self._host, self._trigger.id
        with host.store.reading() as db:
            stored = watches.get(db, trigger_id)
            if not whole and not watches.hints(db, trigger_id):
                return
        if stored is None:
            # Before the forge is asked: what happens while it is unreachable must still count.
            stored = first = Watch(trigger_id, None, self._since)
            host.store.write(lambda db: watches.put(db, first))
        survey = Survey(
            self._trigger,
            self._source,
            host.config.triggers,
            self._connection,
            host.store,
            host.clock,
            self._inherited,
        )
        watch = survey.settled(stored, self._since)
        if watch is not stored:
            host.store.write(lambda db: watches.start_afresh(db, watch))
        if watch.cursor is None:
            baseline = survey.baseline(watch)
            host.store.write(
                lambda db: watches.remember(db, trigger_id, self._source.kind, baseline)
            )
        if not self._commit_all(survey.hinted(watch)):
            self._hint_retries = iter(HINT_RETRIES_S)
        elif retry_s := next(self._hint_retries, None):
            host.tree.tell_later(self.life, retry_s, Wake())
        if whole:
            began = survey.forge_now()
            if waiting := self._commit_all(survey.polled(watch)):
                reason = waiting.rulings[0].reason
                raise ForgeError(f"#{waiting.number} has to wait: {reason}", waiting.status)
            host.store.write(lambda db: self._advance(db, watch, began))
            self._last_error = ""

    def _commit_all(self, found: Iterable[Finding]) -> Finding | None:
        """Gives the first that has to wait, if one has."""
        waiting = None
        for finding in found:
            self.life.cancel.check()
            try:
                self._commit(finding)
            except NoRoom as full:
                reason = (Ruling(str(full)),)
                self._commit(Finding(finding.kind, finding.number, reason, waiting=True))
                raise  # so that the items behind it keep their order
            if finding.waiting:
                waiting = waiting or finding
        return waiting

    def _commit(self, finding: Finding) -> None:
        host, masker, trigger_id = self._host, self._host.tree.masker, self._trigger.id
        rulings = tuple(
            Ruling(masker.json(r.reason), r.request and r.request.cleaned(masker), r.guest)
            for r in finding.rulings
        )
        finding, now = replace(finding, rulings=rulings), host.clock.now()
        done = host.store.write(lambda db: findings.commit(db, trigger_id, finding, now))
        for decided in done.decisions:
            event = TriggerDecided(decided.outcome, decided.reason, decided.number)
            host.log.emit(event, decided.run_id, trigger_id)
        if done.cancelled:
            host.announce_ended(done.cancelled)
        for request, verdict in done.verdicts:
            host.announce(request, verdict)

    def _advance(self, db: Db, watch: Watch, cursor: float) -> None:
        now, quota = self._host.clock.now(), self._connection.api.quota
        left = quota.remaining if quota else None
        watches.put(db, replace(watch, cursor=cursor, polled_at=now, error=None, quota=left))
        watches.forget_closed(db, watch.trigger_id, cursor)
        decisions.prune(db, watch.trigger_id, now, self._host.config.retention_days)

    def _report(self, error: Exception) -> None:
        """Once for each new error: an outage would otherwise fill the log."""
        host, trigger_id = self._host, self._trigger.id
        message = host.tree.masker.json(str(error))
        if message == self._last_error:
            return
        self._last_error = message
        host.log.emit(PollFailed(message), None, trigger_id)
        with suppress(StoreUnavailable):
            host.store.write(lambda db: watches.set_error(db, trigger_id, message))
            if _needs_the_operator(error):
                topic = f"{utc_day(host.clock.now())} poll {trigger_id}"
                host.notify(f"Trigger {trigger_id!r} cannot poll: {message}", topic=topic)


def _needs_the_operator(error: Exception) -> bool:
    limited = isinstance(error, RateLimited)
    return isinstance(error, ForgeError) and error.status in (401, 403, 404) and not limited
