"""`worktrain logs`."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import click

from workrail_actors.cli.output import Screen
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.options import RUN_ID, json_option
from workrail_actors.cli.worktrain.run_output import show_list
from workrail_actors.clock import utc_day
from workrail_actors.errors import UserError
from workrail_actors.events.files import LogEntry, Tail, day_file, event_waiter
from workrail_actors.events.format import format_event
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import runs
from workrail_actors.store.runs import Run
from workrail_actors.text import json_printable


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing events as they happen.")
@click.option("--session", type=RUN_ID, help="Only this run and its children, from any day.")
@json_option
def logs(follow: bool, session: str | None, as_json: bool) -> None:
    """Print today's events."""
    settings, today = load_settings(), utc_day(time.time())
    family = _family(settings, session) if session else []
    if family:
        read = event_reader(settings, family)
    else:
        read = Tail(settings.events_dir, today, [session] if session else []).read

    def show() -> int:
        count = 0
        for entry in read():
            indent = "  " if family and entry.event.get("sessionId") != family[0].id else ""
            click.echo(json_printable(entry.raw) if as_json else indent + format_event(entry.event))
            count += 1
        return count

    if follow:
        # Register before the first read, so that no later write is missed.
        with suppress(KeyboardInterrupt), event_waiter(settings.events_dir) as wait:
            while True:
                show()
                wait()
    elif not show():
        if session and not family:
            raise UserError(f"No run has an id that starts with {session!r}.")
        scope = f" for {session!r}" if session else " today"
        path = settings.events_dir if family else day_file(settings.events_dir, today)
        click.echo(f"No events{scope} in {path}", err=True)
    elif not as_json and len(family) > 1:
        click.echo()
        show_list(Screen(), family, indent=0)


def event_reader(settings: Settings, family: Sequence[Run]) -> Callable[[], Iterator[LogEntry]]:
    """A function that yields the events of these runs: all at first, then only new ones."""
    run, members = family[0], {member.id for member in family}
    # Every event of a child names its root, so one search for the root's id finds them all.
    tail = Tail(settings.events_dir, utc_day(run.created_at), [run.root_id])
    if not run.parent_id:
        return tail.read
    return lambda: (entry for entry in tail.read() if entry.event.get("sessionId") in members)


def _family(settings: Settings, prefix: str) -> list[Run]:
    """The run and its descendants. Empty if it is not stored, though the log may mention it."""
    with suppress(runs.UnknownRun), read_database(settings) as db:
        return runs.family(db, runs.find(db, prefix))
    return []
