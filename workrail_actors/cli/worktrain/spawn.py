"""`worktrain spawn`."""

from pathlib import Path

import click

from workrail_actors.cli.worktrain.daemon_client import queue_run, serving_daemon
from workrail_actors.cli.worktrain.options import FOLDER, port_option
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings


@click.command()
@click.option("-w", "--workflow", required=True, metavar="ID", help="The workflow to run.")
@click.option("-g", "--goal", required=True, help="What the run is to achieve.")
@click.option(
    "-W", "--workspace", type=FOLDER, default=".", help="Where to work. By default, here."
)
@port_option
def spawn(workflow: str, goal: str, workspace: Path) -> None:
    """Queue a run on the daemon, and print only its id."""
    settings = load_settings()
    if not (daemon := serving_daemon(settings)):
        raise UserError(
            "No daemon is running. Start one with `worktrain daemon`, "
            "or use `worktrain run`, which needs none."
        )
    click.echo(queue_run(settings, daemon, workflow, goal, workspace))
