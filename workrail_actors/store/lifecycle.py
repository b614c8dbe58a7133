"""Every change of a run's state.

queued ─► running ─► delivering ─► an outcome
   ▲       │   └───────────────────────▲
   └─ parked
"""

from collections.abc import Collection

from workrail_actors.store import checkouts, deliveries, owing, reviews, runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Ended, Parked, Run, State, Wait
from workrail_actors.triggers.delivery import REVIEWS

DELIVERY_FAILED = "delivery_failed"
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
    for row in chosen:
        owing.owe_status(db, runs.get(db, row["id"]))
    return [row["id"] for row in chosen]


def next_due(db: Db) -> float | None:
    query = "SELECT min(resume_at) FROM runs WHERE resume_at IS NOT NULL"
    due: float | None = db.execute(query).fetchone()[0]
    return due


def park(db: Db, run_id: str, parked: Parked, *, notify: bool = False) -> bool:
    """False if the run was not running: it may have been killed meanwhile."""
    changed = db.execute(
        """UPDATE runs SET state = 'parked', reason = ?, detail = ?, resume_at = ?
           WHERE id = ? AND state = 'running'""",
        [parked.reason, parked.detail, parked.resume_at, run_id],
    ).rowcount
    _wake_if_children_ended(db, run_id)
    if changed and parked.reason is Wait.APPROVAL:
        owing.owe_news(db, runs.get(db, run_id), notify=notify)
    elif changed and parked.reason not in (Wait.CHILDREN, Wait.SHUTDOWN):
        owing.owe_status(db, runs.get(db, run_id))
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


def complete(db: Db, run_id: str, success: Ended, now: float, *, notify: bool) -> list[Run]:
    """The workflow is done. Ends the run as `end` does, unless it has results to deliver first."""
    run = runs.get(db, run_id)
    if run.state is State.DELIVERING:
        return []
    if run.ended_at is not None or not (kinds := owing.results(db, run)):
        return end(db, run_id, success, now, notify=notify)
    if any(kind in REVIEWS for kind in kinds) and not reviews.verdict(db, run_id):
        detail = "The agent handed in no wr.review_verdict artifact, so there is no review to post."
        return end(db, run_id, Ended(State.ERROR, "no_review", detail), now, notify=notify)
    owing.owe_results(db, run, kinds, now)
    # It keeps its item: the next run on a pull needs this one's push, or its findings.
    db.execute("UPDATE runs SET state = 'delivering', lane = NULL WHERE id = ?", [run_id])
    _let_next_go(db, run)
    return []


def end_if_delivered(db: Db, run_id: str, now: float, *, notify: bool) -> list[Run]:
    """End a delivering run, once each of its results has a receipt or has been given up on."""
    results = [one for one in deliveries.of_run(db, run_id) if one.kind.is_result]
    unsettled = any(one.state in ("pending", "sending") for one in results)
    if unsettled or runs.get(db, run_id).state is not State.DELIVERING:
        return []
    ended = Ended(State.SUCCESS, "end_turn")
    if failures := [f"{one.kind}: {one.error}" for one in results if one.state == "failed"]:
        advice = f"The work is kept. To deliver it: worktrain session retry {run_id[:8]}"
        detail = "\n".join(["The work is done, but could not be delivered.", *failures, advice])
        ended = Ended(State.ERROR, DELIVERY_FAILED, detail)
    return end(db, run_id, ended, now, notify=notify)


def redeliver(db: Db, run_id: str) -> bool:
    """Try a run's outstanding deliveries now. False if it has none, or must be run anew."""
    run = runs.get(db, run_id)
    owed = [one for one in deliveries.of_run(db, run_id) if one.state != "delivered"]
    if any(one.kind.is_result for one in owed):
        db.execute(
            """UPDATE runs SET state = 'delivering', reason = NULL, detail = NULL, ended_at = NULL
               WHERE id = ?""",
            [run_id],
        )
        checkouts.set_fate(db, run_id, None)
    elif not (owed and run.state is State.SUCCESS):
        return False
    deliveries.hurry(db, owed)
    return True


def end(db: Db, run_id: str, ended: Ended, now: float, *, notify: bool = False) -> list[Run]:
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
    _let_next_go(db, run)
    for delivery in deliveries.of_run(db, run_id):
        if delivery.kind.is_result and delivery.state == "pending":
            deliveries.mark_undelivered(db, delivery, delivery.error or ended.detail, None)
    owing.owe_news(db, runs.get(db, run_id), notify=notify)
    if run.parent_id:
        _wake_if_children_ended(db, run.parent_id)
    return [runs.get(db, member.id) for member, _ in endings]


def _let_next_go(db: Db, run: Run) -> None:
    for column, value in ("lane", run.lane), ("item", run.item):
        query = f"SELECT min(seq) FROM runs WHERE {column} = ? AND ended_at IS NULL"
        if following := db.execute(query, [value]).fetchone()[0]:
            mark_if_ready(db, following)


def _wake_if_children_ended(db: Db, run_id: str) -> None:
    db.execute(
        f"""{_REQUEUE} WHERE id = ?1 AND state = 'parked' AND reason = ?2
            AND NOT EXISTS (SELECT 1 FROM runs WHERE parent_id = ?1 AND ended_at IS NULL)""",
        [run_id, Wait.CHILDREN],
    )
