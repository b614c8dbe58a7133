"""Every change of a run's state, and the deliveries that each change queues.

queued ─► running ─► delivering ─► an outcome
   ▲       │   └───────────────────────▲
   └─ parked
"""

from collections.abc import Collection

from workrail_actors.domain.delivery_settings import REVIEWS, DeliverySettings
from workrail_actors.domain.evidence import FAILS_ON_BASE
from workrail_actors.store import (
    clones,
    deliveries,
    lanes,
    orders,
    placements,
    progress,
    review_findings,
    runs,
)
from workrail_actors.store.database import Db
from workrail_actors.store.deliveries import DeliveryKind
from workrail_actors.store.runs import Ended, Parked, ParkReason, Run, RunState
from workrail_actors.text import one_line

DELIVERY_FAILED = "delivery_failed"
_REQUEUE = "UPDATE runs SET state = 'queued', reason = NULL, detail = NULL, resume_at = NULL"
# How long other deliveries wait for the pull request, so that they can include its link.
WAIT_FOR_LINK_S = 10


def start_next(
    db: Db, cap: int, now: float, only_root: str | None = None, *, only_started: bool = False
) -> list[str]:
    """Requeue the parked runs that are due, then fill the free slots, oldest request first.

    With `only_started`, new requests stay queued, and only work that has begun goes on.
    """
    db.execute(f"{_REQUEUE} WHERE resume_at <= ?", [now])
    busy = db.execute("SELECT count(*) FROM runs WHERE state = 'running'").fetchone()[0]
    chosen = db.execute(
        """SELECT id FROM runs WHERE state = 'queued' AND ready = 1 AND (?1 IS NULL OR root_id = ?1)
           AND (NOT ?3 OR started_at IS NOT NULL OR depth > 0) ORDER BY rank, seq LIMIT ?2""",
        [only_root, max(cap - busy, 0), only_started],
    ).fetchall()
    db.executemany("UPDATE runs SET state = 'running' WHERE id = ?", chosen)
    for row in chosen:
        queue_status_comment(db, runs.get(db, row["id"]))
    return [row["id"] for row in chosen]


def next_due(db: Db) -> float | None:
    query = "SELECT min(resume_at) FROM runs WHERE resume_at IS NOT NULL"
    due: float | None = db.execute(query).fetchone()[0]
    return due


def park(db: Db, run_id: str, parked: Parked, *, notify: bool = False) -> bool:
    """Park a run. Return False if it was not running: it may have been killed meanwhile."""
    changed = db.execute(
        """UPDATE runs SET state = 'parked', reason = ?, detail = ?, resume_at = ?
           WHERE id = ? AND state = 'running'""",
        [parked.reason, parked.detail, parked.resume_at, run_id],
    ).rowcount
    _wake_if_children_ended(db, run_id)
    if parked.reason is ParkReason.WORKER:  # one may have come while it was being parked
        placements.wake_if_not_waiting(db, runs.get(db, run_id).root_id)
    if parked.reason is ParkReason.QUESTION and orders.unread_messages(db, run_id):
        resume(db, run_id)  # a message came while it was being parked
        return bool(changed)
    lanes.reconsider(db, runs.get(db, run_id).root_id)
    if changed and parked.reason in (ParkReason.APPROVAL, ParkReason.QUESTION):
        run = runs.get(db, run_id)
        _queue_notifications(db, run, notify=notify)
        if run.item and not run.parent_id:
            deliveries.enqueue(db, run_id, DeliveryKind.WAITING)
    elif changed and parked.reason not in (ParkReason.CHILDREN, ParkReason.SHUTDOWN):
        queue_status_comment(db, runs.get(db, run_id))
    return bool(changed)


def resume(db: Db, run_id: str) -> None:
    db.execute(f"{_REQUEUE} WHERE id = ? AND state = 'parked'", [run_id])
    lanes.reconsider(db, runs.get(db, run_id).root_id)


def tell(db: Db, run_id: str, text: str) -> bool:
    """Store a message, which may answer the run's question. False if its agent has finished."""
    if not orders.takes_messages(db, run := runs.get(db, run_id)):
        return False
    orders.add_message(db, run_id, text)
    if run.reason == ParkReason.QUESTION:
        resume(db, run_id)
    return True


def resume_all(db: Db, reasons: Collection[ParkReason]) -> None:
    """Resume the runs parked for causes that stop all runs alike. They have kept their lanes."""
    query = f"{_REQUEUE} WHERE state = 'parked' AND reason = ?"
    db.executemany(query, [[reason] for reason in reasons])


def requeue_running(db: Db) -> None:
    """At start-up, requeue the runs that a dead process left marked as running."""
    db.execute(f"{_REQUEUE} WHERE state = 'running'")


def raise_cost_cap(db: Db, root_id: str, max_cost_usd: float) -> None:
    db.execute("UPDATE runs SET max_cost_usd = ? WHERE id = ?", [max_cost_usd, root_id])


def complete(db: Db, run_id: str, success: Ended, now: float, *, notify: bool) -> list[Run]:
    """Handle a finished workflow: queue the run's results, or `end` it if there are none."""
    run = runs.get(db, run_id)
    if run.state is RunState.DELIVERING:
        return []
    if run.ended_at is not None or not (kinds := _result_kinds(db, run)):
        return end(db, run_id, _unless_unproved(db, run_id, success), now, notify=notify)
    if any(kind in REVIEWS for kind in kinds) and not review_findings.verdict(db, run_id):
        detail = "The agent submitted no wr.review_verdict artifact, so there is no review to post."
        return end(db, run_id, Ended(RunState.ERROR, "no_review", detail), now, notify=notify)
    _queue_results(db, run, kinds, now)
    # Free the lane but not the item: the next run on it needs this one's push or findings.
    db.execute("UPDATE runs SET state = 'delivering', lane = NULL WHERE id = ?", [run_id])
    lanes.leave(db, run)
    return []


def end_if_delivered(db: Db, run_id: str, now: float, *, notify: bool) -> list[Run]:
    """End a delivering run once each of its results is delivered or has failed for good."""
    results = [one for one in deliveries.of_run(db, run_id) if one.kind.is_result]
    in_progress = any(one.state in ("pending", "sending") for one in results)
    if in_progress or runs.get(db, run_id).state is not RunState.DELIVERING:
        return []
    ended = _unless_unproved(db, run_id, Ended(RunState.SUCCESS, "end_turn"))
    if failures := [f"{one.kind}: {one.error}" for one in results if one.state == "failed"]:
        advice = f"The work is kept. To deliver it: worktrain session retry {run_id[:8]}"
        detail = "\n".join(["The work is done, but could not be delivered.", *failures, advice])
        ended = Ended(RunState.ERROR, DELIVERY_FAILED, detail)
    return end(db, run_id, ended, now, notify=notify)


def _unless_unproved(db: Db, run_id: str, success: Ended) -> Ended:
    """Work whose checks fail is delivered if they fail on the base too, but it is no success."""
    if not ((evidence := progress.evidence(db, run_id)) and evidence.unproved):
        return success
    commands = ", ".join(f"`{one_line(command, 200)}`" for command in evidence.unproved)
    detail = f"Not proved: {commands} fails on the base too. The agent says that is not its doing."
    return Ended(RunState.ERROR, FAILS_ON_BASE, detail)


def redeliver(db: Db, run_id: str) -> bool:
    """Retry a run's undelivered results now. Return False if only a new run would help."""
    run = runs.get(db, run_id)
    undelivered = [one for one in deliveries.of_run(db, run_id) if one.state != "delivered"]
    if any(one.kind.is_result for one in undelivered):
        db.execute(
            """UPDATE runs SET state = 'delivering', reason = NULL, detail = NULL, ended_at = NULL
               WHERE id = ?""",
            [run_id],
        )
        clones.set_fate(db, run_id, None)
    elif not (undelivered and run.state is RunState.SUCCESS):
        return False
    deliveries.make_due(db, undelivered)
    return True


def end(db: Db, run_id: str, ended: Ended, now: float, *, notify: bool = False) -> list[Run]:
    """End the run and kill its descendants. Return the runs that this call ended."""
    run, *descendants = runs.family(db, runs.get(db, run_id))
    if run.ended_at is not None:
        return []
    orphaned = Ended(RunState.KILLED, "parent_ended", "Its parent run ended.")
    endings = [(child, orphaned) for child in descendants if child.ended_at is None]
    endings.append((run, ended))
    db.executemany(
        """UPDATE runs SET state = ?, reason = ?, detail = ?, resume_at = NULL, ended_at = ?
           WHERE id = ?""",
        [(how.outcome, how.reason, how.detail, now, member.id) for member, how in endings],
    )
    lanes.leave(db, run)
    for delivery in deliveries.of_run(db, run_id):
        if delivery.kind.is_result and delivery.state == "pending":
            deliveries.mark_undelivered(db, delivery, delivery.error or ended.detail, None)
    _queue_notifications(db, runs.get(db, run_id), notify=notify)
    if run.parent_id:
        _wake_if_children_ended(db, run.parent_id)
        lanes.reconsider(db, run.root_id)
    return [runs.get(db, member.id) for member, _ in endings]


def _wake_if_children_ended(db: Db, run_id: str) -> None:
    db.execute(
        f"""{_REQUEUE} WHERE id = ?1 AND state = 'parked' AND reason = ?2
            AND NOT EXISTS (SELECT 1 FROM runs WHERE parent_id = ?1 AND ended_at IS NULL)""",
        [run_id, ParkReason.CHILDREN],
    )


def _delivery_settings(db: Db, run_id: str) -> tuple[DeliverySettings, bool]:
    """Read the settings, and whether the run is a follow-up, without parsing the whole request."""
    query = """SELECT json_extract(body, '$.settings'), json_extract(body, '$.origin.follow_up')
               FROM requests WHERE run_id = ?"""
    settings, follow_up = db.execute(query, [run_id]).fetchone()
    return DeliverySettings.model_validate_json(settings), bool(follow_up)


def _result_kinds(db: Db, run: Run) -> list[DeliveryKind]:
    """What a run that has finished its workflow must deliver to count as a success."""
    if run.parent_id:
        return []
    settings, follow_up = _delivery_settings(db, run.id)
    clone = clones.get(db, run.id)
    kinds = [DeliveryKind(kind) for kind in settings.delivery_kinds]
    query = "SELECT json_extract(body, '$.round') FROM requests WHERE run_id = ?"
    if is_round := db.execute(query, [run.id]).fetchone()[0]:
        kinds.append(DeliveryKind.ROUND_REPORT)
    if settings.auto_commit is False or not (clone and clone.tree):
        return kinds
    if follow_up or clone.continues_pull:
        # There is no draft to hold unproved work apart, so that is not pushed.
        evidence = progress.evidence(db, run.id)
        if evidence and evidence.unproved:
            return kinds
        # Any new commit outdates the evidence in the description.
        return [DeliveryKind.PUSH, *kinds, *([] if is_round else [DeliveryKind.ROUND_REPORT])]
    return [DeliveryKind.PULL_REQUEST if settings.auto_open_pr else DeliveryKind.COMMIT, *kinds]


def ended_without_change(db: Db, run_id: str) -> bool:
    """Whether the run should have committed, changed nothing, and has no item to say so on."""
    clone = clones.get(db, run_id)
    if not clone or clone.tree or runs.get(db, run_id).item:
        return False
    return _delivery_settings(db, run_id)[0].commits


def _queue_results(db: Db, run: Run, kinds: list[DeliveryKind], now: float) -> None:
    for kind in kinds:
        waits = kinds[0].is_code and not kind.is_code
        deliveries.enqueue(db, run.id, kind, now + WAIT_FOR_LINK_S if waits else now)


def queue_status_comment(db: Db, run: Run) -> None:
    if run.item and not run.parent_id:
        deliveries.enqueue(db, run.id, DeliveryKind.STATUS)


def _leaves_threads_unanswered(db: Db, run: Run) -> bool:
    if not run.item or run.reason == "closed":
        return False
    query = "SELECT json_array_length(body, '$.round.threads') FROM requests WHERE run_id = ?"
    return bool(db.execute(query, [run.id]).fetchone()[0]) and not any(
        (delivery.kind, delivery.state) == (DeliveryKind.ROUND_REPORT, "delivered")
        for delivery in deliveries.of_run(db, run.id)
    )


def _queue_notifications(db: Db, run: Run, *, notify: bool) -> None:
    """For a run that ended or awaits a person. `notify` says that a notify webhook is set."""
    if run.parent_id:
        return
    # A run that ended while still queued has posted no status comment, so it gets none now.
    if any(delivery.kind is DeliveryKind.STATUS for delivery in deliveries.of_run(db, run.id)):
        queue_status_comment(db, run)
    if run.ended_at is not None and _leaves_threads_unanswered(db, run):
        deliveries.enqueue(db, run.id, DeliveryKind.ROUND_FAILURE)
    if notify:
        deliveries.enqueue(db, run.id, DeliveryKind.NOTIFY)
    settings, _ = _delivery_settings(db, run.id)
    if settings.callback_url:
        deliveries.enqueue(db, run.id, DeliveryKind.CALLBACK)
    if settings.on_complete and run.ended_at is not None and run.state is not RunState.KILLED:
        outcome = "success" if run.state is RunState.SUCCESS else "failure"
        if settings.on_complete.run_on in (outcome, "always"):
            deliveries.enqueue(db, run.id, DeliveryKind.CHAIN)
