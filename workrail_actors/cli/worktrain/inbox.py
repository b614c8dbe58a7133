"""`worktrain inbox`."""

import json
import sqlite3
from contextlib import closing, suppress

import click

from workrail_actors.cli.output import Screen
from workrail_actors.cli.worktrain.options import json_option
from workrail_actors.events.files import event_waiter
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import inbox as stored_inbox
from workrail_actors.store.file import connect, prepare


@click.command()
@click.option("-w", "--watch", is_flag=True, help="Keep printing messages as they arrive.")
@click.option("--all", "include_read", is_flag=True, help="Include messages that you have read.")
@json_option
def inbox(watch: bool, include_read: bool, as_json: bool) -> None:
    """Print what the daemon has to tell you, and mark it read."""
    settings = load_settings()
    if not watch:
        if not _show(settings, include_read, as_json):
            click.echo("No messages." if include_read else "No new messages.", err=as_json)
        return
    with suppress(KeyboardInterrupt), event_waiter(settings.events_dir) as wait:
        while True:
            _show(settings, include_read, as_json)
            include_read = False
            wait()


def _show(settings: Settings, include_read: bool, as_json: bool) -> bool:
    """Print the messages and mark them read. Returns whether there were any."""
    prepare(settings.database)
    screen = Screen()
    with closing(connect(settings.database)) as db:
        entries = stored_inbox.listing(db, unread_only=not include_read)
        for entry in entries:
            record = entry.record()
            when = record["timestamp"][:19].replace("T", " ")
            if as_json:
                click.echo(json.dumps(record))
            else:
                screen.prose(entry.message, (f"[{when}] ", "dim"), indent=0)
        if entries:
            with suppress(sqlite3.OperationalError):  # on a full disk they stay unread
                stored_inbox.mark_read(db, entries[-1].seq)
    return bool(entries)
