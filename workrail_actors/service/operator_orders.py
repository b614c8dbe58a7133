"""The operator's orders (kill, resume, retry, approve, reject, tell), and dispatching a run."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, assert_never

from workrail_actors.domain.orders import Approve, Kill, Order, Reject, Resume, Retry, Sender, Tell
from workrail_actors.domain.request import Request
from workrail_actors.domain.run_settings import RunSettings
from workrail_actors.errors import UserError
from workrail_actors.service.config import Config
from workrail_actors.service.run_service import RunService
from workrail_actors.store import clones, intake, lifecycle, orders, rounds, runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Ended, ParkReason, Run, RunState
from workrail_actors.text import head_and_tail
from workrail_actors.views.advice import advise, resumable

# `orders.record`, with the run, the sender and the time filled in.
_Record = Callable[..., None]


@dataclass(frozen=True, slots=True)
class OrderResult:
    run: Run  # the new run, if a retry created one
    message: str


def folder_from_text(text: str) -> Path:
    """Read a path as a person types or pastes it: with `~`, or with spaces around it."""
    if "\0" in text or os.path.isdir(text):  # noqa: PTH112
        return Path(text)
    return Path(os.path.expanduser(text.strip()))  # noqa: PTH111 (Path's raises for an unknown user)


def require_folder(workspace: Path) -> None:
    """Raise UserError unless a run can start there."""
    problem = f"The workspace {head_and_tail(str(workspace), 200)} must be the absolute path of a"
    try:
        if not workspace.is_absolute():
            raise UserError(f"{problem} directory.")
        if not workspace.is_dir():
            raise UserError(f"{problem} directory, and the daemon's machine has none there.")
    except OSError as error:
        raise UserError(f"{problem} directory: {error.strerror}.") from error


def dispatch(
    service: RunService,
    workflow_id: str,
    goal: str,
    workspace: Path,
    context: Mapping[str, Any],
    sender: Sender,
) -> Run:
    """Queue a run that the operator asked for directly, without a trigger."""
    _require_daemon(service)
    require_folder(workspace)
    if not goal.strip():
        raise UserError("The goal is empty. Say what the run is to achieve.")
    service.config.catalog.load(workflow_id, workspace)
    settings = RunSettings(workspace_path=workspace, branch_strategy="none")
    request = Request(workflow_id=workflow_id, goal=goal, context=dict(context), settings=settings)
    return _submit(service, request, sender).run


def _require_daemon(service: RunService) -> None:
    if service.only_root:
        raise UserError(
            f"`worktrain run` (pid {os.getpid()}) is at work on run {service.only_root[:8]}, and "
            "starts no other. Nothing was changed. Try again when it has finished, or use "
            "`worktrain daemon`, which can run several at once."
        )


def _submit(
    service: RunService,
    request: Request,
    sender: Sender,
    retried: Run | None = None,
    earlier: clones.CloneRecord | None = None,
) -> intake.Accepted | intake.Duplicate:
    now = service.clock.now()

    def record(db: Db, run: Run) -> None:
        orders.record(db, run.id, "start", sender, now)
        if retried:
            orders.record(db, retried.id, "retry", sender, now)
        if retried and request.round:
            rounds.add_retry(db, retried.id, run.id)

    admission = service.submit_after(request, earlier, record)
    if isinstance(admission, intake.QueueFull):
        raise UserError(f"The queue is full, with {admission.depth} runs. Try again later.")
    return admission


def carry_out(service: RunService, prefix: str, order: Order, sender: Sender) -> OrderResult:
    """Apply an order to a run. Raises UserError for an unknown run, or one in the wrong state."""
    with service.store.reading() as db:
        run = runs.find(db, prefix)
    if isinstance(order, Retry) or not (
        isinstance(order, Kill) or run.root_id == service.only_root
    ):
        _require_daemon(service)
    if isinstance(order, Retry):
        return _retry(service, run, sender)
    if run.ended_at is not None:
        retry = f" To run it again: worktrain session retry {run.id[:8]}"
        hint = retry if isinstance(order, Resume) else ""
        raise UserError(f"Run {run.id[:8]} has already ended ({run.state}).{hint}")
    write, mask = service.store.write, service.tree.masker.json
    record = partial(orders.record, run_id=run.id, sender=sender, at=service.clock.now())
    match order:
        case Kill():
            service.end(run.id, Ended(RunState.KILLED, "killed", "The operator killed it."), sender)
            result = "is killed"
        case Resume(max_cost_usd):
            trigger = service.config.triggers.get(run.trigger_id or "")
            configured = trigger.agent_config.max_cost_usd if trigger else 0
            _refuse_at_daily_cap(service, run)
            write(lambda db: _resume(db, run.id, max_cost_usd, configured, record))
            result = "will continue"
        case Approve(gate):
            title = write(lambda db: _decide_approval(db, run.id, gate, True, "", record))
            result = f'is approved at "{title}", and will continue'
        case Reject(reason, gate):
            title = write(
                lambda db: _decide_approval(db, run.id, gate, False, mask(reason), record)
            )
            result = f'is sent back to the agent at "{title}"'
        case Tell(text):
            if not text.strip():
                raise UserError("The message is empty.")
            if not write(lambda db: _tell(db, run.id, mask(text), record)):
                raise UserError(
                    f"Run {run.id[:8]} did not get the message: its agent has finished. To hold "
                    f"back what is not delivered yet: worktrain session kill {run.id[:8]}"
                )
            asks = run.reason == ParkReason.QUESTION
            result = "continues with your answer" if asks else "gets your message at its next turn"
        case _:
            assert_never(order)
    service.wake_router()
    return OrderResult(run, f"Run {run.id[:8]} {result}.")


def _refuse_at_daily_cap(service: RunService, run: Run) -> None:
    with service.store.reading() as db:
        family = runs.family(db, runs.get(db, run.root_id))
    capped = next((member for member in family if member.reason == ParkReason.DAILY_CAP), None)
    # A reload or a restart resumes it by itself, so the cap has not been raised since it parked.
    if capped and service.clock.now() < (capped.resume_at or 0):
        raise UserError(f"Run {run.id[:8]} cannot continue yet. {capped.detail}")


def _tell(db: Db, run_id: str, text: str, record: _Record) -> bool:
    if is_told := lifecycle.tell(db, run_id, text):
        record(db, kind="tell", text=text)
    return is_told


def _resume(db: Db, run_id: str, asked: float | None, configured: float, record: _Record) -> None:
    run = runs.get(db, run_id)
    root = runs.get(db, run.root_id)
    parked = resumable(runs.family(db, root))
    if not parked and asked is None:
        raise _wrong_state(db, run, "has nothing to resume")
    cap = max(root.max_cost_usd, configured) if asked is None else asked
    # A run parks before its cap is used up, and would park again under the same one.
    at_cap = any(member.reason == ParkReason.COST_CAP for member in parked)
    if not max(root.cost_usd, root.max_cost_usd if at_cap else 0) < cap < math.inf:
        raise UserError(
            f"Run {root.id[:8]} has spent ${root.cost_usd:.2f}, so it cannot continue under a cap "
            f"of ${cap:g}. Give a higher amount with --max-cost-usd."
        )
    lifecycle.raise_cost_cap(db, root.id, cap)
    for member in parked:
        lifecycle.resume(db, member.id)
    record(db, kind="resume", text=f"New cap: ${cap:g}" if cap != root.max_cost_usd else None)


def _decide_approval(
    db: Db, run_id: str, gate: str | None, approved: bool, reason: str, record: _Record
) -> str:
    """Approve or reject the gate that the run waits at, and return the gate's title."""
    run = runs.get(db, run_id)
    if (run.state, run.reason) != (RunState.PARKED, ParkReason.APPROVAL):
        raise _wrong_state(db, run, "is not waiting for approval")
    waiting = orders.approvals(db, run_id)[-1]
    if gate not in (None, waiting.key):
        raise UserError(
            f'Run {run.id[:8]} has moved on, and now waits at "{waiting.subject}" with new notes. '
            "Nothing was decided: read those first."
        )
    orders.decide_approval(db, run_id, approved, reason)
    lifecycle.resume(db, run_id)
    record(db, kind="approve" if approved else "reject", text=reason, gate=waiting.subject)
    return waiting.subject


def _wrong_state(db: Db, run: Run, problem: str) -> UserError:
    """Build the error for an order that does not apply, with the commands that do."""
    advice = advise(run, runs.family(db, run)[1:])
    instead = "\n  ".join([advice.cause, *advice.commands]) if advice else f"It is {run.state}."
    return UserError(f"Run {run.id[:8]} {problem}. {instead}")


def _redeliver(db: Db, run_id: str, sender: Sender, now: float) -> bool:
    if redelivers := not rounds.is_overtaken(db, run_id) and lifecycle.redeliver(db, run_id):
        orders.record(db, run_id, "retry", sender, now)
    return redelivers


def request_to_retry(db: Db, run: Run, config: Config, *, by_owner: bool) -> Request:
    """The request that runs a failed run again. Raises UserError if that is refused."""
    if intake.is_pruned(db, run.id):
        raise UserError(
            f"Run {run.id[:8]} is older than retentionDays, so its request is gone. Send it again."
        )
    request = intake.request_of(db, run.id)
    # Use the trigger's current settings: the operator has often fixed it since.
    trigger = config.triggers.get(run.trigger_id or "")
    chained = "previousRun" in request.context
    changes: dict[str, Any] = {"dedupe_key": runs.RETRY_KEY + run.id, "queue_limit": None}
    if trigger:
        changes["lane"] = trigger.lane
    if trigger and not chained:
        changes["settings"] = trigger.round_settings() if request.round else trigger.run_settings
    request = request.model_copy(update=changes)
    folder, named = request.settings.workspace_path, config.workspaces
    is_named = folder.resolve() in map(Path.resolve, named) if folder else trigger is not None
    if not (by_owner or is_named):
        raise UserError(f"No trigger names {run.workspace}, so only the owner can retry this run.")
    return request


def _retry(service: RunService, run: Run, sender: Sender) -> OrderResult:
    short = run.id[:8]
    if run.parent_id:
        raise UserError(f"Run {short} is a child. Retry its root, {run.root_id[:8]}.")
    if service.store.write(lambda db: _redeliver(db, run.id, sender, service.clock.now())):
        service.wake_courier()
        return OrderResult(run, f"Run {short} tries its deliveries again. No model is called.")
    if run.ended_at is None or run.state is RunState.SUCCESS:
        state = "succeeded" if run.ended_at else f"is still {run.state}"
        raise UserError(f"Run {short} {state}. Only one that failed or was killed can be retried.")
    with service.store.reading() as db:
        request = request_to_retry(db, run, service.config, by_owner=sender.is_owner)
        clone = clones.get(db, run.id)
        earlier = clones.get(db, clone.previous_id or "") if clone else None
    admission = _submit(service, request, sender, run, earlier)
    new = admission.run
    if isinstance(admission, intake.Duplicate):
        return OrderResult(new, f"Run {short} was already retried, as {new.id[:8]} ({new.state}).")
    return OrderResult(new, f"Run {short} starts again as {new.id[:8]}.")
