"""`worktrain run`."""

import queue
import signal
import sys
from contextlib import suppress
from pathlib import Path

import click
from rich.console import Console

from workrail_actors.cancel import Cancel
from workrail_actors.cli.worktrain.daemon_client import give_order, queue_run, serving_daemon
from workrail_actors.cli.worktrain.lost_work import await_loss
from workrail_actors.cli.worktrain.options import FOLDER
from workrail_actors.cli.worktrain.run_progress import watch
from workrail_actors.domain.orders import Kill
from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store.runs import Ended, RunState

_KEPT = (
    "Its work is kept, and will continue under `worktrain daemon`.\n"
    "To drop it: worktrain session kill {id}"
)
_DROPPED = "It had done no work yet, so it is dropped. Fix the cause, and run this again."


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
