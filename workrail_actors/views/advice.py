"""Why a run failed or waits, and what the operator can do about it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from workrail_actors.domain.backup import Backup, Loss
from workrail_actors.store import backups, deliveries, lanes, runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import ParkReason, Run, RunState
from workrail_actors.text import one_line, some_of


@dataclass(frozen=True, slots=True)
class Advice:
    cause: str
    fix: str  # what to change before typing the commands; empty if nothing
    commands: tuple[str, ...]


# Keyed by the reason that the run ended with.
_FIXES = {
    "abandoned": "Read its last turns, and make the goal or the step clearer.",
    "cannot_run": "Fix that first; `worktrain doctor` checks the setup.",
    "checks_failed": "Make sure that the trigger's `checks` can pass in the sandbox.",
    "crashed": "This is a fault in WorkTrain. The daemon's output has the traceback.",
    "delivery_failed": "Fix that, and reload if you changed a token. A retry calls no model.",
    "fails_on_base": "Make the check pass on the base; `worktrain doctor --checks` tries it there.",
    "fatal_issue": "The agent could not continue. Remove what stopped it.",
    "max_turns": "Narrow the goal, or raise the trigger's agentConfig.maxTurns.",
    "model_error": "Check the trigger's agentConfig.model and maxOutputTokens.",
    "no_progress": "Narrow the goal, or split the first step.",
    "no_review": "Use a workflow that submits a wr.review_verdict, such as wr.mr-review.",
    "output_limit": "Lower the trigger's agentConfig.effort, or raise its maxOutputTokens.",
    "prompt_too_long": "Shorten the goal, the soul file or the workspace's AGENTS.md.",
    "refusal": "Reword the goal, or choose another model.",
    "repeated_tool_call": "See which call it repeated, and remove what made it fail.",
    "setup_failed": "Fix the trigger's `setup` commands.",
    "stall": "If the work is just slow, raise the trigger's agentConfig.stallTimeoutSeconds.",
    "step_blocked": "See why the step was sent back. Its check may be unable to pass.",
    "wall_clock": "Narrow the goal, or raise the trigger's agentConfig.maxSessionMinutes.",
}


def resumable(family: Sequence[Run]) -> list[Run]:
    """Select the runs that `worktrain session resume` would resume."""
    others = (ParkReason.APPROVAL, ParkReason.QUESTION, ParkReason.CHILDREN)
    return [run for run in family if run.state is RunState.PARKED and run.reason not in others]


def has_undelivered_result(db: Db, run: Run) -> bool:
    """If so, a retry only tries the deliveries again, and needs no request."""
    sent = deliveries.of_run(db, run.id)
    return any(each.kind.is_result and each.state != "delivered" for each in sent)


def is_too_old_to_retry(db: Db, run: Run) -> bool:
    # Not through `store.intake`, which is slow to import.
    pruned = db.execute("SELECT 1 FROM pruned_requests WHERE run_id = ?", [run.id]).fetchone()
    return bool(pruned) and not has_undelivered_result(db, run)


def advise(run: Run, descendants: Sequence[Run] = ()) -> Advice | None:
    """Explain a failed or parked run. Return None if it succeeded or is still working."""
    if run.reason == ParkReason.CHILDREN:
        asking = (ParkReason.APPROVAL, ParkReason.QUESTION)
        at_gates = [child for child in descendants if child.reason in asking]
        for child in resumable(descendants) or at_gates:
            if advice := advise(child):
                return replace(advice, cause=f"Its child {child.id[:8]} is parked. {advice.cause}")
    cause, short = run.detail or run.reason or "", run.id[:8]
    if run.state is RunState.PARKED:
        asks = "The agent asks: " if run.reason == ParkReason.QUESTION else ""
        return Advice(asks + cause, "", _resume_commands(run))
    if run.ended_at is None or run.state is RunState.SUCCESS:
        return None
    inspect = () if run.state is RunState.KILLED else (f"worktrain session events {short}",)
    action = f"status {run.root_id[:8]}" if run.parent_id else f"session retry {short}"
    return Advice(cause, _FIXES.get(run.reason or "", ""), (*inspect, f"worktrain {action}"))


@dataclass(frozen=True, slots=True)
class HeldUp:
    """A run that cannot continue until a parked one does, and how to get that one going."""

    run_id: str
    parked_id: str
    advice: Advice


def held_up(db: Db, run: Run) -> HeldUp | None:
    """Name the parked run that this one waits behind, if there is one."""
    if not (parked := lanes.parked_ahead(db, run)):
        return None
    short, why = parked.id[:8], advise(parked, runs.family(db, parked)[1:])
    assert why  # a parked run always has advice
    cause = f"It waits behind run {short}, which is parked. {why.cause}"
    return HeldUp(
        run.id, parked.id, Advice(cause, "", (*why.commands, f"worktrain session kill {short}"))
    )


def all_held_up(db: Db, listed: Iterable[Run]) -> list[HeldUp]:
    """Select the root runs that wait behind a parked one."""
    waiting = (run for run in listed if not (run.parent_id or run.ready))
    return [held for run in waiting if (held := held_up(db, run))]


@dataclass(frozen=True, slots=True)
class BackupReport:
    """The backup of a run that works in place, and what was lost of it."""

    ref: str
    commit: str
    lost: tuple[str, ...] | None  # None until it has been compared, or if that failed
    advice: Advice | None


def backup_report(db: Db, root_id: str) -> BackupReport | None:
    if not (backup := backups.get(db, root_id)):
        return None
    loss = backups.loss(db, root_id)
    lost = loss.files if loss and not loss.problem else None
    return BackupReport(
        backup.ref, backup.commit, lost, advise_on_loss(root_id, backup, loss or Loss())
    )


def advise_on_loss(run_id: str, backup: Backup, loss: Loss) -> Advice | None:
    """Say which of the user's uncommitted files were lost, and how to restore them."""
    work = f"Your uncommitted work in {one_line(backup.top)}"
    if loss.problem:
        cause = f"{work} could not be compared with its backup: {loss.problem}."
    elif loss.files:
        cause = f"{work} was changed or removed during the run: {some_of(loss.files)}."
    else:
        return None
    fix = f"It was saved as {backup.ref}. To put it back, over what those files hold now:"
    return Advice(cause, fix, (f"worktrain session restore {run_id[:8]}",))


def with_next_step(run: Run) -> str:
    """Return the run's detail and, if only the operator can resume it, the command for that."""
    if run.state is RunState.PARKED and run.reason in (ParkReason.APPROVAL, ParkReason.COST_CAP):
        return f"{run.detail} To continue: {', or '.join(_resume_commands(run))}"
    if run.state is RunState.PARKED and run.reason == ParkReason.QUESTION:
        return f"The agent asks: {run.detail} To answer: {_resume_commands(run)[0]}"
    return run.detail or ""


def suggested_cap(root: Run) -> int:
    return round(max(root.cost_usd, root.max_cost_usd) * 2 + 1)


def _resume_commands(run: Run) -> tuple[str, ...]:
    session, short = "worktrain session", run.id[:8]
    # Only the root knows what the whole family has spent.
    more = "USD" if run.parent_id else suggested_cap(run)
    commands: dict[str | None, tuple[str, ...]] = {
        ParkReason.APPROVAL: (
            f"{session} approve {short}",
            f"{session} reject {short} --reason TEXT",
        ),
        ParkReason.QUESTION: (f"worktrain tell --session {short} ANSWER",),
        ParkReason.COST_CAP: (f"{session} resume {run.root_id[:8]} --max-cost-usd {more}",),
        ParkReason.CREDENTIALS: ("worktrain doctor", "worktrain daemon reload"),
        ParkReason.SANDBOX: ("worktrain doctor", "worktrain daemon reload"),
        ParkReason.DAILY_CAP: ("worktrain daemon reload",),
        ParkReason.OUTAGE: (f"{session} resume {short}",),
        ParkReason.REMOTE: ("worktrain doctor", f"{session} resume {short}"),
        ParkReason.HOST: ("worktrain doctor", f"{session} resume {short}"),
        ParkReason.HOST_BUSY: (f"{session} resume {short}",),
        ParkReason.WORKER: ("worktrain doctor",),
        ParkReason.CLUSTER: ("worktrain doctor",),
        ParkReason.MCP: ("worktrain daemon reload",),
        ParkReason.SHUTDOWN: ("worktrain daemon start",),
    }
    return commands.get(run.reason, ())
