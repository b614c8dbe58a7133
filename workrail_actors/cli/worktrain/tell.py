"""`worktrain tell`."""

from pathlib import Path

import click

from workrail_actors.cli.output import say
from workrail_actors.cli.worktrain.daemon_client import give_order
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.options import FOLDER, RUN_ID, TEXT
from workrail_actors.domain.orders import Tell
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings
from workrail_actors.text import one_line
from workrail_actors.views import run_list

_MAX_LISTED = 10


@click.command()
@click.argument("message", type=TEXT)
@click.option("-s", "--session", type=RUN_ID, help="The run. Needed if several are unfinished.")
@click.option("-w", "--workspace", type=FOLDER, help="Choose among the runs in this folder.")
# Accepted for scripts written for WorkRail, and ignored.
@click.option("-p", "--priority", hidden=True, expose_value=False)
@click.option("--port", hidden=True, expose_value=False)
def tell(message: str, session: str | None, workspace: Path | None) -> None:
    """Give a run a message, which it gets at its next turn."""
    prefix = _only_unfinished_run(workspace) if session is None else session
    say(give_order(load_settings(), prefix, Tell(message)))


def _only_unfinished_run(workspace: Path | None) -> str:
    with read_database(load_settings()) as db:
        found = run_list.unfinished(db)
    match [run for run in found if workspace in (None, Path(run.workspace).resolve())]:
        case [run]:
            return run.id
        case []:
            where = f" in {workspace}" if workspace else ""
            raise UserError(f"No run is unfinished{where}, so nobody would get the message.")
        case several:
            named = (f"\n  {run.id[:8]}  {one_line(run.goal, 60)}" for run in several[:_MAX_LISTED])
            raise UserError(
                f"{len(several)} runs are unfinished. Choose one with --session:{''.join(named)}"
            )
