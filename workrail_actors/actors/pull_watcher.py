"""The PullWatcher: follows one trigger's open pull requests, and starts their follow-up rounds."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from workrail_actors.cancel import Cancelled
from workrail_actors.clock import utc_day
from workrail_actors.domain.pulls import Job, Pull, ci_state
from workrail_actors.domain.request import Request
from workrail_actors.errors import UserError, raise_if_host_fault
from workrail_actors.events.types import PollFailed, TriggerDecided
from workrail_actors.forges import remotes
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.drivers import DRIVERS
from workrail_actors.forges.own_pulls import open_pull_for
from workrail_actors.forges.pulls.base import PullReader
from workrail_actors.git import GitFailed
from workrail_actors.http import Gone, HttpError, HttpRefused
from workrail_actors.polling.commands import PULL_CLOSED
from workrail_actors.polling.follow_up import Leave, PostNotice, RoundPlanner, StartRound
from workrail_actors.polling.lost_runs import last_lost_run
from workrail_actors.polling.permissions import Permissions
from workrail_actors.polling.poll import check_quota
from workrail_actors.polling.reviews import counted_reviews, review_state
from workrail_actors.polling.round_request import inheritance, round_request
from workrail_actors.repositories.remotes import RunRepository
from workrail_actors.service.run_service import RunService
from workrail_actors.store import (
    clones,
    decision_log,
    intake,
    pulls,
    restores,
    rounds,
    runs,
)
from workrail_actors.store.database import Db, StoreUnavailable
from workrail_actors.store.decision_log import DecisionOutcome, DecisionRecord
from workrail_actors.store.pulls import PullRecord
from workrail_actors.store.runs import Ended, ParkReason, RunState
from workrail_actors.supervision.actor import Incarnation, SupervisedActor, Wake
from workrail_actors.triggers.sources import ForgeFilters
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workspace.git.merge import merged_tree

# A refused request costs quota, so a token that may not read CI is tried only this often.
CI_RETRY_S = 3600
# For a run on the issue, which need not be reopened to try again.
_LOST_ITS_PULL = replace(PULL_CLOSED, reason="pull_closed")
# Reading a pull request takes four requests, and GitHub allows 900 a minute, even if they cost no
# quota. So those that have not changed for a while take turns.
QUIET_AFTER_S, QUIET_PER_TICK = 3600, 100
_OUT_OF_BUDGET = Ended(
    RunState.KILLED, rounds.OUT_OF_BUDGET, "The rounds have used up followUp.maxCostUsd."
)


@dataclass(frozen=True, slots=True)
class Tick:
    pass


@dataclass(frozen=True, slots=True)
class Check:
    pass


class PullWatcher(SupervisedActor[Tick | Wake | Check]):
    """Reads the open pull requests at the trigger's poll interval, and all when it is woken."""

    def __init__(self, incarnation: Incarnation, service: RunService, trigger: Trigger) -> None:
        super().__init__(incarnation)
        self._service, self._trigger = service, trigger
        source = trigger.source
        self._filters = (
            source if isinstance(source, ForgeFilters) else ForgeFilters.model_construct(events=())
        )
        self._repository = RunRepository(
            trigger.run_settings, service.config.settings, service.tree.masker, incarnation.cancel
        )
        self._connection: ForgeConnection | None = None
        self._errors: dict[str, str] = {}  # the last one for each pull request
        self._reasons: dict[str, str] = {}  # the same, for leaving one alone
        self._searched: set[str] = set()  # the forgotten branches that the forge was asked about
        self._updated_at: dict[str, float] = {}  # as last read, with the longest unread first
        self._ci_refused_until = 0.0
        self._woken = False

    def begin(self) -> None:
        self.incarnation.tell(Tick())

    def end(self) -> None:
        if self._connection:
            self._connection.close()

    def handle(self, message: Tick | Wake | Check) -> None:
        if isinstance(message, Wake):
            # One Check at the back of the mailbox answers a whole burst of webhooks.
            if not self._woken:
                self.incarnation.tell(Check())
            self._woken = True
            return
        self._woken = False
        with self.waiting(), suppress(Cancelled, StoreUnavailable):
            self._check_all(only_due=isinstance(message, Tick))
        if isinstance(message, Tick):
            interval_s = self._filters.poll_interval_seconds
            self._service.tree.tell_later(self.incarnation, interval_s, Tick())

    def _due(self, records: list[PullRecord]) -> list[PullRecord]:
        """All but the quiet ones whose turn it is not."""
        items = {record.item for record in records}
        self._updated_at = {item: at for item, at in self._updated_at.items() if item in items}
        since = self._service.clock.now() - QUIET_AFTER_S
        quiet = [item for item, at in self._updated_at.items() if at < since]
        waiting = set(quiet[QUIET_PER_TICK:])
        return [record for record in records if record.item not in waiting]

    def _check_all(self, *, only_due: bool) -> None:
        with suppress(HttpError, UserError):  # the Poller reports it, and the next tick tries again
            self._adopt_forgotten()
        with self._service.store.reading() as db:
            records = pulls.still_open(db, self._trigger.id)
        for record in self._due(records) if only_due else records:
            try:
                self._check(record)
                self._errors.pop(record.item, None)
            except (HttpError, UserError, OSError) as error:
                self._report(record, error)
                if isinstance(error, HttpError) and error.affects_all_requests:
                    return

    def _adopt_forgotten(self) -> None:
        """Watch the pull requests that a run has continued after a restore from backup."""
        store, trigger_id = self._service.store, self._trigger.id
        with store.reading() as db:
            origins = {
                (branch, run_id): intake.request_of(db, run_id).origin
                for branch, run_id in pulls.forgotten(db, trigger_id).items()
                if branch not in self._searched
            }
        for (branch, run_id), origin in origins.items():
            if not (origin and (forge := self._connect())):
                continue
            item = open_pull_for(forge, origin.number, self._trigger.base_branch)
            if item and item.head and item.head.branch == branch:
                record = PullRecord(
                    item=forge.item_key("pull", item.number),
                    run_id=run_id,
                    trigger_id=trigger_id,
                    repository=forge.repository.name,
                    number=item.number,
                    url=item.url,
                    branch=branch,
                    requester=origin.actor,
                    opened_at=item.created_at - forge.api.clock_skew,
                )
                store.write(partial(pulls.add_pull, pull=record))
            self._searched.add(branch)

    def _connect(self) -> ForgeConnection | None:
        service, trigger = self._service, self._trigger
        if not self._connection:
            url = None if isinstance(trigger.source, ForgeFilters) else self._repository.forge_url
            if access := remotes.access_for(trigger, url):
                settings, masker = service.config.settings, service.tree.masker
                cancel, now = self.incarnation.cancel, service.clock.now
                self._connection = ForgeConnection(access, settings, masker, cancel, now)
        return self._connection

    def _check(self, record: PullRecord) -> None:
        service, connection = self._service, self._connect()
        # The trigger may have lost its token, or been given another repository.
        if not connection or connection.item_key("pull", record.number) != record.item:
            return
        # Before the forge is read, so that what it shows is newer than the last run's push.
        busy = self._is_busy(record)
        check_quota(connection.api, service.clock.now())
        self._updated_at.pop(record.item, None)
        driver = DRIVERS[connection.forge]
        reader = driver.pull_reader(connection, driver.reader(connection))
        try:
            pull = reader.pull(record.number)
        except Gone:
            connection.api.get(connection.path)  # raises if the token has lost the repository
            self._save(record, replace(record, state="closed", ended_at=service.clock.now()))
            return
        if not pull:
            return
        self._updated_at[record.item] = pull.item.updated_at - connection.api.clock_skew
        with service.store.reading() as db:
            edited = pulls.has_foreign_commit(db, record, pull.head.sha)
        seen = replace(record, state=pull.state, head=pull.head.sha, edited=edited)
        if pull.ended_at is not None:
            self._save(record, replace(seen, ended_at=pull.ended_at - connection.api.clock_skew))
            return
        jobs = self._jobs(record, reader, pull)
        permissions = Permissions(self._filters, reader.items)
        reviews = counted_reviews(reader.reviews(pull.item), permissions)
        # Gitea calls no draft mergeable.
        conflicts = pull.may_conflict and not pull.item.draft
        seen = replace(seen, ci=ci_state(jobs), review=review_state(reviews), conflicts=conflicts)
        self._save(record, seen)
        if busy:
            return
        with service.store.reading() as db:
            history = rounds.history(db, record, pull.head.sha)
            may_have_lost_rounds = record.opened_at < restores.last_at(db)
        lost = None
        if may_have_lost_rounds and (reviews or history.mentions):
            lost = last_lost_run(reader.comments(pull.item), connection, service.store)
        now = service.clock.now()
        conflicting = partial(self._has_conflicts, record, pull)
        planner = RoundPlanner(
            self._trigger,
            reader,
            pull,
            jobs,
            reviews,
            history,
            now,
            conflicting,
            lost.created_at if lost else 0,
        )
        match plan := planner.plan():
            case StartRound():
                with service.store.reading() as db:
                    earlier = inheritance(db, record)
                request = round_request(planner, plan, record, earlier, connection, permissions)
                self._start(record, plan, request)
            case PostNotice(key, text, reason):
                writer = driver.writer(connection, record.run_id, None)
                writer.put_comment("pull", record.number, key, service.tree.masker.text(text))
                service.store.write(lambda db: rounds.mark_handled(db, record, [key], None))
                self._leave(record, reason)
            case Leave(reason):
                self._leave(record, reason)

    def _has_conflicts(self, record: PullRecord, pull: Pull) -> bool:
        """By git, at the branches' present tips: a forge's own answer may be for an older head."""
        mirror = self._repository.mirror(self._trigger)
        base = mirror.fetch_branch(pull.head.base_branch, is_base=True)
        head = mirror.fetch_branch(record.branch)
        try:
            return bool(merged_tree(mirror.git, head, base)[1])
        except GitFailed as error:
            raise_if_host_fault(error)
            problem = f"The conflicts of {record.url} cannot be resolved. {error}"
            self._service.inbox.notify(problem, topic=f"merge {record.item}")
            return False

    def _is_busy(self, record: PullRecord) -> bool:
        """Whether a run works on it. One that has used up the rounds' money is ended instead."""
        with self._service.store.reading() as db:
            working = rounds.unfinished(db, record)
            capped = [
                run
                for run in working
                if rounds.is_automatic(db, record, run.id)
                if rounds.used_up_usd(db, record, [run]) >= self._trigger.rounds_cap_usd
                if any(member.reason == ParkReason.COST_CAP for member in runs.family(db, run))
            ]
        for run in capped:
            self._service.end(run.id, _OUT_OF_BUDGET)
        return len(working) > len(capped)

    def _start(self, record: PullRecord, plan: StartRound, request: Request) -> None:
        def remember(db: Db, admissions: list[intake.Admission]) -> None:
            if isinstance(admission := admissions[0], intake.Accepted):
                rounds.add(db, record, admission.run.id, automatic=plan.automatic)
                rounds.mark_handled(db, record, plan.work.keys, admission.run.id)
                self._record_decision(db, record, plan.reason, admission.run.id)

        (admission,) = self._service.submit(request, after=remember)
        if isinstance(admission, intake.Accepted):
            event = TriggerDecided("fired", plan.reason, record.number)
            self._service.log.emit(event, admission.run.id, record.trigger_id)

    def _leave(self, record: PullRecord, reason: str) -> None:
        service = self._service
        if self._reasons.get(record.item) != reason:
            if service.store.write(lambda db: self._record_decision(db, record, reason, None)):
                event = TriggerDecided("skipped", reason, record.number)
                service.log.emit(event, None, record.trigger_id)
            self._reasons[record.item] = reason

    def _record_decision(self, db: Db, record: PullRecord, reason: str, run_id: str | None) -> bool:
        now = self._service.clock.now()
        outcome: DecisionOutcome = "fired" if run_id else "skipped"
        decision = DecisionRecord(
            record.trigger_id, "pull", record.number, now, outcome, reason, run_id
        )
        return decision_log.record(db, decision)

    def _jobs(self, record: PullRecord, reader: PullReader, pull: Pull) -> list[Job]:
        """No jobs if the token may not read them: the rest is still worth watching."""
        now = self._service.clock.now()
        if now >= self._ci_refused_until:
            try:
                return reader.jobs(pull)
            except HttpRefused as error:
                if error.status != 403:
                    raise
                self._ci_refused_until = now + CI_RETRY_S
                self._report(record, error)
        return []

    def _save(self, before: PullRecord, after: PullRecord) -> None:
        if after.state != "open":
            with self._service.store.reading() as db:
                working = [(run, clones.get(db, run.id)) for run in rounds.unfinished(db, before)]
            for run, clone in working:
                if run.state is RunState.DELIVERING:
                    continue
                if run.item == before.item:
                    self._service.end(run.id, PULL_CLOSED)
                elif clone and clone.continues_pull and clone.branch == before.branch:
                    self._service.end(run.id, _LOST_ITS_PULL)
        if after != before:
            self._service.store.write(lambda db: pulls.update(db, after))

    def _report(self, record: PullRecord, error: Exception) -> None:
        """Report each new error once, so that an outage does not fill the log."""
        service, trigger_id = self._service, self._trigger.id
        message = service.tree.masker.json(f"watching {record.url}: {error}")
        if self._errors.get(record.item) == message:
            return
        self._errors[record.item] = message
        service.log.emit(PollFailed(message), None, trigger_id)
        if isinstance(error, HttpRefused):  # only the operator can fix it
            topic = f"{utc_day(service.clock.now())} watch {trigger_id}"
            service.inbox.notify(f"Trigger {trigger_id!r} was refused while {message}", topic=topic)
