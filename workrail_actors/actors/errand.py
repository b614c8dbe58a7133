"""An Errand: one attempt at one delivery, on a thread of its own so that it holds back no other."""

from contextlib import suppress
from functools import partial
from typing import Never, assert_never

from workrail_actors.actors.child import Child, Life, Spec
from workrail_actors.actors.host import Host, errand_name
from workrail_actors.cancel import Cancelled
from workrail_actors.delivery import calls, chain, code, posts, wording
from workrail_actors.delivery.outlets import Outlets
from workrail_actors.delivery.parcel import Parcel, Receipt
from workrail_actors.delivery.retrying import retry_at
from workrail_actors.errors import UserError
from workrail_actors.events.delivering import DeliveryCompleted, DeliveryFailed
from workrail_actors.forges.failures import ForgeError, TryLater
from workrail_actors.store import deliveries, intake, lifecycle, runs, transcripts
from workrail_actors.store.database import Db, StoreUnavailable, persist
from workrail_actors.store.deliveries import Delivery, Kind
from workrail_actors.store.runs import Run

# By then it has failed for about a minute.
_TELL_AT_ATTEMPT = 6


def errand_spec(host: Host, seq: int) -> Spec:
    name = errand_name(seq)

    def give_up(cause: str) -> None:
        host.tree.replace(name, None)
        with host.store.reading() as db:
            delivery = deliveries.get(db, seq)
        failure = UserError(f"It kept crashing: {cause}")
        persist(partial(_settle, host, delivery, failure), host.tree.stopping.wait)

    return Spec(name, lambda life: Errand.start(life, host, seq), give_up)


class Errand(Child[Never]):
    def __init__(self, life: Life, host: Host, seq: int) -> None:
        super().__init__(life)
        self._host, self._seq = host, seq

    def begin(self) -> None:
        host = self._host
        with host.store.reading() as db:
            parcel = Parcel.load(db, deliveries.get(db, self._seq), host.tree.masker)
        # If it is left as being sent, the next start takes it up just as after a crash.
        with self.waiting(), suppress(Cancelled, StoreUnavailable):
            if parcel.delivery.state == "sending":
                outcome = self._attempt(parcel)
                persist(partial(_settle, host, parcel.delivery, outcome), self.life.cancel.wait)
        self.stop()

    def _attempt(self, parcel: Parcel) -> Receipt | Exception:
        config, run = self._host.config, parcel.run
        killed = UserError("The run was killed.")
        if parcel.delivery.kind.is_result and run.ended_at is not None:
            return killed
        trigger = config.triggers.get(run.trigger_id or "")
        try:
            with Outlets(parcel, trigger, config.settings, self.life.cancel) as outlets:
                return self._send(parcel, outlets)
        except (ForgeError, UserError) as error:
            return error
        except Cancelled:
            if self._host.tree.stopping.is_set():
                raise
            return killed

    def _send(self, parcel: Parcel, outlets: Outlets) -> Receipt:
        host, run = self._host, parcel.run
        match kind := parcel.delivery.kind:
            case Kind.COMMIT | Kind.PULL_REQUEST | Kind.PUSH:
                return code.deliver_code(parcel, outlets, host.store, host.clock.now())
            case Kind.REVIEW | Kind.DRAFT_REVIEW:
                return posts.post_review(parcel, outlets, host.store)
            case Kind.COMMENT | Kind.MR_NOTE:
                return posts.post_comment(parcel, outlets)
            case Kind.STATUS:
                return posts.post_status(parcel, outlets)
            case Kind.SLACK:
                return calls.tell_slack(parcel, outlets)
            case Kind.NOTIFY:
                return calls.notify(parcel, outlets, host.clock.now())
            case Kind.CALLBACK:
                with host.store.reading() as db:
                    issues = transcripts.bookmark(db, run.id).issues
                return calls.call_back(parcel, outlets, issues, host.log.about(run))
            case Kind.INBOX:
                host.put_in_inbox(wording.short_message(parcel), run, parcel.delivery.id)
                return Receipt("in the inbox")
            case Kind.CHAIN:
                return self._start_next(parcel)
            case _:
                assert_never(kind)

    def _start_next(self, parcel: Parcel) -> Receipt:
        verdict = self._host.submit(chain.next_request(parcel), parcel.checkout)
        if isinstance(verdict, intake.QueueFull):
            raise TryLater(f"The queue is full, with {verdict.depth} runs.")
        return Receipt(f"run {verdict.run.id[:8]}")


def _settle(host: Host, sent: Delivery, outcome: Receipt | Exception) -> None:
    """Store how the attempt went, with all that follows from it, and then say so."""
    now, again_at = host.clock.now(), None
    if isinstance(outcome, Exception):
        again_at = retry_at(outcome, sent.attempts, now)
    error = host.tree.masker.json(str(outcome))

    def record(db: Db) -> tuple[Run, list[Run]]:
        run = runs.get(db, sent.run_id)
        if isinstance(outcome, Receipt):
            deliveries.mark_delivered(db, sent, outcome.words, outcome.url, now)
            if outcome.record:
                outcome.record(db)
        else:
            killed = sent.kind.is_result and run.ended_at is not None
            deliveries.mark_undelivered(db, sent, error, None if killed else again_at)
        if sent.kind.is_code:  # the others were waiting for its link
            others = deliveries.of_run(db, run.id)
            deliveries.hurry(db, [d for d in others if (d.state, d.attempts) == ("pending", 0)])
        return run, lifecycle.end_if_delivered(db, run.id, now, notify=host.has_notify_webhook)

    run, finished = host.store.write(record)
    emit = host.log.about(run)
    if isinstance(outcome, Receipt):
        emit(DeliveryCompleted(sent.id, sent.kind, outcome.words, outcome.url))
    else:
        pause_s = None if again_at is None else round(again_at - now)
        emit(DeliveryFailed(sent.id, sent.kind, error, sent.attempts, pause_s))
        if again_at is None and not sent.kind.is_result:  # else the run's own ending says it
            host.notify(f"Its {sent.kind} was given up on. {error}", run)
        elif again_at and sent.attempts == _TELL_AT_ATTEMPT and sent.kind.is_result:
            host.notify(f"Its {sent.kind} keeps failing, and is still being tried. {error}", run)
    if finished:
        host.announce_ended(finished)
    host.wake_courier()
