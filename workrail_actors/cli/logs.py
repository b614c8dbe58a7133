"""`worktrain logs`."""

import time
from collections.abc import Iterable
from contextlib import suppress

import click

from workrail_actors.cli.options import json_option
from workrail_actors.clock import utc_day
from workrail_actors.events.doorbell import doorbell
from workrail_actors.events.formatting import format_event
from workrail_actors.events.reading import Entry, Tail, day_file
from workrail_actors.settings import Settings, load_settings
from workrail_actors.text import json_printable

_MOST_MATCHES = 20


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing events as they happen.")
@click.option("--session", metavar="PREFIX", help="Only this run and its children, from any day.")
@json_option
def logs(follow: bool, session: str | None, as_json: bool) -> None:
    """Print today's events."""
    settings, today = load_settings(), utc_day(time.time())
    first_day, ids = _span_of(settings, session, today) if session else (today, [])
    tail = Tail(settings.events_dir, first_day, ids)

    def show(entries: Iterable[Entry]) -> int:
        count = 0
        for entry in entries:
            click.echo(json_printable(entry.raw) if as_json else format_event(entry.event))
            count += 1
        return count

    if follow:
        # The doorbell is hung first, so that nothing written after a read goes unannounced.
        with suppress(KeyboardInterrupt), doorbell(settings.events_dir) as wait:
            while True:
                show(tail.read())
                wait()
    elif not show(tail.read()):
        whose = f" for {session!r}" if session else " today"
        click.echo(f"No events{whose} in {day_file(settings.events_dir, first_day)}", err=True)


def _span_of(settings: Settings, prefix: str, today: str) -> tuple[str, list[str]]:
    """The first day on which runs with this prefix may have logged, and whom to show."""
    from workrail_actors.store import runs
    from workrail_actors.store.database import Database

    if not settings.database.exists():
        return today, [prefix]
    with Database(settings.database).reading() as db:
        found = runs.starting_with(db, prefix, _MOST_MATCHES)
        # Events name a child's root, but not the runs in between.
        nested = [kin.id for run in found if run.parent_id for kin in runs.family(db, run)]
    first = min((utc_day(run.created_at) for run in found), default=today)
    return first, [prefix, *nested]
