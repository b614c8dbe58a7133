"""Everything that the operator is shown about one run."""

import json
import shlex
from dataclasses import dataclass, replace

from workrail_actors.domain.evidence import Evidence
from workrail_actors.domain.refusal import Refusal
from workrail_actors.store import (
    activities,
    clones,
    deliveries,
    orders,
    placements,
    progress,
    refusals,
    runs,
)
from workrail_actors.store.activities import Activity
from workrail_actors.store.clones import CloneRecord
from workrail_actors.store.database import Db
from workrail_actors.store.deliveries import Delivery
from workrail_actors.store.orders import Approval, OrderRecord
from workrail_actors.store.progress import CheckRecord, StepRecord
from workrail_actors.store.runs import Run, RunState
from workrail_actors.store.transcripts import Message
from workrail_actors.text import one_line
from workrail_actors.views.advice import (
    Advice,
    BackupReport,
    HeldUp,
    advise,
    backup_report,
    held_up,
    is_too_old_to_retry,
)


@dataclass(frozen=True, slots=True)
class RunReport:
    run: Run
    goal: str  # in full; `run.goal` is only an excerpt
    sandbox_off: bool
    steps: tuple[StepRecord, ...]
    checks: tuple[CheckRecord, ...]
    approvals: tuple[Approval, ...]
    orders: tuple[OrderRecord, ...]
    checkout: CloneRecord | None
    deliveries: tuple[Delivery, ...]
    descendants: tuple[Run, ...]  # each after its parent
    advice: Advice | None
    held_up: HeldUp | None
    backup: BackupReport | None
    evidence: Evidence | None
    get_work: str | None  # the command that fetches its files, if they were not delivered
    refusals: tuple[Refusal, ...]
    hosts_line: str | None  # the trigger's `hosts`, with the refused hosts added
    activity: Activity | None
    retry_of: Run | None  # the run that this one retries
    retried_as: Run | None
    worker: str | None  # the one that has its folder, or last had it

    @property
    def doing(self) -> str | None:
        """What the run is busy with, in a sentence, if that is not the agent's own work."""
        if self.run.state is not RunState.RUNNING:
            return None
        if not (activity := self.activity):
            return None if self.run.started_at else "Its workspace is being prepared."
        detail = one_line(activity.detail, 300)
        if activity.kind == "model_retry":
            times = "once" if activity.attempts == 1 else f"{activity.attempts} times in a row"
            return f"The model API has failed {times}, and is being tried again: {detail}"
        what = "setup" if activity.kind.endswith("setup") else "a check"
        return f"WorkTrain is running {what}: {detail}"


def report(db: Db, run: Run) -> RunReport:
    # Not parsed as a Request: importing its models would double the time that `status` takes.
    row = db.execute("SELECT body FROM requests WHERE run_id = ?", [run.id]).fetchone()
    request = json.loads(row["body"])
    descendants = tuple(runs.family(db, run)[1:])
    clone, sent = clones.get(db, run.root_id), tuple(deliveries.of_run(db, run.id))
    refused = refusals.of_run(db, run.root_id)
    advice, retried_as = advise(run, descendants), runs.retry_of(db, run)
    if advice and retried_as:
        advice = replace(advice, commands=(f"worktrain status {retried_as.id[:8]}",))
    elif advice and is_too_old_to_retry(db, run):
        advice = replace(advice, commands=())
    return RunReport(
        run,
        request["goal"],
        request["settings"]["sandbox"]["off"],
        tuple(progress.steps(db, run.id)),
        tuple(progress.checks(db, run.id)),
        tuple(orders.approvals(db, run.id)),
        tuple(orders.history(db, run.id)),
        clone,
        sent,
        descendants,
        advice,
        held_up(db, run),
        backup_report(db, run.root_id),
        progress.evidence(db, run.id),
        _command_to_get_work(run, clone, sent),
        refused,
        _hosts_line(request["settings"]["sandbox"].get("hosts", []), refused),
        activities.get(db, run.id),
        _retried_run(db, request.get("dedupe_key") or ""),
        retried_as,
        placement.worker if (placement := placements.get(db, run.root_id)) else None,
    )


def _retried_run(db: Db, dedupe_key: str) -> Run | None:
    run_id = dedupe_key.removeprefix(runs.RETRY_KEY)
    found = runs.starting_with(db, run_id, 1) if run_id != dedupe_key else []
    return next((run for run in found if run.id == run_id), None)


def _hosts_line(listed: list[str], refused: tuple[Refusal, ...]) -> str | None:
    missing = [refusal.host for refusal in refused if refusal.reason != "write"]
    return f"hosts: {json.dumps([*dict.fromkeys(listed + missing)])}" if missing else None


def _command_to_get_work(
    run: Run, clone: CloneRecord | None, sent: tuple[Delivery, ...]
) -> str | None:
    delivered = any(each.kind.is_code and each.state == "delivered" for each in sent)
    if not clone or run.parent_id or run.ended_at is None or delivered:
        return None
    saved = [
        ref for ref in ("result", "checkpoint") if (clone.record_path / "refs/heads" / ref).exists()
    ]
    if not saved:
        return None
    ref = saved[0] if clone.commit_id else saved[-1]
    return shlex.join(["git", "fetch", str(clone.record_path), f"{ref}:rescued/{run.id[:8]}"])


def turn_starts(db: Db, run_id: str) -> list[int]:
    """List the `seq` of the message that starts each turn."""
    query = "SELECT seq FROM messages WHERE run_id = ? AND role = 'assistant' ORDER BY seq"
    return [row["seq"] for row in db.execute(query, [run_id])]


def opening_messages(db: Db, run_id: str) -> list[Message]:
    """List what the run's first conversation was given before the model replied."""
    query = "SELECT min(seq) FROM messages WHERE run_id = ? AND role = 'assistant'"
    return messages_between(db, run_id, 0, db.execute(query, [run_id]).fetchone()[0])


def messages_between(db: Db, run_id: str, start: int, stop: int | None) -> list[Message]:
    """List the user and assistant messages from `seq` `start` up to, but not including, `stop`."""
    rows = db.execute(
        """SELECT role, content FROM messages WHERE run_id = ?1 AND role != 'system'
           AND seq >= ?2 AND seq < coalesce(?3, seq + 1) ORDER BY seq""",
        [run_id, start, stop],
    )
    return [Message(role, json.loads(content)) for role, content in rows]
