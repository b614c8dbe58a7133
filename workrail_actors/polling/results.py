"""Stores a poll's result for one item in one transaction: its runs, decisions and memory."""

from dataclasses import dataclass

from workrail_actors.domain.items import ItemKind, ItemMemory, Origin
from workrail_actors.domain.orders import Tell
from workrail_actors.domain.request import Request
from workrail_actors.polling.decisions import Decision
from workrail_actors.store import (
    decision_log,
    intake,
    lifecycle,
    orders,
    pulls,
    rounds,
    runs,
    trigger_state,
)
from workrail_actors.store.database import Db
from workrail_actors.store.decision_log import DecisionOutcome, DecisionRecord
from workrail_actors.store.runs import Ended, Run, RunState

_SUPERSEDED = Ended(RunState.KILLED, "superseded", "A newer push replaced it before it started.")


@dataclass(frozen=True, slots=True)
class ItemResult:
    """What a poll found for one item: its decisions, and the state to store with them."""

    kind: ItemKind
    number: int
    decisions: tuple[Decision, ...] = ()
    seen: ItemMemory | None = None  # None leaves the memory as it is
    hints: tuple[int, ...] = ()  # the webhook hints that this result deals with
    waiting: bool = False  # the one decision says why nothing can be decided yet
    status: int | None = None  # of the forge's answer, if that is the cause


class NoRoomInQueue(Exception):
    """Rolls the transaction back, so that the next poll finds the item again."""


class RunFinished(Exception):
    """The run that a message is for has just finished. The item has to be decided again."""


class ItemTransaction:
    """Pass these two methods to `RunService.submit`, to store a result along with its runs."""

    def __init__(self, trigger_id: str, result: ItemResult, now: float) -> None:
        self._trigger_id, self._result, self._now = trigger_id, result, now
        # An item's requests are queued together, so the queue limit applies only to the first.
        self.requests = [
            request.model_copy(update={"queue_limit": None}) if index else request
            for index, request in enumerate(r.request for r in result.decisions if r.request)
        ]
        self.cancelled: list[Run] = []
        self.records: list[DecisionRecord] = []

    def cancel_outdated_runs(self, db: Db) -> None:
        for request in self.requests:
            for run_id in _outdated_by(db, request):
                self.cancelled += lifecycle.end(db, run_id, _SUPERSEDED, self._now)

    def record_decisions(self, db: Db, admissions: list[intake.Admission]) -> None:
        result, run_ids = self._result, map(_run_id, admissions)
        for decision in result.decisions:
            run_id = next(run_ids) if decision.request else None
            waits = result.waiting or decision.round_of
            outcome: DecisionOutcome = "fired" if run_id else "waiting" if waits else "skipped"
            if decision.order:
                outcome, run_id = "ordered", decision.order.run_id
                if run_id and isinstance(message := decision.order.order, Tell):
                    _tell(db, run_id, message.text)
                    sender = decision.order.sender
                    orders.record(db, run_id, "tell", sender, self._now, message.text)
                    if told := decision.order.command:
                        rounds.add_told_mention(db, run_id, told.id, by_guest=decision.by_bot)
            if decision.too_late_for:
                _note_late_message(db, self._trigger_id, decision.too_late_for)
            if decision.round_of and decision.action and (mention := decision.action.comment):
                # A bot may answer each reply with a mention, so the limits hold for it too.
                limited = bool(decision.guest) or decision.by_bot
                rounds.add_mention(db, decision.round_of, mention.id, by_guest=limited)
            record = DecisionRecord(
                self._trigger_id,
                result.kind,
                result.number,
                self._now,
                outcome,
                decision.reason,
                run_id,
                decision.guest,
            )
            if decision_log.record(db, record):
                self.records.append(record)
        if result.seen:
            seen = [(result.number, result.seen)]
            trigger_state.save_item_memories(db, self._trigger_id, result.kind, seen)
            if result.kind == "pull" and result.seen.look.open:
                pulls.reopen(db, self._trigger_id, result.number)
        trigger_state.drop_hints(db, result.hints)


def _tell(db: Db, run_id: str, text: str) -> None:
    if not lifecycle.tell(db, run_id, text):
        raise RunFinished(f"run {run_id[:8]} finished before it got the message")


def _note_late_message(db: Db, trigger_id: str, item_key: str) -> None:
    if run_id := runs.latest_on_item(db, trigger_id, item_key):
        orders.note_late_message(db, run_id)
        lifecycle.queue_status_comment(db, runs.get(db, run_id))


def _run_id(admission: intake.Admission) -> str:
    if isinstance(admission, intake.QueueFull):
        raise NoRoomInQueue(f"the queue is full, with {admission.depth} runs")
    return admission.run.id


def _outdated_by(db: Db, request: Request) -> list[str]:
    """The trigger's unstarted runs for another head. Runs for mentions are never outdated."""
    origin = request.origin
    if not (origin and origin.head) or origin.mention_url:
        return []
    rows = db.execute(
        """SELECT id, json_extract(body, '$.origin') FROM runs JOIN requests ON run_id = id
           WHERE item = ? AND ended_at IS NULL AND trigger_id = ?
           AND state = 'queued' AND started_at IS NULL""",
        [request.item, request.trigger_id],
    )
    unstarted = {run_id: Origin.model_validate_json(json) for run_id, json in rows}
    return [
        run_id
        for run_id, earlier in unstarted.items()
        if earlier.head and earlier.head.sha != origin.head.sha and not earlier.mention_url
    ]
