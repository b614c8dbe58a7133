"""`worktrain restore`."""

from contextlib import ExitStack
from pathlib import Path

import click

from workrail_actors.archive.restore import Restored, restore_archive
from workrail_actors.cli.output import say, short_path, warn
from workrail_actors.clock import iso_time
from workrail_actors.errors import UserError
from workrail_actors.lock import Lock, holder
from workrail_actors.mcp.identity import lock_of
from workrail_actors.settings import load_settings
from workrail_actors.text import counted, some_of


def _moves(_ctx: click.Context, _param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    moves = {}
    for old, _, new in (value.partition("=") for value in values):
        if not (old.startswith("/") and old.strip("/") and new):
            raise click.BadParameter("Write two folders, such as /srv/shop=/data/shop.")
        moves[old] = str(Path(new).expanduser().absolute())
    return moves


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--move",
    "moves",
    multiple=True,
    metavar="OLD=NEW",
    callback=_moves,
    help="A folder outside your home, such as a checkout, is at NEW now. Repeatable.",
)
def restore(file: Path, moves: dict[str, str]) -> None:
    """Restore an archive, or a copy of the database.

    Stop the daemon first, on the old machine too. What is replaced is kept. Restore only files of
    your own: unfinished runs go on with the commands and permissions that the file gives them.
    """
    settings = load_settings()
    with ExitStack() as locks:
        for path in settings.daemon_lock, settings.console_lock, lock_of(settings):
            if (other := holder(path)) is not None:
                raise UserError(
                    f"`{other.get('command', 'Another process')}` (pid {other.get('pid', '?')}) "
                    "is using the database. Stop it, and restore again."
                )
            locks.callback(Lock(path, "worktrain restore").release)
        restored = restore_archive(file, settings, moves)
    _report(restored)


def _report(restored: Restored) -> None:
    contents = restored.contents
    say(
        f"Restored {counted(contents.runs, 'run')} as of {iso_time(restored.made_at)}, "
        f"{len(contents.unfinished):,} of them unfinished."
    )
    for folder in restored.replaced:
        say(f"What was here before is in {short_path(folder)}.")
    for run_id in restored.without_files:
        warn(f"The files of run {run_id[:8]} are not here, so it has ended. Retry it.")
    for folder in sorted({Path(run.workspace) for run in contents.unfinished}):
        if folder.is_absolute() and not folder.is_dir():
            warn(f"Runs need {folder}. Put it there, or restore again with --move {folder}=NEW.")
    if ids := [run.id[:8] for run in contents.unsandboxed]:
        warn(f"These runs will go on with `sandbox: off`: {some_of(ids)}")
    say("Next, run `worktrain doctor`, and start the daemon.")
