"""`worktrain session restore`, and printing what a run lost of the user's uncommitted work."""

import time
from collections.abc import Callable

import click

from workrail_actors.cli.output import Screen, say
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.options import RUN_ID
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import backups, runs
from workrail_actors.text import counted
from workrail_actors.views.advice import BackupReport, backup_report

_POLL_S = 0.05


@click.command()
@click.argument("prefix", metavar="ID", type=RUN_ID)
def restore(prefix: str) -> None:
    """Put back your uncommitted work that a run changed or removed.

    It overwrites the files that `worktrain status ID` lists as lost, and no others.
    """
    from workrail_actors.workspace.git import backup

    settings = load_settings()
    with read_database(settings) as db:
        run_id = runs.find(db, prefix).root_id
        saved, loss = backups.get(db, run_id), backups.loss(db, run_id)
    if not saved:
        raise UserError(
            f"Run {run_id[:8]} has no backup. One is made only for a run that works in place among "
            "uncommitted work, and is dropped after retentionDays if nothing was lost."
        )
    if not loss:
        raise UserError(
            f"Run {run_id[:8]} may still be working. The daemon finds what was lost once it has "
            "ended: wait for that, or kill the run, and check that the daemon is running."
        )
    names = saved.files if loss.problem else loss.files
    try:
        backup.restore(saved, names, settings)
    except (UserError, OSError) as error:
        raise UserError(f"{saved.ref} cannot be restored in {saved.top}: {error}.") from error
    say(f"Restored {counted(len(names), 'file')} in {saved.top}.")


def show_loss(screen: Screen, report: BackupReport | None) -> None:
    if report and (advice := report.advice):
        screen.heading("Your uncommitted work")
        screen.prose(f"{advice.cause} {advice.fix}")
        screen.commands(advice.commands)


def await_loss(settings: Settings, run_id: str, check_host: Callable[[], object]) -> None:
    """If the run has ended, wait until its backup is compared, and print what was lost."""
    while True:
        with read_database(settings) as db:
            if run_id not in backups.to_compare(db):
                show_loss(Screen(), backup_report(db, run_id))
                return
        check_host()
        time.sleep(_POLL_S)
