"""What the daemon's actors and HTTP faces share, and each change to a run with its announcement.

Every method commits first, and then emits events and wakes actors. Any thread may call one, and
may get StoreUnavailable.
"""

from dataclasses import dataclass
from typing import assert_never

from workrail_actors.actors.config import Config
from workrail_actors.actors.tree import Tree
from workrail_actors.clock import utc_day
from workrail_actors.events import types as events
from workrail_actors.events.backlog import Line
from workrail_actors.store import intake, lifecycle, notices
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.runs import Ended, Parked, Run, State, Wait
from workrail_actors.text import one_line
from workrail_actors.triggers.request import Request

# These stop every run alike, so the operator hears of each once a day, not once a run.
_SHARED_WAITS = (Wait.OUTAGE, Wait.CREDENTIALS, Wait.SANDBOX, Wait.DAILY_CAP)


@dataclass(frozen=True, slots=True)
class Wake:
    """Something in the store has changed: look."""


def session_name(run_id: str) -> str:
    return f"session:{run_id}"


class Host:
    def __init__(self, tree: Tree, config: Config) -> None:
        self.tree = tree
        self.store, self.log, self.clock = tree.store, tree.log, tree.clock
        self.adopt(config)

    def adopt(self, config: Config) -> None:
        self.tree.masker.add(config.secrets)
        self.config = config

    def wake_router(self) -> None:
        self.tree.tell("router", Wake())

    def submit(self, request: Request) -> intake.Verdict:
        request, now = request.cleaned(self.tree.masker), self.clock.now()
        verdict = self.store.write(lambda db: intake.accept(db, request, now))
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
        if not self.store.write(lambda db: lifecycle.park(db, run.id, parked)):
            return
        self.log.about(run)(events.SessionParked(parked.reason, parked.detail))
        self.wake_router()
        if parked.reason in _SHARED_WAITS:
            cause = "" if parked.reason is Wait.OUTAGE else parked.detail
            topic = f"{utc_day(self.clock.now())} {parked.reason} {cause}"
            self.notify(f"Runs are parked. {parked.detail}", topic=topic)
        elif parked.reason in (Wait.COST_CAP, Wait.APPROVAL):
            self.notify(f"It is parked. {parked.detail}", run)
        elif parked.reason is Wait.SHUTDOWN:
            self.log.about(run)(events.SessionAborted())

    def end(self, run_id: str, ended: Ended) -> bool:
        """False if it had ended already."""
        ended = Ended(ended.outcome, ended.reason, self.tree.masker.json(ended.detail))
        now = self.clock.now()
        finished = self.store.write(lambda db: lifecycle.end(db, run_id, ended, now))
        self.announce_ended(finished)
        return bool(finished)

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
        self.tree.tell("janitor", Wake())
        for run in finished:
            if not run.parent_id and run.state not in (State.SUCCESS, State.KILLED):
                self.notify(f"It ended as {run.state}. {run.detail}", run)

    def notify(self, message: str, run: Run | None = None, topic: str | None = None) -> None:
        """Put a message into the operator's inbox. Under a topic, only the first gets there."""
        if run:
            message = f"[{run.workflow_id}] {one_line(run.goal, 80)} ({run.id[:8]}): {message}"
        text, now, run_id = (
            self.tree.masker.json(message),
            self.clock.now(),
            run.id if run else None,
        )
        try:
            notice = self.store.write(lambda db: notices.add(db, text, now, run_id, topic))
        except StoreUnavailable:
            return  # what it reports has happened all the same, and is in the event log
        if notice:
            (self.log.about(run) if run else self.log.emit)(events.OperatorNotified(text))
            self.log.add(Line(notice.record(), self.config.settings.home / "outbox.jsonl"))
