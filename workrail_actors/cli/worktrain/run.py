"""`worktrain run`, and the live view of a run's progress, which `worktrain demo` also uses."""

import queue
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from workrail_actors.cancel import Cancel
from workrail_actors.cli.output import counted
from workrail_actors.cli.worktrain.daemon_client import give_order, queue_run, serving_daemon
from workrail_actors.cli.worktrain.lost_work import await_loss
from workrail_actors.cli.worktrain.options import FOLDER
from workrail_actors.clock import utc_day
from workrail_actors.domain.orders import Kill
from workrail_actors.errors import UserError
from workrail_actors.events.files import Tail, event_waiter
from workrail_actors.events.format import progress_line
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import progress, runs
from workrail_actors.store.database import Database
from workrail_actors.store.runs import Ended, ParkReason, Run, RunState
from workrail_actors.text import printable
from workrail_actors.views.advice import with_next_step

_KEPT = (
    "Its work is kept, and will continue under `worktrain daemon`.\n"
    "To drop it: worktrain session kill {id}"
)
_DROPPED = "It had done no work yet, so it is dropped. Fix the cause, and run this again."
# A run parked for one of these reasons can continue without any change to the settings.
_WORTH_WAITING_FOR = (
    ParkReason.OUTAGE,
    ParkReason.HOST_BUSY,
    ParkReason.WORKER,
    ParkReason.APPROVAL,
    ParkReason.QUESTION,
    ParkReason.CHILDREN,
)
_LAST_EVENTS = ("session_completed", "session_parked")
_LAST_EVENT_TIMEOUT_S = 1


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
        if signal.getsignal(number) is not signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, signal.default_int_handler)
    settings, console = load_settings(), Console(highlight=False, markup=False)
    if not (daemon := serving_daemon(settings)):
        sys.exit(0 if _in_process(settings, console, workflow, goal, workspace) else 1)
    run_id = queue_run(settings, daemon, workflow, goal, workspace)
    console.print(f"Run {run_id[:8]} is queued on the daemon.", style="dim")

    def check_daemon() -> None:
        if holder(settings.daemon_lock) is None:
            message = f"The daemon has stopped. Run {run_id[:8]} will continue when it restarts."
            raise UserError(message)

    try:
        succeeded = watch(settings, run_id, console, check_daemon).state is RunState.SUCCESS
    except KeyboardInterrupt:
        console.print(give_order(settings, run_id, Kill()))
        succeeded = False
    await_loss(settings, run_id, check_daemon)
    sys.exit(0 if succeeded else 1)


def _in_process(
    settings: Settings, console: Console, workflow_id: str, goal: str, workspace: Path
) -> bool:
    from workrail_actors.daemon import Daemon
    from workrail_actors.domain.orders import COMMAND_LINE
    from workrail_actors.llm.models import require_credentials
    from workrail_actors.service.backups import compare_ended
    from workrail_actors.service.operator_orders import dispatch
    from workrail_actors.signals import SignalQueue

    require_credentials(settings)
    signals: SignalQueue = queue.SimpleQueue()

    def check_daemon() -> None:
        with suppress(queue.Empty):
            raise UserError(f"The run cannot continue: {signals.get_nowait()}")

    with Daemon("worktrain run", signals, triggers=False) as daemon:
        daemon.service.config.probe.backend()
        run_id = dispatch(daemon.service, workflow_id, goal, workspace, {}, COMMAND_LINE).id
        keep = False
        try:
            daemon.serve_one(run_id)
            console.print(f"Run {run_id[:8]} starts in {workspace}.", style="dim")
            run = watch(settings, run_id, console, check_daemon)
            if run.state is RunState.PARKED:
                keep = bool(run.turns or run.parent_id)
                console.print(_KEPT.format(id=run_id[:8]) if keep else _DROPPED)
            return run.state is RunState.SUCCESS
        except KeyboardInterrupt:
            console.print(f"Run {run_id[:8]} is killed.")
            return False
        finally:
            if not keep:  # otherwise the next daemon would unexpectedly resume it
                killed = Ended(RunState.KILLED, "killed", "`worktrain run` stopped.")
                daemon.service.end(run_id, killed)
                # There is no Janitor in this process to do the comparison.
                await_loss(settings, run_id, lambda: compare_ended(daemon.service, Cancel()))


def watch(
    settings: Settings,
    run_id: str,
    console: Console,
    check_host: Callable[[], None],
    *,
    notes: bool = True,
) -> Run:
    """Print a run's progress until it ends, or until it or a descendant is blocked.

    Returns the run that ended or is blocked. `check_host` raises if nothing is executing the run.
    """
    with closing(Database(settings.database)) as store, event_waiter(settings.events_dir) as wait:

        def current() -> Run:
            """The first blocked descendant, or else the run itself."""
            with store.reading() as db:
                family = runs.family(db, runs.get(db, run_id))
            return next(filter(_is_blocked, family), family[0])

        tail = Tail(settings.events_dir, utc_day(current().created_at), [run_id])
        latest: dict[str, str] = {}

        def show(watched_id: str) -> str:
            """Print new events, and return the kind of that run's latest `session_*` event."""
            for entry in tail.read():
                if (kind := entry.event["kind"]).startswith("session"):
                    latest[entry.event["sessionId"]] = kind
                if kind == "session_parked" and entry.event["reason"] not in _WORTH_WAITING_FOR:
                    continue  # this ends the watch, and the outcome gives the cause
                if cells := progress_line(entry.event):
                    console.print(Text.assemble(*cells), no_wrap=True, overflow="ellipsis")
            return latest.get(watched_id, "")

        while (run := current()).ended_at is None and not _is_blocked(run):
            show(run_id)
            check_host()
            wait()
        # The last event is logged just after the state changes, or never if the disk is full.
        deadline = time.monotonic() + _LAST_EVENT_TIMEOUT_S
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


def _outcome(run: Run) -> Text:
    succeeded = run.state is RunState.SUCCESS
    done = f"{counted(run.steps_done, 'step')}, {counted(run.turns, 'turn')}"
    summary = f" Run {run.id[:8]}: {done}, ${run.cost_usd:.2f}."
    headline = "Done." if succeeded else f"Not done ({run.state})."
    detail = f"\n{printable(with_next_step(run))}" if run.detail and not succeeded else ""
    style = "bold green" if succeeded else "bold red"
    return Text.assemble("\n", (headline, style), summary, detail)
