"""Committing what a poll found about one item: its runs, its decisions and its memory together."""

from dataclasses import dataclass

from workrail_actors.domain.items import ItemKind, ItemMemory, Origin
from workrail_actors.domain.request import Request
from workrail_actors.polling.decisions import Decision
from workrail_actors.store import intake, lifecycle, trigger_state
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Ended, Run, RunState
from workrail_actors.store.trigger_state import DecisionRecord

_SUPERSEDED = Ended(RunState.KILLED, "superseded", "A newer head replaced it before it started.")
_CLOSED = Ended(
    RunState.KILLED, "closed", "Its issue or pull request was closed before it started."
)


@dataclass(frozen=True, slots=True)
class ItemResult:
    kind: ItemKind
    number: int
    decisions: tuple[Decision, ...] = ()
    seen: ItemMemory | None = None  # None leaves the memory as it is
    hints: tuple[int, ...] = ()  # those that this answers
    waiting: bool = False  # the one decision says why nothing can be decided yet
    status: int | None = None  # of the forge's answer, if that is the cause
    closed: str | None = None  # the item, as its runs name it, if it has just been closed


class NoRoomInQueue(Exception):
    """Raised so that the whole change is undone, and the item is found again."""


class ItemTransaction:
    """What is stored together with an item's runs: pass its two steps to `RunService.submit`."""

    def __init__(self, trigger_id: str, result: ItemResult, now: float) -> None:
        self._trigger_id, self._result, self._now = trigger_id, result, now
        # An item's requests go in together, so only the first is held to the queue's limit.
        self.requests = [
            request.model_copy(update={"queue_limit": None}) if index else request
            for index, request in enumerate(r.request for r in result.decisions if r.request)
        ]
        self.cancelled: list[Run] = []
        self.records: list[DecisionRecord] = []

    def cancel_outdated_runs(self, db: Db) -> None:
        closed = self._result.closed
        endings = dict.fromkeys(_unstarted(db, self._trigger_id, closed) if closed else (), _CLOSED)
        for request in self.requests:
            endings = dict.fromkeys(_outdated_by(db, request), _SUPERSEDED) | endings
        for run_id, ending in endings.items():
            self.cancelled += lifecycle.end(db, run_id, ending, self._now)

    def record_decisions(self, db: Db, admissions: list[intake.Admission]) -> None:
        result, run_ids = self._result, map(_run_id, admissions)
        for decision in result.decisions:
            run_id = next(run_ids) if decision.request else None
            decided = DecisionRecord(
                self._trigger_id,
                result.kind,
                result.number,
                self._now,
                "fired" if run_id else "waiting" if result.waiting else "skipped",
                decision.reason,
                run_id,
                decision.guest,
            )
            if trigger_state.record_decision(db, decided):
                self.records.append(decided)
        if result.seen:
            seen = [(result.number, result.seen)]
            trigger_state.save_item_memories(db, self._trigger_id, result.kind, seen)
        trigger_state.drop_hints(db, result.hints)


def _run_id(admission: intake.Admission) -> str:
    if isinstance(admission, intake.QueueFull):
        raise NoRoomInQueue(f"the queue is full, with {admission.depth} runs")
    return admission.run.id


def _unstarted(db: Db, trigger_id: str | None, item: str | None) -> dict[str, Origin]:
    """The trigger's runs for the item that are still waiting for their turn, by id."""
    rows = db.execute(
        """SELECT id, json_extract(body, '$.origin') FROM runs JOIN requests ON run_id = id
           WHERE item = ? AND ended_at IS NULL AND trigger_id = ?
           AND state = 'queued' AND started_at IS NULL""",
        [item, trigger_id],
    )
    return {run_id: Origin.model_validate_json(origin) for run_id, origin in rows}


def _outdated_by(db: Db, request: Request) -> list[str]:
    """The trigger's unstarted runs for another head. A mention is a question, and is kept."""
    origin = request.origin
    if not (origin and origin.head) or origin.mention_url:
        return []
    return [
        run_id
        for run_id, earlier in _unstarted(db, request.trigger_id, request.item).items()
        if earlier.head and earlier.head.sha != origin.head.sha and not earlier.mention_url
    ]
