"""`worktrain logs`."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from workrail_actors.cli.options import RUN_ID, json_option
from workrail_actors.clock import utc_day
from workrail_actors.events.doorbell import doorbell
from workrail_actors.events.formatting import format_event
from workrail_actors.events.reading import Entry, Tail, day_file
from workrail_actors.settings import Settings, load_settings
from workrail_actors.text import json_printable

if TYPE_CHECKING:
    from workrail_actors.store.runs import Run

_MOST_MATCHES = 20


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing events as they happen.")
@click.option("--session", type=RUN_ID, help="Only this run and its children, from any day.")
@json_option
def logs(follow: bool, session: str | None, as_json: bool) -> None:
    """Print today's events."""
    settings, today = load_settings(), utc_day(time.time())
    family = _families(settings, session) if session else []
    tail = tail_of(settings, session, family) if session else Tail(settings.events_dir, today)

    def line(entry: Entry) -> str:
        if as_json:
            return json_printable(entry.raw)
        below = session and not str(entry.event.get("sessionId")).startswith(session.lower())
        return "  " * bool(below and "rootSessionId" in entry.event) + format_event(entry.event)

    def show() -> int:
        count = 0
        for entry in tail.read():
            click.echo(line(entry))
            count += 1
        return count

    if follow:
        # The doorbell is hung first, so that nothing written after a read goes unannounced.
        with suppress(KeyboardInterrupt), doorbell(settings.events_dir) as wait:
            while True:
                show()
                wait()
    elif not show():
        whose = f" for {session!r}" if session else " today"
        place = settings.events_dir if family else day_file(settings.events_dir, today)
        click.echo(f"No events{whose} in {place}", err=True)
    elif not as_json and len({run.depth for run in family}) > 1:
        from workrail_actors.cli.showing_runs import show_list
        from workrail_actors.cli.terminal import Screen

        click.echo()
        show_list(Screen(), family, indent=0)


def tail_of(settings: Settings, prefix: str, family: Sequence["Run"]) -> Tail:
    """The events of the runs whose ids start so. `family` has them and their descendants."""
    # Events name a child's root, but not the runs in between.
    roots = {run.id for run in family if not run.parent_id}
    nested = [run.id for run in family if run.root_id not in roots]
    first = min((run.created_at for run in family), default=time.time())
    return Tail(settings.events_dir, utc_day(first), [prefix.lower(), *nested])


def _families(settings: Settings, prefix: str) -> list["Run"]:
    from workrail_actors.cli.stored import reading
    from workrail_actors.store import runs

    if not settings.database.exists():
        return []
    with reading(settings) as db:
        found = runs.starting_with(db, prefix, _MOST_MATCHES)
        return [member for run in found for member in runs.family(db, run)]
