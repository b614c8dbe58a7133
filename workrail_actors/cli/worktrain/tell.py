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
    settings = load_settings()
    if session is None:
        with read_database(settings) as db:
            unfinished = run_list.unfinished(db)
        found = [run for run in unfinished if workspace in (None, Path(run.workspace).resolve())]
        if not found:
            where = f" in {workspace}" if workspace else ""
            raise UserError(f"No run is unfinished{where}, so nobody would get the message.")
        if len(found) > 1:
            named = "".join(f"\n  {r.id[:8]}  {one_line(r.goal, 60)}" for r in found[:_MAX_LISTED])
            raise UserError(f"{len(found)} runs are unfinished. Choose one with --session:{named}")
        session = found[0].id
    say(give_order(settings, session, Tell(message)))
