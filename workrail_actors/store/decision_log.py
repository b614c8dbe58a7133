"""Each trigger's decisions: whether it fired, and why."""

from dataclasses import astuple, dataclass
from typing import Literal

from workrail_actors.clock import DAY_S
from workrail_actors.domain.items import ItemKind
from workrail_actors.store.database import Db

DecisionOutcome = Literal["fired", "skipped", "waiting", "ordered", "refused"]
_COLUMNS = "trigger_id, kind, number, at, outcome, reason, run_id, guest"


@dataclass(frozen=True, slots=True)
class DecisionRecord:
    """Whether a trigger fired, and why. `kind` and `number` name the item, if there is one."""

    trigger_id: str
    kind: ItemKind | None
    number: int | None
    at: float
    outcome: DecisionOutcome
    reason: str
    run_id: str | None = None
    guest: str | None = None


def record(db: Db, decision: DecisionRecord) -> bool:
    """Store a decision. Return False, storing nothing, if it repeats the item's last one."""
    if decision.number and not decision.run_id:
        last = recent(db, decision.trigger_id, decision.number, limit=1)
        if last and (last[0].kind, last[0].reason) == (decision.kind, decision.reason):
            return False
    query = f"INSERT INTO decisions ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    db.execute(query, astuple(decision))
    return True


def record_refusal(db: Db, trigger_id: str, reason: str, now: float) -> None:
    """Store why a webhook was refused, in place of any earlier refusal for that reason."""
    query = "DELETE FROM decisions WHERE trigger_id = ? AND outcome = 'refused' AND reason = ?"
    db.execute(query, [trigger_id, reason])
    record(db, DecisionRecord(trigger_id, None, None, now, "refused", reason))


def recent(
    db: Db, trigger_id: str, number: int | None, limit: int, text: str = "", offset: int = 0
) -> list[DecisionRecord]:
    """List a trigger's decisions, newest first: on one item, or on all if `number` is None.

    With `text`, only those that have it in their reason, as their outcome, or to start a run's id.
    """
    which = (
        "ORDER BY at DESC, seq DESC" if number is None else "AND number = :number ORDER BY seq DESC"
    )
    matches = """instr(lower(reason), lower(:text))
                 OR lower(:text) IN (outcome, substr(run_id, 1, length(:text)))"""
    query = f"""SELECT {_COLUMNS} FROM decisions WHERE trigger_id = :trigger
                AND (:text = '' OR {matches}) {which} LIMIT :limit OFFSET :offset"""
    values = {
        "trigger": trigger_id,
        "number": number,
        "text": text,
        "limit": limit,
        "offset": offset,
    }
    return [DecisionRecord(*row) for row in db.execute(query, values)]


def guest_runs(db: Db, trigger_id: str, since: float) -> dict[str, int]:
    """Count recent runs by login, for users whom only a wildcard in allowAuthors lets in."""
    query = """SELECT guest, count(*) FROM decisions
               WHERE trigger_id = ? AND at > ? AND guest IS NOT NULL GROUP BY guest"""
    return dict(map(tuple, db.execute(query, [trigger_id, since])))


def prune(db: Db, trigger_id: str, now: float, retention_days: float) -> None:
    # Keep at least a day, because `guest_runs` counts over one.
    before = now - max(retention_days, 1) * DAY_S
    db.execute("DELETE FROM decisions WHERE trigger_id = ? AND at < ?", [trigger_id, before])
