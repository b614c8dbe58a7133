"""`worktrain stats`. No daemon is needed."""

from datetime import UTC, datetime
from typing import get_args

import click

from workrail_actors.cli.output import Screen, print_json
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.options import json_option
from workrail_actors.clock import span
from workrail_actors.settings import load_settings
from workrail_actors.views import stats as figures
from workrail_actors.views.json_records import as_record
from workrail_actors.views.stats import Grouping, Stats

_HEADINGS = ("Opened", "Merged", "Closed", "Open", "Cost", "Per merge", "Unedited", "To merge")


@click.command()
@click.option(
    "--since",
    type=click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%z"]),
    metavar="DATE",
    help="Only those opened on this UTC day or later, such as 2027-01-31.",
)
@click.option("--by", type=click.Choice(get_args(Grouping)), help="Add a row for each.")
@json_option
def stats(since: datetime | None, by: Grouping | None, as_json: bool) -> None:
    """Show how many pull requests were merged, and at what cost."""
    start = since.replace(tzinfo=since.tzinfo or UTC).timestamp() if since else 0
    with read_database(load_settings()) as db:
        total = figures.total(db, start)
        groups = figures.grouped(db, by, start) if by else {}
    if as_json:
        listed = [{by: name, **as_record(group)} for name, group in groups.items()]
        print_json(as_record(total) | ({"groups": listed} if by else {}))
        return
    rows = [_row(name or "(none)", group) for name, group in groups.items()]
    headings = [(text, "dim") for text in ((by or "").capitalize(), *_HEADINGS)]
    Screen().rows([headings, *rows, _row("All", total)], indent=0)


def _row(name: str, of: Stats) -> list[str]:
    return [
        name,
        *(f"{count:,}" for count in (of.opened, of.merged, of.closed, of.open)),
        f"${of.cost_usd:,.2f}",
        "-" if of.cost_per_merged_usd is None else f"${of.cost_per_merged_usd:,.2f}",
        "-" if of.merged_unedited_share is None else f"{of.merged_unedited_share:.0%}",
        "-" if of.median_seconds_to_merge is None else span(of.median_seconds_to_merge),
    ]
