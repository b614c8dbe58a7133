"""`worktrain run`."""

import signal
import sys
from pathlib import Path

import click

from workrail_actors.cli.options import FOLDER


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
    from workrail_actors.cli.running import run_workflow

    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    sys.exit(0 if run_workflow(workflow, goal, workspace) else 1)
