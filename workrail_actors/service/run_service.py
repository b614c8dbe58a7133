"""Creating, parking and ending runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, assert_never

from workrail_actors import resources
from workrail_actors.agent.reservations import Reservations
from workrail_actors.clock import span
from workrail_actors.domain.evidence import NO_CHANGE
from workrail_actors.domain.orders import Sender
from workrail_actors.domain.request import Request
from workrail_actors.errors import HostFault
from workrail_actors.events import types as events
from workrail_actors.service.config import Config
from workrail_actors.service.faults import FAULT_REASONS, Fault, WaitingRuns, pause_s
from workrail_actors.service.inbox import Inbox
from workrail_actors.store import clones, deliveries, intake, lifecycle, orders, runs
from workrail_actors.store.clones import CloneRecord
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Ended, Parked, ParkReason, Run, RunState
from workrail_actors.supervision.actor import Wake
from workrail_actors.supervision.tree import Tree
from workrail_actors.text import one_line
from workrail_actors.views import advice

if TYPE_CHECKING:
    from workrail_actors.cluster.placer import Placer

# The text of these varies from call to call, while the cause stays the same.
_ONE_TOPIC = (ParkReason.OUTAGE, ParkReason.REMOTE, ParkReason.MCP)
_DETAILS = {
    ParkReason.SANDBOX: "{}\nThen reload the daemon.",
    ParkReason.REMOTE: "The repository cannot be fetched. Runs go on once it can. {}",
}


def session_name(run_id: str) -> str:
    return f"session:{run_id}"


def poller_name(trigger_id: str) -> str:
    return f"poller:{trigger_id}"


def watcher_name(trigger_id: str) -> str:
    return f"pulls:{trigger_id}"


def attempt_name(delivery_seq: int) -> str:
    return f"delivery:{delivery_seq}"


class RunService:
    """Each method commits first, and then emits events and wakes actors.

    Any thread may call them. They may raise StoreUnavailable.
    """

    def __init__(self, tree: Tree, config: Config) -> None:
        self.tree = tree
        self.store, self.log, self.clock = tree.store, tree.log, tree.clock
        self.reservations = Reservations()
        self.webhooks_in_progress = 0  # only the webhook port's event loop writes it
        self.placer: Placer | None = None  # set if the daemon has workers
        self.inbox = Inbox(tree, config.settings.home)
        self.waiting_runs = WaitingRuns(self.clock)
        self.only_root: str | None = None  # under `worktrain run`, the one run that may start
        self.set_config(config)

    def set_config(self, config: Config) -> None:
        self.tree.masker.add(config.secrets)
        self.config = config

    def wake_router(self) -> None:
        self.tree.tell("router", Wake())

    def _release_workers(self) -> None:
        if self.placer:
            self.placer.wake()

    def wake_watcher(self, trigger_id: str | None) -> None:
        self.tree.tell(watcher_name(trigger_id or ""), Wake())

    def wake_courier(self) -> None:
        self.tree.tell("courier", Wake())

    @property
    def has_notify_webhook(self) -> bool:
        return bool(self.config.settings.get("WORKTRAIN_NOTIFY_WEBHOOK"))

    def submit(
        self,
        *requests: Request,
        before: Callable[[Db], object] | None = None,
        after: Callable[[Db, list[intake.Admission]], object] | None = None,
    ) -> list[intake.Admission]:
        """Create a run for each request. Every run is created here, whatever asked for it.

        Secrets are masked before anything is stored, and each result is announced after the commit.
        `before` and `after` run in the same transaction. If either raises, nothing is stored.
        """
        masked = [intake.with_lane(request.masked(self.tree.masker)) for request in requests]
        now = self.clock.now()

        def create(db: Db) -> list[intake.Admission]:
            if before:
                before(db)
            admissions = [intake.accept(db, request, now) for request in masked]
            if after:
                after(db, admissions)
            return admissions

        admissions = self.store.write(create)
        for request, admission in zip(masked, admissions, strict=True):
            self._announce(request, admission)
        return admissions

    def submit_after(
        self,
        request: Request,
        earlier: CloneRecord | None,
        on_accepted: Callable[[Db, Run], object] | None = None,
    ) -> intake.Admission:
        """Submit a run that continues with the files and the branch of an earlier one, if any."""

        def continue_earlier(db: Db, admissions: list[intake.Admission]) -> None:
            if earlier and isinstance(admissions[0], intake.Accepted):
                clones.add(db, earlier.continued_by(admissions[0].run.id))
            if on_accepted and isinstance(admissions[0], intake.Accepted):
                on_accepted(db, admissions[0].run)

        return self.submit(request, after=continue_earlier)[0]

    def _announce(self, request: Request, admission: intake.Admission) -> None:
        trigger_id, workflow_id = request.trigger_id, request.workflow_id
        match admission:
            case intake.Accepted(run):
                if trigger_id and not run.parent_id:
                    self.log.about(run)(events.TriggerFired(workflow_id))
                self.log.about(run)(events.SessionQueued(workflow_id, run.parent_id))
                if not run.parent_id:  # children start once their parent has parked
                    self.wake_router()
            case intake.Duplicate(run):
                if not run.parent_id:  # a parent finds its children by submitting them again
                    self.log.about(run)(events.TriggerSkipped("duplicate"))
            case intake.QueueFull(depth, limit):
                self.log.emit(events.SessionDropped(workflow_id, depth, limit), None, trigger_id)
            case _:
                assert_never(admission)

    def faults(self) -> list[Fault]:
        """What is wrong with the host. It reads no database, so that it answers when that fails."""
        faults = self.waiting_runs.faults(self.machine_faults())
        problem = self.placer and self.placer.problem
        if problem and all(fault.reason != ParkReason.CLUSTER for fault in faults):
            faults.append(Fault(ParkReason.CLUSTER, problem))
        return faults

    def machine_faults(self) -> list[HostFault]:
        """The faults that hold up every run, whether or not one has met them yet."""
        return [*filter(None, [self.store.fault, resources.low_disk(self.config.settings)])]

    def outcome_of(self, run: Run, fault: HostFault) -> Parked | Ended:
        """Decide when a run that hit a fault is tried again, or that it has waited long enough."""
        reason = ParkReason(fault.reason) if fault.tell_operator else ParkReason.HOST_BUSY
        parked = Parked(reason, _DETAILS.get(reason, "{}").format(fault), topic=fault.topic)
        waited_s = self.waiting_runs.waited_s(run.id, reason, self._topic(parked))
        if fault.patience_s is not None and waited_s >= fault.patience_s:
            detail = f"{fault}\nThe run waited {span(waited_s)} for that to be fixed."
            return Ended(RunState.ERROR, "cannot_run", detail)
        return replace(parked, resume_at=self.clock.now() + pause_s(waited_s))

    def _topic(self, parked: Parked) -> str:
        """Runs parked with the same reason and topic are reported together."""
        topic = "" if parked.reason in _ONE_TOPIC else parked.topic or parked.detail
        return self.tree.masker.text(topic)

    def park(self, run: Run, parked: Parked) -> None:
        topic, notify = self._topic(parked), self.has_notify_webhook
        parked = replace(parked, detail=self.tree.masker.json(parked.detail))
        if parked.reason in (*FAULT_REASONS, ParkReason.HOST_BUSY):
            self.waiting_runs.add(run.id, parked.reason, topic, parked.detail)
        else:
            self.waiting_runs.remove(run.id)
        if not self.store.write(lambda db: lifecycle.park(db, run.id, parked, notify=notify)):
            self.waiting_runs.remove(run.id)
            return
        with self.store.reading() as db:
            explanation = advice.with_next_step(runs.get(db, run.id))
        self.log.about(run)(events.SessionParked(parked.reason, explanation))
        self._release_workers()
        self.wake_router()
        self.wake_courier()
        if parked.reason is ParkReason.COST_CAP:
            self.wake_watcher(run.trigger_id)
        lacks_workers = parked.reason is ParkReason.WORKER and parked.topic
        if lacks_workers or parked.reason in (*FAULT_REASONS, ParkReason.DAILY_CAP):
            topic = self.inbox.daily_topic(parked.reason, topic)
            self.inbox.notify(f"Runs are parked. {parked.detail}", topic=topic)
        elif parked.reason in (ParkReason.COST_CAP, ParkReason.APPROVAL, ParkReason.QUESTION):
            self.inbox.notify(f"It is parked. {explanation}", run)
        elif parked.reason is ParkReason.SHUTDOWN:
            self.log.about(run)(events.SessionAborted())

    def end(self, run_id: str, ended: Ended, sender: Sender | None = None) -> bool:
        """End a run, or start its deliveries if it succeeded. Return False if it had ended.

        `sender` is who killed it, if a person did.
        """
        ended = Ended(ended.outcome, ended.reason, self.tree.masker.json(ended.detail))
        now, notify = self.clock.now(), self.has_notify_webhook
        change = lifecycle.complete if ended.outcome is RunState.SUCCESS else lifecycle.end

        def apply(db: Db) -> tuple[list[Run], Run, list[deliveries.Delivery], bool]:
            finished = change(db, run_id, ended, now, notify=notify)
            if sender and finished:
                why = None if sender.name else ended.detail
                orders.record(db, run_id, "kill", sender, now, why)
            results = [one for one in deliveries.of_run(db, run_id) if one.kind.is_result]
            unchanged = lifecycle.ended_without_change(db, run_id)
            return finished, runs.get(db, run_id), results, unchanged

        finished, run, results, unchanged = self.store.write(apply)
        self.waiting_runs.remove(run_id)
        if run.state is RunState.DELIVERING:
            self.log.about(run)(events.DeliveryPlanned(tuple(result.kind for result in results)))
        else:
            for result in results:
                self.tree.cancel(attempt_name(result.seq))
        self.announce_ended(finished)
        if unchanged and finished and run.state is RunState.SUCCESS:
            self.inbox.notify(f"{NO_CHANGE}. It changed no file, so nothing was committed.", run)
        return bool(finished) or run.state is RunState.DELIVERING

    def announce_ended(self, finished: list[Run]) -> None:
        """Stop and announce runs that have ended. Call it after committing `lifecycle.end`."""
        for run in finished:
            self.tree.cancel(session_name(run.id))
            self.waiting_runs.remove(run.id)
            explained = run.state in (RunState.ERROR, RunState.KILLED)
            detail = run.detail if explained and run.detail else run.reason or ""
            summary, cost_usd = detail[: events.SUMMARY_LENGTH], round(run.cost_usd, 6)
            event = events.SessionCompleted(run.workflow_id, run.state, summary, cost_usd)
            self.log.about(run)(event)
            if run.item and not run.parent_id:  # its pull request may have more waiting
                self.wake_watcher(run.trigger_id)
        self._release_workers()
        self.wake_router()
        self.wake_courier()
        self.tree.tell("janitor", Wake())
        for run in finished:
            if not run.parent_id and run.state not in (RunState.SUCCESS, RunState.KILLED):
                self.inbox.notify(f"It ended as {run.state}. {run.detail}", run)
            self._report_unread_messages(run)

    def _report_unread_messages(self, run: Run) -> None:
        """A run that is killed, or reaches a limit, has no turn left in which to read them."""
        with self.store.reading() as db:
            unread = orders.unseen_messages(db, run.id)
        for text in unread:
            self.inbox.notify(f'It ended before it read the message "{one_line(text, 200)}".', run)
