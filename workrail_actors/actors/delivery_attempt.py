"""A DeliveryAttempt: tries one delivery once, on its own thread so that it delays no other."""

import math
from contextlib import suppress
from functools import partial
from typing import Never, assert_never

from workrail_actors import resources
from workrail_actors.cancel import Cancelled
from workrail_actors.delivery import chain, comments, pull_request, round_report, text, webhooks
from workrail_actors.delivery.context import DeliveryClients, DeliveryContext, Receipt
from workrail_actors.delivery.waiting import post_waiting
from workrail_actors.errors import HostFault, UserError
from workrail_actors.events.types import DeliveryCompleted, DeliveryFailed
from workrail_actors.http import HttpError, RateLimited, TryLater, WriteTimedOut
from workrail_actors.service.forge_orders import hold_if_stopped
from workrail_actors.service.run_service import RunService, attempt_name
from workrail_actors.store import deliveries, intake, lifecycle, runs, transcripts
from workrail_actors.store.database import Db, StoreUnavailable, retry_write
from workrail_actors.store.deliveries import Delivery, DeliveryKind
from workrail_actors.store.runs import ParkReason, Run
from workrail_actors.supervision.actor import ActorSpec, Incarnation, SupervisedActor

# The operator is told at this attempt, after about a minute of failures.
_NOTIFY_AT_ATTEMPT = 6
# With pauses that double from 2 seconds to 15 minutes, these take five hours, and a week.
MOST_ATTEMPTS, MOST_FORGE_ATTEMPTS = 30, 680
LONGEST_PAUSE_S = 900
# How long a slow server gets to finish a write, before the next attempt looks for it.
_SLOW_WRITE_S = 120


def attempt_spec(service: RunService, seq: int) -> ActorSpec:
    name = attempt_name(seq)

    def give_up(cause: str) -> None:
        service.tree.replace(name, None)
        with service.store.reading() as db:
            delivery = deliveries.get(db, seq)
        failure = UserError(f"It kept crashing: {cause}")
        retry_write(lambda: _record_outcome(service, delivery, failure), service.tree.stopping.wait)

    return DeliveryAttempt.spec(name, service, seq, on_give_up=give_up)


class DeliveryAttempt(SupervisedActor[Never]):
    def __init__(self, incarnation: Incarnation, service: RunService, seq: int) -> None:
        super().__init__(incarnation)
        self._service, self._seq = service, seq

    def begin(self) -> None:
        service, given_up = self._service, self.incarnation.cancel.wait
        # If interrupted, the delivery stays `sending`, and is retried at the next start.
        with self.waiting(), suppress(Cancelled, StoreUnavailable):
            ctx = retry_write(self._load, given_up)
            if ctx.delivery.state == "sending":
                record = partial(_record_outcome, service, ctx.delivery, self._attempt(ctx))
                retry_write(record, given_up)
        self.stop()

    def _load(self) -> DeliveryContext:
        service = self._service
        with service.store.reading() as db:
            delivery, url = deliveries.get(db, self._seq), service.config.settings.console_url
            return DeliveryContext.load(db, delivery, service.tree.masker, url)

    def _attempt(self, ctx: DeliveryContext) -> Receipt | Exception:
        config, run = self._service.config, ctx.run
        killed = UserError("The run was killed.")
        if ctx.delivery.kind.is_result and run.ended_at is not None:
            return killed
        trigger = config.triggers.get(run.trigger_id or "")
        try:
            with DeliveryClients(ctx, trigger, config.settings, self.incarnation.cancel) as clients:
                return self._send(ctx, clients)
        except HttpError as error:
            return error
        except (UserError, OSError, MemoryError) as error:
            return resources.fault_behind(error, config.settings) or error
        except Cancelled:
            if self._service.tree.stopping.is_set():
                raise
            return killed

    def _send(self, ctx: DeliveryContext, clients: DeliveryClients) -> Receipt:
        service, run = self._service, ctx.run
        match kind := ctx.delivery.kind:
            case DeliveryKind.COMMIT | DeliveryKind.PULL_REQUEST | DeliveryKind.PUSH:
                if kind is not DeliveryKind.COMMIT:
                    hold_if_stopped(service, ctx, clients)
                return pull_request.deliver_code(ctx, clients, service.store, service.clock.now())
            case DeliveryKind.ROUND_REPORT:
                return round_report.post_report(ctx, clients)
            case DeliveryKind.ROUND_FAILURE:
                return round_report.post_failure(ctx, clients, service.store)
            case DeliveryKind.REVIEW | DeliveryKind.DRAFT_REVIEW:
                return comments.post_review(ctx, clients, service.store)
            case DeliveryKind.COMMENT | DeliveryKind.MR_NOTE:
                return comments.post_comment(ctx, clients)
            case DeliveryKind.STATUS:
                return comments.post_status(ctx, clients, service.store)
            case DeliveryKind.WAITING:
                return post_waiting(ctx, clients, service.store)
            case DeliveryKind.SLACK:
                return webhooks.post_to_slack(ctx, clients)
            case DeliveryKind.NOTIFY:
                return webhooks.notify(ctx, clients, service.clock.now())
            case DeliveryKind.CALLBACK:
                with service.store.reading() as db:
                    issues = transcripts.loop_state(db, run.id).issues
                return webhooks.post_callback(ctx, clients, issues, service.log.about(run))
            case DeliveryKind.INBOX:
                service.inbox.put(text.short_message(ctx), run, ctx.delivery.id)
                return Receipt("in the inbox")
            case DeliveryKind.CHAIN:
                admission = service.submit_after(chain.next_request(ctx), ctx.checkout)
                if isinstance(admission, intake.QueueFull):
                    raise TryLater(f"The queue is full, with {admission.depth} runs.")
                return Receipt(f"run {admission.run.id[:8]}")
            case _:
                assert_never(kind)


def _record_outcome(service: RunService, sent: Delivery, outcome: Receipt | Exception) -> None:
    """Store an attempt's outcome, end the run if nothing is left to deliver, and emit events."""
    now = service.clock.now()
    again_at = (
        None if isinstance(outcome, Receipt) else retry_at(outcome, sent.kind, sent.attempts, now)
    )
    keeps_failing = again_at and sent.attempts == _NOTIFY_AT_ATTEMPT and sent.kind.is_result
    error = service.tree.masker.json(str(outcome))

    def record(db: Db) -> tuple[Run, list[Run]]:
        run = runs.get(db, sent.run_id)
        if isinstance(outcome, Receipt):
            deliveries.mark_delivered(db, sent, outcome.summary, outcome.url, now)
            if outcome.record:
                outcome.record(db)
        else:
            killed = sent.kind.is_result and run.ended_at is not None
            deliveries.mark_undelivered(db, sent, error, None if killed else again_at)
        if isinstance(outcome, WriteTimedOut):
            deliveries.wait_for_arrival(db, sent, now + _SLOW_WRITE_S)
        if sent.kind.is_code:  # the others wait for its link, its commit, or the same forge
            pending = (one for one in deliveries.of_run(db, run.id) if one.state == "pending")
            deliveries.make_due(db, [one for one in pending if not (one.attempts and again_at)])
        if keeps_failing:
            lifecycle.queue_status_comment(db, run)
        return run, lifecycle.end_if_delivered(db, run.id, now, notify=service.has_notify_webhook)

    run, finished = service.store.write(record)
    emit = service.log.about(run)
    if isinstance(outcome, Receipt):
        emit(DeliveryCompleted(sent.id, sent.kind, outcome.summary, outcome.url))
        if outcome.warning:
            service.inbox.notify(outcome.warning, run)
    else:
        pause_s = None if again_at is None else round(again_at - now)
        emit(DeliveryFailed(sent.id, sent.kind, error, sent.attempts, pause_s))
        if again_at is None and not sent.kind.is_result:  # a failed result is reported by the run
            service.inbox.notify(f"Its {sent.kind} failed, and will not be retried. {error}", run)
        elif keeps_failing:
            service.inbox.notify(
                f"Its {sent.kind} keeps failing: {error.rstrip('.')}. The work is kept, and "
                f"retries continue. To try at once: worktrain session retry {run.id[:8]}",
                run,
            )
    if finished:
        service.announce_ended(finished)
    service.wake_courier()


def retry_at(error: Exception, kind: DeliveryKind, attempts: int, now: float) -> float | None:
    """Return when to retry a failed delivery, or None if it should not be retried."""
    if not isinstance(error, TryLater | HostFault) or attempts >= _most_attempts(error, kind):
        return None
    earliest = error.until if isinstance(error, RateLimited) else now
    if isinstance(error, WriteTimedOut):
        earliest += _SLOW_WRITE_S
    return max(now + min(2**attempts, LONGEST_PAUSE_S), earliest)


def _most_attempts(error: TryLater | HostFault, kind: DeliveryKind) -> float:
    if isinstance(error, HostFault) and error.reason == ParkReason.HOST:
        # A fault of this machine is waited out, as a run does, unless it may be a mistake.
        return MOST_ATTEMPTS if error.patience_s else math.inf
    # A forge may be gone for good, but an outage that lasts a weekend must cost no pull request.
    return MOST_ATTEMPTS if kind.is_webhook else MOST_FORGE_ATTEMPTS
