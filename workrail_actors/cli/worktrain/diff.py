"""`worktrain session diff`, and printing a diff in colour."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from workrail_actors.cli.output import aligned, print_json, say
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.options import RUN_ID, config_option, json_option
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings
from workrail_actors.store import runs
from workrail_actors.text import counted, one_line, printable
from workrail_actors.views.diff_lines import classified

if TYPE_CHECKING:
    from workrail_actors.repositories.run_changes import RunChanges

DIFF_COLOURS = {"added": "green", "removed": "red", "hunk": "cyan", "gap": "yellow"}


@click.command()
@click.argument("prefix", metavar="ID", type=RUN_ID)
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--stat", is_flag=True, help="List the files, with their line counts.")
@config_option
@json_option
def diff(
    prefix: str, paths: tuple[str, ...], stat: bool, config_path: Path | None, as_json: bool
) -> None:
    """Print what a run changed: its result, or else its last checkpoint.

    A PATH is a file or a folder, from the top of the repository. In a pipe, the output is a patch
    for `git apply`.
    """
    from workrail_actors.cli.worktrain.masker import daemon_masker
    from workrail_actors.repositories.run_changes import run_changes

    if paths and (stat or as_json):
        raise click.UsageError("--stat and --json list every file, and take no PATH.")
    settings = load_settings()
    masker = daemon_masker(settings, config_path)
    with read_database(settings) as db:
        changes = run_changes(db, runs.find(db, prefix), settings, masker)
    if as_json:
        print_json({"summary": changes.summary, "files": changes.files})
        return
    say(changes.summary, err=True)
    if stat:
        _print_files(changes)
    elif changes.copy:
        _print_patch(changes.copy.splitlines(keepends=True))
    elif not _print_patch(changes.patch(*paths)) and changes.files:
        raise UserError(f"It changed nothing in {', '.join(paths)}. For its files, use --stat.")


def _print_files(changes: "RunChanges") -> None:
    rows = [
        [
            file.status,
            "binary" if file.binary else f"+{file.added:,} -{file.removed:,}",
            " → ".join(dict.fromkeys(map(one_line, (file.old_path, file.path)))),
            file.mode,
        ]
        for file in changes.files
    ]
    for line in aligned(rows):
        say(line)
    if rows:
        added, removed = changes.totals
        say(f"{counted(len(rows), 'file')}, +{added:,} -{removed:,}")


def _print_patch(pieces: Iterable[str]) -> bool:
    """Byte for byte in a pipe; escaped and coloured in a terminal. Returns whether it had any."""
    printed = False
    if sys.stdout.isatty():
        coloured = not os.environ.get("NO_COLOR")
        for kind, line in classified(piece.removesuffix("\n") for piece in pieces):
            click.secho(printable(line), fg=DIFF_COLOURS.get(kind), color=coloured)
            printed = True
    else:
        for piece in pieces:
            sys.stdout.buffer.write(os.fsencode(piece))
            printed = True
        sys.stdout.buffer.flush()
    return printed
