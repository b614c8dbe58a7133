"""What needs a person: approvals, questions, caps, faults and failures. And what was delivered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from workrail_actors.clock import DAY_S
from workrail_actors.store import deliveries, orders, placements, progress, pulls, runs
from workrail_actors.store.database import Db
from workrail_actors.store.deliveries import Delivery
from workrail_actors.store.orders import Approval
from workrail_actors.store.pulls import PullRecord
from workrail_actors.store.runs import ParkReason, Run, RunState
from workrail_actors.views.advice import Advice, advise, resumable, suggested_cap
from workrail_actors.views.overview import FAILURES

# Long enough that Friday's failures are still listed on Monday.
FAILURE_DAYS = 4
MOST_LISTED = 20

# What helps. `raise_cap` is resuming under a higher cap. `reload` follows a change to the settings.
# No order can stand in for `add_worker`: the run goes on by itself once a worker takes it.
Action = Literal["approve", "answer", "raise_cap", "reload", "resume", "retry", "add_worker"]

_ACTIONS: dict[str | None, Action] = {
    ParkReason.APPROVAL: "approve",
    ParkReason.QUESTION: "answer",
    ParkReason.COST_CAP: "raise_cap",
    ParkReason.DAILY_CAP: "reload",
    ParkReason.CREDENTIALS: "reload",
    ParkReason.SANDBOX: "reload",
    ParkReason.MCP: "reload",
    ParkReason.WORKER: "add_worker",
}


@dataclass(frozen=True, slots=True)
class Need:
    """A parked or failed run, and the action that helps."""

    run: Run
    root: Run
    action: Action
    advice: Advice
    approval: Approval | None
    others: int = 0  # how many more runs are parked for the same cause

    @property
    def suggested_cap(self) -> int:
        return suggested_cap(self.root)


@dataclass(frozen=True, slots=True)
class Delivered:
    """A run that succeeded, and what it sent out."""

    run: Run
    results: tuple[Delivery, ...]
    evidence: str | None  # its headline
    pull: PullRecord | None


def need_of(db: Db, family: Sequence[Run]) -> Need | None:
    """What the family's first run waits for a person to do, itself or through a descendant."""
    run = family[0]
    if run.reason in (ParkReason.APPROVAL, ParkReason.QUESTION):
        return _need(db, run)
    # Nothing else helps until the daily cap is lifted.
    parked = sorted(resumable(family), key=lambda each: each.reason != ParkReason.DAILY_CAP)
    return _need(db, parked[0]) if parked else None


def waiting(db: Db) -> list[Need]:
    """List the parked runs that a person can help, oldest first, and each shared cause once."""
    # A family shares its cost cap, and all runs share the causes that a reload removes.
    shared = [reason for reason, action in _ACTIONS.items() if action == "reload"]
    shared.append(ParkReason.OUTAGE)  # its detail varies
    rows = db.execute(
        f"""SELECT id, min(seq), count(DISTINCT root_id) FROM runs
            WHERE state = 'parked' AND reason NOT IN ('children', 'shutdown', 'host_busy')
            AND NOT (reason = '{ParkReason.WORKER}' AND detail LIKE '{placements.IN_LINE}%')
            GROUP BY reason, CASE WHEN reason IN ({", ".join("?" * len(shared))}) THEN ''
                                  WHEN reason = 'cost_cap' THEN root_id
                                  WHEN reason IN ('approval', 'question') THEN id ELSE detail END
            ORDER BY 2""",
        shared,
    )
    return [_need(db, runs.get(db, run_id), count - 1) for run_id, _, count in rows.fetchall()]


def failed(db: Db, now: float) -> tuple[list[Need], int]:
    """List and count recent failures, but for those that were retried or asked for again."""
    rows = db.execute(
        f"""SELECT id FROM runs AS this INDEXED BY roots_by_end
            WHERE parent_id IS NULL AND ended_at >= ?1
            AND state IN ({", ".join(f"'{state}'" for state in FAILURES)})
            AND NOT EXISTS (SELECT 1 FROM dedupe_keys
                            WHERE scope = coalesce(trigger_id, '') AND key = ?2 || id)
            AND NOT EXISTS (SELECT 1 FROM runs INDEXED BY roots_by_item
                            WHERE item = this.item AND seq > this.seq AND parent_id IS NULL
                            AND trigger_id = this.trigger_id)
            ORDER BY ended_at DESC""",
        [now - FAILURE_DAYS * DAY_S, runs.RETRY_KEY],
    ).fetchall()
    return [_need(db, runs.get(db, row["id"])) for row in rows[:MOST_LISTED]], len(rows)


def delivered(db: Db, now: float) -> tuple[list[Delivered], int]:
    """List and count the runs that succeeded in the last 24 hours, latest first."""
    rows = db.execute(
        """SELECT id FROM runs INDEXED BY roots_by_end
           WHERE parent_id IS NULL AND ended_at >= ? AND state = 'success'
           ORDER BY ended_at DESC""",
        [now - DAY_S],
    ).fetchall()
    return [_delivered(db, runs.get(db, row["id"])) for row in rows[:MOST_LISTED]], len(rows)


def _delivered(db: Db, run: Run) -> Delivered:
    results = tuple(each for each in deliveries.of_run(db, run.id) if each.kind.is_result)
    evidence = progress.evidence(db, run.id)
    return Delivered(
        run, results, evidence.headline if evidence else None, pulls.of_run(db, run.id)
    )


def _need(db: Db, run: Run, others: int = 0) -> Need:
    root, advice = runs.get(db, run.root_id), advise(run)
    assert advice  # a parked or failed run always has some
    action = _ACTIONS.get(run.reason, "resume") if run.state is RunState.PARKED else "retry"
    if action == "resume" and root.cost_usd >= root.max_cost_usd:
        action = "raise_cap"
    approval = orders.approvals(db, run.id)[-1] if action == "approve" else None
    return Need(run, root, action, advice, approval, others)
