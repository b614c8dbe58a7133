"""What the daemon's actors and HTTP faces share, and each change to a run with its announcement.

Every method commits first, and then emits events and wakes actors. Any thread may call one, and
may get StoreUnavailable.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import assert_never

from workrail_actors.actors.config import Config
from workrail_actors.actors.tree import Tree
from workrail_actors.clock import utc_day
from workrail_actors.events import types as events
from workrail_actors.events.backlog import Line
from workrail_actors.events.delivering import DeliveryPlanned
from workrail_actors.store import (
    advice,
    checkouts,
    deliveries,
    intake,
    lifecycle,
    notices,
    owing,
    runs,
)
from workrail_actors.store.database import Db, StoreUnavailable
from workrail_actors.store.runs import Ended, Parked, Run, State, Wait
from workrail_actors.text import one_line
from workrail_actors.triggers.request import Request

# These stop every run alike, so the operator hears of each once a day, not once a run.
_SHARED_WAITS = (Wait.OUTAGE, Wait.CREDENTIALS, Wait.SANDBOX, Wait.REMOTE, Wait.DAILY_CAP)


@dataclass(frozen=True, slots=True)
class Wake:
    """Something in the store has changed: look."""


def session_name(run_id: str) -> str:
    return f"session:{run_id}"


def errand_name(delivery_seq: int) -> str:
    return f"delivery:{delivery_seq}"


class Host:
    def __init__(self, tree: Tree, config: Config) -> None:
        self.tree = tree
        self.store, self.log, self.clock = tree.store, tree.log, tree.clock
        self.webhooks_in_hand = 0  # only the webhook port's event loop writes it
        self.adopt(config)

    def adopt(self, config: Config) -> None:
        self.tree.masker.add(config.secrets)
        self.config = config

    def wake_router(self) -> None:
        self.tree.tell("router", Wake())

    def wake_courier(self) -> None:
        self.tree.tell("courier", Wake())

    @property
    def has_notify_webhook(self) -> bool:
        return bool(self.config.settings.get("WORKTRAIN_NOTIFY_WEBHOOK"))

    def submit(self, request: Request, after: checkouts.Checkout | None = None) -> intake.Verdict:
        """With `after`, the run goes on with the files and the branch of that earlier one."""
        request, now = request.cleaned(self.tree.masker), self.clock.now()

        def accept(db: Db) -> intake.Verdict:
            verdict = intake.accept(db, request, now)
            if after and isinstance(verdict, intake.Accepted):
                checkouts.add(db, after.continued_by(verdict.run.id))
            return verdict

        verdict = self.store.write(accept)
        self.announce(request, verdict)
        return verdict

    def announce(self, request: Request, verdict: intake.Verdict) -> None:
        """For whoever commits `intake.accept` in a transaction of their own."""
        trigger_id, workflow_id = request.trigger_id, request.workflow_id
        match verdict:
            case intake.Accepted(run):
                if trigger_id:
                    self.log.about(run)(events.TriggerFired(workflow_id))
                self.log.about(run)(events.SessionQueued(workflow_id))
                self.wake_router()
            case intake.Duplicate(run):
                self.log.about(run)(events.TriggerSkipped("duplicate"))
            case intake.QueueFull(depth, limit):
                self.log.emit(events.SessionDropped(workflow_id, depth, limit), None, trigger_id)
            case _:
                assert_never(verdict)

    def park(self, run: Run, parked: Parked) -> None:
        parked = Parked(parked.reason, self.tree.masker.json(parked.detail), parked.resume_at)
        notify = self.has_notify_webhook
        if not self.store.write(lambda db: lifecycle.park(db, run.id, parked, notify=notify)):
            return
        with self.store.reading() as db:
            told = advice.with_next_step(runs.get(db, run.id))
        self.log.about(run)(events.SessionParked(parked.reason, told))
        self.wake_router()
        self.wake_courier()
        if parked.reason in _SHARED_WAITS:
            cause = "" if parked.reason in (Wait.OUTAGE, Wait.REMOTE) else parked.detail
            topic = f"{utc_day(self.clock.now())} {parked.reason} {cause}"
            self.notify(f"Runs are parked. {parked.detail}", topic=topic)
        elif parked.reason in (Wait.COST_CAP, Wait.APPROVAL):
            self.notify(f"It is parked. {told}", run)
        elif parked.reason is Wait.SHUTDOWN:
            self.log.about(run)(events.SessionAborted())

    def end(self, run_id: str, ended: Ended) -> bool:
        """False if it had ended already. A success with results to deliver ends after those."""
        ended = Ended(ended.outcome, ended.reason, self.tree.masker.json(ended.detail))
        now, notify = self.clock.now(), self.has_notify_webhook
        change = lifecycle.complete if ended.outcome is State.SUCCESS else lifecycle.end

        def apply(db: Db) -> tuple[list[Run], Run, list[deliveries.Delivery], bool]:
            finished = change(db, run_id, ended, now, notify=notify)
            results = [one for one in deliveries.of_run(db, run_id) if one.kind.is_result]
            return finished, runs.get(db, run_id), results, owing.came_to_nothing(db, run_id)

        finished, run, results, unchanged = self.store.write(apply)
        if run.state is State.DELIVERING:
            self.log.about(run)(DeliveryPlanned(tuple(result.kind for result in results)))
        else:
            for result in results:
                self.tree.cancel(errand_name(result.seq))
        self.announce_ended(finished)
        if unchanged and finished and run.state is State.SUCCESS:
            self.notify("It changed no file, so nothing was committed.", run)
        return bool(finished) or run.state is State.DELIVERING

    def announce_ended(self, finished: list[Run]) -> None:
        """For whoever commits `lifecycle.end` in a transaction of their own."""
        for run in finished:
            self.tree.cancel(session_name(run.id))
            explained = run.state in (State.ERROR, State.KILLED)
            detail = ((explained and run.detail) or run.reason or "")[: events.SUMMARY_LENGTH]
            event = events.SessionCompleted(
                run.workflow_id, run.state, detail, round(run.cost_usd, 6)
            )
            self.log.about(run)(event)
        self.wake_router()
        self.wake_courier()
        self.tree.tell("janitor", Wake())
        for run in finished:
            if not run.parent_id and run.state not in (State.SUCCESS, State.KILLED):
                self.notify(f"It ended as {run.state}. {run.detail}", run)

    def notify(self, message: str, run: Run | None = None, topic: str | None = None) -> None:
        """Put a message into the operator's inbox. Under a topic, only the first gets there."""
        # What it reports has happened all the same, and is in the event log.
        with suppress(StoreUnavailable):
            self.put_in_inbox(message, run, topic)

    def put_in_inbox(self, message: str, run: Run | None, topic: str | None) -> None:
        if run:
            goal = one_line(run.goal, 80) + "…" * (len(run.goal) > 80)
            message = f"[{run.workflow_id}] {goal} ({run.id[:8]}): {message}"
        text, now, run_id = (
            self.tree.masker.json(message),
            self.clock.now(),
            run.id if run else None,
        )
        if notice := self.store.write(lambda db: notices.add(db, text, now, run_id, topic)):
            (self.log.about(run) if run else self.log.emit)(events.OperatorNotified(text))
            self.log.add(Line(notice.record(), self.config.settings.home / "outbox.jsonl"))
