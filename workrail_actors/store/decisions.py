"""Each decision of a trigger, with its reason."""

from dataclasses import astuple, dataclass
from typing import Literal

from workrail_actors.clock import DAY_S
from workrail_actors.store.database import Db
from workrail_actors.triggers.origin import ItemKind

_COLUMNS = "trigger_id, kind, number, at, outcome, reason, run_id, guest"


@dataclass(frozen=True, slots=True)
class Decided:
    trigger_id: str
    kind: ItemKind | None
    number: int | None
    at: float
    outcome: Literal["fired", "skipped", "waiting"]
    reason: str
    run_id: str | None = None
    guest: str | None = None


def record(db: Db, decided: Decided) -> bool:
    """False, and nothing is added, if it only repeats the item's last decision."""
    if decided.number and not decided.run_id:
        last = recent(db, decided.trigger_id, decided.number, limit=1)
        if last and (last[0].kind, last[0].reason) == (decided.kind, decided.reason):
            return False
    query = f"INSERT INTO decisions ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    db.execute(query, astuple(decided))
    return True


def recent(db: Db, trigger_id: str, number: int | None, limit: int) -> list[Decided]:
    """Newest first. Without a number, those on every item."""
    which = "ORDER BY at DESC, seq DESC" if number is None else "AND number = ? ORDER BY seq DESC"
    query = f"SELECT {_COLUMNS} FROM decisions WHERE trigger_id = ? {which} LIMIT ?"
    values = [trigger_id, limit] if number is None else [trigger_id, number, limit]
    return [Decided(*row) for row in db.execute(query, values)]


def guest_runs(db: Db, trigger_id: str, since: float) -> dict[str, int]:
    rows = db.execute(
        """SELECT guest, count(*) FROM decisions
           WHERE trigger_id = ? AND at > ? AND guest IS NOT NULL GROUP BY guest""",
        [trigger_id, since],
    )
    return dict(map(tuple, rows))


def prune(db: Db, trigger_id: str, now: float, retention_days: float) -> None:
    # Strangers' runs are counted over a day, however short the retention.
    before = now - max(retention_days, 1) * DAY_S
    db.execute("DELETE FROM decisions WHERE trigger_id = ? AND at < ?", [trigger_id, before])
