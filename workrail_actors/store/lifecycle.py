"""Every change of a run's state.

queued ─► running ─► an outcome
   ▲         │
   └─ parked ◄┘
"""

from collections.abc import Collection

from workrail_actors.store import runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Ended, Parked, Run, State, Wait

_REQUEUE = "UPDATE runs SET state = 'queued', reason = NULL, detail = NULL, resume_at = NULL"


def mark_if_ready(db: Db, seq: int) -> None:
    """Kept as a flag, so that finding the next run costs the same however long a lane is."""
    db.execute(
        """UPDATE runs AS this SET ready = 1 WHERE seq = ?
           AND NOT EXISTS (SELECT 1 FROM runs
                           WHERE lane = this.lane AND seq < this.seq AND ended_at IS NULL)
           AND NOT EXISTS (SELECT 1 FROM runs
                           WHERE item = this.item AND seq < this.seq AND ended_at IS NULL)""",
        [seq],
    )


def start_next(db: Db, cap: int, now: float, only_root: str | None = None) -> list[str]:
    """Requeue the parked runs that are due, then fill the free slots, oldest request first."""
    db.execute(f"{_REQUEUE} WHERE resume_at <= ?", [now])
    busy = db.execute("SELECT count(*) FROM runs WHERE state = 'running'").fetchone()[0]
    chosen = db.execute(
        """SELECT id FROM runs WHERE state = 'queued' AND ready = 1 AND (?1 IS NULL OR root_id = ?1)
           ORDER BY rank, seq LIMIT ?2""",
        [only_root, max(cap - busy, 0)],
    ).fetchall()
    db.executemany("UPDATE runs SET state = 'running' WHERE id = ?", chosen)
    return [row["id"] for row in chosen]


def next_due(db: Db) -> float | None:
    query = "SELECT min(resume_at) FROM runs WHERE resume_at IS NOT NULL"
    due: float | None = db.execute(query).fetchone()[0]
    return due


def park(db: Db, run_id: str, parked: Parked) -> bool:
    """False if the run was not running: it may have been killed meanwhile."""
    changed = db.execute(
        """UPDATE runs SET state = 'parked', reason = ?, detail = ?, resume_at = ?
           WHERE id = ? AND state = 'running'""",
        [parked.reason, parked.detail, parked.resume_at, run_id],
    ).rowcount
    _wake_if_children_ended(db, run_id)
    return bool(changed)


def resume(db: Db, run_id: str) -> None:
    db.execute(f"{_REQUEUE} WHERE id = ? AND state = 'parked'", [run_id])


def resume_all(db: Db, reasons: Collection[Wait]) -> None:
    query = f"{_REQUEUE} WHERE state = 'parked' AND reason = ?"
    db.executemany(query, [[reason] for reason in reasons])


def requeue_running(db: Db) -> None:
    """For a new holder of the lock: whatever counts as running was left by a dead one."""
    db.execute(f"{_REQUEUE} WHERE state = 'running'")


def raise_cost_cap(db: Db, root_id: str, max_cost_usd: float) -> None:
    db.execute("UPDATE runs SET max_cost_usd = ? WHERE id = ?", [max_cost_usd, root_id])


def end(db: Db, run_id: str, ended: Ended, now: float) -> list[Run]:
    """End the run and kill its descendants. Gives those that had not ended already."""
    run, *descendants = runs.family(db, runs.get(db, run_id))
    if run.ended_at is not None:
        return []
    orphaned = Ended(State.KILLED, "parent_ended", "Its parent run ended.")
    endings = [(child, orphaned) for child in descendants if child.ended_at is None]
    endings.append((run, ended))
    db.executemany(
        """UPDATE runs SET state = ?, reason = ?, detail = ?, resume_at = NULL, ended_at = ?
           WHERE id = ?""",
        [(how.outcome, how.reason, how.detail, now, member.id) for member, how in endings],
    )
    for column, value in ("lane", run.lane), ("item", run.item):
        query = f"SELECT min(seq) FROM runs WHERE {column} = ? AND ended_at IS NULL"
        if following := db.execute(query, [value]).fetchone()[0]:
            mark_if_ready(db, following)
    if run.parent_id:
        _wake_if_children_ended(db, run.parent_id)
    return [runs.get(db, member.id) for member, _ in endings]


def _wake_if_children_ended(db: Db, run_id: str) -> None:
    db.execute(
        f"""{_REQUEUE} WHERE id = ?1 AND state = 'parked' AND reason = ?2
            AND NOT EXISTS (SELECT 1 FROM runs WHERE parent_id = ?1 AND ended_at IS NULL)""",
        [run_id, Wait.CHILDREN],
    )
