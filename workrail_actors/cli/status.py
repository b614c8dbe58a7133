"""`worktrain status`."""

from pathlib import Path

import click

from workrail_actors.cli.options import RUN_ID, config_option, json_option
from workrail_actors.cli.plain import print_json
from workrail_actors.settings import load_settings


@click.command()
@click.argument("prefix", metavar="[ID]", type=RUN_ID, required=False)
@config_option
@json_option
def status(prefix: str | None, config_path: Path | None, as_json: bool) -> None:
    """Show what is running and what it costs, or one run.

    With an ID: the run's steps, checks, cost and deliveries and, if it failed or waits, the cause
    and what to type next.
    """
    from workrail_actors.cli.terminal import Screen

    settings = load_settings()
    if prefix is None:
        from workrail_actors.cli.showing_situation import show_situation
        from workrail_actors.cli.situation import look

        situation = look(settings, config_path)
        print_json(situation) if as_json else show_situation(Screen(), situation)
        return

    from workrail_actors.cli.showing_runs import show_report
    from workrail_actors.cli.stored import reading
    from workrail_actors.store import runs
    from workrail_actors.views import run_report

    with reading(settings) as db:
        report = run_report.report(db, runs.find(db, prefix))
    print_json(report) if as_json else show_report(Screen(), report)
