"""The Poller: asks one trigger's forge what is new, and queues the runs that follow from it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from workrail_actors.cancel import Cancelled
from workrail_actors.clock import utc_day
from workrail_actors.events.types import PollFailed, TriggerDecided
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.http import HttpError, RateLimited
from workrail_actors.polling.decisions import Decision
from workrail_actors.polling.poll import RepositoryPoll
from workrail_actors.polling.results import ItemResult, ItemTransaction, NoRoomInQueue, RunFinished
from workrail_actors.polling.workrail_state import read_workrail_state
from workrail_actors.service.forge_orders import apply_order, reply_to_refused
from workrail_actors.service.run_service import RunService
from workrail_actors.store import decision_log, trigger_state
from workrail_actors.store.database import Db, StoreUnavailable
from workrail_actors.store.trigger_state import TriggerState
from workrail_actors.supervision.actor import Incarnation, SupervisedActor, Wake
from workrail_actors.triggers.sources import ForgeSource
from workrail_actors.triggers.trigger import Trigger

# If a webhook's item is not ready, retry after these delays, then leave it to a poll.
HINT_RETRIES_S = (2, 5, 15)


@dataclass(frozen=True, slots=True)
class Poll:
    pass


class Poller(SupervisedActor[Poll | Wake]):
    """`Poll` checks the whole repository. `Wake` checks only the items that webhooks reported."""

    def __init__(
        self,
        incarnation: Incarnation,
        service: RunService,
        trigger: Trigger,
        source: ForgeSource,
        since: float,
    ) -> None:
        """`since` is when the trigger's current configuration was loaded."""
        super().__init__(incarnation)
        self._service, self._trigger, self._source = service, trigger, source
        self._since = since
        settings, masker, now = service.config.settings, service.tree.masker, service.clock.now
        self._connection = ForgeConnection(source, settings, masker, incarnation.cancel, now)
        self._last_error = ""
        self._hint_retries = iter(HINT_RETRIES_S)

    def begin(self) -> None:
        self._inherited = read_workrail_state(self._service.config.settings.home, self._trigger.id)
        self.incarnation.tell(Poll())

    def end(self) -> None:
        self._connection.close()

    def handle(self, message: Poll | Wake) -> None:
        try:
            # Every request has a time limit, and a cancelled one returns at once.
            with self.waiting():
                self._poll(all_items=isinstance(message, Poll))
        except Cancelled:
            return
        except (HttpError, NoRoomInQueue, StoreUnavailable) as error:
            self._report(error)
        if isinstance(message, Poll):
            interval_s = self._source.poll_interval_seconds
            self._service.tree.tell_later(self.incarnation, interval_s, Poll())

    def _poll(self, all_items: bool) -> None:
        service, trigger_id = self._service, self._trigger.id
        with service.store.reading() as db:
            stored = trigger_state.load(db, trigger_id)
            if not all_items and not trigger_state.hints(db, trigger_id):
                return
        if stored is None:
            # Store the start time first, so that events during a forge outage still count.
            stored = first = TriggerState(trigger_id, None, self._since)
            service.store.write(lambda db: trigger_state.save(db, first))
        source, triggers, store = self._source, service.config.triggers, service.store
        poll = RepositoryPoll(
            self._trigger, source, triggers, self._connection, store, service.clock, self._inherited
        )
        watch = poll.current_watch(stored, self._since)
        if watch is not stored:
            service.store.write(lambda db: trigger_state.reset(db, watch))
        if watch.cursor is None:
            items = poll.baseline(watch)
            store.write(
                lambda db: trigger_state.save_item_memories(db, trigger_id, source.kind, items)
            )
        if not self._commit_all(poll.check_hinted(watch)):
            self._hint_retries = iter(HINT_RETRIES_S)
        elif retry_s := next(self._hint_retries, None):
            service.tree.tell_later(self.incarnation, retry_s, Wake())
        if all_items:
            began = poll.forge_now()
            if waiting := self._commit_all(poll.check_changed(watch)):
                reason = waiting.decisions[0].reason
                raise HttpError(f"#{waiting.number} has to wait: {reason}", waiting.status)
            service.store.write(lambda db: self._advance_cursor(db, watch, began))
            self._last_error = ""

    def _commit_all(self, found: Iterable[ItemResult]) -> ItemResult | None:
        """Store each result. Returns the first that has to wait, if any."""
        waiting = None
        for result in found:
            self.incarnation.cancel.check()
            try:
                self._commit(result)
            except NoRoomInQueue as full:
                reason = (Decision(str(full)),)
                self._commit(ItemResult(result.kind, result.number, reason, waiting=True))
                raise  # so that the items behind it keep their order
            except RunFinished as late:
                reason = (Decision(str(late)),)
                waiting = waiting or ItemResult(result.kind, result.number, reason, waiting=True)
            if result.waiting:
                waiting = waiting or result
        return waiting

    def _commit(self, result: ItemResult) -> None:
        service, masker, trigger_id = self._service, self._service.tree.masker, self._trigger.id
        applied = [apply_order(service, trigger_id, decision) for decision in result.decisions]
        decisions = tuple(replace(r, reason=masker.json(r.reason)) for r in applied)
        result = replace(result, decisions=decisions)
        try:
            reply_to_refused(service, trigger_id, self._connection, result)
        except HttpError as error:  # a token that may only read must not stop the poll
            service.log.emit(PollFailed(masker.json(f"replying: {error}")), None, trigger_id)
        transaction = ItemTransaction(trigger_id, result, service.clock.now())
        service.submit(
            *transaction.requests,
            before=transaction.cancel_outdated_runs,
            after=transaction.record_decisions,
        )
        for record in transaction.records:
            event = TriggerDecided(record.outcome, record.reason, record.number)
            service.log.emit(event, record.run_id, trigger_id)
        if any(decision.order for decision in decisions):
            service.wake_router()  # a message may have answered a question
        if any(decision.too_late_for for decision in decisions):
            service.wake_courier()  # for the status comment
        if any(decision.round_of for decision in decisions):
            service.wake_watcher(trigger_id)
        if transaction.cancelled:
            service.announce_ended(transaction.cancelled)

    def _advance_cursor(self, db: Db, watch: TriggerState, cursor: float) -> None:
        now, quota = self._service.clock.now(), self._connection.api.quota
        left = quota.remaining if quota else None
        trigger_state.save(db, replace(watch, cursor=cursor, polled_at=now, error=None, quota=left))
        trigger_state.prune_closed_items(db, watch.trigger_id, cursor)
        retention_days = self._service.config.retention_days
        decision_log.prune(db, watch.trigger_id, now, retention_days)

    def _report(self, error: Exception) -> None:
        """Report each new error once, so that an outage does not fill the log."""
        service, trigger_id = self._service, self._trigger.id
        message = service.tree.masker.json(str(error))
        if message == self._last_error:
            return
        self._last_error = message
        service.log.emit(PollFailed(message), None, trigger_id)
        with suppress(StoreUnavailable):
            service.store.write(lambda db: trigger_state.set_error(db, trigger_id, message))
            refused = isinstance(error, HttpError) and error.status in (401, 403, 404)
            if refused and not isinstance(error, RateLimited):  # only the operator can fix it
                topic = f"{utc_day(service.clock.now())} poll {trigger_id}"
                service.inbox.notify(f"Trigger {trigger_id!r} cannot poll: {message}", topic=topic)
