"""Committing what a poll found about one item: its runs, its decisions and its memory together."""

from dataclasses import dataclass, field

from workrail_actors.store import decisions, intake, lifecycle, watches
from workrail_actors.store.database import Db
from workrail_actors.store.decisions import Decided
from workrail_actors.store.runs import Ended, Run, State
from workrail_actors.triggers.acts import Seen
from workrail_actors.triggers.origin import ItemKind, Origin
from workrail_actors.triggers.request import Request

_SUPERSEDED = Ended(State.KILLED, "superseded", "A newer head replaced it before it started.")
_CLOSED = Ended(State.KILLED, "closed", "Its issue or pull request was closed before it started.")


@dataclass(frozen=True, slots=True)
class Ruling:
    reason: str
    request: Request | None = None
    guest: str | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    kind: ItemKind
    number: int
    rulings: tuple[Ruling, ...] = ()
    seen: Seen | None = None  # None leaves the memory as it is
    hints: tuple[int, ...] = ()  # those that this answers
    waiting: bool = False  # the one ruling says why nothing can be decided yet
    status: int | None = None  # of the forge's answer, if that is the cause
    closed: str | None = None  # the item, as its runs name it, if it has just been closed


@dataclass(frozen=True, slots=True)
class Committed:
    decisions: list[Decided] = field(default_factory=list)
    verdicts: list[tuple[Request, intake.Verdict]] = field(default_factory=list)
    cancelled: list[Run] = field(default_factory=list)


class NoRoom(Exception):
    """Raised so that the whole change is undone, and the item is found again."""


def commit(db: Db, trigger_id: str, finding: Finding, now: float) -> Committed:
    done = Committed()
    for queued in _unstarted(db, trigger_id, finding.closed) if finding.closed else ():
        done.cancelled.extend(lifecycle.end(db, queued, _CLOSED, now))
    for ruling in finding.rulings:
        run_id = _accept(db, ruling.request, now, done) if ruling.request else None
        decided = Decided(
            trigger_id,
            finding.kind,
            finding.number,
            now,
            "fired" if run_id else "waiting" if finding.waiting else "skipped",
            ruling.reason,
            run_id,
            ruling.guest,
        )
        if decisions.record(db, decided):
            done.decisions.append(decided)
    if finding.seen:
        watches.remember(db, trigger_id, finding.kind, [(finding.number, finding.seen)])
    watches.drop_hints(db, finding.hints)
    return done


def _accept(db: Db, request: Request, now: float, done: Committed) -> str:
    for run_id in _outdated_by(db, request):
        done.cancelled.extend(lifecycle.end(db, run_id, _SUPERSEDED, now))
    if done.verdicts:
        # An item's requests go in together, and so must not need more room than there can be.
        request = request.model_copy(update={"queue_limit": None})
    verdict = intake.accept(db, request, now)
    if isinstance(verdict, intake.QueueFull):
        raise NoRoom(f"the queue is full, with {verdict.depth} runs")
    done.verdicts.append((request, verdict))
    return verdict.run.id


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
