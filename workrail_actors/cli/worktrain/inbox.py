"""`worktrain inbox`."""

import json
from contextlib import closing, suppress

import click

from workrail_actors.cli.worktrain.options import json_option
from workrail_actors.events.files import event_waiter
from workrail_actors.settings import Settings, load_settings


@click.command()
@click.option("-w", "--watch", is_flag=True, help="Keep printing messages as they arrive.")
@click.option("--all", "read_too", is_flag=True, help="Also those that you have read.")
@json_option
def inbox(watch: bool, read_too: bool, as_json: bool) -> None:
    """Print what the daemon has to tell you, and mark it read."""
    settings = load_settings()
    if not watch:
        if not _show(settings, read_too, as_json):
            click.echo("No messages." if read_too else "No new messages.", err=as_json)
        return
    with suppress(KeyboardInterrupt), event_waiter(settings.events_dir) as wait:
        while True:
            _show(settings, read_too, as_json)
            read_too = False
            wait()


def _show(settings: Settings, read_too: bool, as_json: bool) -> bool:
    import sqlite3

    from workrail_actors.cli.output import Screen
    from workrail_actors.store import inbox
    from workrail_actors.store.database import connect, prepare

    prepare(settings.database)
    screen = Screen()
    with closing(connect(settings.database)) as db:
        found = inbox.listing(db, unread_only=not read_too)
        for notice in found:
            record = notice.record()
            when = record["timestamp"][:19].replace("T", " ")
            if as_json:
                click.echo(json.dumps(record))
            else:
                screen.prose(notice.message, (f"[{when}] ", "dim"), indent=0)
        if found:
            with suppress(sqlite3.OperationalError):  # on a full disk they just show again
                inbox.mark_read(db, found[-1].seq)
    return bool(found)
