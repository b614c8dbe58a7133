"""`worktrain run`."""

import queue
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from workrail_actors.cli.output import counted
from workrail_actors.cli.worktrain.daemon_client import give_order, queue_run, running_daemon
from workrail_actors.cli.worktrain.options import FOLDER
from workrail_actors.clock import utc_day
from workrail_actors.domain.orders import Kill
from workrail_actors.errors import UserError
from workrail_actors.events.files import Tail, event_waiter
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import progress, runs
from workrail_actors.store.database import Database
from workrail_actors.store.runs import Ended, ParkReason, Run, RunState
from workrail_actors.text import one_line, printable
from workrail_actors.views.advice import with_next_step


@click.command()
@click.argument("workflow")
@click.option("-g", "--goal", required=True, help="What the run is to achieve.")
@click.option(
    "-w", "--workspace", type=FOLDER, default=".", help="Where to work. By default, here."
)
def run(workflow: str, goal: str, workspace: Path) -> None:
    """Run one workflow, and show its progress.

    It runs on the daemon if there is one, and otherwise here. Ctrl-C kills the run. The exit
    status is 0 only if it succeeds.
    """

    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    sys.exit(0 if run_workflow(workflow, goal, workspace) else 1)


# The work of `worktrain run`: on the daemon, or on a tree of its own.


_KEPT = (
    "Its work is kept, and goes on under `worktrain daemon`.\n"
    "To drop it: worktrain session kill {id}"
)
_DROPPED = "It had done no work yet, so it is dropped. Mend the cause, and run this again."


def run_workflow(workflow_id: str, goal: str, workspace: Path) -> bool:
    settings, console = load_settings(), Console(highlight=False, markup=False)
    if daemon := running_daemon(settings):
        return _on_daemon(settings, daemon, console, workflow_id, goal, workspace)
    return _in_process(settings, console, workflow_id, goal, workspace)


def _on_daemon(
    settings: Settings,
    daemon: dict[str, Any],
    console: Console,
    workflow_id: str,
    goal: str,
    workspace: Path,
) -> bool:
    run_id = queue_run(settings, daemon, workflow_id, goal, workspace)
    console.print(f"Run {run_id[:8]} is queued on the daemon.", style="dim")

    def check_daemon() -> None:
        if holder(settings.daemon_lock) is None:
            raise UserError(f"The daemon has stopped. Run {run_id[:8]} goes on when it is back.")

    try:
        return watch(settings, run_id, console, check_daemon).state is RunState.SUCCESS
    except KeyboardInterrupt:
        console.print(give_order(settings, run_id, Kill()))
        return False


def _in_process(
    settings: Settings, console: Console, workflow_id: str, goal: str, workspace: Path
) -> bool:
    from workrail_actors.daemon import Daemon
    from workrail_actors.llm.models import require_credentials
    from workrail_actors.service.orders import dispatch
    from workrail_actors.signals import SignalQueue

    require_credentials(settings)
    signals: SignalQueue = queue.SimpleQueue()

    def check_tree() -> None:
        with suppress(queue.Empty):
            raise UserError(f"It cannot go on: {signals.get_nowait()}")

    with Daemon("worktrain run", signals, triggers=False) as own:
        own.service.config.probe.backend()
        run_id = dispatch(own.service, workflow_id, goal, workspace, {}).id
        keep = False
        try:
            own.serve_one(run_id)
            console.print(f"Run {run_id[:8]} starts in {workspace}.", style="dim")
            run = watch(settings, run_id, console, check_tree)
            if run.state is RunState.PARKED:
                keep = bool(run.turns or run.parent_id)
                console.print(_KEPT.format(id=run_id[:8]) if keep else _DROPPED)
            return run.state is RunState.SUCCESS
        except KeyboardInterrupt:
            console.print(f"Run {run_id[:8]} is killed.")
            return False
        finally:
            if not keep:  # left open, it would start by surprise under the next daemon
                own.service.end(
                    run_id, Ended(RunState.KILLED, "killed", "`worktrain run` stopped.")
                )


# Showing one run live, for people: `run` and `demo` both do.


# A run parked for one of these goes on without a change of keys, caps or machine.
_WORTH_WAITING_FOR = (ParkReason.OUTAGE, ParkReason.APPROVAL, ParkReason.CHILDREN)
_LAST_EVENTS = ("session_completed", "session_parked")
_LAST_EVENT_S = 1


def watch(
    settings: Settings,
    run_id: str,
    console: Console,
    check_host: Callable[[], None],
    *,
    notes: bool = True,
) -> Run:
    """Show the run until it ends, or it or a descendant is held up, and give that one.

    `check_host` raises if nothing is running it.
    """
    with closing(Database(settings.database)) as store, event_waiter(settings.events_dir) as wait:

        def current() -> Run:
            """The run itself, unless one of its descendants is held up."""
            with store.reading() as db:
                family = runs.family(db, runs.get(db, run_id))
            return next(filter(_is_blocked, family), family[0])

        tail = Tail(settings.events_dir, utc_day(current().created_at), [run_id])

        latest: dict[str, str] = {}

        def show(of: str) -> str:
            """Gives the kind of that run's latest event of its own life."""
            for entry in tail.read():
                if entry.event["kind"].startswith("session"):
                    latest[entry.event["sessionId"]] = entry.event["kind"]
                if line := _line(entry.event):
                    console.print(line, no_wrap=True, overflow="ellipsis")
            return latest.get(of, "")

        while (run := current()).ended_at is None and not _is_blocked(run):
            show(run_id)
            check_host()
            wait()
        # Its last event is written a moment after its state, unless the disk is full.
        deadline = time.monotonic() + _LAST_EVENT_S
        while show(run.id) not in _LAST_EVENTS and time.monotonic() < deadline:
            wait()
        with store.reading() as db:
            last = progress.last_notes(progress.steps(db, run_id))
    if notes and last:
        console.print("\nThe agent's last notes", style="bold")
        console.print(Text(printable(last)))
    console.print(_outcome(run))
    return run


def _is_blocked(run: Run) -> bool:
    return run.state is RunState.PARKED and run.reason not in _WORTH_WAITING_FOR


def _line(event: Mapping[str, Any]) -> Text | None:
    def get(key: str) -> str:
        return one_line(str(event.get(key, "")))

    line: list[str | tuple[str, str]]
    match event["kind"]:
        case "step_started":
            line = [("▸ ", "cyan"), (get("title"), "bold")]
        case "tool_called" if event["toolName"] != "continue_workflow":
            line = ["  ", (f"{get('toolName'):<6} ", "cyan"), get("summary")]
        case "tool_call_failed" if event["toolName"] != "continue_workflow":
            line = ["         ", (get("errorMessage"), "dim")]
        case "check_completed":
            mark = ("  ✓ ", "green") if event["passed"] else ("  ✗ ", "red")
            line = [mark, f"the host ran {get('command')}"]
        case "step_blocked":
            line = [("  ↩ sent back: ", "yellow"), get("reason")]
        case "issue_reported":
            line = [(f"  ! {get('severity')}: ", "yellow"), get("summary")]
        case "llm_turn_failed":
            line = [("  … the model call failed: ", "yellow"), get("error")]
        case "session_parked" if event["reason"] in _WORTH_WAITING_FOR:
            line = [("  ‖ ", "yellow"), get("detail")]
        case "delivery_completed" if event["deliveryKind"] != "status_comment":
            line = [("✓ ", "green"), f"delivered: {get('receipt')}"]
        case "delivery_failed":
            line = [(f"✗ {get('deliveryKind')}: ", "red"), get("error")]
        case "session_completed" if "rootSessionId" in event:
            line = [f"{get('workflowId')} ended: {get('outcome')}"]
        case _:
            return None
    child = f"    [{get('sessionId')[:8]}] " if "rootSessionId" in event else ""
    return Text.assemble((child, "dim"), *line)


def _outcome(run: Run) -> Text:
    good = run.state is RunState.SUCCESS
    done = f"{counted(run.steps_done, 'step')}, {counted(run.turns, 'turn')}"
    facts = f" Run {run.id[:8]}: {done}, ${run.cost_usd:.2f}."
    word = "Done." if good else f"Not done ({run.state})."
    detail = f"\n{printable(with_next_step(run))}" if run.detail and not good else ""
    return Text.assemble("\n", (word, "bold green" if good else "bold red"), facts, detail)
